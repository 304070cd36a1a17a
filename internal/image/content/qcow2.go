package content

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"pve-operator/internal/image"
)

const (
	qcow2Magic = "QFI\xfb"

	qcow2Corrupt    = 1 << 1
	qcow2DataFile   = 1 << 2
	qcow2ExtendedL2 = 1 << 4
	qcow2KnownBits  = 1<<5 - 1

	qcow2OffsetMask = 0x00ff_ffff_ffff_fe00
	qcow2Compressed = 1 << 62
	qcow2ReadsZero  = 1

	// qcow2MaxTable bounds the memory for a top table. With the usual cluster
	// size it covers a disk of 512 TiB.
	qcow2MaxTable = 8 << 20
)

// qcow2Header is the start of the file. Version 2 ends before Incompatible.
type qcow2Header struct {
	Magic, Version   uint32
	BackingOffset    uint64
	BackingSize      uint32
	ClusterBits      uint32
	VirtualSize      uint64
	Encryption       uint32
	L1Entries        uint32
	L1Offset         uint64
	RefcountOffset   uint64
	RefcountClusters uint32
	Snapshots        uint32
	SnapshotsOffset  uint64
	Incompatible     uint64
}

func (h *qcow2Header) clusterSize() uint64 { return 1 << h.ClusterBits }

func (h *qcow2Header) l2EntrySize() uint64 {
	if h.Incompatible&qcow2ExtendedL2 != 0 {
		return 16
	}
	return 8
}

// l2Span is how much of the disk one second-level table maps.
func (h *qcow2Header) l2Span() uint64 { return h.clusterSize() / h.l2EntrySize() * h.clusterSize() }

func (h *qcow2Header) validate() error {
	switch {
	case h.Version != 2 && h.Version != 3:
		return image.Reject(image.ReasonUnsupported, "the qcow2 has version %d; %s", h.Version, convertAdvice)
	case h.BackingOffset != 0:
		return image.Reject(image.ReasonBackingFile, "the qcow2 holds only the changes to a backing file; %s", convertAdvice)
	case h.Incompatible&qcow2DataFile != 0:
		return image.Reject(image.ReasonDataFile, "the qcow2 keeps its data in another file; %s", convertAdvice)
	case h.Encryption != 0:
		return image.Reject(image.ReasonUnsupported, "the qcow2 is encrypted, and Proxmox has no key; %s", convertAdvice)
	case h.Incompatible&^qcow2KnownBits != 0:
		return image.Reject(image.ReasonUnsupported, "the qcow2 uses unknown features; %s", convertAdvice)
	case h.Incompatible&qcow2Corrupt != 0:
		return damagedQCOW2("QEMU marked it corrupt")
	case h.ClusterBits < 9 || h.ClusterBits > 21:
		return damagedQCOW2("its cluster size is impossible")
	case h.VirtualSize == 0:
		return image.Reject(image.ReasonEmpty, "the qcow2 holds a disk of no size; make it again")
	case h.VirtualSize > maxOffset || uint64(h.L1Entries)*8 > qcow2MaxTable:
		return image.Reject(image.ReasonTooLarge, "the qcow2 claims a disk of %d bytes, with tables past the limit; make it again, smaller", h.VirtualSize)
	case uint64(h.L1Entries)*h.l2Span() < h.VirtualSize:
		return damagedQCOW2("its tables do not cover the disk")
	case h.L1Offset == 0 || h.RefcountOffset == 0 || (h.L1Offset|h.RefcountOffset)%h.clusterSize() != 0:
		return damagedQCOW2("its header points at no table")
	}
	return nil
}

func damagedQCOW2(why string) error {
	return image.Reject(image.ReasonInconsistent, "the qcow2 is damaged: %s; copy it again, or see `qemu-img check`", why)
}

// checkQCOW2 returns the virtual size. It follows the tables to every cluster,
// since QEMU reads those past the end of the file as zeros and reports success.
func checkQCOW2(src source, head []byte) (int64, error) {
	var header qcow2Header
	need := extent{src: src, format: image.FormatQCOW2}
	if binary.Read(bytes.NewReader(head), binary.BigEndian, &header) != nil {
		need.include(0, sectorSize)
		return 0, need.check()
	}
	if header.Version == 2 {
		header.Incompatible = 0
	}
	if err := header.validate(); err != nil {
		return 0, err
	}
	need.include(header.RefcountOffset, uint64(header.RefcountClusters)*header.clusterSize())
	tables, err := header.l2Tables(&need)
	if err != nil {
		return 0, err
	}
	entries := make([]byte, header.clusterSize())
	for _, table := range tables {
		ok, err := need.read(entries, table.offset)
		if ok {
			err = header.includeClusters(&need, entries, table.diskOffset)
		}
		if err != nil {
			return 0, err
		}
	}
	return int64(header.VirtualSize), need.check()
}

type l2Table struct{ offset, diskOffset uint64 }

// l2Tables lists the second-level tables in the order in which a stream meets them.
func (h *qcow2Header) l2Tables(need *extent) ([]l2Table, error) {
	l1 := make([]byte, 8*h.L1Entries)
	if ok, err := need.read(l1, h.L1Offset); !ok {
		return nil, err
	}
	var tables []l2Table
	for i := range uint64(h.L1Entries) {
		if offset := binary.BigEndian.Uint64(l1[8*i:]) & qcow2OffsetMask; offset != 0 {
			tables = append(tables, l2Table{offset, i * h.l2Span()})
		}
	}
	slices.SortFunc(tables, func(a, b l2Table) int { return cmp.Compare(a.offset, b.offset) })
	for i, table := range tables {
		if table.offset%h.clusterSize() != 0 || i > 0 && table.offset == tables[i-1].offset {
			return nil, damagedQCOW2("its tables overlap")
		}
	}
	return tables, nil
}

func (h *qcow2Header) includeClusters(need *extent, entries []byte, diskOffset uint64) error {
	for ; len(entries) > 0 && diskOffset < h.VirtualSize; entries, diskOffset = entries[h.l2EntrySize():], diskOffset+h.clusterSize() {
		entry := binary.BigEndian.Uint64(entries)
		offset := entry & qcow2OffsetMask
		switch {
		case entry&qcow2Compressed != 0:
			// The entry tells only in which sector the data ends.
			offsetBits := 62 - (h.ClusterBits - 8)
			moreSectors := entry & (qcow2Compressed - 1) >> offsetBits
			need.include(entry&(1<<offsetBits-1)&^(sectorSize-1), moreSectors*sectorSize+1)
		case offset == 0 || entry&qcow2ReadsZero != 0:
		case offset%h.clusterSize() != 0:
			return damagedQCOW2("a table points into the middle of a cluster")
		case h.Incompatible&qcow2ExtendedL2 != 0:
			for written, end := binary.BigEndian.Uint32(entries[12:]), uint64(0); written != 0; written >>= 1 {
				end += h.clusterSize() / 32
				need.include(offset, min(end, h.VirtualSize-diskOffset))
			}
		default:
			need.include(offset, min(h.clusterSize(), h.VirtualSize-diskOffset))
		}
	}
	return nil
}
