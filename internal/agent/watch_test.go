package agent_test

import (
	"bytes"
	"crypto/sha512"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

func TestAFileIsFollowedFromArrivalToRemoval(t *testing.T) {
	n := startNode(t)
	const path, volume = "local/import/a.qcow2", "local:import/a.qcow2"
	first := n.drop("a.qcow2", disk("one"))
	want(t, "announcement", first, bus.ImageFile{
		Volume: volume, Storage: "local", Content: image.UseDisk, Name: "a.qcow2", Size: int64(len(disk("one"))),
		Modified: first.Modified, Stamp: first.Stamp, Digest: imagetest.Digest(disk("one")), Format: image.FormatQCOW2,
		VirtualSize: 1 << 30, ReadyFor: image.UseDisk, Checksum: image.Verification{State: image.Unverified},
	})
	want(t, "untouched", must(n, bus.AgentConfirm, stamped(first)).Unchanged, true)

	// As cp -p does it: the same inode, size and modification time.
	n.write(path, disk("two"))
	n.check(os.Chtimes(n.path(path), first.Modified, first.Modified))
	want(t, "overwritten", must(n, bus.AgentConfirm, stamped(first)).Unchanged, false)
	second := n.file(bus.ImageChanged, volume)
	want(t, "digest", second.Digest, imagetest.Digest(disk("two")))

	n.check(os.Remove(n.path(path)))
	want(t, "deleted", must(n, bus.AgentConfirm, stamped(second)).Unchanged, false)
	want(t, "removed digest", n.file(bus.ImageRemoved, volume).Digest, second.Digest)
	for i, event := range n.heard()[1:] {
		want(t, "number", event.Seq, n.heard()[i].Seq+1)
	}
}

func TestASlowCopyGivesOneEventAfterItsLastByte(t *testing.T) {
	n := newCluster(t).node("pve1")
	// Any part of a raw disk without a partition table passes for a whole one, so only its writer tells.
	data := bytes.Repeat([]byte("a disk\n\x00"), 3*1024)
	file, err := os.Create(n.path("local/import/slow.raw"))
	n.check(err)
	n.start() // which never saw the file being opened
	for piece := range slices.Chunk(data, len(data)/3) {
		_, err := file.Write(piece)
		n.check(err)
		n.outlast()
	}
	want(t, "events while it is open", n.history("local:import/slow.raw"), nil)
	n.check(file.Close())
	want(t, "digest", n.file(bus.ImageAdded, "local:import/slow.raw").Digest, imagetest.Digest(data))
	n.outlast()
	want(t, "events", n.history("local:import/slow.raw"), kinds(bus.ImageAdded))
}

func TestAFileThatIsAppendedToInPiecesIsNotRejectedMeanwhile(t *testing.T) {
	n := newCluster(t).node("pve1")
	n.config.Settle = time.Hour
	n.start()
	data := disk("pieces")
	n.write("local/import/a.qcow2", data[:len(data)/2])
	n.outlast()
	file, err := os.OpenFile(n.path("local/import/a.qcow2"), os.O_WRONLY|os.O_APPEND, 0)
	n.check(err)
	_, err = file.Write(data[len(data)/2:])
	n.check(err)
	n.check(file.Close())
	n.file(bus.ImageAdded, "local:import/a.qcow2")
	want(t, "events", n.history("local:import/a.qcow2"), kinds(bus.ImageAdded))
}

func TestARawDiskThatKeepsGrowingIsNotAnnouncedPieceByPiece(t *testing.T) {
	n := newCluster(t).node("pve1")
	n.config.Settle = time.Hour
	n.start().drop("a.raw", make([]byte, 4096))
	for size := int64(2); size < 4; size++ {
		n.check(os.Truncate(n.path("local/import/a.raw"), size*4096))
		n.outlast()
	}
	want(t, "events", n.history("local:import/a.raw"), kinds(bus.ImageAdded))
}

func TestEveryWayOfArrivingIsNoticed(t *testing.T) {
	n := startNode(t)
	n.write("local/import/renamed.qcow2.tmp_dwnl.123", disk("renamed"))
	n.write("local/import/b.tar.tmp.123", disk("temporary"))
	n.write("local/import/.hidden.qcow2.Xy12ab", disk("rsync"))
	n.write("elsewhere/linked.qcow2", disk("linked"))
	n.write("elsewhere/cache/moved.tar.gz", imagetest.TarGz([]byte("moved")))
	n.outlast()

	n.check(os.Rename(n.path("local/import/renamed.qcow2.tmp_dwnl.123"), n.path("local/import/renamed.qcow2")))
	n.check(os.Link(n.path("elsewhere/linked.qcow2"), n.path("local/import/linked.qcow2")))
	n.check(os.Symlink("renamed.qcow2", n.path("local/import/latest.qcow2")))
	n.write("local/template/iso/late.iso", imagetest.ISO([]byte("in a folder made later")))
	n.check(os.Rename(n.path("elsewhere/cache"), n.path("local/template/cache")))
	volumes := []string{"local:import/latest.qcow2", "local:import/linked.qcow2", "local:import/renamed.qcow2", "local:iso/late.iso", "local:vztmpl/moved.tar.gz"}
	for _, volume := range volumes {
		file := n.file(bus.ImageAdded, volume)
		want(t, volume+" is ready for", file.ReadyFor, file.Content)
	}
	want(t, "inventory", volumesOf(n.inventory("local")), volumes)

	n.write("local/import/renamed.qcow2", disk("again"))
	want(t, "the link's digest", n.file(bus.ImageChanged, "local:import/latest.qcow2").Digest, imagetest.Digest(disk("again")))

	n.check(os.RemoveAll(n.path("local/template")))
	n.file(bus.ImageRemoved, "local:iso/late.iso")
	n.write("local/template/iso/later.iso", imagetest.ISO([]byte("in a folder made again")))
	n.file(bus.ImageAdded, "local:iso/later.iso")
}

func TestTheRescanFindsWhatRaisesNoEvent(t *testing.T) {
	n := newCluster(t).node("pve1")
	n.config.Rescan = 200 * time.Millisecond
	n.start().drop("a.qcow2", disk("one"))
	// inotify reports a write only to the folder that it went through.
	n.check(os.Link(n.path("local/import/a.qcow2"), n.path("behind")))
	n.write("behind", disk("two"))
	n.event("the new bytes", func(e bus.AgentEvent) bool { return e.File != nil && e.File.Digest == imagetest.Digest(disk("two")) })
}

func TestAnUnusableFileIsRejectedWithItsReason(t *testing.T) {
	n := startNode(t)
	whole := disk("whole")
	n.write("local/import/cut.qcow2", whole[:len(whole)-1000])
	n.write("local/import/empty.qcow2", nil)
	n.write("local/import/page.qcow2", []byte("<!DOCTYPE html><title>404</title>"))
	n.write("local/import/broken.qcow2.gz", imagetest.Gzip(whole)[:5000])
	n.write("local/import/latin\xe9.qcow2", whole)
	n.write("local/images/100/vm-100-disk-0.qcow2", disk("a guest's data"))
	n.write("secret.qcow2", disk("outside"))
	n.check(os.Symlink("../images/100/vm-100-disk-0.qcow2", n.path("local/import/guest.qcow2")))
	n.check(os.Symlink(n.path("secret.qcow2"), n.path("local/import/outside.qcow2")))
	n.check(os.Symlink("nowhere", n.path("local/import/dangling.qcow2")))
	n.check(os.Symlink("loop.qcow2", n.path("local/import/loop.qcow2")))
	n.check(syscall.Mkfifo(n.path("local/import/pipe.raw"), 0o644))
	n.check(os.Mkdir(n.path("local/import/folder"), 0o755))
	reasons := map[string]image.Reason{
		"cut.qcow2": image.ReasonTruncated, "empty.qcow2": image.ReasonEmpty, "page.qcow2": image.ReasonNotAnImage,
		"broken.qcow2.gz": image.ReasonBrokenArchive, "latin\ufffd.qcow2": image.ReasonUnsupported,
		"guest.qcow2": image.ReasonUnreadable, "outside.qcow2": image.ReasonUnreadable, "dangling.qcow2": image.ReasonUnreadable,
		"loop.qcow2": image.ReasonUnreadable, "pipe.raw": image.ReasonUnreadable,
	}
	for name, reason := range reasons {
		file := n.file(bus.ImageRejected, "local:import/"+name)
		want(t, name, file.Rejection.Reason, reason)
		want(t, name+" is ready for", file.ReadyFor, "")
		if reason == image.ReasonUnreadable {
			want(t, name+"'s digest", file.Digest, "")
		}
	}
	want(t, "files listed", len(n.inventory("local")), len(reasons))
	want(t, "rejections counted", n.metric("rejections_total"), float64(len(reasons)))
	want(t, "rejected files", n.metric("rejected_files", "local"), float64(len(reasons)))

	n.drop("cut.qcow2", whole)
	want(t, "usable bytes", n.metric("image_bytes", "local"), float64(len(whole)))
}

func TestChecksumFilesAreFollowed(t *testing.T) {
	n := startNode(t)
	data := disk("one")
	verdict := func(state image.VerifyState, source string) {
		t.Helper()
		got := n.file(bus.ImageChanged, "local:import/a.qcow2").Checksum
		want(t, "verdict", got.State, state)
		want(t, "source", got.Source, source)
	}
	n.drop("a.qcow2", data)
	n.replace("local/import/SHA256SUMS", imagetest.Digest(disk("older")).Hex()+" *a.qcow2\r\n")
	verdict(image.Mismatch, "SHA256SUMS")
	want(t, "mismatches counted", n.metric("rejections_total", string(image.ReasonChecksum)), 1)
	n.replace("local/import/SHA256SUMS", imagetest.Digest(data).Hex()+" *a.qcow2\r\n"+imagetest.Digest(disk("b")).Hex()+"  b.qcow2\r\n")
	verdict(image.Verified, "SHA256SUMS")
	want(t, "bytes hashed", n.metric("hashed_bytes_total"), float64(len(data)))
	want(t, "an image after its list", n.drop("b.qcow2", disk("b")).Checksum.State, image.Verified)
	n.check(os.Remove(n.path("local/import/SHA256SUMS")))
	verdict(image.Unverified, "")
	n.replace("local/import/a.qcow2.sha512", fmt.Sprintf("%x\n", sha512.Sum512(data)))
	verdict(image.Verified, "a.qcow2.sha512")

	n.restart()
	want(t, "verdict after a restart", n.inventory("local")[0].Checksum.State, image.Verified)
	want(t, "bytes hashed after a restart", n.metric("hashed_bytes_total"), 0)

	n.write("local/import/SHA512SUMS", make([]byte, image.MaxChecksumFileSize+1))
	n.event("a warning", func(e bus.AgentEvent) bool {
		return e.Inventory != nil && strings.Contains(e.Inventory.Storage.Reason, "SHA512SUMS is not used")
	})
}

func TestOnlyWhatChangedIsReadAfterARestart(t *testing.T) {
	n := startNode(t)
	for _, name := range []string{"kept", "changed", "deleted"} {
		n.write("local/import/"+name+".qcow2", disk(name))
	}
	n.write("local/import/rejected.qcow2", []byte("<html>"))
	want(t, "files", len(n.inventory("local")), 4)
	n.shutDown()

	n.write("local/import/changed.qcow2", disk("CHANGED"))
	n.check(os.Remove(n.path("local/import/deleted.qcow2")))
	n.start()
	files := n.inventory("local")
	want(t, "files", volumesOf(files), []string{"local:import/changed.qcow2", "local:import/kept.qcow2", "local:import/rejected.qcow2"})
	want(t, "new digest", files[0].Digest, imagetest.Digest(disk("CHANGED")))
	want(t, "bytes hashed", n.metric("hashed_bytes_total"), float64(files[0].Size))
}

func TestAnArchiveThatTheFirstReleaseTookForATemplateIsReadAgain(t *testing.T) {
	n := startNode(t)
	archive := imagetest.Archive(imagetest.Member{Name: "disk.qcow2", Data: disk("packed")})
	n.drop("a.tar", archive)
	n.drop("b.qcow2", disk("plain"))
	n.shutDown()
	caches, _ := filepath.Glob(n.path("state/*/local.jsonl"))
	want(t, "caches", len(caches), 1)
	text, err := os.ReadFile(caches[0])
	n.check(err)
	text = regexp.MustCompile(`"checks":\d+,|,"member":"disk.qcow2"`).ReplaceAll(text, nil)
	text = regexp.MustCompile(`("name":"a.tar".*"format":)"qcow2"`).ReplaceAll(text, []byte(`$1"tar"`))
	n.check(os.WriteFile(caches[0], text, 0o600))
	n.start()
	want(t, "format", n.inventory("local")[0].Format, image.FormatQCOW2)
	want(t, "bytes hashed", n.metric("hashed_bytes_total"), float64(len(archive)))
}

func TestAnOCIArchiveInAnEarlierCacheIsNeverAnnouncedUndescribed(t *testing.T) {
	n := startNode(t)
	n.drop("app.tar", imagetest.OCI{Volumes: []string{"/data"}}.Archive())
	n.shutDown()
	const cache = "state/storages/local.jsonl"
	text, err := os.ReadFile(n.path(cache))
	n.check(err)
	text = regexp.MustCompile(`,"oci":{.*?}`).ReplaceAll(text, nil)
	n.write(cache, regexp.MustCompile(`"checks":\d+`).ReplaceAll(text, []byte(`"checks":1`)))
	want(t, "description", n.start().inventory("local")[0].OCI, &image.OCI{Platform: "linux/amd64", Volumes: []string{"/data"}})
}

func TestADamagedCacheCostsOnlyTime(t *testing.T) {
	n := startNode(t)
	file := n.drop("a.qcow2", disk("a"))
	const cache = "state/storages/local.jsonl"
	for name, damage := range map[string]func(string) string{
		"torn":  func(text string) string { return text[:len(text)-20] },
		"newer": func(text string) string { return strings.Replace(text, `"version":1`, `"version":2`, 1) },
		"junk":  func(string) string { return "\x00\x00\x00" },
	} {
		n.shutDown()
		text, err := os.ReadFile(n.path(cache))
		n.check(err)
		n.write(cache, []byte(damage(string(text))))
		want(t, name, n.start().inventory("local"), []bus.ImageFile{file})
		want(t, name+": bytes hashed", n.metric("hashed_bytes_total"), float64(file.Size))
	}
}

func TestALongInventoryComesInPages(t *testing.T) {
	n := newCluster(t).node("pve1")
	n.config.Log = slog.New(slog.DiscardHandler)
	const count = 450
	for i := range count {
		n.check(os.Symlink("nowhere", n.path(fmt.Sprintf("local/import/%d.qcow2", i))))
	}
	want(t, "files", len(n.start().inventory("local")), count)
	events := n.heard()
	for i, event := range events {
		if page := event.Inventory; page != nil && page.Page > 1 {
			want(t, "the page before", events[i-1].Inventory.Page, page.Page-1)
		}
	}
}

func volumesOf(files []bus.ImageFile) (volumes []string) {
	for _, file := range files {
		volumes = append(volumes, file.Volume)
	}
	return volumes
}
