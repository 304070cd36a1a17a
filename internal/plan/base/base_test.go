package base_test

import (
	"strings"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/base"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// example has a base that is ready, of the image that its guest runs.
func example(t *testing.T) (*plantest.Input, *cluster.Guest) {
	in, _ := plantest.Example(t)
	b := &cluster.Guest{VMID: 950000, Node: "pve1", Type: option.VM, Digest: "1",
		Config: map[string]string{"name": "base-111111111111", "template": "1", "scsi0": "data:base-950000-disk-0,size=1M,serial=" + plantest.Old.Serial()},
		Mark:   &mark.Mark{Role: mark.RoleBase, Kind: spec.KindImage, Name: "os", Staged: &mark.Staged{Origin: plantest.Old, Storage: "data", Slot: "scsi0"}}}
	in.Cluster.Guests[b.VMID], in.Answers.Reserved = b, input.Reservation{Role: mark.RoleBase, VMID: 950001}
	return in, b
}

func TestOnlyAFinishedBaseWithNothingButItsImageIsCloned(t *testing.T) {
	const anew = "copy os-1.qcow2 into a base"
	for name, c := range map[string]struct {
		change func(*cluster.Guest)
		want   string
	}{
		"ready":           {func(*cluster.Guest) {}, "nothing"},
		"unconfirmed":     {func(b *cluster.Guest) { b.Mark.Staged.Source.Volume = "local:import/os-1.qcow2" }, "confirm that"},
		"unconverted":     {func(b *cluster.Guest) { b.Config["scsi0"] = strings.Replace(b.Config["scsi0"], "base-", "vm-", 1) }, "convert the disk"},
		"unmarked":        {func(b *cluster.Guest) { b.Mark = nil }, anew},
		"on another node": {func(b *cluster.Guest) { b.Node = "pve2" }, anew},
		"other disk":      {func(b *cluster.Guest) { b.Config["scsi0"] = "data:base-950000-disk-1" }, anew},
		"second disk":     {func(b *cluster.Guest) { b.Config["scsi1"] = "data:base-950000-disk-1" }, anew},
	} {
		t.Run(name, func(t *testing.T) {
			in, b := example(t)
			c.change(b)
			_, o := base.For(new(in.Context(t)), "pve1", "scsi0")
			plantest.Want(t, o, c.want)
		})
	}
}

func TestABaseStaysWhileItsImageIsCurrentOrUnknown(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*plantest.Input)
		unneeded int
	}{
		"current":    {func(*plantest.Input) {}, 0},
		"unknown":    {func(in *plantest.Input) { in.Images.Choices = nil }, 0},
		"superseded": {func(in *plantest.Input) { in.Publish(plantest.New) }, 1},
		"successor halted": {func(in *plantest.Input) {
			in.Publish(plantest.New)
			in.Images.Halts = map[string]string{"os/" + string(plantest.New.Digest): "vm other"}
		}, 0},
	} {
		in, b := example(t)
		c.change(in)
		if got := base.Unneeded(new(in.Live(t)), []*cluster.Guest{b}); len(got) != c.unneeded {
			t.Errorf("%s: %d are not needed, want %d", name, len(got), c.unneeded)
		}
	}
}
