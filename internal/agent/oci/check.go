package oci

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Contents is an archive whose layers have all passed their digests.
type Contents struct {
	archive *Archive
	file    io.ReaderAt
	limit   int64
	// usable are the layers as Proxmox can read them.
	usable []layer
	files  diskFinder
}

// Check reads each layer in the archive's file. Together they may unpack to limit bytes.
func (a *Archive) Check(ctx context.Context, file io.ReaderAt, limit int64) (*Contents, error) {
	c := &Contents{archive: a, file: file, limit: limit}
	for _, l := range a.image.layers {
		switch sum, err := digest.SHA256.FromReader(c.packed(ctx, l.Digest)); {
		case err != nil:
			return nil, err
		case sum != l.Digest || a.segmentOf(l.Digest).size != l.Size:
			return nil, failsDigest("the layer", l.Descriptor)
		}
		size, err := c.checkLayer(ctx, l, limit)
		switch {
		case ctx.Err() != nil || errors.Is(err, errTooLarge):
			return nil, cmp.Or(ctx.Err(), errTooLarge)
		case err != nil:
			return nil, malformed("the layer %s is unusable: %v", short(l.Descriptor), err)
		}
		limit -= size
	}
	return c, nil
}

func (c *Contents) packed(ctx context.Context, blob digest.Digest) io.Reader {
	s := c.archive.segmentOf(blob)
	return interruptible{ctx, io.NewSectionReader(c.file, s.start, s.size)}
}

// checkLayer returns what the layer unpacks to, with the holes of its sparse files.
func (c *Contents) checkLayer(ctx context.Context, l layer, limit int64) (size int64, err error) {
	unpacked, err := newUnpacker(c.packed(ctx, l.Digest), limit)
	if err != nil {
		return 0, err
	}
	defer unpacked.Close()
	sum := digest.SHA256.Digester()
	members := tar.NewReader(io.TeeReader(unpacked, sum.Hash()))
	for position := 0; ; position++ {
		member, err := members.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return 0, err
		}
		if member.Size > limit-size {
			return 0, errTooLarge
		}
		size += max(0, member.Size)
		c.files.add(member, l.Digest, position)
	}
	if _, err := io.Copy(sum.Hash(), unpacked); err != nil {
		return 0, err
	}
	if sum.Digest() != l.diffID {
		return 0, errors.New("it does not unpack to the digest that the image's configuration gives")
	}
	// Proxmox goes by the media type, and reads only the first member of a gzip stream. eStargz has many.
	if l.MediaType = unpacked.mediaType; unpacked.members > 1 {
		l.Descriptor = ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayer, Digest: l.diffID, Size: unpacked.size}
	}
	c.usable = append(c.usable, l)
	return max(size, unpacked.size), nil
}

// NeedsRepacking reports whether Proxmox would misread a layer as the registry has it.
func (c *Contents) NeedsRepacking() bool {
	return !slices.EqualFunc(c.usable, c.archive.image.layers, func(a, b layer) bool { return a.Digest == b.Digest && a.MediaType == b.MediaType })
}

// Repack writes the archive with such layers in a form that Proxmox reads.
func (c *Contents) Repack(ctx context.Context, w io.Writer) error {
	repacked, err := Image{config: c.archive.image.config, layers: c.usable}.Archive()
	if err != nil {
		return err
	}
	file := repacked.Open(0, func(blob ocispec.Descriptor, _ int64) (io.ReadCloser, int64, error) {
		original := c.archive.image.layers[slices.IndexFunc(c.usable, func(l layer) bool { return l.Digest == blob.Digest })].Digest
		if original == blob.Digest {
			return io.NopCloser(c.packed(ctx, original)), 0, nil
		}
		unpacked, err := newUnpacker(c.packed(ctx, original), c.limit)
		if err != nil {
			return nil, 0, err
		}
		return unpacked, 0, nil
	})
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
