package agent_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

// noise returns a raw disk that has no holes, and does not compress.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func target(name string) bus.FileTarget { return bus.FileTarget{Content: image.UseDisk, Name: name} }

func (n *node) offer(file bus.ImageFile) bus.AgentJob {
	n.Helper()
	grant := must(n, bus.AgentGrant, bus.GrantRequest{Digest: file.Digest})
	return bus.AgentJob{Copy: &bus.CopyJob{From: grant, To: target(file.Name)}}
}

// partial waits until part of a file has arrived, and returns where that is.
func (n *node) partial() (path string) {
	n.Helper()
	n.eventually("part of a file", func() bool {
		paths, _ := filepath.Glob(n.path("local/import/.pveop.*.part"))
		if len(paths) == 0 {
			return false
		}
		path = paths[0]
		info, err := os.Stat(path)
		return err == nil && info.Size() > 0
	})
	return path
}

func TestAnImageIsCopiedBesideOtherBytesOfItsName(t *testing.T) {
	c := newCluster(t)
	from, to := c.node("pve1").start(), c.node("pve2").start()
	own := to.drop("a.qcow2", disk("a person's"))
	source := from.drop("a.qcow2", disk("a"))

	copied := to.done(from.offer(source))
	to.wantBytes(copied, disk("a"))
	to.wantBytes(own, disk("a person's"))
	want(t, "name", copied.Name, "a.qcow2")
	want(t, "ready for", copied.ReadyFor, image.UseDisk)
	want(t, "made", copied.Made, &bus.Provenance{By: bus.MadeByCopy})
	want(t, "asked again", to.done(from.offer(source)), copied)
	want(t, "bytes sent", from.metric("transfer_bytes_total", "sent"), float64(source.Size))
	want(t, "bytes hashed apart from the copy", to.metric("hashed_bytes_total"), float64(own.Size))

	// What a person writes over a copy is the person's.
	to.check(os.WriteFile(to.pathOf(copied), disk("b"), 0o644))
	overwritten := to.file(bus.ImageChanged, copied.Volume)
	want(t, "made", overwritten.Made, nil)
	refused(to, bus.AgentPrune, stamped(overwritten), bus.AgentConflict, "is kept")
}

func TestACopyGoesOnAfterEitherAgentStopped(t *testing.T) {
	for _, stopped := range []string{"sender", "receiver", "receiver, which lost bytes"} {
		t.Run(stopped, func(t *testing.T) {
			c := newCluster(t)
			from, to := c.node("pve1"), c.node("pve2").start()
			from.config.Bandwidth = 1 << 20
			data := noise(1, 16<<20)
			source := from.start().drop("a.raw", data)
			id := to.begin(from.offer(source))
			partial := to.partial()
			to.heartbeat("how far the job is", func(beat bus.Heartbeat) bool {
				return len(beat.Jobs) == 1 && beat.Jobs[0].Bytes > 0 && beat.Jobs[0].Total == source.Size
			})
			from.config.Bandwidth = 0
			if stopped == "sender" {
				from.restart()
				wantRefusal(t, to.outcome(id).Error, bus.AgentUnavailable, "")
			} else {
				to.restart()
				from.restart()
			}
			want(t, "files meanwhile", to.inventory("local"), nil)
			have, err := os.ReadFile(partial)
			to.check(err)
			missing := len(data) - len(have)
			if stopped == "receiver, which lost bytes" {
				to.check(os.WriteFile(partial, make([]byte, len(have)), 0o600))
				missing += len(data)
			}

			to.wantBytes(to.done(from.offer(source)), data)
			want(t, "bytes sent the second time", from.metric("transfer_bytes_total", "sent"), float64(missing))
			want(t, "files", to.names("local/import"), []string{"a.raw"})
		})
	}
}

func TestACanceledCopyLeavesNothing(t *testing.T) {
	c := newCluster(t)
	from, to := c.node("pve1").start(), c.node("pve2")
	to.config.Bandwidth = 1 << 20
	id := to.start().begin(from.offer(from.drop("a.raw", noise(1, 16<<20))))
	to.partial()
	must(to, bus.AgentCancelJob, bus.CancelAgentJobRequest{ID: id})
	wantRefusal(t, to.outcome(id).Error, bus.AgentCanceled, "canceled")
	want(t, "files", to.names("local/import"), nil)
}

