package agent_test

import (
	"bytes"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/testkit/shared"
)

func (n *node) begin(job bus.AgentJob) string {
	n.Helper()
	job.ID = rand.Text()
	must(n, bus.AgentRunJob, job)
	return job.ID
}

func (n *node) outcome(id string) bus.AgentJobStatus {
	n.Helper()
	return *n.event("the end of a job", func(e bus.AgentEvent) bool { return e.Job != nil && e.Job.ID == id }).Job
}

func (n *node) done(job bus.AgentJob) bus.ImageFile {
	n.Helper()
	status := n.outcome(n.begin(job))
	if status.State != bus.AgentJobDone {
		n.Fatalf("the job failed: %v", status.Error)
	}
	return *status.File
}

func (n *node) fails(job bus.AgentJob, code bus.AgentErrorCode, text string) {
	n.Helper()
	wantRefusal(n, n.outcome(n.begin(job)).Error, code, text)
}

func (n *node) pathOf(file bus.ImageFile) string {
	dirs := map[image.Use]string{image.UseDisk: "import", image.UseISO: "template/iso", image.UseTemplate: "template/cache"}
	return n.path(filepath.Join(file.Storage, dirs[file.Content], filepath.Base(file.Volume)))
}

func (n *node) wantBytes(file bus.ImageFile, data []byte) {
	n.Helper()
	got, err := os.ReadFile(n.pathOf(file))
	n.check(err)
	if !bytes.Equal(got, data) || file.Digest != imagetest.Digest(data) {
		n.Errorf("%s has digest %s and is announced with %s, want %s", file.Volume, imagetest.Digest(got), file.Digest, imagetest.Digest(data))
	}
}

