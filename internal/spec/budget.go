package spec

import "fmt"

// budget counts what has been read, so that a limit stops the work as soon as
// it is passed.
type budget struct {
	// stored lifts the limits of size, since a document can be stored with more values than it was written with.
	stored bool

	documents                     int
	values, bytes                 int
	documentValues, documentBytes int
}

func (b *budget) startDocument(at position) *textError {
	b.documents++
	b.documentValues, b.documentBytes = 0, 0
	if b.documents > MaxDocuments {
		return overLimit(at, "there are more than %d documents; apply them in parts", MaxDocuments)
	}
	return nil
}

// count adds text, which the next spend holds against the limits.
func (b *budget) count(bytes int) {
	b.bytes += bytes
	b.documentBytes += bytes
}

// spend counts one value with so many bytes of text, at a depth of nesting.
func (b *budget) spend(at position, depth, bytes int) *textError {
	b.values++
	b.documentValues++
	b.count(bytes)
	switch {
	case depth > MaxDepth:
		return tooDeep(at)
	case b.stored:
	case b.documentValues > MaxValues:
		return overLimit(at, "the document has more than %d values, with its aliases expanded; make it smaller", MaxValues)
	case b.documentBytes > MaxDocumentBytes:
		return tooLarge(at)
	case b.values > maxInputValues || b.bytes > maxExpandedBytes:
		return overLimit(at, "the documents have more than %d values or %d MiB, with aliases and files expanded; apply them in parts", maxInputValues, maxExpandedBytes>>20)
	}
	return nil
}

func tooDeep(at position) *textError {
	return overLimit(at, "maps and lists are nested more than %d deep; no document needs that", MaxDepth)
}

func tooLarge(at position) *textError {
	return overLimit(at, "the document is larger than %d KiB; make it smaller, and put a line of --- between documents", MaxDocumentBytes>>10)
}

func overLimit(at position, format string, args ...any) *textError {
	return &textError{at: at, message: fmt.Sprintf(format, args...), fatal: true}
}
