package content

import (
	"bytes"
	"encoding/binary"
	"path"
	"strings"

	"pve-operator/internal/image"
)

const (
	sectorSize = 512
	// isoDescriptor is where an ISO's first volume descriptor lies.
	isoDescriptor = 32 << 10
	tarMagicAt    = 257
)

// foreignKinds are files that people put among images, and that Proxmox would
// import as a disk of junk.
var foreignKinds = []struct {
	offset int
	magic  string
	reason image.Reason
	what   string
}{
	{0, "# Disk DescriptorFile", image.ReasonMultiExtent, "a vmdk descriptor, whose data is in other files; " + convertAdvice},
	{0, "vhdxfile", image.ReasonUnsupported, "a VHDX disk; " + convertAdvice},
	{0, "conectix", image.ReasonUnsupported, "a VHD disk; " + convertAdvice},
	{0, "QED\x00", image.ReasonUnsupported, "a QED disk; " + convertAdvice},
	{64, "\x7f\x10\xda\xbe", image.ReasonUnsupported, "a VDI disk; " + convertAdvice},
	{0, "PK\x03\x04", image.ReasonUnsupported, "a zip archive; unpack it first"},
	{0, "7z\xbc\xaf\x27\x1c", image.ReasonUnsupported, "a 7z archive; unpack it first"},
	{0, "VMA\x00", image.ReasonNotAnImage, "a Proxmox backup, not a disk; restore it with qmrestore"},
	{0, "070701", image.ReasonNotAnImage, "a cpio archive for network boot, not a disk; use the publisher's qcow2 or raw image"},
	{0, "hsqs", image.ReasonNotAnImage, "a squashfs file system, not a disk; use the publisher's qcow2 or raw image"},
	{0, "<!DOCTYPE ", image.ReasonNotAnImage, webPage},
	{0, "<!doctype ", image.ReasonNotAnImage, webPage},
	{0, "<html", image.ReasonNotAnImage, webPage},
	{0, "<?xml ", image.ReasonNotAnImage, webPage},
}

const (
	convertAdvice = "make one whole file of it with `qemu-img convert -O qcow2`"
	webPage       = "a web page, not an image; check the address that it was downloaded from"
)

func hasAt(head []byte, offset int, magic string) bool {
	return len(head) >= offset && bytes.HasPrefix(head[offset:], []byte(magic))
}

// classify tells the format of uncompressed content, and checks it.
func classify(info *image.Info, src source, name string) error {
	head, err := readHead(src)
	if err != nil {
		return err
	}
	switch {
	case len(head) == 0:
		return image.Reject(image.ReasonEmpty, "the file is empty; copy it again")
	case compressionOf(head) != "":
		return image.Reject(image.ReasonUnsupported, "the file is compressed twice; unpack it once")
	case hasAt(head, 0, qcow2Magic):
		info.Format = image.FormatQCOW2
		info.VirtualSize, err = checkQCOW2(src, head)
	case hasAt(head, 0, vmdkMagic):
		info.Format = image.FormatVMDK
		info.VirtualSize, err = checkVMDK(src, head)
	case hasAt(head, tarMagicAt, "ustar"):
		err = checkTar(info, src)
	case hasAt(head, isoDescriptor+1, "CD001"), hasAt(head, isoDescriptor+1, "BEA01"):
		info.Format = image.FormatISO
		err = checkISO(src, head)
	default:
		if info.Format, err = headerless(head, name); err == nil {
			err = checkRaw(src, head)
		}
	}
	if err != nil {
		return err
	}
	size, err := src.Size()
	if info.VirtualSize == 0 {
		info.VirtualSize = size
	}
	if info.UnpackedSize == 0 && info.NeedsUnpacking() {
		info.UnpackedSize = size
	}
	return err
}

func headerless(head []byte, name string) (image.Format, error) {
	for _, kind := range foreignKinds {
		if hasAt(head, kind.offset, kind.magic) {
			return "", image.Reject(kind.reason, "the file is %s", kind.what)
		}
	}
	// A GPT starts with an MBR too.
	hasPartitions := hasAt(head, mbrMagicAt, mbrMagic)
	_, hasFileSystem := fileSystemSize(head)
	namedRaw := strings.EqualFold(path.Ext(name), ".raw")
	switch {
	case hasPartitions || hasFileSystem:
		return image.FormatRaw, nil
	case namedRaw && isText(head):
		return "", image.Reject(image.ReasonNotAnImage, "the file is text that starts with %.40q, not a disk; check the address that it was downloaded from", head)
	case namedRaw:
		return image.FormatRaw, nil
	}
	if strings.Contains(strings.ToLower(name), ".tar") {
		return "", image.Reject(image.ReasonNotAnImage, "the file is named as a container template, and holds no tar archive; copy it again")
	}
	return "", image.Reject(image.ReasonNotAnImage,
		"the file has no qcow2, vmdk, ISO or tar header and no partition table; copy it again or, if it is a raw disk, name it .raw")
}

func checkISO(src source, head []byte) error {
	const primary, blocksAt, blockSizeAt = "\x01CD001", 80, 128
	need := extent{src: src, format: "ISO"}
	need.include(isoDescriptor, 2048)
	if descriptor := head[isoDescriptor:]; hasAt(descriptor, 0, primary) && len(descriptor) >= blockSizeAt+2 {
		need.include(0, uint64(binary.LittleEndian.Uint32(descriptor[blocksAt:]))*uint64(binary.LittleEndian.Uint16(descriptor[blockSizeAt:])))
	}
	return need.check()
}
