package content_test

import (
	"os"
	"path/filepath"
	"testing"

	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

// made returns a file of 8 MiB after a real tool has written to it.
func made(t *testing.T, input, line string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "disk")
	if err := os.WriteFile(path, make([]byte, 8<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, "", []byte(input), line+" "+path)
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestARawDiskIsAsLongAsItSays(t *testing.T) {
	for name, c := range map[string]struct{ input, line string }{
		"MBR":  {"label: dos\n,1M\n,\n", "/usr/sbin/sfdisk -q"},
		"GPT":  {"label: gpt\n,1M\n,1M\n", "/usr/sbin/sfdisk -q"},
		"ext4": {"", "/usr/sbin/mkfs.ext4 -q"},
	} {
		t.Run(name, func(t *testing.T) {
			disk := made(t, c.input, c.line)
			if info := inspect(t, disk, "a.img"); info.Rejection != nil || info.Format != image.FormatRaw {
				t.Errorf("got %+v, rejection %v", info, info.Rejection)
			}
			short := disk[:5<<19]
			for _, data := range [][]byte{short, imagetest.Gzip(short), imagetest.Archive(imagetest.Member{Name: "disk.raw", Data: short})} {
				wantRejection(t, inspect(t, data, "a.raw"), image.ReasonTruncated)
			}
		})
	}
}

func TestTextIsNoRawDisk(t *testing.T) {
	for _, text := range []string{`{"error": "not found"}`, "Not Found\n", "\n <HTML>", "version https://git-lfs.github.com/spec/v1\n", "\xff\xfe{\x00}\x00"} {
		wantRejection(t, inspect(t, []byte(text), "a.raw"), image.ReasonNotAnImage)
		wantRejection(t, inspect(t, imagetest.Gzip([]byte(text)), "a.raw.gz"), image.ReasonNotAnImage)
	}
}

func TestADiskPackedByTarIsADisk(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "dense"), rawDisk(), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, dir, nil, "cp --sparse=always dense disk.raw")
	for _, line := range []string{"tar -c disk.raw", "tar -cJ ./disk.raw", "tar -cSz --format=oldgnu disk.raw", "tar -cS --format=pax --zstd disk.raw"} {
		data := run(t, dir, nil, line)
		info := inspect(t, data, "debian.tar.xz")
		if info.Rejection != nil || info.Format != image.FormatRaw || info.VirtualSize != diskSize || info.UsableAs(image.UseDisk, "debian.raw") {
			t.Fatalf("%s: got %+v, rejection %v", line, info, info.Rejection)
		}
		wantUnpacked(t, data, info, rawDisk())
		wantRejection(t, inspect(t, data[:len(data)/3], "debian.tar.xz"), image.ReasonTruncated, image.ReasonBrokenArchive)
	}
}

func TestWhatAnArchiveHoldsDecidesWhatItIs(t *testing.T) {
	qcow2, vmdk := imagetest.QCOW2([]byte("data"), diskSize), convert(t, "-O vmdk -o subformat=streamOptimized")
	type members = []imagetest.Member
	for name, c := range map[string]struct {
		members members
		format  image.Format
		disk    []byte
		reason  image.Reason
	}{
		"a disk and its notes":       {members: members{{Name: "README"}, {Name: "._box.img"}, {Name: "box.img", Data: qcow2}}, format: image.FormatQCOW2, disk: qcow2},
		"a disk in a folder":         {members: members{{Name: "app-1/app.vmdk", Data: vmdk}}, format: image.FormatVMDK, disk: vmdk},
		"an OVA packed by hand":      {members: members{{Name: "a.mf"}, {Name: "a.vmdk", Data: vmdk}, {Name: "a.ovf"}}, format: image.FormatOVA, disk: vmdk},
		"a root that has a disk":     {members: members{{Name: "./boot/initrd.img", Data: []byte("070701")}, {Name: "./etc/os-release"}}, format: image.FormatTar},
		"a root that has an OVF":     {members: members{{Name: "./a.ovf"}, {Name: "./etc/os-release"}}, format: image.FormatTar},
		"two disks":                  {members: members{{Name: "a.qcow2", Data: qcow2}, {Name: "b.qcow2", Data: qcow2}}, reason: image.ReasonUnsupported},
		"a disk that is cut short":   {members: members{{Name: "a.qcow2", Data: qcow2[:200_000]}}, reason: image.ReasonTruncated},
		"an archive named as a disk": {members: members{{Name: "a.img", Data: imagetest.Tar(nil)}}, reason: image.ReasonNotAnImage},
	} {
		t.Run(name, func(t *testing.T) {
			for _, data := range [][]byte{imagetest.Archive(c.members...), imagetest.Gzip(imagetest.Archive(c.members...))} {
				switch info := inspect(t, data, "a.tar"); {
				case c.reason != "":
					wantRejection(t, info, c.reason)
				case info.Rejection != nil || info.Format != c.format:
					t.Errorf("got %+v, rejection %v", info, info.Rejection)
				case c.disk != nil:
					wantUnpacked(t, data, info, c.disk)
				}
			}
		})
	}
}
