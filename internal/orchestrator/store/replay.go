package store

import (
	"bytes"
	"encoding/json"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// journalFormat is the version of a journal's headers and lines.
const journalFormat = 1

const (
	headerFormat = "Pve-Format"
	headerAppend = "Pve-Append" // WRITER-COUNT
	headerCommit = "Pve-Commit"
	headerPart   = "Pve-Part"
	headerFinal  = "Pve-Final"
)

// record is one line of a commit.
type record struct {
	Key     string          `json:"key"`
	Version int             `json:"version,omitempty"`
	Value   json.RawMessage `json:"value,omitempty"`
	Deleted bool            `json:"deleted,omitempty"`
}

type commitKind string

const (
	commitChange   commitKind = "change"
	commitSnapshot commitKind = "snapshot" // replaces all that came before
)

// part places a message in its commit.
type part struct {
	kind   commitKind
	number int // from 1
	final  bool
}

func (p part) header(id string) nats.Header {
	return nats.Header{
		headerFormat: {strconv.Itoa(journalFormat)},
		headerAppend: {id},
		headerCommit: {string(p.kind)},
		headerPart:   {strconv.Itoa(p.number)},
		headerFinal:  {strconv.FormatBool(p.final)},
	}
}

func parsePart(header nats.Header) (part, bool) {
	number, badNumber := strconv.Atoi(header.Get(headerPart))
	final, badFinal := strconv.ParseBool(header.Get(headerFinal))
	kind := commitKind(header.Get(headerCommit))
	return part{kind, number, final}, badNumber == nil && badFinal == nil && (kind == commitChange || kind == commitSnapshot)
}

// replay rebuilds a table from its journal's messages.
type replay struct {
	stream  string
	records map[string]record
	last    uint64
	size    int
	// whole is false from a gap in the sequence until the next snapshot.
	whole    bool
	afterGap uint64

	// The commit being read.
	parts   int
	pending []record
	line    []byte
}

func newReplay(stream string) *replay {
	return &replay{stream: stream, records: map[string]record{}, whole: true}
}

func (r *replay) add(message *jetstream.RawStreamMsg) error {
	if message.Sequence != r.last+1 {
		r.whole, r.afterGap, r.parts = false, message.Sequence, 0
	}
	r.last = message.Sequence
	r.size += len(message.Data) + entryOverhead

	if message.Header.Get(headerAppend) == "" && message.Header.Get(headerFormat) == "" {
		return nil // someone's reply that was addressed to our subject
	}
	if format, _ := strconv.Atoi(message.Header.Get(headerFormat)); format > journalFormat {
		return newer("stream "+r.stream, format, journalFormat)
	}
	p, ok := parsePart(message.Header)
	switch {
	case ok && p.number == 1: // what is pending was cut short by a crash
		r.pending, r.line = nil, nil
	case ok && p.number == r.parts+1:
	case ok && !r.whole:
		return nil
	default:
		return damaged(r.stream, "message %d is out of place", message.Sequence)
	}
	r.parts = p.number
	if err := r.decode(message.Data); err != nil || (p.final && len(r.line) > 0) {
		return damaged(r.stream, "message %d holds no valid records", message.Sequence)
	}
	if p.final {
		r.apply(p.kind)
	}
	return nil
}

func (r *replay) decode(data []byte) error {
	for piece := range bytes.Lines(data) {
		if r.line = append(r.line, piece...); piece[len(piece)-1] != '\n' {
			break
		}
		var next record
		if err := json.Unmarshal(r.line, &next); err != nil {
			return err
		}
		r.pending, r.line = append(r.pending, next), r.line[:0]
	}
	return nil
}

func (r *replay) apply(kind commitKind) {
	if kind == commitSnapshot {
		clear(r.records)
		r.whole = true
	}
	for _, next := range r.pending {
		if next.Deleted {
			delete(r.records, next.Key)
		} else {
			r.records[next.Key] = next
		}
	}
	r.parts, r.pending = 0, nil
}
