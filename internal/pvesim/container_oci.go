package pvesim

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// ociArchive holds the files of an OCI archive, by name.
type ociArchive map[string]*io.SectionReader

// ociConfig is the part of an image's configuration that says how to run it.
type ociConfig struct {
	Entrypoint, Cmd, Env         []string
	User, WorkingDir, StopSignal string
}

type ociPart struct{ MediaType, Digest string }

// openOCI returns nil for a file that Proxmox unpacks as an ordinary template.
func (c *Cluster) openOCI(source *os.File) ociArchive {
	if c.options.Release == Release8 || path.Ext(source.Name()) != ".tar" {
		return nil
	}
	files, hasBlobs := ociArchive{}, false
	input := io.NewSectionReader(source, 0, storageSize)
	for reader := tar.NewReader(input); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) && hasBlobs && files["oci-layout"] != nil && files["index.json"] != nil {
			return files
		} else if err != nil {
			return nil
		}
		start, _ := input.Seek(0, io.SeekCurrent)
		files[header.Name], hasBlobs = io.NewSectionReader(source, start, header.Size), hasBlobs || strings.HasPrefix(header.Name, "blobs/")
	}
}

func (a ociArchive) open(name string) io.Reader {
	if file := a[name]; file != nil {
		return io.NewSectionReader(file, 0, file.Size())
	}
	return strings.NewReader("")
}

func (a ociArchive) blob(part ociPart) io.Reader {
	return a.open("blobs/" + strings.Replace(part.Digest, ":", "/", 1))
}

// extract writes the layers of the first image to output, without their compression.
func (a ociArchive) extract(output io.Writer) (archiveFiles, *ociConfig, error) {
	const parsing = "Error while parsing OCI image: "
	var index struct{ Manifests []ociPart }
	var manifest struct {
		Config ociPart
		Layers []ociPart
	}
	var image struct {
		Config ociConfig
		RootFS struct {
			DiffIDs []string `json:"diff_ids"`
		}
	}
	switch {
	case json.NewDecoder(a.open("index.json")).Decode(&index) != nil || len(index.Manifests) == 0 || json.NewDecoder(a.blob(index.Manifests[0])).Decode(&manifest) != nil:
		return nil, nil, fail(parsing + "Unsupported CPU architecture")
	case manifest.Config.MediaType != "application/vnd.oci.image.config.v1+json":
		return nil, nil, fail(parsing + "Wrong media type")
	case json.NewDecoder(a.blob(manifest.Config)).Decode(&image) != nil:
		return nil, nil, fail(parsing + "Missing image config")
	}
	found, sums := archiveFiles{}, []string{}
	for _, layer := range manifest.Layers {
		sum := sha256.New()
		if err := a.extractLayer(layer, found, io.MultiWriter(output, sum)); err != nil {
			return nil, nil, fail("Error while extracting OCI image: IO error: %w", err)
		}
		sums = append(sums, fmt.Sprintf("sha256:%x", sum.Sum(nil)))
	}
	for _, id := range image.RootFS.DiffIDs {
		if !slices.Contains(sums, id) {
			return nil, nil, fail("Error while extracting OCI image: Unknown layer digest %s found in rootfs.diff_ids", id)
		}
	}
	return found, &image.Config, nil
}

