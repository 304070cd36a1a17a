package folder

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

var author = Author{Node: "pve1", Run: "NOW"}

type fataler interface {
	Helper()
	Fatal(...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStorage(t *testing.T) pmxcfs.Storage {
	return pmxcfs.Storage{ID: "local", Path: t.TempDir(), Folders: []pmxcfs.Folder{{Content: image.UseDisk, Dir: "import"}}}
}

// newFolder returns an import folder, and the path of a name in it.
func newFolder(t *testing.T) (*Folder, func(string) string) {
	storage := newStorage(t)
	f, err := OpenToWrite(storage, image.UseDisk)
	check(t, err)
	t.Cleanup(f.Close)
	return f, func(name string) string { return filepath.Join(storage.Path, "import", name) }
}

func finished(t *testing.T, f *Folder, text string) *TempFile {
	temp, err := f.NewTempFile(author)
	check(t, err)
	t.Cleanup(temp.Discard)
	_, err = temp.Write([]byte(text))
	check(t, errors.Join(err, temp.Finish(ImageMode)))
	return temp
}

func TestATempFileHoldsWhatWasWrittenHoweverItWasInterrupted(t *testing.T) {
	f, path := newFolder(t)
	rapid.Check(t, func(t *rapid.T) {
		var want []byte
		temp, err := f.ResumeTempFile(author, "key")
		check(t, err)
		defer func() { temp.Discard() }()
		for range rapid.IntRange(0, 6).Draw(t, "writes") {
			run := bytes.Repeat([]byte{rapid.ByteRange(0, 1).Draw(t, "byte")}, rapid.IntRange(0, 3*holeSize).Draw(t, "length"))
			_, err := temp.Write(run)
			check(t, err)
			want = append(want, run...)
			if rapid.Bool().Draw(t, "interrupted") {
				temp.Suspend()
				temp, err = f.ResumeTempFile(author, "key")
				check(t, err)
			}
		}
		got, err := io.ReadAll(io.NewSectionReader(temp, 0, temp.Size()+1))
		if err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the temp file has %d bytes of %d, or others: %v", len(got), len(want), err)
		}
	})
	if left, _ := os.ReadDir(path("")); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestATempFileReplacesNothing(t *testing.T) {
	f, path := newFolder(t)
	check(t, os.WriteFile(path("file"), []byte("a person's"), 0o644))
	check(t, os.Symlink("nowhere", path("link")))
	temp := finished(t, f, "ours")
	for _, name := range []string{"file", "link"} {
		if _, err := temp.Place(name, &Record{By: bus.MadeByCopy}); !errors.Is(err, fs.ErrExist) {
			t.Errorf("onto %s: %v", name, err)
		}
	}
	stamp, err := temp.Place("free", &Record{By: bus.MadeByCopy})
	check(t, err)
	if theirs, _ := os.ReadFile(path("file")); string(theirs) != "a person's" || f.Record("free", stamp) == nil || f.Record("file", stamp) != nil {
		t.Errorf("the other file holds %q, or the record is on the wrong one", theirs)
	}
}

func TestAResumedTempFileIsNeverAnotherFile(t *testing.T) {
	for kind, link := range map[string]func(string, string) error{"symbolic": os.Symlink, "hard": os.Link} {
		f, path := newFolder(t)
		check(t, os.WriteFile(path("theirs"), []byte("data"), 0o644))
		temp, err := f.ResumeTempFile(author, "key")
		check(t, err)
		name := temp.name
		temp.Discard()
		check(t, link(path("theirs"), path(name)))
		temp, err = f.ResumeTempFile(author, "key")
		check(t, err)
		check(t, temp.Reset())
		temp.Discard()
		if theirs, _ := os.ReadFile(path("theirs")); string(theirs) != "data" {
			t.Errorf("a %s link led the temp file to another file, which now holds %q", kind, theirs)
		}
	}
}

func TestAFolderThatLeadsOutsideIsNotOpened(t *testing.T) {
	storage := newStorage(t)
	check(t, os.Symlink(t.TempDir(), filepath.Join(storage.Path, "import")))
	if _, err := OpenToWrite(storage, image.UseDisk); !errors.Is(err, ErrOutside) {
		t.Errorf("error %v", err)
	}
}

func TestSweepTakesOnlyWhatNobodyWillFinish(t *testing.T) {
	f, path := newFolder(t)
	const fresh, old = 0, 2 * abandonedAfter
	var want []string
	for _, file := range []struct {
		name string
		age  time.Duration
		kept bool
	}{
		{".pveop.pve1.NOW.a.tmp", fresh, true},
		{".pveop.pve1.BEFORE.a.tmp", fresh, false},
		{".pveop.pve10.OTHER.a.tmp", fresh, true},
		{".pveop.pve10.OTHER.b.tmp", old, false},
		{".pveop.pve1.a.part", fresh, true},
		{".pveop.pve1.b.part", old, false},
		{".pveop.pve1.A.fitted.tar.zst", fresh, true},
		{".pveop.pve1.B.fitted.tar.zst", old, false},
		{"persons.fitted.tar.zst", old, true},
		{".persons.part", old, true},
		{"persons.tmp", old, true},
	} {
		check(t, os.WriteFile(path(file.name), nil, 0o644))
		check(t, os.Chtimes(path(file.name), time.Time{}, time.Now().Add(-file.age)))
		if file.kept {
			want = append(want, file.name)
		}
	}
	f.Sweep(author)
	got, err := f.Names()
	check(t, err)
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("kept %q, want %q", got, want)
	}
}

func TestProxmoxTakesADerivedNameWhateverItsSourceIsCalled(t *testing.T) {
	from, own := imagetest.Digest([]byte("from")), imagetest.Digest([]byte("own"))
	rapid.Check(t, func(t *rapid.T) {
		source := rapid.StringMatching(`[^./\x00][^/\x00]{0,120}(\.img|\.RAW\.xz|\.tar|=,)?`).Draw(t, "source")
		info := rapid.SampledFrom([]image.Info{
			{Format: image.FormatQCOW2}, {Format: image.FormatRaw}, {Format: image.FormatVMDK},
			{Format: image.FormatISO}, {Format: image.FormatTar, Compression: image.CompressionZstd},
		}).Draw(t, "info")
		name := DerivedName(source, from, own, info.Extension())
		derivation, ok := ParseDerivedName(name)
		if !ok || derivation.From != from || !derivation.Intact(own) || derivation.Intact(from) {
			t.Fatalf("%q reads back as %+v", name, derivation)
		}
		if CheckName(name) != nil || !image.IsCandidate(name) || !info.UsableAs(info.Format.Use(), name) {
			t.Fatalf("%q is of no use as %s", name, info.Format)
		}
	})
}

func TestATagComesOffAgainAndKeepsTheEnding(t *testing.T) {
	digest := imagetest.Digest(nil)
	for name, want := range map[string]string{
		"a-1.2.qcow2.xz": "a-1.2.pveop-e3b0c44298fc.qcow2.xz", "a.tar.zst": "a.pveop-e3b0c44298fc.tar.zst", "plain": "plain.pveop-e3b0c44298fc",
	} {
		if got := Tagged(name, digest); got != want || Untagged(got) != name {
			t.Errorf("%q is tagged %q, and untagged %q", name, got, Untagged(got))
		}
	}
}

func TestAFileIsClosedBeforeItGetsItsName(t *testing.T) {
	f, path := newFolder(t)
	temp := finished(t, f, "ours")
	stamp, err := temp.Place("name", nil)
	check(t, err)
	descriptors, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	for _, fd := range descriptors {
		if target, _ := os.Readlink("/proc/self/fd/" + fd.Name()); target == path("name") {
			t.Error("the file is still open")
		}
	}
	temp.Discard()
	if now, err := f.CurrentStamp("name"); err != nil || now != stamp {
		t.Errorf("its stamp went from %+v to %+v: %v", stamp, now, err)
	}
}
