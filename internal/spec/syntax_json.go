package spec

import (
	"encoding/json"
	"errors"
	"io"
	"iter"
	"strings"
)

// withoutSlashComments empties the lines that start with //, as editors let
// people write in JSON. No string of JSON goes on into another line.
func withoutSlashComments(text string) string {
	var bare strings.Builder
	offset, copied := 0, 0
	for line := range strings.Lines(text) {
		if strings.HasPrefix(strings.TrimLeft(line, " \t"), "//") {
			bare.WriteString(text[copied:offset])
			copied = offset + len(strings.TrimSuffix(line, "\n"))
		}
		offset += len(line)
	}
	if copied == 0 {
		return text
	}
	return bare.String() + text[copied:]
}

// checkJSON reports the first mistake in a run of JSON values.
func checkJSON(text string) *textError {
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		start := int(decoder.InputOffset())
		var value json.RawMessage
		err := decoder.Decode(&value)
		if err == nil {
			continue
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		// A Decoder's offsets leave out what lies between values.
		var syntax *json.SyntaxError
		if errors.Is(err, io.ErrUnexpectedEOF) || !errors.As(json.Unmarshal([]byte(text[start:]), &value), &syntax) {
			return &textError{at: newCursor(text).moveTo(len(text)), message: "the JSON ends too early; check that the file is complete"}
		}
		at := newCursor(text).moveTo(start + int(syntax.Offset) - 1)
		if strings.Contains(syntax.Error(), "max depth") {
			return tooDeep(at)
		}
		return &textError{at: at, message: "not valid JSON: " + syntax.Error()}
	}
}

// jsonDocuments yields the documents of text that checkJSON has passed: each
// value, or each item of a list.
func jsonDocuments(text string, b *budget) iter.Seq2[*node, *textError] {
	return func(yield func(*node, *textError) bool) {
		s := jsonScanner{cursor: newCursor(text), budget: b}
		for inList := false; s.skip(); {
			if c := text[s.next]; c == ']' || (c == '[' && !inList) {
				inList = c == '['
				s.next++
				continue
			}
			var root *node
			err := b.startDocument(s.moveTo(s.next))
			if err == nil {
				root, err = s.value(0, "")
			}
			if !yield(root, err) || err != nil {
				return
			}
		}
	}
}

// jsonScanner builds nodes from valid JSON. Unlike encoding/json, it knows where
// each value stands, sees repeated keys, and copies no text.
type jsonScanner struct {
	*cursor
	budget *budget
	next   int
}

// skip moves to the next value or closing bracket, if there is one.
func (s *jsonScanner) skip() bool {
	for ; s.next < len(s.text); s.next++ {
		if c := s.text[s.next]; c > ' ' && c != ',' && c != ':' {
			return true
		}
	}
	return false
}

func (s *jsonScanner) value(depth int, key string) (*node, *textError) {
	n := &node{shape: scalar, key: key, at: s.moveTo(s.next)}
	n.keyAt = n.at
	switch s.text[s.next] {
	case '{':
		n.shape = mapping
	case '[':
		n.shape = list
	case '"':
		n.text = s.quoted()
	default:
		start := s.next
		for s.next < len(s.text) && !strings.ContainsRune(" \t\r\n,\"[]{}", rune(s.text[s.next])) {
			s.next++
		}
		if n.text = s.text[start:s.next]; n.text == "null" {
			n.shape, n.text = null, ""
		}
	}
	if err := s.budget.spend(n.at, depth, len(key)+len(n.text)); err != nil {
		return nil, err
	}
	if n.shape == mapping || n.shape == list {
		return n, s.children(n, depth+1)
	}
	return n, nil
}

func (s *jsonScanner) children(parent *node, depth int) *textError {
	for s.next++; s.skip() && s.text[s.next] != '}' && s.text[s.next] != ']'; {
		key, keyAt := "", s.moveTo(s.next)
		if parent.shape == mapping {
			key = s.quoted()
			s.skip()
		}
		child, err := s.value(depth, key)
		if err != nil {
			return err
		}
		child.keyAt = keyAt
		parent.adopt(child)
	}
	s.next++
	return nil
}

func (s *jsonScanner) quoted() string {
	start, escaped := s.next, false
	for s.next++; s.text[s.next] != '"'; s.next++ {
		if s.text[s.next] == '\\' {
			escaped = true
			s.next++
		}
	}
	s.next++
	if !escaped {
		return s.text[start+1 : s.next-1]
	}
	var text string
	_ = json.Unmarshal([]byte(s.text[start:s.next]), &text) // known to be valid
	return text
}