func (a ociArchive) extractLayer(layer ociPart, found archiveFiles, output io.Writer) (err error) {
	stream := a.blob(layer)
	switch _, compression, _ := strings.Cut(layer.MediaType, "+"); {
	case !strings.HasPrefix(layer.MediaType, "application/vnd.oci.image.layer."):
		return nil // Proxmox skips it, and then misses its digest.
	case compression == "gzip":
		if stream, err = gzip.NewReader(stream); err != nil {
			return err
		}
	case compression == "zstd":
		decoder, err := zstd.NewReader(stream, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer decoder.Close()
		stream = decoder
	}
	// A layer may be empty, which a template may not.
	head, err := io.ReadAll(io.LimitReader(stream, 1024))
	if stream = io.MultiReader(bytes.NewReader(head), stream); err == nil && isBlank(head) {
		_, err = io.Copy(output, stream)
		return err
	}
	return cmp.Or(err, found.scan(io.TeeReader(stream, output)))
}

var (
	ociControl  = regexp.MustCompile(`[\x00-\x08\x10-\x1f\x7f]`)
	ociUser     = regexp.MustCompile(`^([^:]+)(?::([^:]+))?$`)
	shellUnsafe = regexp.MustCompile(`[^\w!%+,\-./:=@^]`)
	digitsOnly  = regexp.MustCompile(`^\d+$`)
)

// adoptOCI puts an image's settings in the config, over those of the request.
func (e *containerEdit) adoptOCI(image *ociConfig, found archiveFiles) error {
	for key, values := range map[string][]string{
		"Entrypoint": image.Entrypoint, "Cmd": image.Cmd, "Env": image.Env, "User": {image.User}, "WorkingDir": {image.WorkingDir}, "StopSignal": {image.StopSignal},
	} {
		if slices.ContainsFunc(values, ociControl.MatchString) {
			return fail("OCI config value for '%s' contains forbidden control characters!", key)
		}
	}
	if command := slices.Concat(image.Entrypoint, image.Cmd); len(command) > 0 && command[0] != "/sbin/init" {
		e.config["entrypoint"], e.config["cmode"] = commandLine(command), "console"
		for _, key := range e.config.keys() {
			if family(key) == "net" && !containerNICParts.read(e.config[key]).has("host-managed") {
				e.logf("Auto-Enabling host-managed network for network device %s.", key)
				e.config[key] = containerNICParts.print(containerNICParts.read(e.config[key] + ",host-managed=1"))
			}
		}
	}
	if image.User != "" {
		match := ociUser.FindStringSubmatch(image.User)
		if match == nil {
			return fail("OCI config value for 'User' has an invalid format")
		}
		e.rawLXC = append(e.rawLXC, found.userLines(match[1], match[2])...)
	}
	if image.WorkingDir != "" {
		e.rawLXC = append(e.rawLXC, [2]string{"lxc.init.cwd", image.WorkingDir})
	}
	if len(image.Env) > 0 {
		e.config["env"] = strings.Join(image.Env, "\x00")
	}
	e.rawLXC = append(e.rawLXC, [2]string{"lxc.signal.halt", cmp.Or(image.StopSignal, "SIGTERM")})
	return nil
}

func commandLine(command []string) string {
	words := slices.Clone(command)
	for i, word := range words {
		if word == "" || shellUnsafe.MatchString(word) || (i == 0 && strings.Contains(word, "=")) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// userLines looks a user up in the image's own files. What is not found there gets no line.
func (files archiveFiles) userLines(user, group string) (lines [][2]string) {
	const nameField, idField, groupField, membersField = 0, 2, 3, 3
	uid, name, gid := user, files.lookUp("etc/passwd", idField, user, nameField), group
	if !digitsOnly.MatchString(user) {
		uid, name = files.lookUp("etc/passwd", nameField, user, idField), user
	}
	if group == "" {
		gid = files.lookUp("etc/passwd", idField, uid, groupField)
	} else if !digitsOnly.MatchString(group) {
		gid = files.lookUp("etc/group", nameField, group, idField)
	}
	lines = slices.DeleteFunc([][2]string{{"lxc.init.uid", uid}, {"lxc.init.gid", gid}}, func(line [2]string) bool { return line[1] == "" })
	if _, hasGroups := files["etc/group"]; group != "" || name == "" || !hasGroups {
		return lines
	}
	var groups []string
	for _, row := range files.rows("etc/group") {
		if slices.Contains(strings.Split(row[membersField], ","), name) {
			groups = append(groups, row[idField])
		}
	}
	return append(lines, [2]string{"lxc.init.groups", strings.Join(groups, ",")})
}

// rows returns the lines of a file such as /etc/passwd that have four fields or more.
func (files archiveFiles) rows(name string) (rows [][]string) {
	for line := range strings.SplitSeq(files[name], "\n") {
		if row := strings.Split(line, ":"); len(row) >= 4 {
			rows = append(rows, row)
		}
	}
	return rows
}

func (files archiveFiles) lookUp(name string, by int, value string, wanted int) string {
	for _, row := range files.rows(name) {
		if row[by] == value {
			return row[wanted]
		}
	}
	return ""
}
