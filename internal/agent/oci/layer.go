package oci

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"pve-operator/internal/bus"
)

const (
	bufferSize = 256 << 10
	// maxZstdWindow is the most that zstd's own library takes unasked, and so the most that Proxmox does.
	maxZstdWindow = 128 << 20
)

// unpacker yields a layer without its compression, which it tells from the bytes, as docker does.
type unpacker struct {
	mediaType string
	packed    *bufio.Reader
	output    io.Reader
	stop      func()
	// members counts the parts of a gzip stream.
	members     int
	size, limit int64
}

func newUnpacker(packed io.Reader, limit int64) (*unpacker, error) {
	u := &unpacker{packed: bufio.NewReaderSize(packed, bufferSize), limit: limit, stop: func() {}}
	switch head, _ := u.packed.Peek(4); {
	case bytes.HasPrefix(head, []byte("\x1f\x8b\x08")):
		member, err := gzip.NewReader(u.packed)
		if err != nil {
			return nil, err
		}
		member.Multistream(false)
		u.mediaType, u.output, u.members = ocispec.MediaTypeImageLayerGzip, member, 1
	case bytes.Equal(head, []byte("\x28\xb5\x2f\xfd")), bytes.HasSuffix(head, []byte("\x2a\x4d\x18")) && head[0]>>4 == 5: // or a skippable frame
		decoder, err := zstd.NewReader(u.packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		u.mediaType, u.output, u.stop = ocispec.MediaTypeImageLayerZstd, decoder, decoder.Close
	default:
		u.mediaType, u.output = ocispec.MediaTypeImageLayer, u.packed
	}
	return u, nil
}

func (u *unpacker) Read(p []byte) (int, error) {
	n, err := u.output.Read(p)
	if u.size += int64(n); u.size > u.limit {
		return 0, errTooLarge
	}
	if member, isGzip := u.output.(*gzip.Reader); isGzip && errors.Is(err, io.EOF) {
		if _, end := u.packed.Peek(1); end == nil {
			u.members++
			err = member.Reset(u.packed)
			member.Multistream(false)
		}
	}
	return n, err
}

func (u *unpacker) Close() error {
	u.stop()
	return nil
}

var errTooLarge = bus.AgentBadImage.Advise("name a smaller image, or raise the agent's --unpack-limit", "the image's layers unpack to more than the agent's limit")

// interruptible ends the reading of a file with ctx.
type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
