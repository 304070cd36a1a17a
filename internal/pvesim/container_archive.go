package pvesim

import (
	"archive/tar"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/klauspost/compress/zstd"
)

// unpackError quotes the whole command, and says nothing of the cause: that is in the task's log.
func unpackError(archive *volume, vmid int, unprivileged bool) error {
	if path.Ext(archive.fileName) == ".tar" && archive.cluster.options.Release != Release8 { // it is first listed, in case it is an OCI image
		return fail("command 'tar -tf %s' failed: exit code 2", archive.path())
	}
	var wrapper string
	if unprivileged {
		wrapper = "lxc-usernsexec -m u:0:100000:65536 -m g:0:100000:65536 -- "
	}
	compression := params{".gz": "-z ", ".bz2": "-j ", ".xz": "-J ", ".zst": "--zstd "}[path.Ext(archive.fileName)]
	return fail("command '%star xpf - %s--totals --one-file-system -p --sparse --numeric-owner --acls --xattrs "+
		"'--xattrs-include=user.*' '--xattrs-include=security.capability' '--warning=no-file-ignored' '--warning=no-xattr-write' "+
		"-C /var/lib/lxc/%d/rootfs --skip-old-files --anchored --exclude './dev/*'' failed: exit code 2", wrapper, compression, vmid)
}

// unpack writes an archive's tar stream, without its compression, to the start of a volume.
func (e *containerEdit) unpack(volid string, root *volume, ignoreErrors bool) (archiveFiles, error) {
	archive, err := e.cluster.existingVolume(e.node, volid)
	if err != nil {
		return nil, err
	}
	e.logf("extracting archive '%s'", archive.path())
	source, err := os.Open(archive.file())
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if err := e.work(); err != nil {
		return nil, err
	}
	target, err := os.OpenFile(root.file(), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	var found archiveFiles
	output := &boundedFile{file: target, room: cmp.Or(root.size(), storageSize)}
	extract := func() { found, err = readOpenArchive(source, output) }
	var image *ociConfig
	oci := e.cluster.openOCI(source)
	if oci != nil {
		e.logf("Detected OCI archive")
		extract = func() { found, image, err = oci.extract(output) }
	}
	if archive.size() <= quickCopy {
		extract()
	} else {
		e.unlocked(extract)
	}
	switch {
	case oci != nil && err == nil:
		if err := e.adoptOCI(image, found); err != nil {
			return nil, err
		}
	case oci != nil:
		return nil, err
	case err != nil:
		if e.logf("tar: %v", err); !ignoreErrors {
			return nil, unpackError(archive, e.target.id, e.config.flag("unprivileged"))
		}
	}
	e.distributeFiles(found, root, oci != nil)
	e.noteImport(volid, root)
	return found, nil
}

// boundedFile is a volume that fills up. It leaves holes for zeros.
type boundedFile struct {
	file         *os.File
	offset, room int64
}

func (b *boundedFile) Write(data []byte) (int, error) {
	offset := b.offset
	if b.offset += int64(len(data)); b.offset > b.room {
		return 0, fail("Cannot write: No space left on device")
	}
	if isBlank(data) {
		return len(data), nil
	}
	return b.file.WriteAt(data, offset)
}

// archiveFiles holds the start of each file of an archive that Proxmox looks at, by path.
type archiveFiles map[string]string

var (
	identifyingFile = regexp.MustCompile(`^(?:etc/[a-z]+[-_](?:release|version)|usr/lib/os-release|etc/passwd|etc/group|` + BackupConfigPath + `)$`)
	clientConfig    = regexp.MustCompile(`^etc/(?:dhcp/dhclient|dhcpcd|systemd/networkd\.conf\.d/.+)\.conf$`)
	osReleaseID     = regexp.MustCompile(`(?m)^ID=["']?([\w.-]+)`)
	osAliases       = params{"arch": "archlinux", "rocky": "centos", "almalinux": "centos", "rhel": "centos", "sles": "opensuse", "opensuse-leap": "opensuse", "opensuse-tumbleweed": "opensuse"}
	osMarkers       = [][2]string{
		{"etc/debian_version", "debian"}, {"etc/devuan_version", "devuan"}, {"etc/fedora-release", "fedora"}, {"etc/redhat-release", "centos"},
		{"etc/arch-release", "archlinux"}, {"etc/alpine-release", "alpine"}, {"etc/gentoo-release", "gentoo"},
	}
)

func (files archiveFiles) osType() (string, error) {
	if match := osReleaseID.FindStringSubmatch(cmp.Or(files["etc/os-release"], files["usr/lib/os-release"])); match != nil {
		if id := cmp.Or(osAliases[match[1]], match[1]); slices.Contains(containerOptions["ostype"].enum, id) {
			return id, nil
		}
	}
	for _, marker := range osMarkers {
		if _, ok := files[marker[0]]; ok {
			return marker[1], nil
		}
	}
	if _, ok := files["etc/os-release"]; ok {
		return "", fail("unable to detect OS distribution")
	}
	return "unmanaged", nil
}

func readArchive(file string, output io.Writer) (archiveFiles, error) {
	source, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return readOpenArchive(source, output)
}

// readOpenArchive copies the tar stream to output, and returns what it found before any error.
func readOpenArchive(source *os.File, output io.Writer) (archiveFiles, error) {
	plain, err := decompressArchive(source)
	if err != nil {
		return nil, err
	}
	found := archiveFiles{}
	err = found.scan(io.TeeReader(plain, output))
	return found, cmp.Or(err, plain.Close())
}

func (files archiveFiles) scan(stream io.Reader) error {
	reader, seen := tar.NewReader(stream), map[string]bool{}
	for count := 0; ; count++ {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) && count > 0 {
			break
		} else if err != nil {
			return fail("This does not look like a tar archive: %w", err)
		}
		name := path.Clean("/" + header.Name)[1:]
		if header.Typeflag == tar.TypeDir {
			name += "/"
		}
		if seen[name] { // Proxmox's tar skips what is there already.
			continue
		}
		if header.Typeflag == tar.TypeDir {
			files[name], seen[name] = strconv.Itoa(header.Uid), true
		} else if identifyingFile.MatchString(name) || clientConfig.MatchString(name) {
			text, err := io.ReadAll(io.LimitReader(reader, maxBody))
			if err != nil {
				return err
			}
			files[name], seen[name] = string(text), true
		}
	}
	// The checksum comes last. Like gzip itself, ignore what trails it.
	if _, err := io.Copy(io.Discard, stream); !errors.Is(err, gzip.ErrHeader) {
		return err
	}
	return nil
}

// decompressArchive trusts the file's name, as Proxmox does.
func decompressArchive(source *os.File) (io.ReadCloser, error) {
	switch extension := path.Ext(source.Name()); extension {
	case ".tar":
		return io.NopCloser(source), nil
	case ".gz":
		return gzip.NewReader(source)
	case ".bz2":
		return io.NopCloser(bzip2.NewReader(source)), nil
	case ".zst":
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case ".xz":
		return runXZ(source)
	default:
		return nil, fail("unrecognized compression format: %s", extension)
	}
}

// programOutput is the output of a program, which ends when it is closed.
type programOutput struct {
	io.ReadCloser
	program *exec.Cmd
}

func (p programOutput) Close() error { return errors.Join(p.ReadCloser.Close(), p.program.Wait()) }

func runXZ(source io.Reader) (io.ReadCloser, error) {
	program := exec.Command("xz", "--decompress", "--stdout")
	program.Stdin = source
	output, err := program.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return programOutput{output, program}, program.Start()
}
