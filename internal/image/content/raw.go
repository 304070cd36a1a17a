package content

import (
	"bytes"
	"encoding/binary"
	"slices"
)

const (
	mbrMagic   = "\x55\xaa"
	mbrMagicAt = 510
)

// isText reports whether head is such as a server's error message: no disk starts without a zero byte.
func isText(head []byte) bool {
	return bytes.IndexByte(head, 0) < 0 || hasAt(head, 0, "\xff\xfe") && hasAt(head, 3, "\x00")
}

// checkRaw checks that a disk is as long as its partition table, or its one file system, says.
func checkRaw(src source, head []byte) error {
	need := extent{src: src, format: "raw disk"}
	end := max(mbrEnd(head), gptEnd(head, sectorSize), gptEnd(head, 8*sectorSize))
	if !hasAt(head, mbrMagicAt, mbrMagic) {
		end, _ = fileSystemSize(head)
	}
	need.include(0, end)
	return need.check()
}

// mbrEnd returns where the last partition ends, or 0 for a boot sector without a table.
func mbrEnd(head []byte) (end uint64) {
	const tableAt, entrySize, bootable, protective = 446, 16, 0x80, 0xee
	if !hasAt(head, mbrMagicAt, mbrMagic) {
		return 0
	}
	for entry := range slices.Chunk(head[tableAt:mbrMagicAt], entrySize) {
		if entry[0]&^bootable != 0 {
			return 0
		}
		if kind := entry[4]; kind != 0 && kind != protective {
			end = max(end, (uint64(binary.LittleEndian.Uint32(entry[8:]))+uint64(binary.LittleEndian.Uint32(entry[12:])))*sectorSize)
		}
	}
	return end
}

// gptEnd returns where the last partition ends. It does not ask for the table's backup
// behind that, since a disk boots without it.
func gptEnd(head []byte, sector uint64) (end uint64) {
	const headerSize, minEntrySize = 92, 128
	if !hasAt(head, int(sector), "EFI PART") || len(head) < int(sector)+headerSize {
		return 0
	}
	le, header := binary.LittleEndian, head[sector:]
	at, count, size := min(le.Uint64(header[72:]), headSize)*sector, le.Uint32(header[80:]), uint64(le.Uint32(header[84:]))
	for ; count > 0 && size >= minEntrySize && at+size <= uint64(len(head)); count, at = count-1, at+size {
		if entry := head[at:]; le.Uint64(entry)|le.Uint64(entry[8:]) != 0 {
			end = max(end, (min(le.Uint64(entry[40:]), maxOffset/sector)+1)*sector)
		}
	}
	return end
}

// fileSystemSize reads the superblock of an ext, XFS or btrfs file system that fills the disk.
func fileSystemSize(head []byte) (size uint64, found bool) {
	const ext, btrfs, maxExtBlockBits = 1 << 10, 64 << 10, 6
	le, be := binary.LittleEndian, binary.BigEndian
	switch {
	case hasAt(head, ext+56, "\x53\xef"):
		if bits := le.Uint32(head[ext+24:]); bits <= maxExtBlockBits {
			size = uint64(le.Uint32(head[ext+4:])) << (10 + bits)
		}
		return size, true
	case hasAt(head, 0, "XFSB") && len(head) >= sectorSize:
		return uint64(be.Uint32(head[4:])) * be.Uint64(head[8:]), true
	case hasAt(head, btrfs+64, "_BHRfS_M") && len(head) >= btrfs+sectorSize:
		return le.Uint64(head[btrfs+112:]), true
	}
	return 0, false
}
