package api

import (
	"fmt"
	"slices"
	"strings"
)

// Kind is a document's kind.
type Kind string

// The kinds of document.
const (
	KindImage     Kind = "Image"
	KindDisk      Kind = "Disk"
	KindVM        Kind = "VM"
	KindContainer Kind = "Container"
	KindProfile   Kind = "Profile"
	KindNotifier  Kind = "Notifier"
)

// Word returns the kind as it stands in commands, subjects and labels.
func (k Kind) Word() string { return strings.ToLower(string(k)) }

// IsGuest reports whether documents of this kind describe a guest.
func (k Kind) IsGuest() bool { return k == KindVM || k == KindContainer }

// Ref identifies a document.
type Ref struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

// String returns the form that pvectl's commands take, such as "vm web-1".
func (r Ref) String() string { return r.Kind.Word() + " " + r.Name }

// Source is the text of one file of documents.
type Source struct {
	Name string `json:"name"`
	Text string `json:"text"`
	// Files holds the text of each {file: PATH} in the documents, by PATH as it
	// is written there.
	Files map[string]string `json:"files,omitempty"`
}

// String returns the name alone, since the text may hold passwords.
func (s Source) String() string { return s.Name }

// Problem is one mistake in a document. Line and Column count from 1, and are
// zero when the mistake has no place in a file.
type Problem struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Kind    Kind   `json:"kind,omitempty"`
	Name    string `json:"name,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

// Problems is every mistake found, in the order of the files.
type Problems []Problem

// String returns one line, in the form that editors jump from:
//
//	web.yaml:14:5: vm web-1: config.memroy: unknown option "memroy"; did you mean "memory"?
func (p Problem) String() string {
	parts := []string{p.Place(), strings.TrimSpace(p.Kind.Word() + " " + p.Name), p.Field, p.Message}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// Place returns the file, line and column, as far as they are known.
func (p Problem) Place() string {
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
