package spec

import (
	"cmp"
	"fmt"
	"slices"
)

// Problem returns a mistake placed at a field, such as config.scsi0.size. A
// field that the document lacks is placed at its nearest parent.
func (d *Document) Problem(field, message string) Problem {
	p := Problem{Kind: d.Kind, Name: d.Name, Field: field, Message: message}
	if d.origin != nil {
		at := d.origin.find(field)
		p.File, p.Line, p.Column = d.origin.file, int(at.line), int(at.column)
	}
	return p
}

// tidy orders the problems by their place in the files, and limits their number.
func tidy(p Problems, files []string) Problems {
	if len(p) == 0 {
		return nil
	}
	rank := map[string]int{}
	for i, file := range slices.Backward(files) {
		rank[file] = i
	}
	slices.SortStableFunc(p, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(rank[a.File], rank[b.File]), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	if len(p) > MaxProblems {
		return append(p[:MaxProblems], Problem{Message: fmt.Sprintf("stopped after %d mistakes; mend these first", MaxProblems)})
	}
	return p
}
