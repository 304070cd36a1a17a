// Package imagetest makes small, valid images for tests and the demo. Each
// holds the given bytes uncompressed and near the start of the file, so they
// can be found without decoding it. The same input gives the same file.
package imagetest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/image"
)

// Digest returns the digest of a file with these bytes.
func Digest(file []byte) image.Digest { return image.DigestOf(sha256.Sum256(file)) }

// Raw returns a raw disk of size bytes that starts with data. Name it .raw.
func Raw(data []byte, size int) []byte {
	disk := make([]byte, max(size, len(data)))
	copy(disk, data)
	return disk
}

// QCOW2 returns a qcow2 whose disk starts with data, of at most 512 MiB. The
// disk has virtualSize bytes, or as many more as data and whole sectors need.
func QCOW2(data []byte, virtualSize int64) []byte {
	const (
		clusterBits = 16
		cluster     = 1 << clusterBits
		tableSpan   = cluster / 8 * cluster
		inUse       = 1 << 63
	)
	// One cluster each, after the header's.
	const refcountTable, refcounts, l1, l2, first = 1 * cluster, 2 * cluster, 3 * cluster, 4 * cluster, 5 * cluster
	size := roundUp(max(int(virtualSize), len(data), 1), 512)
	file := make([]byte, first+roundUp(len(data), cluster))
	be := binary.BigEndian
	copy(file, "QFI\xfb")
	be.PutUint32(file[4:], 3) // version
	be.PutUint32(file[20:], clusterBits)
	be.PutUint64(file[24:], uint64(size))
	be.PutUint32(file[36:], uint32(roundUp(size, tableSpan)/tableSpan))
	be.PutUint64(file[40:], l1)
	be.PutUint64(file[48:], refcountTable)
	be.PutUint32(file[56:], 1)    // clusters of the refcount table
	be.PutUint32(file[96:], 4)    // refcounts have 2^4 bits
	be.PutUint32(file[100:], 104) // length of the header
	be.PutUint64(file[refcountTable:], refcounts)
	be.PutUint64(file[l1:], inUse|l2)
	for i := range len(file) / cluster {
		be.PutUint16(file[refcounts+2*i:], 1)
	}
	for i := range (len(file) - first) / cluster {
		be.PutUint64(file[l2+8*i:], inUse|uint64(first+i*cluster))
	}
	copy(file[first:], data)
	return file
}

// ISO returns an ISO 9660 image with one file, DATA, that holds data. The
// image also starts with data, or with its first 32 KiB.
func ISO(data []byte) []byte {
	const block = 2048
	const primary, terminator, pathsLittle, pathsBig, root, content = 16, 17, 18, 19, 20, 21
	file := make([]byte, content*block+roundUp(len(data), block))
	copy(file[:primary*block], data)

	rootRecord := func(name string) []byte { return directoryRecord(name, root, block, true) }
	descriptor := file[primary*block:]
	copy(descriptor, "\x01CD001\x01")
	copy(descriptor[40:], "IMAGE")
	copy(descriptor[80:], bothOrders(len(file)/block, 4))
	copy(descriptor[120:], slices.Concat(bothOrders(1, 2), bothOrders(1, 2), bothOrders(block, 2), bothOrders(10, 4)))
	binary.LittleEndian.PutUint32(descriptor[140:], pathsLittle)
	binary.BigEndian.PutUint32(descriptor[148:], pathsBig)
	copy(descriptor[156:], rootRecord("\x00"))
	descriptor[881] = 1 // version of the directory records
	copy(file[terminator*block:], "\xffCD001\x01")
	copy(file[pathsLittle*block:], []byte{1, 0, root, 0, 0, 0, 1, 0})
	copy(file[pathsBig*block:], []byte{1, 0, 0, 0, 0, root, 0, 1})
	copy(file[root*block:], slices.Concat(rootRecord("\x00"), rootRecord("\x01"), directoryRecord("DATA.;1", content, len(data), false)))
	copy(file[content*block:], data)
	return file
}

func directoryRecord(name string, block, size int, isDirectory bool) []byte {
	record := make([]byte, roundUp(33+len(name), 2))
	record[0] = byte(len(record))
	copy(record[2:], slices.Concat(bothOrders(block, 4), bothOrders(size, 4)))
	if isDirectory {
		record[25] = 2
	}
	copy(record[28:], bothOrders(1, 2))
	record[32] = byte(len(name))
	copy(record[33:], name)
	return record
}

// bothOrders writes a number as ISO 9660 does: little-endian, then big-endian.
func bothOrders(number, width int) []byte {
	little := binary.LittleEndian.AppendUint32(nil, uint32(number))[:width]
	big := slices.Clone(little)
	slices.Reverse(big)
	return slices.Concat(little, big)
}

// Member is a file in an archive.
type Member struct {
	Name string
	Data []byte
}

// Folder returns a member that is a folder with an owner.
func Folder(name string, owner int) Member { return Member{name + "/", []byte(strconv.Itoa(owner))} }

// Archive returns a tar file of the members.
func Archive(members ...Member) []byte {
	var file bytes.Buffer
	archive := tar.NewWriter(&file)
	for _, member := range members {
		if strings.HasSuffix(member.Name, "/") {
			owner, err := strconv.Atoi(string(member.Data))
			must(err)
			must(archive.WriteHeader(&tar.Header{Name: member.Name, Typeflag: tar.TypeDir, Mode: 0o750, Uid: owner, Gid: owner}))
			continue
		}
		must(archive.WriteHeader(&tar.Header{Name: member.Name, Mode: 0o644, Size: int64(len(member.Data))}))
		_, err := archive.Write(member.Data)
		must(err)
	}
	must(archive.Close())
	return file.Bytes()
}

// Tar returns a container template whose first file holds data.
func Tar(data []byte) []byte {
	return Archive(Member{"./image", data}, Member{"./etc/os-release", []byte("ID=test\n")})
}

// TarGz returns Tar(data) as a .tar.gz.
func TarGz(data []byte) []byte { return Gzip(Tar(data)) }

// TarZst returns Tar(data) as a .tar.zst.
func TarZst(data []byte) []byte { return Zstd(Tar(data)) }

// Gzip wraps a file in gzip's format, without making it smaller.
func Gzip(data []byte) []byte {
	var file bytes.Buffer
	writer, err := gzip.NewWriterLevel(&file, gzip.NoCompression)
	must(err)
	_, err = writer.Write(data)
	must(err)
	must(writer.Close())
	return file.Bytes()
}

// Zstd wraps a file in zstd's format, without making it smaller.
func Zstd(data []byte) []byte {
	const blockSize, window128KiB = 128 << 10, 7 << 3
	file := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, window128KiB}
	for {
		block := data[:min(len(data), blockSize)]
		data = data[len(block):]
		header := len(block) << 3
		if len(data) == 0 {
			header |= 1 // the last block
		}
		file = append(append(file, byte(header), byte(header>>8), byte(header>>16)), block...)
		if len(data) == 0 {
			return file
		}
	}
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// must is for writes to memory, which cannot fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
