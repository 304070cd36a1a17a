package content

import (
	"archive/tar"
	"errors"
	"io"
	"path"
	"strings"

	"pve-operator/internal/image"
)

// checkTar reads every header of a template or an OVA, and checks an OVA's disk.
func checkTar(info *image.Info, src source) error {
	input := &tarInput{SectionReader: io.NewSectionReader(src, 0, maxOffset)}
	archive := tar.NewReader(input)
	info.Format = image.FormatTar
	for first := true; ; first = false {
		member, err := archive.Next()
		switch {
		case input.failure != nil:
			return input.failure
		case input.ranOut:
			return image.Reject(image.ReasonTruncated, "the tar archive is cut short; copy it again")
		case errors.Is(err, io.EOF):
			if info.Format == image.FormatOVA && info.Member == "" {
				return image.Reject(image.ReasonNotAnImage, "the OVA holds no vmdk disk; export it again with its disk")
			}
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return image.Reject(image.ReasonBrokenArchive, "the tar archive is damaged (%v); copy it again", err)
		}
		switch extension := strings.ToLower(path.Ext(member.Name)); {
		case first && extension == ".ovf": // the standard puts it first
			info.Format = image.FormatOVA
		case info.Format != image.FormatOVA || extension != ".vmdk":
		case info.Member != "":
			info.Note = "the OVA has several disks, and only the first is used"
		default:
			start, _ := input.Seek(0, io.SeekCurrent)
			if err := checkOVADisk(info, member, plain{io.NewSectionReader(src, start, member.Size), member.Size}); err != nil {
				return err
			}
		}
	}
}

func checkOVADisk(info *image.Info, member *tar.Header, disk plain) error {
	// The disk's check must not ask a stream twice for the same bytes.
	src, err := newStream(io.NewSectionReader(disk, 0, min(disk.size, headSize)))
	if err != nil {
		return err
	}
	if !hasAt(src.head, 0, vmdkMagic) {
		return image.Reject(image.ReasonUnsupported, "%.100q in the OVA is not a sparse vmdk; unpack the OVA and %s", member.Name, convertAdvice)
	}
	info.Member, info.UnpackedSize = member.Name, member.Size
	info.VirtualSize, err = checkVMDK(plain{withHead{src.head, disk}, disk.size}, src.head)
	return err
}

// withHead answers from head what it can.
type withHead struct {
	head []byte
	rest io.ReaderAt
}

func (w withHead) ReadAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) <= int64(len(w.head)) {
		return copy(p, w.head[offset:]), nil
	}
	return w.rest.ReadAt(p, offset)
}

// tarInput tells apart what package tar does not: the archive's closing
// blocks from the end of the file, and a damaged archive from a failed read.
type tarInput struct {
	*io.SectionReader
	ranOut  bool
	failure error
}

func (t *tarInput) Read(p []byte) (int, error) {
	n, err := t.SectionReader.Read(p)
	switch {
	case n == len(p):
	case errors.Is(err, errPassed) && len(p) == 1:
		// After skipping a member, package tar reads its last byte. A stream
		// that has passed it has shown that it is there.
		_, err := t.Seek(1, io.SeekCurrent)
		return 1, err
	case errors.Is(err, io.EOF):
		t.ranOut = true
	default:
		t.failure = err
	}
	return n, err
}
