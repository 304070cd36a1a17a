package disk_test

import (
	"strings"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/disk"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

const held = "data:vm-900000-disk-0"

// example returns the input for a Disk that has its volume, and that Disk's holder.
func example(t *testing.T) (*plantest.Input, *cluster.Guest) {
	in, _ := plantest.Example(t)
	in.Apply(t, plantest.Document+"---\nkind: Disk\nname: media\nnode: pve1\nstorage: data\nsize: 1G\n")
	holder := &cluster.Guest{
		VMID: 900000, Node: "pve1", Type: option.VM, Config: map[string]string{"name": "disk-media", "protection": "1"},
		Mark: &mark.Mark{
			Version: mark.Version, Installation: "default", Role: mark.RoleHolder, Kind: spec.KindDisk, Name: "media", VMID: 900000,
			Held: &mark.Held{Volume: held, SizeBytes: 1 << 30, Node: "pve1"},
		},
	}
	in.Ref, in.Cluster.Guests[holder.VMID] = holder.Mark.Ref(), holder
	in.Stored = stored.GuestState{VMID: holder.VMID, Made: true, Disk: stored.Disk{Volume: held}}
	in.Answers.Volumes = map[string][]cluster.StoredVolume{"pve1 data 900000": {{ID: held, Size: option.GiB}}}
	return in, holder
}

func next(t *testing.T, in *plantest.Input) *step.Outcome { return disk.Find(new(in.Live(t))).Next() }

func TestAHolderIsKeptProtected(t *testing.T) {
	in, holder := example(t)
	plantest.Want(t, next(t, in), "nothing")
	delete(holder.Config, "protection")
	plantest.Want(t, next(t, in), "protect")
}

func TestADiskGetsANewHolderButNeverANewVolume(t *testing.T) {
	in, holder := example(t)
	delete(in.Cluster.Guests, holder.VMID)
	plantest.Want(t, next(t, in), "make a holder")
	in.Answers.Volumes["pve1 data 900000"] = nil
	if o := next(t, in); !o.Decides() || o.Runs() {
		t.Errorf("got %s", plantest.Says(o))
	}
}

func TestADiskInUseIsNotDeleted(t *testing.T) {
	in, _ := example(t)
	in.Cluster.Guests[plantest.VMID].Config["scsi2"] = held
	in.Ask(stored.Request{Type: stored.Delete})
	if o := next(t, in); o.Runs() || !strings.Contains(o.Message, "vm db") {
		t.Errorf("got %s", plantest.Says(o))
	}
}