// names lists a folder, hidden files included.
func (n *node) names(dir string) (names []string) {
	entries, _ := os.ReadDir(n.path(dir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func prepare(file bus.ImageFile, use image.Use) bus.AgentJob {
	return bus.AgentJob{Prepare: &bus.PrepareJob{Digest: file.Digest, Use: use}}
}

func packed(tb testing.TB, program string, data []byte) []byte {
	tb.Helper()
	cmd := exec.Command(shared.Program(tb, program), "-1", "--stdout")
	cmd.Stdin = bytes.NewReader(data)
	output, err := cmd.Output()
	if err != nil {
		tb.Fatal(err)
	}
	return output
}

func TestACompressedImageIsMadeImportableAndKeepsItsIdentity(t *testing.T) {
	n := startNode(t)
	raw := imagetest.Raw([]byte("boot"), 4<<20)
	n.write("local/import/talos v1.raw.xz", packed(t, "xz", raw))
	n.write("local/import/b.qcow2.zst", imagetest.Zstd(disk("b")))
	hashed := 0.0
	for volume, unpacked := range map[string][]byte{"local:import/talos v1.raw.xz": raw, "local:import/b.qcow2.zst": disk("b")} {
		source := n.file(bus.ImageAdded, volume)
		hashed += float64(source.Size)
		want(t, "the source is ready for", source.ReadyFor, "")
		ready := n.done(prepare(source, image.UseDisk))
		n.wantBytes(ready, unpacked)
		want(t, "identity", ready.Identity(), source.Digest)
		want(t, "ready for", ready.ReadyFor, image.UseDisk)
		want(t, "announcement", n.file(bus.ImageAdded, ready.Volume), ready)
		want(t, "asked again", n.done(prepare(source, image.UseDisk)), ready)
		var stat syscall.Stat_t
		n.check(syscall.Stat(n.pathOf(ready), &stat))
		if stat.Blocks*512 > 1<<20 {
			t.Errorf("%s takes %d blocks, and so is not sparse", ready.Volume, stat.Blocks)
		}
	}
	want(t, "bytes hashed", n.metric("hashed_bytes_total"), hashed)
	before := n.inventory("local")
	want(t, "files in the folder", len(n.names("local/import")), 4)

	n.shutDown()
	n.check(os.RemoveAll(n.path("state")))
	want(t, "files without the cache", n.start().inventory("local"), before)
}

func TestTheDiskOfAnOVAIsMadeImportable(t *testing.T) {
	qemuImg := shared.Program(t, "qemu-img")
	n := startNode(t)
	n.write("a.qcow2", disk("a"))
	n.check(exec.Command(qemuImg, "convert", "-O", "vmdk", "-o", "subformat=streamOptimized", n.path("a.qcow2"), n.path("a.vmdk")).Run())
	vmdk, err := os.ReadFile(n.path("a.vmdk"))
	n.check(err)
	source := n.drop("a.ova", imagetest.Archive(imagetest.Member{Name: "a.ovf"}, imagetest.Member{Name: "../disk.vmdk", Data: vmdk}))
	ready := n.done(prepare(source, image.UseDisk))
	n.wantBytes(ready, vmdk)
	want(t, "format", ready.Format, image.FormatVMDK)
	want(t, "ready for", ready.ReadyFor, image.UseDisk)
}

func TestAMisnamedImageIsMadeImportableAndFollowsAnOverwrite(t *testing.T) {
	n := startNode(t)
	n.write("local/template/iso/noble.img", disk("one"))
	source := n.file(bus.ImageAdded, "local:iso/noble.img")
	n.fails(prepare(source, image.UseISO), bus.AgentBadImage, "qcow2")
	first := n.done(prepare(source, image.UseDisk))
	n.wantBytes(first, disk("one"))
	want(t, "ready for", first.ReadyFor, image.UseDisk)
	for _, file := range n.inventory("local") {
		want(t, file.Volume+" is unchanged", must(n, bus.AgentConfirm, stamped(file)).Unchanged, true)
	}
	want(t, "bytes hashed", n.metric("hashed_bytes_total"), float64(source.Size))

	n.write("local/template/iso/noble.img", disk("two"))
	source = *n.event("the new bytes", func(e bus.AgentEvent) bool {
		return e.File != nil && e.File.Volume == source.Volume && e.File.Digest == imagetest.Digest(disk("two"))
	}).File
	n.wantBytes(n.done(prepare(source, image.UseDisk)), disk("two"))
	// Whether the first was a link or a clone, no file passes for bytes that it lacks.
	for _, file := range n.inventory("local") {
		want(t, file.Volume+" stands for", file.Identity(), file.Digest)
		want(t, file.Volume+" is rejected", file.Rejection, nil)
	}
	n.wantBytes(source, disk("two"))
	want(t, "bytes hashed in all", n.metric("hashed_bytes_total"), float64(2*source.Size))
}

func TestAnISOInTheWrongFolderIsCopiedAndNotLinked(t *testing.T) {
	n := startNode(t)
	iso := imagetest.ISO([]byte("installer"))
	ready := n.done(prepare(n.drop("a.iso", iso), image.UseISO))
	want(t, "ready for", ready.ReadyFor, image.UseISO)
	n.write("local/import/a.iso", imagetest.ISO([]byte("overwritten")))
	n.wantBytes(ready, iso)

	n.check(os.WriteFile(n.pathOf(ready), imagetest.ISO([]byte("a person's")), 0o644))
	edited := n.file(bus.ImageRejected, ready.Volume)
	refused(n, bus.AgentPrune, stamped(edited), bus.AgentConflict, "is kept")
}

func TestAFailedPreparationLeavesNothing(t *testing.T) {
	n := newCluster(t).node("pve1")
	n.config.Reserve, n.config.UnpackLimit = 1<<60, 1<<20
	n.start()
	n.fails(prepare(n.drop("a.qcow2.gz", imagetest.Gzip(disk("a"))), image.UseDisk), bus.AgentNoSpace, "make room")
	n.write("local/import/bomb.raw.zst", packed(t, "zstd", make([]byte, 8<<20)))
	bomb := n.file(bus.ImageRejected, "local:import/bomb.raw.zst")
	want(t, "reason", bomb.Rejection.Reason, image.ReasonTooLarge)
	n.fails(prepare(bomb, image.UseDisk), bus.AgentNotFound, "no such image")
	want(t, "files", n.names("local/import"), []string{"a.qcow2.gz", "bomb.raw.zst"})
	refused(n, bus.AgentRunJob, bus.AgentJob{ID: "empty"}, bus.AgentInvalid, "exactly one")

	n.config.UnpackLimit = 0
	n.restart()
	n.file(bus.ImageAdded, bomb.Volume)
}

func TestAJobIsReportedOnAgainAndNotRunAgain(t *testing.T) {
	n := startNode(t)
	job := prepare(n.drop("a.qcow2.gz", imagetest.Gzip(disk("a"))), image.UseDisk)
	job.ID = n.begin(job)
	ended := n.outcome(job.ID)
	want(t, "report", must(n, bus.AgentRunJob, job), ended)
	want(t, "jobs", n.metric("jobs_total", "prepare"), 1)
}

func TestOnlyAnUnusedFileThatAnAgentMadeIsPruned(t *testing.T) {
	n := startNode(t)
	dropped := n.drop("a.iso.gz", imagetest.Gzip(imagetest.ISO([]byte("a"))))
	made := n.done(prepare(dropped, image.UseISO))
	refused(n, bus.AgentPrune, stamped(dropped), bus.AgentConflict, "not known as a file that an agent made")
	refused(n, bus.AgentPrune, bus.StampedVolume{Volume: made.Volume, Stamp: dropped.Stamp}, bus.AgentConflict, "has changed")

	const config = "pve/nodes/pve2/qemu-server/100.conf"
	n.write(config, []byte("cores: 1\n\n[snapshot]\nide2: "+made.Volume+",media=cdrom\n"))
	refused(n, bus.AgentPrune, stamped(made), bus.AgentConflict, "100.conf")
	n.write(config, []byte("#was "+made.Volume+"\ncores: 1\n"))
	n.check(os.Rename(n.path("pve"), n.path("unmounted")))
	refused(n, bus.AgentPrune, stamped(made), bus.AgentUnavailable, "cannot tell")
	n.check(os.Rename(n.path("unmounted"), n.path("pve")))

	must(n, bus.AgentPrune, stamped(made))
	n.file(bus.ImageRemoved, made.Volume)
	must(n, bus.AgentPrune, stamped(made))
	want(t, "files", volumesOf(n.inventory("local")), []string{dropped.Volume})
}

func TestASnippetIsWrittenOnceAndOverwritesNothing(t *testing.T) {
	n := startNode(t)
	request := bus.SnippetRequest{Name: "db-1.yaml", Content: []byte("#cloud-config\r\n\x00")}
	for range 2 {
		want(t, "volume", must(n, bus.AgentSnippet, request).Volume, "local:snippets/db-1.yaml")
	}
	refused(n, bus.AgentSnippet, bus.SnippetRequest{Name: request.Name, Content: []byte("other")}, bus.AgentConflict, "other content")
	got, err := os.ReadFile(n.path("local/snippets/db-1.yaml"))
	n.check(err)
	want(t, "content", got, request.Content)
	info, err := os.Stat(n.path("local/snippets/db-1.yaml"))
	n.check(err)
	want(t, "mode", info.Mode(), 0o600)

	n.check(os.Symlink(n.path("outside"), n.path("local/snippets/link.yaml")))
	refused(n, bus.AgentSnippet, bus.SnippetRequest{Name: "link.yaml"}, bus.AgentConflict, "other content")
	for _, name := range []string{"", "../x", "a/b", ".hidden", "a,meta=b", "a\nb", strings.Repeat("a", 300)} {
		refused(n, bus.AgentSnippet, bus.SnippetRequest{Name: name}, bus.AgentInvalid, "no name for a snippet")
	}
	refused(n, bus.AgentSnippet, bus.SnippetRequest{Name: "big", Content: make([]byte, bus.MaxSnippetSize+1)}, bus.AgentInvalid, "larger")
	want(t, "files", n.names("local/snippets"), []string{"db-1.yaml", "link.yaml"})
	want(t, "written outside", slices.Contains(n.names(""), "outside"), false)
}
