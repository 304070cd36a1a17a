package pvesim

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// Template returns a Debian container template that has the text in one of its
// files. The text, with any sim: words, ends up near the start of the root volume.
func Template(fileName, text string) []byte {
	return Archive(fileName, map[string]string{"etc/os-release": "ID=debian\n", "etc/debian_version": "13.0\n", "etc/motd": text})
}

// Archive packs files, given by path, as a name that ends in .tar, .tar.gz or
// .tar.zst promises. With a file at BackupConfigPath it is a container's backup.
func Archive(fileName string, files map[string]string) []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	var err error
	for _, name := range slices.Sorted(maps.Keys(files)) {
		err = cmp.Or(err, writer.WriteHeader(&tar.Header{Name: "./" + name, Mode: 0o644, Size: int64(len(files[name]))}))
		_, writeErr := io.WriteString(writer, files[name])
		err = cmp.Or(err, writeErr)
	}
	err = cmp.Or(err, writer.Close())
	packed := archive.Bytes()
	switch {
	case strings.HasSuffix(fileName, ".tar.gz"):
		var compressed bytes.Buffer
		compressor := gzip.NewWriter(&compressed)
		_, writeErr := compressor.Write(packed)
		err = cmp.Or(err, writeErr, compressor.Close())
		packed = compressed.Bytes()
	case strings.HasSuffix(fileName, ".tar.zst"):
		packed = zstd.EncodeTo(nil, packed)
	case !strings.HasSuffix(fileName, ".tar"):
		err = errors.New("the name must end in .tar, .tar.gz or .tar.zst")
	}
	if err != nil {
		panic("pvesim: pack " + fileName + ": " + err.Error())
	}
	return packed
}
