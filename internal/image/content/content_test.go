package content_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pve-operator/internal/image"
	"pve-operator/internal/image/content"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/testkit/shared"
)

const diskSize = 2 << 20

// rawDisk has a partition table, and data that does not compress at both ends.
func rawDisk() []byte {
	disk := make([]byte, diskSize)
	random := rand.NewChaCha8([32]byte{})
	_, _ = random.Read(disk[:100<<10])
	_, _ = random.Read(disk[diskSize-100<<10:])
	copy(disk[510:], "\x55\xaa")
	return disk
}

// run runs a real tool in dir, and returns its output.
func run(t *testing.T, dir string, input []byte, line string) []byte {
	t.Helper()
	words := strings.Fields(line)
	cmd := exec.CommandContext(t.Context(), shared.Program(t, words[0]), words[1:]...)
	var complaint bytes.Buffer
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, bytes.NewReader(input), &complaint
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", line, err, &complaint)
	}
	return output
}

// qemu runs qemu-img beside a copy of rawDisk named "raw", and returns the named file.
func qemu(t *testing.T, arguments, result string) []byte {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "raw"), rawDisk(), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, dir, nil, "qemu-img "+arguments)
	data, err := os.ReadFile(filepath.Join(dir, result))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func convert(t *testing.T, options string) []byte {
	return qemu(t, "convert -f raw "+options+" raw out", "out")
}

func inspect(t *testing.T, data []byte, name string) image.Info {
	t.Helper()
	info, err := content.Inspect(t.Context(), bytes.NewReader(data), int64(len(data)), name, content.Options{})
	if err != nil || info.Digest != imagetest.Digest(data) {
		t.Fatalf("inspect %s: digest %s, error %v", name, info.Digest, err)
	}
	return info
}

func unpack(t *testing.T, data []byte, info image.Info) (string, error) {
	t.Helper()
	dst, err := os.Create(filepath.Join(t.TempDir(), "unpacked"))
	if err != nil {
		t.Fatal(err)
	}
	defer dst.Close()
	_, err = content.Unpack(t.Context(), dst, bytes.NewReader(data), info, content.Options{})
	return dst.Name(), err
}

func wantUnpacked(t *testing.T, data []byte, info image.Info, want []byte) {
	t.Helper()
	path, err := unpack(t, data, info)
	if got, _ := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("unpacking gave %d bytes that are not the %d wanted: %v", len(got), len(want), err)
	}
}

func wantRejection(t *testing.T, info image.Info, reasons ...image.Reason) {
	t.Helper()
	if info.Rejection == nil || !slices.Contains(reasons, info.Rejection.Reason) {
		t.Errorf("a file of %d bytes has the rejection %+v, want %s", info.Size, info.Rejection, reasons)
	}
}

func TestDisksMadeByQEMU(t *testing.T) {
	for _, options := range []string{
		"-O qcow2", "-O qcow2 -c", "-O qcow2 -c -o compression_type=zstd", "-O qcow2 -o compat=0.10", "-O qcow2 -o cluster_size=512",
		"-O qcow2 -o extended_l2=on", "-O qcow2 -o preallocation=metadata", "-O qcow2 -o lazy_refcounts=on",
		"-O vmdk", "-O vmdk -o subformat=streamOptimized",
	} {
		t.Run(options, func(t *testing.T) {
			data := convert(t, options)
			info := inspect(t, data, "misnamed.raw")
			if info.Rejection != nil || string(info.Format) != strings.Fields(options)[1] || info.VirtualSize != diskSize {
				t.Fatalf("got %+v, rejection %v", info, info.Rejection)
			}
			// Some layouts end in padding, whose loss costs nothing.
			for _, size := range []int{10, 600, len(data) / 4, len(data) / 2, len(data) - 70<<10} {
				wantRejection(t, inspect(t, data[:size], "a"), image.ReasonTruncated)
				wantRejection(t, inspect(t, imagetest.Gzip(data[:size]), "a"), image.ReasonTruncated)
			}
		})
	}
}

