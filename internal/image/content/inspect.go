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

	"pve-operator/internal/image"
)

const (
	// DefaultLimit is the most that a compressed file may unpack to.
	DefaultLimit = 256 << 30

	bufferSize = 256 << 10
)

// Options tune the reading of a file. The zero value works.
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
