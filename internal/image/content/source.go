package content

import (
	"bytes"
	"errors"
	"io"

	"pve-operator/internal/image"
)

// headSize covers every signature, and the first tables of most disk images.
const headSize = 1 << 20

// source is the content whose format is checked. The same checks run on plain
// files and on the output of an unpacker, which cannot go back.
type source interface {
	// ReadAt may fail with errPassed.
	io.ReaderAt
	// Size may have to read to the end, so it is asked for last.
	Size() (int64, error)
}

// errPassed means that a stream has gone past the bytes asked for. A check
// skips those; Unpack checks its result again, in full.
var errPassed = errors.New("the stream has passed this offset")

type plain struct {
	io.ReaderAt
	size int64
}

func (p plain) Size() (int64, error) { return p.size, nil }

// headOnly is a source of which only the start was kept.
type headOnly struct {
	head []byte
	size int64
}

func (h headOnly) ReadAt(p []byte, offset int64) (int, error) {
	n, err := bytes.NewReader(h.head).ReadAt(p, offset)
	if err != nil && int64(len(h.head)) < h.size {
		err = errPassed
	}
	return n, err
}

func (h headOnly) Size() (int64, error) { return h.size, nil }

// stream is a source that remembers its head and otherwise only goes forward.
type stream struct {
	reader   io.Reader
	head     []byte
	position int64
	scratch  []byte
}

func newStream(r io.Reader) (*stream, error) {
	head, err := io.ReadAll(io.LimitReader(r, headSize))
	return &stream{reader: r, head: head, position: int64(len(head)), scratch: make([]byte, bufferSize)}, err
}

func (s *stream) ReadAt(p []byte, offset int64) (int, error) {
	n := 0
	if offset < int64(len(s.head)) {
		if n = copy(p, s.head[offset:]); n == len(p) {
			return n, nil
		}
		offset += int64(n)
	}
	if offset < s.position {
		return n, errPassed
	}
	if err := s.skipTo(offset); err != nil {
		return n, err
	}
	m, err := io.ReadFull(s.reader, p[n:])
	s.position += int64(m)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n + m, err
}

func (s *stream) skipTo(offset int64) error {
	for s.position < offset {
		n, err := s.reader.Read(s.scratch[:min(int64(len(s.scratch)), offset-s.position)])
		s.position += int64(n)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) Size() (int64, error) {
	if err := s.skipTo(maxOffset); !errors.Is(err, io.EOF) {
		return 0, err
	}
	return s.position, nil
}

// maxOffset is beyond any real file, and far enough below the range of int64
// that sums of offsets and lengths cannot overflow.
const maxOffset = 1 << 56

func readHead(src source) ([]byte, error) {
	head := make([]byte, 68<<10)
	n, err := src.ReadAt(head, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head[:n], err
}

// extent finds the end of all that an image's tables refer to.
type extent struct {
	src    source
	format image.Format
	end    uint64
}

func (e *extent) include(offset, length uint64) {
	e.end = max(e.end, min(offset, maxOffset)+min(length, maxOffset))
}

// read fills table from offset. It reports false if the bytes are out of a
// stream's reach, or past the end, which check will then tell.
func (e *extent) read(table []byte, offset uint64) (bool, error) {
	e.include(offset, uint64(len(table)))
	n, err := e.src.ReadAt(table, int64(min(offset, maxOffset)))
	if n == len(table) || errors.Is(err, io.EOF) || errors.Is(err, errPassed) {
		return n == len(table), nil
	}
	return false, err
}

func (e *extent) check() error {
	size, err := e.src.Size()
	if err != nil {
		return err
	}
	if e.end > uint64(size) {
		return image.Reject(image.ReasonTruncated, "the %s is cut short: it ends at byte %d, but needs at least %d; copy it again", e.format, size, e.end)
	}
	return nil
}