func TestDisksThatAreNotWholeInOneFile(t *testing.T) {
	for _, c := range []struct {
		arguments, file string
		want            image.Reason
	}{
		{"create -f qcow2 -b raw -F raw out", "out", image.ReasonBackingFile},
		{"create -f qcow2 -o data_file=data out 1M", "out", image.ReasonDataFile},
		{"convert -O vmdk -o subformat=monolithicFlat raw out.vmdk", "out.vmdk", image.ReasonMultiExtent},
		{"convert -O vmdk -o subformat=twoGbMaxExtentSparse raw out.vmdk", "out-s001.vmdk", image.ReasonMultiExtent},
		{"convert -O vdi raw out", "out", image.ReasonUnsupported},
		{"convert -O vpc raw out", "out", image.ReasonUnsupported},
		{"convert -O qcow raw out", "out", image.ReasonUnsupported},
	} {
		t.Run(c.arguments, func(t *testing.T) { wantRejection(t, inspect(t, qemu(t, c.arguments, c.file), "a.raw"), c.want) })
	}
}

func TestADamagedQCOW2(t *testing.T) {
	for name, damage := range map[string]func([]byte){
		"marked corrupt":     func(file []byte) { file[79] |= 2 },
		"impossible cluster": func(file []byte) { file[23] = 40 },
		"larger than mapped": func(file []byte) { binary.BigEndian.PutUint64(file[24:], 1<<40) },
		"no table":           func(file []byte) { clear(file[40:48]) },
	} {
		t.Run(name, func(t *testing.T) {
			file := imagetest.QCOW2([]byte("data"), diskSize)
			damage(file)
			wantRejection(t, inspect(t, file, "a.qcow2"), image.ReasonInconsistent)
		})
	}
}

func TestArchivesMadeByTheRealTools(t *testing.T) {
	disk := convert(t, "-O qcow2")
	for line, compression := range map[string]image.Compression{
		"xz -0": image.CompressionXZ, "zstd": image.CompressionZstd, "zstd --long=27": image.CompressionZstd,
		"gzip": image.CompressionGzip, "bzip2": image.CompressionBzip2,
	} {
		t.Run(line, func(t *testing.T) {
			packed := run(t, "", disk, line)
			inTwoParts := slices.Concat(run(t, "", disk[:1000], line), run(t, "", disk[1000:], line))
			for _, data := range [][]byte{packed, inTwoParts} {
				info := inspect(t, data, "a.img")
				if info.Rejection != nil || info.Format != image.FormatQCOW2 || info.Compression != compression ||
					info.VirtualSize != diskSize || info.UnpackedSize != int64(len(disk)) {
					t.Fatalf("got %+v, rejection %v", info, info.Rejection)
				}
				wantUnpacked(t, data, info, disk)
			}
			wantRejection(t, inspect(t, packed[:len(packed)/2], "a"), image.ReasonBrokenArchive)
			wantRejection(t, inspect(t, packed[:len(packed)-1], "a"), image.ReasonBrokenArchive)
			packed[len(packed)/2] ^= 0xff
			wantRejection(t, inspect(t, packed, "a"), image.ReasonBrokenArchive)
		})
	}
}

