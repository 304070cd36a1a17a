package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"pve-operator/internal/image"
)

// Parse reads the documents of all sources, and checks them as NewSet does, but
// lets them name documents that are not at hand. It returns either the documents
// or every mistake in them; for empty sources, neither.
func Parse(sources ...Source) ([]*Document, Problems) {
	size := 0
	files := make([]string, len(sources))
	for i, source := range sources {
		files[i] = source.Name
		if size += sizeOf(source); size > MaxInputBytes {
			return nil, Problems{inputTooLarge(source.Name)}
		}
	}
	p := parser{flawed: map[*Document]bool{}}
	for _, source := range sources {
		if !p.read(source) {
			return nil, tidy(p.problems, files)
		}
	}
	_, problems := combine(p.documents, partOfSet, p.flawed)
	if problems = append(p.problems, problems...); len(problems) > 0 {
		return nil, tidy(problems, files)
	}
	return p.documents, nil
}

func inputTooLarge(file string) Problem {
	return Problem{File: file, Message: fmt.Sprintf("the input is larger than %d MiB; apply it in parts", MaxInputBytes>>20)}
}

// ParseStored reads what Document.JSON returned.
func ParseStored(data []byte) (*Document, error) {
	if !json.Valid(data) {
		return nil, errors.New("the stored document is not valid JSON")
	}
	scanner := jsonScanner{cursor: newCursor(string(data)), budget: &budget{stored: true}}
	scanner.skip()
	root, err := scanner.value(0, "")
	if err != nil {
		return nil, errors.New(err.message)
	}
	if root.child(replicaOfField) != nil {
		return storedReplica(root)
	}
	r := reader{stored: true}
	tests := root.child(testsField)
	root.children = slices.DeleteFunc(root.children, func(n *node) bool { return n == tests })
	if document := r.document(root); len(r.problems) == 0 {
		if tests != nil && document.Guest != nil {
			document.Guest.Tests = image.Digest(tests.text)
		}
		return document, nil
	}
	return nil, r.problems
}

type parser struct {
	budget    budget
	interner  Interner
	documents []*Document
	// flawed documents were read in part, so what they lack says nothing.
	flawed   map[*Document]bool
	problems Problems
}

// read adds a source's documents, and reports whether to go on to the next.
func (p *parser) read(source Source) bool {
	for root, err := range roots(source.Text, &p.budget) {
		if err == nil && root.shape != null {
			err = p.add(source, root)
		}
		if err != nil {
			p.problems = append(p.problems, err.in(source.Name))
		}
		if (err != nil && err.fatal) || len(p.problems) > MaxProblems {
			return false
		}
	}
	return true
}

func (p *parser) add(source Source, root *node) *textError {
	r := reader{source: source}
	document := r.document(root)
	p.problems = append(p.problems, r.problems...)
	if document == nil || document.Name == "" {
		return nil
	}
	if err := p.budget.spend(root.at, 0, r.inlinedBytes); err != nil {
		return err
	}
	// In JSON one byte can take six, and a value some thirty more.
	if 6*p.budget.documentBytes+32*p.budget.documentValues > MaxDocumentBytes && len(document.JSON()) > MaxDocumentBytes {
		return tooLarge(root.at)
	}
	p.interner.Intern(document)
	document.origin = newOrigin(source.Name, root)
	p.documents = append(p.documents, document)
	if len(r.problems) > 0 {
		p.flawed[document] = true
	}
	return nil
}

func (e *textError) in(file string) Problem {
	return Problem{File: file, Line: int(e.at.line), Column: int(e.at.column), Message: e.message}
}

// roots yields each document of a file in YAML or JSON, or what is wrong with it.
func roots(text string, b *budget) iter.Seq2[*node, *textError] {
	text, err := plainText(text)
	if err != nil {
		return failure(err)
	}
	bare := withoutSlashComments(text)
	if start := strings.TrimLeft(bare, " \t\n"); !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return yamlDocuments(text, b)
	}
	if err = checkJSON(bare); err == nil {
		return jsonDocuments(bare, b)
	}
	// YAML can start with a bracket too, and forgives JSON a last comma.
	if strings.HasPrefix(strings.TrimLeft(bare, " \t\n[{"), `"`) && !isYAML(text) {
		return failure(err)
	}
	return yamlDocuments(text, b)
}

func isYAML(text string) bool {
	for _, err := range yamlDocuments(text, &budget{}) {
		if err != nil {
			return false
		}
	}
	return true
}

func failure(err *textError) iter.Seq2[*node, *textError] {
	return func(yield func(*node, *textError) bool) { yield(nil, err) }
}
