// Package content reads the bytes of image files: it hashes them, tells their
// format, checks that they are whole, and unpacks them.
package content

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"sync"

	"pve-operator/internal/image"
)

const (
	// DefaultLimit is the most that a compressed file may unpack to.
	DefaultLimit = 256 << 30

	bufferSize = 256 << 10
)

// Options tune Inspect and Unpack. The zero value works.
type Options struct {
	// SHA512 has Inspect take that hash too, in the same pass.
	SHA512 bool
	// Limit is the most that a file may unpack to. Zero is DefaultLimit.
	Limit int64
	// Progress, if set, is told how many bytes of the file have been read. It
	// may be called from another goroutine.
	Progress func(done int64)
}

func (o Options) limit() int64 { return cmp.Or(o.Limit, DefaultLimit) }

// Inspect reads the size bytes of a file once, and says what they are. The
// name matters for one thing: a raw disk has no header, so bytes of no known
// kind pass as one only under a .raw name.
//
// A fault in the bytes is the result's Rejection. An error means that the file
// could not be read, and says nothing about it.
func Inspect(ctx context.Context, file io.ReaderAt, size int64, name string, opts Options) (image.Info, error) {
	info := image.Info{Size: size}
	sum256, sum512 := sha256.New(), hash.Hash(nil)
	hashes := io.Writer(sum256)
	if opts.SHA512 {
		sum512 = sha512.New()
		hashes = io.MultiWriter(sum256, sum512)
	}
	input := newInput(ctx, file, size, opts.Progress)
	hashed := io.TeeReader(input, hashes)

	err := describe(ctx, &info, plain{file, size}, hashed, name, opts.limit())
	if !errors.As(err, &info.Rejection) && err != nil {
		return image.Info{}, cmp.Or(input.err, err)
	}
	if err := drain(hashes, input); err != nil {
		return image.Info{}, err
	}
	if err := ctx.Err(); err != nil { // a killed unpacker looks like a broken archive
		return image.Info{}, err
	}
	info.Digest = image.DigestOf([32]byte(sum256.Sum(nil)))
	if opts.SHA512 {
		info.SHA512 = hex.EncodeToString(sum512.Sum(nil))
	}
	return info, nil
}

// describe fills in all but the hashes. A plain file's tables are read from
// file; a compressed one is unpacked from sequence, and the result dropped.
func describe(ctx context.Context, info *image.Info, file plain, sequence io.Reader, name string, limit int64) error {
	head, err := readHead(file)
	if err != nil {
		return err
	}
	if info.Compression = compressionOf(head); info.Compression == "" {
		return classify(info, file, name)
	}
	unpacker, err := decompress(ctx, info.Compression, sequence, limit)
	if err != nil {
		return err
	}
	defer unpacker.Close()
	unpacked, err := newStream(unpacker)
	if err != nil {
		return err
	}
	if err := classify(info, unpacked, image.Uncompressed(name)); err != nil {
		return err
	}
	if unpacker.trailer {
		info.Note = "other bytes follow the gzip data, and are ignored"
	}
	return nil
}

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
