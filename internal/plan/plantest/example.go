package plantest

import (
	"strings"
	"testing"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/spec/spectest"
)

// The images of the example: the one that its guest runs, and a newer one.
var (
	Old = mark.Origin{Image: "os", File: "os-1.qcow2", Digest: image.Digest("sha256:" + strings.Repeat("1", 64))}
	New = mark.Origin{Image: "os", File: "os-2.qcow2", Digest: image.Digest("sha256:" + strings.Repeat("2", 64))}
)

// The example's guest and its volumes.
const (
	VMID = 100
	Boot = "data:vm-100-disk-0"
	Data = "data:vm-100-disk-1"
)

// Document is that of the example.
const Document = `
kind: Image
name: os
match: os-*
---
kind: VM
name: db
node: pve1
onNewImage: replace
config:
  scsi0: {image: os, storage: data, size: 1G}
  scsi1: {name: pgdata, storage: data, size: 1G}
`

// Example returns the input for a running VM that is as Document says, and that VM.
// Every query about it is answered. A test changes either to make its case.
func Example(t testing.TB) (*Input, *cluster.Guest) {
	t.Helper()
	g := &cluster.Guest{
		VMID: VMID, Node: "pve1", Type: option.VM, Digest: "1", Running: true,
		Config: map[string]string{
			"name": "db", "boot": "order=scsi0", "vmgenid": "1",
			"scsi0": Boot + ",serial=" + Old.Serial() + ",size=1G", "scsi1": Data + ",size=1G",
		},
		Mark: &mark.Mark{
			Version: mark.Version, Installation: "default", Role: mark.RoleGuest, Kind: spec.KindVM, Name: "db", VMID: VMID,
			Home: "pve1", Boot: new(Old),
			Volumes: []mark.Volume{{Name: mark.BootRecord, Slot: "scsi0", ID: Boot, Boots: true}, {Name: "pgdata", Slot: "scsi1", ID: Data}},
		},
	}
	in := &Input{
		Now: time.Date(2026, 3, 1, 3, 0, 0, 0, time.UTC), Site: input.Site{Installation: "default", Release: 9}, Ref: g.Mark.Ref(),
		Stored: stored.GuestState{VMID: VMID, Made: true, Seen: stored.Sight(g)},
		Cluster: Cluster{
			Guests: map[int]*cluster.Guest{VMID: g}, Nodes: map[string]bool{"pve1": true, "pve2": true},
			Storages: map[string]cluster.Storage{"pve1/data": {Plugin: "lvmthin", Content: []string{"images", "rootdir"}, Available: true, Free: 100 * option.GiB}},
		},
		Answers: input.Answers{
			Snapshots: map[string]cluster.Snapshots{g.Version(): nil}, Power: &cluster.PowerHistory{},
			Volumes: map[string][]cluster.StoredVolume{"pve1 data 100 1": {{ID: Boot}, {ID: Data}}},
		},
	}
	in.Apply(t, Document)
	in.Publish(Old)
	return in, g
}

// Apply replaces the documents.
func (in *Input) Apply(t testing.TB, text string) {
	t.Helper()
	in.Documents = nil
	for _, document := range spectest.Parse(t, text) {
		in.Documents = append(in.Documents, document.JSON())
	}
}

// Publish makes a file the choice of its Image, ready on pve1.
func (in *Input) Publish(origin mark.Origin) {
	file := supply.Candidate{Digest: origin.Digest, File: origin.File, Use: image.UseDisk, VirtualSize: 1 << 20, Usable: true}
	put(&in.Images.Choices, origin.Image, supply.Choice{Candidate: file, Candidates: append([]supply.Candidate{file}, in.Images.Choices[origin.Image].Candidates...)})
	put(&in.Images.Deliveries, needKey(supply.Need{Digest: file.Digest, Node: "pve1", Use: file.Use}),
		supply.Delivery{Location: supply.Location{Volume: "local:import/" + file.File, VirtualSize: file.VirtualSize, Stamp: "1"}})
}

// Ask adds a command.
func (in *Input) Ask(request stored.Request) {
	request.At = in.Now
	in.Intent.Request = request
}

// Attempted records what came of an outcome's step.
func (in *Input) Attempted(o *step.Outcome, attempt input.Attempt) {
	put(&in.Attempts, o.Step.ID, attempt)
}

// Context returns the document with all that belongs to it.
func (in *Input) Context(t testing.TB) guest.Context {
	t.Helper()
	return guest.Find(new(in.Live(t)))
}

// Diff compares the guest with its document.
func (in *Input) Diff(t testing.TB) *diff.Diff {
	t.Helper()
	return diff.Compare(in.Context(t))
}
