package content

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"io"
	"path"
	"slices"
	"strings"

	"pve-operator/internal/image"
)

const (
	// maxOCIDocument is what registries allow a manifest.
	maxOCIDocument = 4 << 20
	maxOCIBlobs    = 10000
	maxOCIIndexes  = 4

	ociIndexName  = "index.json"
	ociConfigType = "application/vnd.oci.image.config.v1+json"
	ociLayerTypes = "application/vnd.oci.image.layer."
	ociAdvice     = "write it again with: skopeo copy --format oci SOURCE oci-archive:NAME.tar"
)

// ociLayout is where the files of an OCI image lie in an archive.
type ociLayout struct {
	hasMarker, hasBlobs bool
	files               map[string]*io.SectionReader
}

type ociDescriptor struct{ MediaType, Digest string }

func (d ociDescriptor) name() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

// add goes by a member's exact name, as Proxmox does.
func (l *ociLayout) add(member *tar.Header, src source, start int64) {
	isBlob := strings.HasPrefix(member.Name, "blobs/")
	l.hasMarker, l.hasBlobs = l.hasMarker || member.Name == "oci-layout", l.hasBlobs || isBlob
	if member.Name == ociIndexName || (isBlob && len(member.Name) < 200 && len(l.files) < maxOCIBlobs) {
		l.files[member.Name] = io.NewSectionReader(src, start, member.Size)
	}
}

// describe does nothing for an archive that Proxmox would not take for an OCI image.
func (l *ociLayout) describe(info *image.Info) error {
	switch {
	case !l.hasMarker || !l.hasBlobs || l.files[ociIndexName] == nil:
		return nil
	case info.Compression != "":
		return image.Reject(image.ReasonUnsupported, "the file is a compressed OCI archive, and Proxmox takes one only as a plain .tar; take the compression off")
	}
	configName, err := l.findConfig()
	if err != nil {
		return err
	}
	file, err := readOCI[struct {
		OS, Architecture string
		Config           struct {
			Entrypoint, Cmd, Env         []string
			User, WorkingDir, StopSignal string
			Volumes                      map[string]struct{}
		}
	}](l, configName)
	if err != nil {
		return err
	}
	config := file.Config
	oci := &image.OCI{Platform: file.OS + "/" + file.Architecture, User: config.User, WorkingDir: config.WorkingDir, StopSignal: config.StopSignal}
	command := slices.Concat(config.Entrypoint, config.Cmd)
	if len(command) > 0 {
		oci.Program = command[0]
	}
	for volume := range config.Volumes {
		oci.Volumes = append(oci.Volumes, path.Clean("/"+volume))
	}
	slices.Sort(oci.Volumes)
	oci.Volumes = slices.Compact(oci.Volumes)
	if fault := cmp.Or(oci.Check(), image.CheckOCITexts(slices.Concat(command, config.Env))); fault != nil {
		return fault
	}
	if file.OS != "linux" {
		return image.Reject(image.ReasonUnsupported, "the OCI image is for %s, and a container runs Linux; take the image for linux", oci.Platform)
	}
	info.OCI = oci
	return nil
}

// findConfig names the configuration of the index's first image, which is the one that Proxmox takes.
func (l *ociLayout) findConfig() (string, error) {
	name := ociIndexName
	for range maxOCIIndexes + 1 {
		document, err := readOCI[struct {
			Manifests, Layers []ociDescriptor
			Config            ociDescriptor
		}](l, name)
		switch {
		case err != nil:
			return "", err
		case len(document.Manifests) > 0:
			name = document.Manifests[0].name()
		case document.Config.Digest != "":
			return document.Config.name(), l.checkParts(document.Config, document.Layers)
		}
	}
	return "", image.Reject(image.ReasonInconsistent, "the index of the OCI archive leads to no image; %s", ociAdvice)
}

func (l *ociLayout) checkParts(config ociDescriptor, layers []ociDescriptor) error {
	const foreign = "the OCI archive has a part of the type %.100q, which Proxmox does not take; %s"
	if config.MediaType != ociConfigType {
		return image.Reject(image.ReasonUnsupported, foreign, config.MediaType, ociAdvice)
	}
	for _, layer := range layers {
		switch {
		case !strings.HasPrefix(layer.MediaType, ociLayerTypes):
			return image.Reject(image.ReasonUnsupported, foreign, layer.MediaType, ociAdvice)
		case l.files[layer.name()] == nil:
			return lacksOCI(layer.name())
		}
	}
	return nil
}

func lacksOCI(name string) error {
	return image.Reject(image.ReasonInconsistent, "the OCI archive lacks %.100q; %s", name, ociAdvice)
}

func readOCI[Document any](l *ociLayout, name string) (document Document, err error) {
	file := l.files[name]
	switch {
	case file == nil:
		return document, lacksOCI(name)
	case file.Size() > maxOCIDocument:
		return document, image.Reject(image.ReasonTooLarge, "%.100q in the OCI archive is larger than %d MiB; %s", name, maxOCIDocument>>20, ociAdvice)
	}
	data, err := io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
	if err == nil && json.Unmarshal(data, &document) != nil {
		err = image.Reject(image.ReasonInconsistent, "%.100q in the OCI archive is damaged; %s", name, ociAdvice)
	}
	return document, err
}