func TestTheHeaderDecidesAndNotTheName(t *testing.T) {
	qcow2 := imagetest.QCOW2([]byte("data"), diskSize)
	for _, c := range []struct {
		name   string
		data   []byte
		format image.Format
		reason image.Reason
	}{
		{"talos.raw.xz.img", rawDisk(), image.FormatRaw, ""},
		{"debian.qcow2.img", qcow2, image.FormatQCOW2, ""},
		{"debian.iso", qcow2, image.FormatQCOW2, ""},
		{"installer.img", imagetest.ISO([]byte("data")), image.FormatISO, ""},
		{"template.tar.gz", imagetest.TarZst([]byte("data")), image.FormatTar, ""},
		{"blank.raw.zst", imagetest.Zstd(make([]byte, 4096)), image.FormatRaw, ""},
		{"live-rootfs.x86_64.img", []byte("070701000000"), "", image.ReasonNotAnImage},
		{"vzdump-qemu-nixos.vma.zst", imagetest.Zstd([]byte("VMA\x00....")), "", image.ReasonNotAnImage},
		{"not-found.raw", []byte("<!DOCTYPE html><title>404"), "", image.ReasonNotAnImage},
		{"junk.qcow2", make([]byte, 4096), "", image.ReasonNotAnImage},
		{"empty.raw", nil, "", image.ReasonEmpty},
		{"twice.qcow2.gz", imagetest.Gzip(imagetest.Zstd(qcow2)), "", image.ReasonUnsupported},
		{"short.iso", imagetest.ISO(make([]byte, 9000))[:45000], image.FormatISO, image.ReasonTruncated},
		{"short.tar.gz", imagetest.Gzip(imagetest.Tar(make([]byte, 9000))[:5120]), image.FormatTar, image.ReasonTruncated},
	} {
		t.Run(c.name, func(t *testing.T) {
			info := inspect(t, c.data, c.name)
			if c.reason != "" {
				wantRejection(t, info, c.reason)
			} else if info.Rejection != nil || info.Format != c.format {
				t.Errorf("got %s, rejection %v; want %s", info.Format, info.Rejection, c.format)
			}
		})
	}
}

func TestJunkUnderATemplatesNameIsNotTakenForADisk(t *testing.T) {
	info := inspect(t, imagetest.Zstd(make([]byte, 4096)), "debian.tar.zst")
	if info.Rejection == nil || !strings.Contains(info.Rejection.Error(), "container template") || strings.Contains(info.Rejection.Error(), ".raw") {
		t.Errorf("the rejection is %v", info.Rejection)
	}
}

func TestATemplateMadeByTar(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, strings.Repeat("long", 40)), rawDisk(), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{"tar -c .", "tar -c --format=pax --zstd .", "tar -cz ."} {
		if info := inspect(t, run(t, dir, nil, line), "a"); info.Rejection != nil || info.Format != image.FormatTar || info.NeedsUnpacking() {
			t.Errorf("%s: got %+v, rejection %v", line, info, info.Rejection)
		}
	}
}

func TestGzipWithATrailerIsAcceptedWithANote(t *testing.T) {
	data := append(run(t, "", rawDisk(), "gzip"), "# signature"...)
	info := inspect(t, data, "openwrt.img.gz")
	if info.Rejection != nil || info.Note == "" {
		t.Fatalf("got %+v, rejection %v", info, info.Rejection)
	}
	wantUnpacked(t, data, info, rawDisk())
}

func TestAnOVAGivesItsDisk(t *testing.T) {
	disk := convert(t, "-O vmdk -o subformat=streamOptimized")
	descriptor := imagetest.Member{Name: "a.ovf", Data: []byte("<Envelope/>")}
	ova := imagetest.Archive(descriptor, imagetest.Member{Name: "a-disk1.vmdk", Data: disk}, imagetest.Member{Name: "a.mf"})
	for _, data := range [][]byte{ova, imagetest.Gzip(ova)} {
		info := inspect(t, data, "a.ova")
		if info.Rejection != nil || info.Format != image.FormatOVA || info.VirtualSize != diskSize {
			t.Fatalf("got %+v, rejection %v", info, info.Rejection)
		}
		wantUnpacked(t, data, info, disk)
	}
	wantRejection(t, inspect(t, ova[:len(ova)/2], "a.ova"), image.ReasonTruncated)
	wantRejection(t, inspect(t, imagetest.Archive(descriptor), "a.ova"), image.ReasonNotAnImage)
}

