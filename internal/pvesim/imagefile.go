package pvesim

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
)

const sectorSize = 512

// imageInfo is what qemu-img says of a file. Like qemu-img, the simulator reads
// the header only, so an image that is cut short passes.
type imageInfo struct {
	size       int64
	hasBacking bool
}

// inspectImage takes the real file, and the path that errors name.
func inspectImage(file, path, format string) (imageInfo, error) {
	image, err := os.Open(file)
	if err != nil {
		return imageInfo{}, fail("failed to stat '%s'", path)
	}
	defer image.Close()
	stat, err := image.Stat()
	if err != nil {
		return imageInfo{}, err
	}
	header := make([]byte, 32)
	if _, err := image.ReadAt(header, 0); err != nil && !errors.Is(err, io.EOF) {
		return imageInfo{}, err
	}
	switch {
	case format == "qcow2" && bytes.HasPrefix(header, []byte("QFI\xfb")):
		return imageInfo{int64(binary.BigEndian.Uint64(header[24:])), binary.BigEndian.Uint64(header[8:]) != 0}, nil
	case format == "qcow2":
		return imageInfo{}, fail("qemu-img: Could not open '%s': Image is not in qcow2 format", path)
	case format == "vmdk" && bytes.HasPrefix(header, []byte("KDMV")):
		return imageInfo{size: int64(binary.LittleEndian.Uint64(header[12:])) * sectorSize}, nil
	case format == "vmdk":
		return imageInfo{}, fail("qemu-img: Could not open '%s': invalid VMDK image descriptor", path)
	}
	return imageInfo{size: roundUp(stat.Size(), sectorSize)}, nil
}

// inspectUntrusted returns the virtual size of an image that came from outside.
func inspectUntrusted(file, path, format string) (int64, error) {
	info, err := inspectImage(file, path, format)
	switch {
	case err != nil:
		return 0, err
	case info.hasBacking:
		return 0, fail("backing file not allowed for untrusted image '%s'!", path)
	case info.size <= 0:
		return 0, fail("could not get file size of %s", path)
	}
	return info.size, nil
}

// extractMember copies a disk out of an OVA.
func extractMember(source *volume, target string) error {
	file, err := os.Open(source.file())
	if err != nil {
		return fail("failed to stat '%s'", source.path())
	}
	defer file.Close()
	for archive := tar.NewReader(file); ; {
		header, err := archive.Next()
		if err != nil {
			return fail("error during extraction: tar: %s: Not found in archive", source.member)
		}
		if header.Name == source.member {
			return writeFrom(target, archive)
		}
	}
}

// writeFrom writes in place, as cp does.
func writeFrom(path string, data io.Reader) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, data)
	return errors.Join(err, file.Close())
}
