package oci

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"pve-operator/internal/bus"
)

const (
	dockerIndex    = "application/vnd.docker.distribution.manifest.list.v2+json"
	dockerManifest = "application/vnd.docker.distribution.manifest.v2+json"
	dockerConfig   = "application/vnd.docker.container.image.v1+json"

	maxIndexDepth = 4
	maxLayers     = 1024
	// maxLayerSize keeps the sum of the sizes from overflowing. The agent's own limit is far lower.
	maxLayerSize = 1 << 50
	// maxListed is how many of an index's platforms an error names.
	maxListed = 12
)

// layerTypes gives each kind of layer the name under which Proxmox takes it. It knows none of Docker's.
var layerTypes = map[string]string{
	ocispec.MediaTypeImageLayer:                         ocispec.MediaTypeImageLayer,
	ocispec.MediaTypeImageLayerGzip:                     ocispec.MediaTypeImageLayerGzip,
	ocispec.MediaTypeImageLayerZstd:                     ocispec.MediaTypeImageLayerZstd,
	"application/vnd.docker.image.rootfs.diff.tar":      ocispec.MediaTypeImageLayer,
	"application/vnd.docker.image.rootfs.diff.tar.gzip": ocispec.MediaTypeImageLayerGzip,
	"application/vnd.docker.image.rootfs.diff.tar.zstd": ocispec.MediaTypeImageLayerZstd,
}

// Image is an image for one platform, less all that does not change what runs.
type Image struct {
	config []byte
	layers []layer
}

type layer struct {
	ocispec.Descriptor
	// diffID is the digest of the layer without its compression.
	diffID digest.Digest
}

// Image follows what Resolve gave to the image for Linux on an architecture, such as amd64.
func (r *Repository) Image(ctx context.Context, at ocispec.Descriptor, architecture string) (Image, error) {
	for range maxIndexDepth {
		switch at.MediaType {
		case ocispec.MediaTypeImageManifest, dockerManifest:
			return r.imageOf(ctx, at, architecture)
		case ocispec.MediaTypeImageIndex, dockerIndex:
			index, _, err := read[ocispec.Index](ctx, r, at)
			if err == nil {
				at, err = choose(index.Manifests, architecture)
			}
			if err != nil {
				return Image{}, err
			}
		default:
			return Image{}, notAnImage("manifest", at.MediaType)
		}
	}
	return Image{}, malformed("the image's indexes are nested more than %d deep", maxIndexDepth-1)
}

func read[Document any](ctx context.Context, r *Repository, at ocispec.Descriptor) (document Document, data []byte, err error) {
	if data, err = r.document(ctx, at); err != nil {
		return document, nil, err
	}
	if err := json.Unmarshal(data, &document); err != nil {
		return document, nil, malformed("the manifest or configuration %s is malformed: %.200s", short(at), err)
	}
	return document, data, nil
}

// choose prefers an entry that names the platform to one that names none.
func choose(entries []ocispec.Descriptor, architecture string) (ocispec.Descriptor, error) {
	var offered []string
	for _, entry := range entries {
		switch p := entry.Platform; {
		case p == nil || p.OS == "unknown": // an attestation
		case runsOn(*p, architecture):
			return entry, nil
		default:
			offered = append(offered, platformName(*p))
		}
	}
	if at := slices.IndexFunc(entries, func(entry ocispec.Descriptor) bool { return entry.Platform == nil }); at >= 0 {
		return entries[at], nil
	}
	return ocispec.Descriptor{}, wrongPlatform(offered, architecture)
}

// runsOn takes only the variant that every processor of the architecture runs, since a guest may move to any node.
func runsOn(p ocispec.Platform, architecture string) bool {
	return (p.OS == "" || p.OS == "linux") && (p.Architecture == "" || p.Architecture == architecture) &&
		slices.Contains([]string{"", "v1", "v8"}, p.Variant)
}

func platformName(p ocispec.Platform) string { return path.Join(p.OS, p.Architecture, p.Variant) }

func wrongPlatform(offered []string, architecture string) error {
	slices.Sort(offered)
	if offered = slices.Compact(offered); len(offered) == 0 {
		return malformed("the image's index lists no image")
	}
	return bus.AgentBadImage.Advise("name a tag that is built for linux/"+architecture+", or build it for that too",
		"the image is for %.300s, and this node is linux/%s", strings.Join(offered[:min(len(offered), maxListed)], ", "), architecture)
}

func (r *Repository) imageOf(ctx context.Context, at ocispec.Descriptor, architecture string) (Image, error) {
	manifest, _, err := read[ocispec.Manifest](ctx, r, at)
	if err != nil {
		return Image{}, err
	}
	if kind := manifest.Config.MediaType; kind != ocispec.MediaTypeImageConfig && kind != dockerConfig {
		return Image{}, notAnImage("configuration", kind)
	}
	// Only these fields are read, so that an oddity in the others does no harm here.
	config, data, err := read[struct {
		ocispec.Platform
		RootFS ocispec.RootFS `json:"rootfs"`
	}](ctx, r, manifest.Config)
	config.Variant = "" // whoever names one variant's own tag or digest means it
	switch diffIDs := config.RootFS.DiffIDs; {
	case err != nil:
		return Image{}, err
	case !runsOn(config.Platform, architecture):
		return Image{}, wrongPlatform([]string{platformName(config.Platform)}, architecture)
	case len(manifest.Layers) == 0 || len(manifest.Layers) > maxLayers:
		return Image{}, malformed("the image has %d layers, and may have 1 to %d", len(manifest.Layers), maxLayers)
	case len(manifest.Layers) != len(diffIDs):
		return Image{}, malformed("the image's manifest has %d layers, and its configuration %d", len(manifest.Layers), len(diffIDs))
	}
	result := Image{config: data}
	for i, blob := range manifest.Layers {
		kind, known := layerTypes[blob.MediaType]
		if !known {
			return Image{}, notAnImage("layer", blob.MediaType)
		}
		if err := checkDescriptor(blob, maxLayerSize); err != nil {
			return Image{}, err
		}
		result.layers = append(result.layers, layer{ocispec.Descriptor{MediaType: kind, Digest: blob.Digest, Size: blob.Size}, config.RootFS.DiffIDs[i]})
	}
	return result, nil
}

// checkDescriptor comes before a digest goes into an address or a file's name.
func checkDescriptor(d ocispec.Descriptor, maxSize int64) error {
	switch {
	case d.Digest.Validate() != nil || d.Digest.Algorithm() != digest.SHA256:
		return malformed("the image names a part by %.80q, which is no SHA-256 digest", d.Digest)
	case d.Size < 0 || d.Size > maxSize:
		return malformed("the image's part %s has %d bytes, and may have up to %d", short(d), d.Size, maxSize)
	}
	return nil
}

func notAnImage(part, mediaType string) error {
	return bus.AgentBadImage.Advise("name a container image or a containerdisk, in the OCI format or Docker's second",
		"its %s is of the type %.100q, which Proxmox cannot use", part, mediaType)
}
