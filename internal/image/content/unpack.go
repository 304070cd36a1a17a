package content

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"

	"pve-operator/internal/image"
)

// ErrChanged means that a file no longer has the digest that it was known by.
var ErrChanged = errors.New("the file changed after it was inspected")

// Destination is an empty file to unpack into. It is read back, to check it.
type Destination interface {
	io.Writer
	io.ReaderAt
}

// Unpack writes what Proxmox can take of a file to dst: the content without its
// compression, or the disk in an archive. A file that needs no unpacking is copied.
// The caller syncs dst and names it with info.Extension().
//
// It returns the size of dst. It fails with ErrChanged if the bytes read are
// not those of info, and with an *image.Rejection if the result is unusable.
func Unpack(ctx context.Context, dst Destination, file io.ReaderAt, info image.Info, opts Options) (int64, error) {
	if info.UnpackedSize > opts.limit() {
		return 0, tooLarge(opts.limit())
	}
	sum := sha256.New()
	input := newInput(ctx, file, info.Size, opts.Progress)
	hashed := io.TeeReader(input, sum)

	size, err := extract(ctx, dst, hashed, info, opts.limit())
	var rejection *image.Rejection
	if err != nil && !errors.As(err, &rejection) {
		return 0, cmp.Or(input.err, err)
	}
	switch err := cmp.Or(drain(sum, input), ctx.Err()); {
	case errors.Is(err, errShrank), err == nil && image.DigestOf([32]byte(sum.Sum(nil))) != info.Digest:
		return 0, ErrChanged
	case err != nil:
		return 0, err
	case rejection != nil:
		return 0, rejection
	case !info.NeedsUnpacking():
		return size, nil
	}
	// Inspect saw this content only as a stream, and may have missed tables.
	return size, classify(&image.Info{}, plain{dst, size}, info.Extension())
}

func extract(ctx context.Context, dst io.Writer, r io.Reader, info image.Info, limit int64) (int64, error) {
	if info.Compression != "" && info.NeedsUnpacking() {
		unpacker, err := decompress(ctx, info.Compression, r, limit)
		if err != nil {
			return 0, err
		}
		defer unpacker.Close()
		r = unpacker
	}
	if info.Member != "" {
		archive := tar.NewReader(r)
		for name := ""; name != info.Member; {
			member, err := archive.Next()
			if err != nil {
				return 0, image.Reject(image.ReasonBrokenArchive, "the archive no longer holds %q (%v); copy it again", info.Member, err)
			}
			name = member.Name
		}
		r = archive
	}
	// An unpacker yields little at a time, and a file system prefers more.
	gathered := bufio.NewWriterSize(dst, bufferSize)
	size, err := gathered.ReadFrom(r)
	return size, cmp.Or(err, gathered.Flush())
}