func TestAGrantCoversOneAnnouncedImage(t *testing.T) {
	c := newCluster(t)
	from, to := c.node("pve1").start(), c.node("pve2").start()
	source := from.drop("a.qcow2", disk("a"))
	refused(from, bus.AgentGrant, bus.GrantRequest{Digest: imagetest.Digest(disk("b"))}, bus.AgentNotFound, "no image")
	for _, test := range []struct {
		edit func(*bus.CopyJob)
		code bus.AgentErrorCode
		text string
	}{
		{func(job *bus.CopyJob) { job.From.Token = "" }, bus.AgentUnavailable, "grant has lapsed"},
		{func(job *bus.CopyJob) { job.From.Fingerprint = "00" }, bus.AgentUnavailable, "certificate"},
		{func(job *bus.CopyJob) { job.From.Digest = imagetest.Digest(disk("b")) }, bus.AgentBadImage, "arrived with digest"},
		{func(job *bus.CopyJob) { job.To.Name = "../a.qcow2" }, bus.AgentInvalid, "plain file name"},
		{func(job *bus.CopyJob) { job.To.Name = "SHA256SUMS" }, bus.AgentInvalid, "another name"},
		{func(job *bus.CopyJob) { job.To.Content = "snippets" }, bus.AgentInvalid, "no content type"},
		{func(job *bus.CopyJob) { job.To.Storage = "other" }, bus.AgentNotFound, `"other"`},
	} {
		job := from.offer(source)
		test.edit(job.Copy)
		to.fails(job, test.code, test.text)
	}
	job := from.offer(source)
	_, err := transfer.Push(t.Context(), job.Copy.From, bytes.NewReader(disk("a")), nil)
	wantRefusal(t, err, bus.AgentUnavailable, "not for this request")
	from.check(os.Remove(from.pathOf(source)))
	from.file(bus.ImageRemoved, source.Volume)
	to.fails(job, bus.AgentNotFound, "no such image")
	want(t, "files", to.names("local/import"), nil)
}

func pushRequest(name string, data []byte) bus.GrantRequest {
	return bus.GrantRequest{Digest: imagetest.Digest(data), Size: int64(len(data)), Push: new(target(name))}
}

// cutReader ends a push, as a lost connection does, once it is past the middle.
type cutReader struct {
	data []byte
	cut  func()
}

func (r cutReader) ReadAt(p []byte, offset int64) (int, error) {
	if offset > int64(len(r.data)/2) {
		r.cut()
		return 0, errors.New("cut")
	}
	return bytes.NewReader(r.data).ReadAt(p, offset)
}

func TestAPushGoesOnFromWhereItWasCut(t *testing.T) {
	n := startNode(t)
	data := noise(2, 2<<20)
	request := pushRequest("a.raw", data)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := transfer.Push(ctx, must(n, bus.AgentGrant, request), cutReader{data, func() { n.partial(); cancel() }}, nil)
	if err == nil {
		t.Fatal("half a push succeeded")
	}
	for range 2 {
		file, err := transfer.Push(t.Context(), must(n, bus.AgentGrant, request), bytes.NewReader(data), nil)
		n.check(err)
		n.wantBytes(file, data)
		want(t, "made", file.Made, &bus.Provenance{By: bus.MadeByPush})
		want(t, "bytes received", n.metric("transfer_bytes_total", "received"), float64(len(data)))
	}
	want(t, "files", n.names("local/import"), []string{"a.raw"})
}

func TestABadPushIsRefusedAndLeavesNothing(t *testing.T) {
	n := newCluster(t).node("pve1")
	n.config.UnpackLimit = 1 << 20
	n.start()
	push := func(request bus.GrantRequest, content io.ReaderAt) error {
		_, err := transfer.Push(t.Context(), must(n, bus.AgentGrant, request), content, nil)
		return err
	}
	cut := disk("a")[:70000]
	wantRefusal(t, push(pushRequest("a.qcow2", cut), bytes.NewReader(cut)), bus.AgentBadImage, "cut short")
	wantRefusal(t, push(pushRequest("a.qcow2", disk("a")), bytes.NewReader(disk("b"))), bus.AgentBadImage, "arrived with digest")
	refused(n, bus.AgentGrant, pushRequest("a.raw", make([]byte, 2<<20)), bus.AgentBadImage, "limit")
	posing := "a.pveop-" + imagetest.Digest(disk("trusted")).Hex() + "-" + imagetest.Digest(disk("a")).Prefix(16) + ".qcow2"
	refused(n, bus.AgentGrant, pushRequest(posing, disk("a")), bus.AgentInvalid, "another name")
	_, err := transfer.Fetch(t.Context(), must(n, bus.AgentGrant, pushRequest("a.qcow2", disk("a"))), 0)
	wantRefusal(t, err, bus.AgentUnavailable, "not for this request")
	want(t, "files", n.names("local/import"), nil)

	n.config.Reserve = 1 << 60
	n.restart()
	refused(n, bus.AgentGrant, pushRequest("a.qcow2", disk("a")), bus.AgentNoSpace, "make room")
	n.config.TransferListen = ""
	n.restart()
	refused(n, bus.AgentGrant, pushRequest("a.qcow2", disk("a")), bus.AgentUnavailable, "--transfer-listen")
}
