package fitting

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Proxmox gives a new volume the owner that its folder has in an OCI image. Where the image
// has no such folder, one more layer brings it, owned by the image's user.

const (
	ociIndex = "index.json"
	// maxOCIDocument is what registries allow a manifest.
	maxOCIDocument = 4 << 20
)

// LayerReader shows use the tar stream of a layer.
type LayerReader func(layer *io.SectionReader, mediaType string, use func(io.Reader) error) error

// ociFiles are the files of an OCI archive, by name.
type ociFiles map[string]*io.SectionReader

type descriptor struct {
	MediaType string `json:"mediaType"`
	Digest    string `json:"digest"`
	Size      int64  `json:"size"`
}

func (d descriptor) name() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

// manifest is also an index, which has only Manifests.
type manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	Manifests     []descriptor `json:"manifests,omitempty"`
	Config        descriptor   `json:"config,omitzero"`
	Layers        []descriptor `json:"layers,omitempty"`
}

// ociConfig has the parts of an image's configuration that Proxmox needs.
type ociConfig struct {
	Architecture string          `json:"architecture"`
	OS           string          `json:"os"`
	Config       json.RawMessage `json:"config"`
	RootFS       struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
	History []struct{} `json:"history"`
}

// FitOCI returns what writes the fitted form of an OCI archive, or nil if there is nothing to add.
func FitOCI(archive *io.SectionReader, c Container, readLayer LayerReader) (func(io.Writer) error, error) {
	files, err := openOCI(archive)
	if err != nil {
		return nil, err
	}
	image, err := files.firstImage()
	if err != nil {
		return nil, err
	}
	config, err := decode[ociConfig](files, image.Config.name())
	if err != nil {
		return nil, err
	}
	var settings struct{ User string }
	if err := json.Unmarshal(config.Config, &settings); err != nil {
		return nil, err
	}
	found := layerContents{lacking: slices.Clone(c.Mounts)}
	for _, layer := range image.Layers {
		if files[layer.name()] == nil {
			return nil, fmt.Errorf("the archive lacks %.100q", layer.name())
		}
		if err := readLayer(files[layer.name()], layer.MediaType, found.scan); err != nil {
			return nil, err
		}
	}
	uid, gid := found.idsOf(settings.User)
	if uid == 0 || len(found.lacking) == 0 {
		return nil, nil
	}
	layer, err := folderLayer(found.lacking, uid, gid)
	if err != nil {
		return nil, err
	}
	added := files.addBlob("application/vnd.oci.image.layer.v1.tar", layer)
	config.RootFS.DiffIDs, config.History = append(config.RootFS.DiffIDs, added.Digest), []struct{}{}
	image.Config, image.Layers = files.addBlob(image.Config.MediaType, encode(config)), append(image.Layers, added)
	files.put(ociIndex, encode(manifest{SchemaVersion: 2, Manifests: []descriptor{files.addBlob("application/vnd.oci.image.manifest.v1+json", encode(image))}}))
	return files.write, nil
}

func openOCI(archive *io.SectionReader) (ociFiles, error) {
	for files, members := (ociFiles{}), tar.NewReader(archive); ; {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		if start, _ := archive.Seek(0, io.SeekCurrent); header.Typeflag == tar.TypeReg {
			files[header.Name] = io.NewSectionReader(archive, start, header.Size)
		}
	}
}

// firstImage returns the manifest of the index's first image, which is the one that Proxmox takes.
func (files ociFiles) firstImage() (manifest, error) {
	const maxDepth = 5
	name := ociIndex
	for range maxDepth {
		m, err := decode[manifest](files, name)
		if err != nil || len(m.Manifests) == 0 {
			return m, err
		}
		name = m.Manifests[0].name()
	}
	return manifest{}, errors.New("the archive's index leads to no image")
}

func decode[Document ociConfig | manifest](files ociFiles, name string) (document Document, err error) {
	if files[name] == nil {
		return document, fmt.Errorf("the archive lacks %.100q", name)
	}
	err = json.NewDecoder(io.NewSectionReader(files[name], 0, maxOCIDocument)).Decode(&document)
	return document, err
}

func encode[Document ociConfig | manifest](document Document) []byte {
	data, _ := json.Marshal(document) // Its one raw part has been decoded.
	return data
}

func (files ociFiles) put(name string, data []byte) {
	files[name] = io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func (files ociFiles) addBlob(mediaType string, data []byte) descriptor {
	blob := descriptor{mediaType, fmt.Sprintf("sha256:%x", sha256.Sum256(data)), int64(len(data))}
	files.put(blob.name(), data)
	return blob
}

func (files ociFiles) write(w io.Writer) error {
	archive := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: file.Size()}); err != nil {
			return err
		}
		if _, err := io.Copy(archive, io.NewSectionReader(file, 0, file.Size())); err != nil {
			return err
		}
	}
	return archive.Close()
}

func folderLayer(folders []string, uid, gid int) ([]byte, error) {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, folder := range folders {
		if err := archive.WriteHeader(&tar.Header{Name: folder[1:] + "/", Typeflag: tar.TypeDir, Mode: 0o755, Uid: uid, Gid: gid}); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return layer.Bytes(), err
}

// layerContents is what an image's layers have shown so far.
type layerContents struct {
	// lacking are the mounts at and below which there is nothing.
	lacking []string
	passwd  string
}

func (l *layerContents) scan(layer io.Reader) error {
	for archive := tar.NewReader(layer); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		name := path.Clean("/" + header.Name)
		l.lacking = slices.DeleteFunc(l.lacking, func(mount string) bool { return strings.HasPrefix(name+"/", mount+"/") })
		if name == "/etc/passwd" {
			text, err := io.ReadAll(io.LimitReader(archive, maxConfig))
			if err != nil {
				return err
			}
			l.passwd = string(text)
		}
	}
}

// idsOf reads USER or USER:GROUP. Like Proxmox, it takes a user that it cannot find for root.
func (l *layerContents) idsOf(account string) (uid, gid int) {
	const nameField, uidField, gidField = 0, 2, 3
	user, group, _ := strings.Cut(account, ":")
	for line := range strings.Lines(l.passwd) {
		if row := strings.Split(line, ":"); len(row) > gidField && (row[nameField] == user || row[uidField] == user) {
			user, group = row[uidField], cmp.Or(group, row[gidField])
			break
		}
	}
	uid, _ = strconv.Atoi(user)
	gid, _ = strconv.Atoi(group)
	return uid, gid
}
