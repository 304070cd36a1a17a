package imagetest

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// The media types of an OCI image's parts.
const (
	OCIIndexType    = "application/vnd.oci.image.index.v1+json"
	OCIManifestType = "application/vnd.oci.image.manifest.v1+json"
	OCIConfigType   = "application/vnd.oci.image.config.v1+json"
	OCILayerType    = "application/vnd.oci.image.layer.v1.tar+gzip"
)

// OCI describes an OCI image. The zero value is a valid one for linux/amd64.
type OCI struct {
	// Text is in the first file of the first layer. With "sim:crash" in it, the
	// simulator's container stops soon after each start.
	Text string
	// Layers follow the first, which also has /etc/os-release, and the users
	// root, app (1000, also in the group media, 44) and web (33).
	Layers [][]Member

	OS, Architecture             string
	Entrypoint, Cmd, Env         []string
	User, WorkingDir, StopSignal string
	Volumes                      []string
}

// Blob is a part of an OCI image.
type Blob struct {
	MediaType string
	Data      []byte
}

// Digest returns the blob's digest, as sha256:HEX.
func (b Blob) Digest() string { return string(Digest(b.Data)) }

type descriptor struct {
	MediaType string    `json:"mediaType"`
	Digest    string    `json:"digest"`
	Size      int       `json:"size"`
	Platform  *platform `json:"platform,omitempty"`
}

type platform struct {
	Architecture string `json:"architecture"`
	OS           string `json:"os"`
}

func (b Blob) descriptor() descriptor {
	return descriptor{MediaType: b.MediaType, Digest: b.Digest(), Size: len(b.Data)}
}

func (o OCI) platform() platform {
	return platform{cmp.Or(o.Architecture, "amd64"), cmp.Or(o.OS, "linux")}
}

// tars returns the layers without their compression.
func (o OCI) tars() [][]byte {
	tars := [][]byte{Archive(
		Member{"image", []byte(o.Text)},
		Member{"etc/os-release", []byte("ID=debian\n")},
		Member{"etc/passwd", []byte("root:x:0:0::/root:/bin/sh\nweb:x:33:33::/var/www:/bin/sh\napp:x:1000:1000::/app:/bin/sh\n")},
		Member{"etc/group", []byte("root:x:0:\nweb:x:33:\nmedia:x:44:app\napp:x:1000:\n")},
	)}
	for _, members := range o.Layers {
		tars = append(tars, Archive(members...))
	}
	return tars
}

// LayerBlobs returns the image's layers, the lowest first.
func (o OCI) LayerBlobs() (layers []Blob) {
	for _, layer := range o.tars() {
		layers = append(layers, Blob{OCILayerType, Gzip(layer)})
	}
	return layers
}

// Config returns the image's configuration.
func (o OCI) Config() Blob {
	var config struct {
		platform
		Config struct {
			Entrypoint, Cmd, Env         []string            `json:",omitempty"`
			User, WorkingDir, StopSignal string              `json:",omitempty"`
			Volumes                      map[string]struct{} `json:",omitempty"`
		} `json:"config"`
		RootFS struct {
			Type    string   `json:"type"`
			DiffIDs []string `json:"diff_ids"`
		} `json:"rootfs"`
	}
	config.platform, config.RootFS.Type = o.platform(), "layers"
	run := &config.Config
	run.Entrypoint, run.Cmd, run.Env = o.Entrypoint, o.Cmd, o.Env
	run.User, run.WorkingDir, run.StopSignal = o.User, o.WorkingDir, o.StopSignal
	run.Volumes = map[string]struct{}{}
	for _, path := range o.Volumes {
		run.Volumes[path] = struct{}{}
	}
	for _, layer := range o.tars() {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, string(Digest(layer)))
	}
	return jsonBlob(OCIConfigType, config)
}

// Manifest returns the image's manifest.
func (o OCI) Manifest() Blob {
	manifest := struct {
		SchemaVersion int          `json:"schemaVersion"`
		MediaType     string       `json:"mediaType"`
		Config        descriptor   `json:"config"`
		Layers        []descriptor `json:"layers"`
	}{SchemaVersion: 2, MediaType: OCIManifestType, Config: o.Config().descriptor()}
	for _, layer := range o.LayerBlobs() {
		manifest.Layers = append(manifest.Layers, layer.descriptor())
	}
	return jsonBlob(OCIManifestType, manifest)
}

// Blobs returns the layers, the configuration and the manifest, in the order in which a registry takes them.
func (o OCI) Blobs() []Blob { return append(o.LayerBlobs(), o.Config(), o.Manifest()) }

// OCIIndex returns an index that lists each image under its platform.
func OCIIndex(images ...OCI) Blob {
	index := struct {
		SchemaVersion int          `json:"schemaVersion"`
		MediaType     string       `json:"mediaType"`
		Manifests     []descriptor `json:"manifests"`
	}{SchemaVersion: 2, MediaType: OCIIndexType}
	for _, image := range images {
		entry := image.Manifest().descriptor()
		entry.Platform = new(image.platform())
		index.Manifests = append(index.Manifests, entry)
	}
	return jsonBlob(OCIIndexType, index)
}

// OCIMembers returns the files of an OCI layout with these images.
func OCIMembers(images ...OCI) []Member {
	blobs := map[string][]byte{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			blobs["blobs/"+strings.Replace(blob.Digest(), ":", "/", 1)] = blob.Data
		}
	}
	var members []Member
	for _, name := range slices.Sorted(maps.Keys(blobs)) {
		members = append(members, Member{name, blobs[name]})
	}
	return append(members, Member{"index.json", OCIIndex(images...).Data}, Member{"oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`)})
}

// Archive returns the image as the file that Proxmox takes. Name it .tar.
func (o OCI) Archive() []byte { return Archive(OCIMembers(o)...) }

func jsonBlob[T any](mediaType string, value T) Blob {
	data, err := json.Marshal(value)
	must(err)
	return Blob{mediaType, data}
}
