package content

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"path"
	"regexp"
	"strings"

	"pve-operator/internal/image"
)

// maxDiskArchiveMembers is more than a disk and its descriptions take, and less than any root file system.
const maxDiskArchiveMembers = 32

var (
	diskMember = regexp.MustCompile(`(?i)(^|/)[^./][^/]*\.(raw|img|qcow2|vmdk)$`)
	// The folders of a root file system, and that of an OCI image.
	rootMember = regexp.MustCompile(`(^|/)(etc|usr|bin|sbin|lib|blobs)(/|$)`)
)

// tarContents is what the members of an archive have shown so far.
type tarContents struct {
	members, disks int
	hasRoot        bool
	hasOVF         bool
	// disk and fault describe the first disk. They count only if the archive is no template.
	disk  image.Info
	fault *image.Rejection
}

// checkTar reads every header of an archive. One that holds a disk and no root file
// system stands for that disk, and any other is a template.
func checkTar(info *image.Info, src source) error {
	input := &tarInput{SectionReader: io.NewSectionReader(src, 0, maxOffset)}
	archive := tar.NewReader(input)
	info.Format = image.FormatTar
	var contents tarContents
	layout := ociLayout{files: map[string]*io.SectionReader{}}
	for {
		member, err := archive.Next()
		switch {
		case input.failure != nil:
			return input.failure
		case input.ranOut:
			return image.Reject(image.ReasonTruncated, "the tar archive is cut short; copy it again")
		case errors.Is(err, io.EOF):
			return cmp.Or(contents.describe(info), layout.describe(info))
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return image.Reject(image.ReasonBrokenArchive, "the tar archive is damaged (%v); copy it again", err)
		}
		start, _ := input.Seek(0, io.SeekCurrent)
		layout.add(member, src, start)
		hadDisk := contents.disks > 0
		if contents.add(member); hadDisk || contents.disks == 0 { // Only the first disk is checked.
			continue
		}
		if isSparse(member) || !strings.EqualFold(path.Ext(member.Name), ".vmdk") {
			err = checkMember(&contents.disk, member, archive)
		} else {
			err = checkOVADisk(&contents.disk, member, plain{io.NewSectionReader(src, start, member.Size), member.Size})
		}
		if err != nil && !errors.As(err, &contents.fault) {
			return err
		}
	}
}

func isSparse(member *tar.Header) bool {
	return member.Typeflag == tar.TypeGNUSparse || member.PAXRecords["GNU.sparse.major"] != ""
}

func (c *tarContents) add(member *tar.Header) {
	if c.members++; c.hasRoot {
		return
	}
	c.hasRoot = c.members > maxDiskArchiveMembers || rootMember.MatchString(member.Name)
	c.hasOVF = c.hasOVF || strings.EqualFold(path.Ext(member.Name), ".ovf")
	if !c.hasRoot && member.FileInfo().Mode().IsRegular() && diskMember.MatchString(member.Name) {
		c.disks++
	}
}

func (c *tarContents) describe(info *image.Info) error {
	switch {
	case c.hasRoot || c.disks == 0 && !c.hasOVF:
		return nil
	case c.disks == 0:
		return image.Reject(image.ReasonNotAnImage, "the OVA holds no disk; export it again with its disk")
	case c.disks > 1 && !c.hasOVF:
		return image.Reject(image.ReasonUnsupported, "the archive holds %d disks; unpack the one that boots", c.disks)
	case c.fault != nil:
		return c.fault
	case c.disks > 1:
		info.Note = "the OVA has several disks, and only the first is used"
	}
	info.Format, info.Member, info.VirtualSize, info.UnpackedSize = c.disk.Format, c.disk.Member, c.disk.VirtualSize, c.disk.UnpackedSize
	if c.hasOVF && info.Format == image.FormatVMDK {
		info.Format = image.FormatOVA
	}
	return nil
}

// checkMember checks a disk by its head alone, since a sparse member can be of any size.
func checkMember(info *image.Info, member *tar.Header, archive *tar.Reader) error {
	head, err := io.ReadAll(io.LimitReader(archive, headSize))
	if err != nil {
		return nil //nolint:nilerr // The archive's next header fails with it.
	}
	if hasAt(head, tarMagicAt, "ustar") || hasAt(head, isoDescriptor+1, "CD001") || hasAt(head, isoDescriptor+1, "BEA01") {
		return image.Reject(image.ReasonNotAnImage, "%.100q in the archive is not a disk; unpack it first", member.Name)
	}
	err = classify(info, headOnly{head, member.Size}, member.Name)
	info.Member, info.UnpackedSize = member.Name, member.Size
	return err
}

func checkOVADisk(info *image.Info, member *tar.Header, disk plain) error {
	// The disk's check must not ask a stream twice for the same bytes.
	src, err := newStream(io.NewSectionReader(disk, 0, min(disk.size, headSize)))
	if err != nil {
		return err
	}
	if !hasAt(src.head, 0, vmdkMagic) {
		return image.Reject(image.ReasonUnsupported, "%.100q in the archive is not a sparse vmdk; unpack the archive and %s", member.Name, convertAdvice)
	}
	info.Format, info.Member, info.UnpackedSize = image.FormatVMDK, member.Name, member.Size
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
