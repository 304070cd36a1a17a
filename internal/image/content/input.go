package content

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
)

// input reads a file from its start, until its context ends. An error sticks,
// so that a failing disk is never taken for a broken archive.
type input struct {
	ctx        context.Context
	file       io.Reader
	done, size int64
	progress   func(int64)
	err        error
}

var errShrank = errors.New("the file became shorter while it was read")

func newInput(ctx context.Context, file io.ReaderAt, size int64, progress func(int64)) *input {
	return &input{ctx: ctx, file: io.NewSectionReader(file, 0, size), size: size, progress: progress}
}

func (in *input) Read(p []byte) (int, error) {
	if in.err = cmp.Or(in.err, in.ctx.Err()); in.err != nil {
		return 0, in.err
	}
	n, err := in.file.Read(p)
	in.done += int64(n)
	if in.progress != nil {
		in.progress(in.done)
	}
	switch {
	case !errors.Is(err, io.EOF):
		in.err = err
	case in.done < in.size:
		in.err = errShrank
	default:
		return n, io.EOF
	}
	return n, in.err
}

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// drain hashes the rest of the input. It reads ahead on another core, since
// reading even a cached file takes a good part of the time that hashing does.
func drain(hashes io.Writer, in *input) error {
	type chunk struct {
		buffer *[bufferSize]byte
		size   int
	}
	chunks := make(chan chunk, 4)
	var err error
	go func() {
		defer close(chunks)
		for err == nil {
			next := chunk{buffer: buffers.Get().(*[bufferSize]byte)}
			next.size, err = in.Read(next.buffer[:])
			chunks <- next
		}
	}()
	for next := range chunks {
		_, _ = hashes.Write(next.buffer[:next.size]) // a hash never fails
		buffers.Put(next.buffer)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
