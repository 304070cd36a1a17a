package content

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"slices"

	"pve-operator/internal/image"
)

const (
	vmdkMagic = "KDMV"

	vmdkCompressed = 1 << 16
	// vmdkDirectoryAtEnd in place of an offset says that a footer has the real one.
	vmdkDirectoryAtEnd = 1<<64 - 1

	vmdkMaxDescriptor = 1 << 20
	vmdkMaxTables     = 1 << 21
)

var (
	vmdkExtent = regexp.MustCompile(`(?m)^\s*(RW|RDONLY|NOACCESS)\s+\d+\s+\w+`)
	vmdkParent = regexp.MustCompile(`(?m)^\s*parentFileNameHint\s*=`)
)

// vmdkHeader starts a sparse extent. Its sizes and offsets count sectors.
type vmdkHeader struct {
	Magic, Version, Flags uint32
	Capacity, GrainSize   uint64
	DescriptorOffset      uint64
	DescriptorSize        uint64
	TableEntries          uint32
	SpareDirectoryOffset  uint64
	DirectoryOffset       uint64
	Overhead              uint64
}

func sectors(n uint64) uint64 { return min(n, maxOffset/sectorSize) * sectorSize }

// checkVMDK returns the virtual size of a vmdk that is whole in one file.
func checkVMDK(src source, head []byte) (int64, error) {
	var header vmdkHeader
	need := extent{src: src, format: image.FormatVMDK}
	if binary.Read(bytes.NewReader(head), binary.LittleEndian, &header) != nil {
		need.include(0, sectorSize)
		return 0, need.check()
	}
	if err := header.checkDescriptor(&need); err != nil {
		return 0, err
	}
	if header.Capacity == 0 || header.GrainSize == 0 || header.GrainSize > 1<<21 || header.TableEntries == 0 ||
		header.TableEntries > 512 || header.Capacity/header.tableSpan() >= vmdkMaxTables || sectors(header.Capacity) == maxOffset {
		return 0, image.Reject(image.ReasonInconsistent, "the vmdk is damaged: its header gives impossible sizes; copy it again")
	}
	check := header.includeGrains
	if header.DirectoryOffset == vmdkDirectoryAtEnd {
		check = header.includeMarkers
	}
	if err := check(&need); err != nil {
		return 0, err
	}
	return int64(sectors(header.Capacity)), need.check()
}

func (h *vmdkHeader) tableSpan() uint64 { return h.GrainSize * uint64(h.TableEntries) }

func (h *vmdkHeader) checkDescriptor(need *extent) error {
	descriptor := make([]byte, min(sectors(h.DescriptorSize), vmdkMaxDescriptor))
	if ok, err := need.read(descriptor, sectors(h.DescriptorOffset)); !ok {
		return err
	}
	if vmdkParent.Match(descriptor) {
		return image.Reject(image.ReasonBackingFile, "the vmdk holds only the changes to a parent disk; %s", convertAdvice)
	}
	if len(vmdkExtent.FindAllIndex(descriptor, 2)) != 1 {
		return image.Reject(image.ReasonMultiExtent, "the vmdk is one part of a disk that is split over several files; %s", convertAdvice)
	}
	return nil
}

// includeGrains follows the directory and its tables to the last grain.
func (h *vmdkHeader) includeGrains(need *extent) error {
	directory := make([]byte, 4*((h.Capacity+h.tableSpan()-1)/h.tableSpan()))
	if ok, err := need.read(directory, sectors(h.DirectoryOffset)); !ok {
		return err
	}
	var last uint32
	table := make([]byte, 4*h.TableEntries)
	for _, offset := range sectorNumbers(directory) {
		ok, err := need.read(table, sectors(uint64(offset)))
		if err != nil {
			return err
		}
		if grains := sectorNumbers(table); ok && len(grains) > 0 {
			last = max(last, grains[len(grains)-1])
		}
	}
	if last == 0 {
		return nil
	}
	if h.Flags&vmdkCompressed == 0 {
		// The disk's last grain may be a short one, and may be the last in the file.
		need.include(sectors(uint64(last)), sectors((h.Capacity-1)%h.GrainSize+1))
		return nil
	}
	var marker [12]byte
	ok, err := need.read(marker[:], sectors(uint64(last)))
	if ok {
		need.include(sectors(uint64(last)), uint64(len(marker))+uint64(binary.LittleEndian.Uint32(marker[8:])))
	}
	return err
}

// sectorNumbers returns a table's entries that point at something, in order.
func sectorNumbers(table []byte) []uint32 {
	const readsZero = 1
	var numbers []uint32
	for entry := range slices.Chunk(table, 4) {
		if number := binary.LittleEndian.Uint32(entry); number > readsZero {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// includeMarkers walks a streamed vmdk, as in an OVA, to its end marker.
func (h *vmdkHeader) includeMarkers(need *extent) error {
	var marker [16]byte
	for offset := sectors(h.Overhead); ; {
		if ok, err := need.read(marker[:], offset); !ok {
			return err
		}
		value, size, kind := binary.LittleEndian.Uint64(marker[:]), binary.LittleEndian.Uint32(marker[8:]), binary.LittleEndian.Uint32(marker[12:])
		switch {
		case size != 0: // a grain, after 12 bytes of marker
			offset += (12 + uint64(size) + sectorSize - 1) &^ (sectorSize - 1)
		case kind != 0: // a table or the footer, of so many sectors
			offset += sectorSize + sectors(value)
		default:
			return nil
		}
	}
}
