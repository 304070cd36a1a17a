package content

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"pve-operator/internal/image"
)

// ErrChanged means that a file no longer has the digest that it was known by.
var ErrChanged = errors.New("the file changed after it was inspected")

// Unpack writes what Proxmox can take of a file to dst, which must be empty
// and open for reading and writing: the content without its compression, or
// the disk of an OVA. A file that needs no unpacking is copied. Runs of zeros
// become holes. The caller syncs dst and names it with info.Extension().
//
// It returns the size of dst. It fails with ErrChanged if the bytes read are
// not those of info, and with an *image.Rejection if the result is unusable.
func Unpack(ctx context.Context, dst *os.File, file io.ReaderAt, info image.Info, opts Options) (int64, error) {
	if info.UnpackedSize > opts.limit() {
		return 0, tooLarge(opts.limit())
	}
	sum := sha256.New()
	input := newInput(ctx, file, info.Size, opts.Progress)
	hashed := io.TeeReader(input, sum)

	size, err := extract(ctx, dst, hashed, info, opts)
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

func extract(ctx context.Context, dst *os.File, r io.Reader, info image.Info, opts Options) (int64, error) {
	if info.Compression != "" && info.NeedsUnpacking() {
		unpacker, err := decompress(ctx, info.Compression, r, opts.limit())
		if err != nil {
			return 0, err
		}
		defer unpacker.Close()
		r = unpacker
	}
	if info.Format == image.FormatOVA {
		archive := tar.NewReader(r)
		for name := ""; name != info.Member; {
			member, err := archive.Next()
			if err != nil {
				return 0, image.Reject(image.ReasonBrokenArchive, "the OVA no longer holds %q (%v); copy it again", info.Member, err)
			}
			name = member.Name
		}
		r = archive
	}
	if opts.Tee != nil {
		r = io.TeeReader(r, opts.Tee)
	}
	return WriteSparse(dst, 0, r)
}

// holeSize is the least run of zeros that is left unwritten: one block of most
// file systems.
const holeSize = 4 << 10

var hole [holeSize]byte

// WriteSparse appends r to dst, whose size is offset, leaving holes for runs of
// zeros. It returns the new size of dst, which holds all that was read even
// after a failed read, so that a download can go on from there.
func WriteSparse(dst *os.File, offset int64, r io.Reader) (int64, error) {
	buffer := make([]byte, bufferSize)
	for {
		n, readErr := fill(r, buffer)
		if err := writeRuns(dst, offset, buffer[:n]); err != nil {
			return offset, err
		}
		offset += int64(n)
		if readErr == nil {
			continue
		}
		if err := dst.Truncate(offset); err != nil {
			return offset, fmt.Errorf("set the size: %w", err)
		}
		if errors.Is(readErr, io.EOF) {
			readErr = nil
		}
		return offset, readErr
	}
}

// fill is io.ReadFull, but keeps the reader's own io.ErrUnexpectedEOF apart
// from a clean end.
func fill(r io.Reader, buffer []byte) (n int, err error) {
	for n < len(buffer) && err == nil {
		var m int
		m, err = r.Read(buffer[n:])
		n += m
	}
	return n, err
}

func writeRuns(dst *os.File, offset int64, data []byte) error {
	isHole := func(at int) bool {
		block := data[at:min(at+holeSize, len(data))]
		return bytes.Equal(block, hole[:len(block)])
	}
	for start := 0; start < len(data); {
		end := start
		for end < len(data) && !isHole(end) {
			end = min(end+holeSize, len(data))
		}
		if end > start {
			if _, err := dst.WriteAt(data[start:end], offset+int64(start)); err != nil {
				return err
			}
		}
		start = end + holeSize
	}
	return nil
}
