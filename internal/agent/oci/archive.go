package oci

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"path"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"

	"pve-operator/internal/image"
)

const tarBlock = 512

// Archive is the plan of an image's tar file. Every byte's place is known before a layer is
// fetched, so a pull can go on from any offset. It has no name, tag or time in it, and so is
// the same for the same image, from any registry.
type Archive struct {
	image    Image
	manifest digest.Digest
	segments []segment
	size     int64
}

// segment is some bytes of an archive: those of a layer, or else data.
type segment struct {
	start, size int64
	data        []byte
	layer       *layer
}

// BlobSource opens a layer at offset or, if it cannot, before it, and says where.
type BlobSource func(blob ocispec.Descriptor, offset int64) (body io.ReadCloser, start int64, err error)

// Archive lays the image out with a manifest of its own, since Proxmox takes only OCI's media types.
func (i Image) Archive() (*Archive, error) {
	version := specs.Versioned{SchemaVersion: 2}
	manifest := ocispec.Manifest{Versioned: version, MediaType: ocispec.MediaTypeImageManifest, Config: content.NewDescriptorFromBytes(ocispec.MediaTypeImageConfig, i.config)}
	for _, l := range i.layers {
		manifest.Layers = append(manifest.Layers, l.Descriptor)
	}
	manifestText, err := json.Marshal(manifest)
	if err != nil {
		return nil, err
	}
	entry := content.NewDescriptorFromBytes(manifest.MediaType, manifestText)
	index, err := json.Marshal(ocispec.Index{Versioned: version, MediaType: ocispec.MediaTypeImageIndex, Manifests: []ocispec.Descriptor{entry}})
	if err != nil {
		return nil, err
	}

	a := &Archive{image: i, manifest: entry.Digest}
	err = errors.Join(
		a.addFile(ocispec.ImageLayoutFile, literal([]byte(`{"imageLayoutVersion":"1.0.0"}`))),
		a.addFile(ocispec.ImageIndexFile, literal(index)),
		a.addFile(blobPath(entry), literal(manifestText)),
		a.addFile(blobPath(manifest.Config), literal(i.config)),
	)
	for _, l := range i.layers {
		if a.segmentOf(l.Digest) == nil { // an image may have a layer twice
			err = errors.Join(err, a.addFile(blobPath(l.Descriptor), segment{size: l.Size, layer: &l}))
		}
	}
	a.add(literal(make([]byte, 2*tarBlock)))
	return a, err
}

func literal(data []byte) segment { return segment{size: int64(len(data)), data: data} }

func blobPath(blob ocispec.Descriptor) string {
	return path.Join(ocispec.ImageBlobsDir, blob.Digest.Algorithm().String(), blob.Digest.Encoded())
}

// addFile uses GNU's headers, which hold a size of 8 GiB and more.
func (a *Archive) addFile(name string, body segment) error {
	var header bytes.Buffer
	err := tar.NewWriter(&header).WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: body.size, Mode: 0o644, ModTime: time.Unix(0, 0), Format: tar.FormatGNU})
	a.add(literal(header.Bytes()))
	a.add(body)
	a.add(literal(make([]byte, -body.size&(tarBlock-1))))
	return err
}

func (a *Archive) add(s segment) {
	s.start, a.size = a.size, a.size+s.size
	a.segments = append(a.segments, s)
}

func (a *Archive) segmentOf(blob digest.Digest) *segment {
	if at := slices.IndexFunc(a.segments, func(s segment) bool { return s.layer != nil && s.layer.Digest == blob }); at >= 0 {
		return &a.segments[at]
	}
	return nil
}

// ID is equal for two archives only if their bytes are.
func (a *Archive) ID() image.Digest { return image.Digest(a.manifest) }

// Size returns the length of the file.
func (a *Archive) Size() int64 { return a.size }

// Open returns the file from offset on. Each layer is opened by the Read that reaches it.
func (a *Archive) Open(offset int64, blobs BlobSource) io.ReadCloser {
	return &archiveReader{rest: a.segments, offset: offset, blobs: blobs}
}

type archiveReader struct {
	rest   []segment
	offset int64
	blobs  BlobSource

	body io.ReadCloser // of the first segment, once it is open
	skip int64         // bytes of body that come before offset
}

func (r *archiveReader) Read(p []byte) (n int, err error) {
	for len(r.rest) > 0 && r.offset >= r.rest[0].start+r.rest[0].size {
		_ = r.Close() // all of it has been read
		r.rest = r.rest[1:]
	}
	if len(r.rest) == 0 {
		return 0, io.EOF
	}
	s := r.rest[0]
	within := r.offset - s.start
	switch {
	case s.layer == nil:
		n = copy(p, s.data[within:])
	case r.body == nil:
		var start int64
		r.body, start, err = r.blobs(s.layer.Descriptor, within)
		r.skip = within - start
	case r.skip > 0: // a little for each Read, so that a long skip does not look like a stall
		var skipped int
		skipped, err = r.body.Read(p[:min(int64(len(p)), r.skip)])
		r.skip -= int64(skipped)
	default:
		if n, err = r.body.Read(p[:min(int64(len(p)), s.size-within)]); int64(n) == s.size-within {
			err = nil
		}
	}
	if r.offset += int64(n); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (r *archiveReader) Close() error {
	body := r.body
	if r.body = nil; body == nil {
		return nil
	}
	return body.Close()
}
