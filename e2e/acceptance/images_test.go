package acceptance

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"pve-operator/internal/image"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/qemu/qemutest"
)

// The images are made here, so a run downloads nothing and its guests boot in moments.

// quality is a set of what a release does beside booting.
type quality int

const (
	good quality = 0
	// broken boots, and powers off.
	broken quality = 1
	// migrating first writes its own marker to the guest's data volume.
	migrating quality = 2
)

// imageFamily is the document of an Image.
type imageFamily struct {
	s         *scenario
	name      string
	guestType option.GuestType
	releases  int
	latest    release
	// testProfile is empty if its files are not tested.
	testProfile string
}

// release is one file of an imageFamily.
type release struct {
	volume string
	digest image.Digest
	marker marker
}

func (f *imageFamily) ref() string { return "image/" + f.name }

func (f *imageFamily) yaml() string {
	text := fmt.Sprintf("kind: Image\nname: %s\nstorage: %s\nmatch: %s\n", f.name, f.s.imageStorage, f.file("*"))
	if f.testProfile != "" {
		text += "test: {profile: " + f.testProfile + "}\n"
	}
	return text
}

func (f *imageFamily) file(version string) string {
	extension := ".raw"
	if f.guestType == option.Container {
		extension = ".tar.gz"
	}
	return f.s.name() + "-" + f.name + "-" + version + extension
}

// release uploads the next version, as a person does in the web UI.
func (f *imageFamily) release(q quality) release {
	f.s.Helper()
	return f.releaseMarked(q, newMarker())
}

func (f *imageFamily) releaseMarked(q quality, m marker) release {
	f.s.Helper()
	f.releases++
	name := f.file(fmt.Sprint(f.releases))
	content, data := "import", bootDisk(m, q)
	if f.guestType == option.Container {
		content, data = "vztmpl", f.s.template(m, q)
	}
	f.s.must(f.s.admin.upload(f.s.ctx, content, name, data))
	digest, err := image.ParseDigest(fmt.Sprintf("sha256:%x", sha256.Sum256(data)))
	f.s.must(err)
	f.latest = release{f.s.imageStorage + ":" + content + "/" + name, digest, m}
	return f.latest
}

// rollOut releases a good version, and returns when the guest runs it.
func (g *guest) rollOut() release {
	g.s.Helper()
	r := g.image.release(good)
	g.s.pvectl("wait", g.ref(), "--digest", string(r.digest))
	g.runs(r)
	return r
}

func simulatorWords(q quality) string {
	if q&broken != 0 {
		return pvesim.WordCrash
	}
	return ""
}

// bootSectorWrites is how much a good image writes: twice what the default check takes for a sign of life.
const bootSectorWrites = 512 << 10

const (
	writeToDisk qemutest.Code = "\x31\xc0\x8e\xd8\xb9\x10\x00" + // xor ax, ax; mov ds, ax; mov cx, 16
		"\xbe\x00\x7d\xb8\x00\x43\xcd\x13\xe2\xf6" // mov si, 0x7d00; mov ax, 0x4300; int 0x13; loop
	migrate qemutest.Code = "\x31\xc0\x8e\xd8\x52\xb2\x81" + // xor ax, ax; mov ds, ax; push dx; mov dl, 0x81: the second disk
		"\xbe\x10\x7d\xb8\x00\x43\xcd\x13\x5a" // mov si, 0x7d10; mov ax, 0x4300; int 0x13; pop dx
)

var (
	// writeRequest, at 0x7d00, is 64 sectors from 0x1000:0 to sector 1024.
	writeRequest = []byte{0x10, 0, 64, 0, 0, 0, 0, 0x10, 0, 4, 0, 0, 0, 0, 0, 0}
	// migrateRequest, at 0x7d10, is the boot sector itself to sector 1.
	migrateRequest = []byte{0x10, 0, 1, 0, 0, 0x7c, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0}
)

func bootDisk(m marker, q quality) []byte {
	// ACPI precedes the writes, since a guest that has passed its check may be asked to shut down at once.
	code := []qemutest.Code{qemutest.EnableACPI, writeToDisk, qemutest.AwaitPowerButton, qemutest.PowerOff}
	if q&broken != 0 {
		code = []qemutest.Code{qemutest.PowerOff}
	}
	if q&migrating != 0 {
		code = slices.Insert(code, 0, migrate)
	}
	disk := qemutest.Disk(code...)
	copy(disk[0x100:], slices.Concat(writeRequest, migrateRequest, []byte(m)))
	copy(disk[510:], "\x55\xaa"+string(m)+simulatorWords(q))
	return disk
}

func (s *scenario) template(m marker, q quality) []byte {
	s.Helper()
	var packed bytes.Buffer
	zipper, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	s.must(err)
	archive := tar.NewWriter(zipper)
	for _, folder := range []string{"", "dev/", "etc/", "mnt/", "proc/", "sbin/", "sys/"} {
		s.must(archive.WriteHeader(&tar.Header{Name: "./" + folder, Typeflag: tar.TypeDir, Mode: 0o755}))
	}
	add := func(name string, data []byte) {
		s.must(archive.WriteHeader(&tar.Header{Name: "./" + name, Mode: 0o755, Size: int64(len(data))}))
		_, err := archive.Write(data)
		s.must(err)
	}
	add("etc/motd", []byte(m))
	if q&broken != 0 {
		add("etc/broken", []byte(simulatorWords(q)))
	}
	if q&migrating != 0 {
		add("etc/migrating", []byte(m))
	}
	if s.simulator == nil {
		program, err := os.ReadFile(filepath.Join(s.programs, "guestinit"))
		s.must(err)
		add("sbin/init", program)
	}
	s.must(archive.Close())
	s.must(zipper.Close())
	return packed.Bytes()
}
