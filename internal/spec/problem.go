package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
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

// String returns one line, in the form that editors jump from:
//
//	web.yaml:14:5: vm web-1: config.memroy: unknown option "memroy"; did you mean "memory"?
func (p Problem) String() string {
	parts := []string{p.place(), strings.TrimSpace(p.Kind.Word() + " " + p.Name), p.Field, p.Message}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

func (p Problem) place() string {
	switch {
	case p.Line == 0:
		return p.File
	case p.File == "":
		return fmt.Sprintf("line %d, column %d", p.Line, p.Column)
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// Error lists the problems, one to a line.
func (p Problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "\n")
}

// Err returns the problems as an error, or nil if there are none.
func (p Problems) Err() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

// tidy orders the problems by their place in the files, and limits their number.
func (p Problems) tidy(files []string) Problems {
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