func TestUnpackingNoticesOtherBytes(t *testing.T) {
	before, after := imagetest.Gzip(imagetest.QCOW2([]byte("one"), 0)), imagetest.Gzip(imagetest.QCOW2([]byte("two"), 0))
	for _, now := range [][]byte{after, before[:len(before)/2]} {
		if _, err := unpack(t, now, inspect(t, before, "a")); !errors.Is(err, content.ErrChanged) {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnArchiveStopsAtTheLimit(t *testing.T) {
	data := run(t, "", make([]byte, 8<<20), "zstd")
	info, err := content.Inspect(t.Context(), bytes.NewReader(data), int64(len(data)), "a.raw.zst", content.Options{Limit: 4 << 20})
	if err != nil {
		t.Fatal(err)
	}
	wantRejection(t, info, image.ReasonTooLarge)
}

// failingDisk cannot be read past a point.
type failingDisk struct {
	data []byte
	good int64
}

func (d failingDisk) ReadAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) > d.good {
		return 0, iotest.ErrTimeout
	}
	return copy(p, d.data[offset:]), nil
}

func TestAFailedReadIsNoVerdictOnTheFile(t *testing.T) {
	disk := imagetest.QCOW2(rawDisk(), 0)
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, data := range [][]byte{disk, imagetest.Gzip(disk), imagetest.Zstd(disk), run(t, "", disk, "xz -0")} {
		size := int64(len(data))
		for ctx, file := range map[context.Context]io.ReaderAt{t.Context(): failingDisk{data, size - 1}, canceled: bytes.NewReader(data)} {
			if info, err := content.Inspect(ctx, file, size, "a", content.Options{}); err == nil {
				t.Errorf("got no error, and the rejection %v", info.Rejection)
			}
		}
	}
}

func TestQEMUAcceptsTheImagesMadeForTests(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "qcow2"), imagetest.QCOW2(rawDisk(), diskSize), 0o600),
		os.WriteFile(filepath.Join(dir, "raw"), rawDisk(), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	run(t, dir, nil, "qemu-img check qcow2")
	run(t, dir, nil, "qemu-img compare -f qcow2 -F raw qcow2 raw")
}

func FuzzInspect(f *testing.F) {
	// A qcow2 with clusters of 512 bytes, and a vmdk, small enough to be mutated well.
	qcow2 := make([]byte, 2560)
	copy(qcow2, imagetest.QCOW2(nil, 512)[:104])
	qcow2[23] = 9
	for at, value := range map[int]uint64{40: 512, 48: 1024, 512: 1536, 1536: 2048} {
		binary.BigEndian.PutUint64(qcow2[at:], value)
	}
	vmdk, _ := binary.Append([]byte("KDMV\x01\x00\x00\x00\x00\x00\x00\x00"), binary.LittleEndian, []uint64{1, 1, 1, 1})
	vmdk, _ = binary.Append(append(vmdk, 1, 0, 0, 0), binary.LittleEndian, []uint64{0, 2, 4})
	vmdk = slices.Concat(imagetest.Raw(vmdk, 512), imagetest.Raw([]byte("RW 1 SPARSE"), 512), imagetest.Raw([]byte{3}, 512), imagetest.Raw([]byte{4}, 1024))
	ova := imagetest.Archive(imagetest.Member{Name: "a.ovf"}, imagetest.Member{Name: "a.vmdk", Data: vmdk})
	for _, seed := range [][]byte{qcow2, vmdk, ova, imagetest.Tar(nil), imagetest.ISO(nil), imagetest.Zstd(qcow2)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if bytes.HasPrefix(data, []byte("\xfd7zXZ")) || bytes.HasPrefix(data, []byte("BZh")) {
			t.Skip("another program reads these")
		}
		for _, file := range [][]byte{data, imagetest.Gzip(data)} {
			info, err := content.Inspect(t.Context(), bytes.NewReader(file), int64(len(file)), "a", content.Options{Limit: 4 << 20})
			switch {
			case err != nil:
				t.Fatalf("bytes in memory gave an error, not a verdict: %v", err)
			case info.Digest != imagetest.Digest(file):
				t.Fatal("the digest is wrong")
			case info.Rejection == nil && (info.Format.Use() == "" || info.VirtualSize <= 0):
				t.Fatalf("accepted %+v", info)
			}
		}
	})
}
