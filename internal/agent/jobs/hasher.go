package jobs

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"hash"
	"io"
	"sync"

	"pve-operator/internal/image"
)

const chunkSize = 256 << 10

// hasher hashes on another core what is written to it, so that neither the
// network nor an unpacker waits for that.
type hasher struct {
	hashes         []hash.Hash
	filling, spare []byte
	busy           sync.WaitGroup // waits for the hashing of spare
}

func newHasher(withSHA512 bool) *hasher {
	const size = 4 * chunkSize
	h := &hasher{hashes: []hash.Hash{sha256.New()}, filling: make([]byte, 0, size), spare: make([]byte, 0, size)}
	if withSHA512 {
		h.hashes = append(h.hashes, sha512.New())
	}
	return h
}

func (h *hasher) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), cap(h.filling)-len(h.filling))
		if h.filling, rest = append(h.filling, rest[:n]...), rest[n:]; len(h.filling) == cap(h.filling) {
			h.submit()
		}
	}
	return len(p), nil
}

func (h *hasher) submit() {
	h.busy.Wait()
	full := h.filling
	h.filling, h.spare = h.spare[:0], full
	for _, sum := range h.hashes {
		h.busy.Go(func() { sum.Write(full) })
	}
}

// sums returns an Info that holds only the hashes.
func (h *hasher) sums() image.Info {
	h.submit()
	h.busy.Wait()
	info := image.Info{Digest: image.DigestOf([32]byte(h.hashes[0].Sum(nil)))}
	if len(h.hashes) > 1 {
		info.SHA512 = hex.EncodeToString(h.hashes[1].Sum(nil))
	}
	return info
}

func hashFile(ctx context.Context, hasher *hasher, file io.ReaderAt, size int64) error {
	section := io.NewSectionReader(file, 0, size)
	_, err := io.CopyBuffer(hasher, readFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		return section.Read(p)
	}), make([]byte, chunkSize))
	return err
}
