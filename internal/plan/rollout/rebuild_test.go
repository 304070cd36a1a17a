package rollout_test

import (
	"strings"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/rollout"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

func TestWhatStandsBetweenANewImageAndItsCopy(t *testing.T) {
	for words, change := range map[string]func(*plantest.Input){
		"copy os-2.qcow2 into a base guest": func(*plantest.Input) {},
		"nothing": func(in *plantest.Input) {
			in.Apply(t, strings.Replace(plantest.Document, "onNewImage: replace\n", "", 1))
		},
		"vm other": func(in *plantest.Input) {
			in.Images.Halts = map[string]string{"os/" + string(plantest.New.Digest): "vm other"}
		},
		"too little free space": func(in *plantest.Input) {
			storage := in.Cluster.Storages["pve1/data"]
			storage.Free = 0
			in.Cluster.Storages["pve1/data"] = storage
		},
	} {
		in, _ := plantest.Example(t)
		in.Publish(plantest.New)
		in.Held, in.Answers.Reserved = step.Prepare, input.Reservation{Role: mark.RoleBase, VMID: 950000}
		in.Answers.Privileges = []string{"VM.PowerMgmt", "VM.Config.Disk", "VM.Config.Options", "VM.Allocate", "VM.Audit"}
		change(in)
		plantest.Want(t, rollout.Rebuild(in.Diff(t)), words)
	}
}

func TestAnEarlierGuestMayMoveOnInTheMiddleOfAPlan(t *testing.T) {
	in, _ := plantest.Example(t)
	in.Apply(t, plantest.Document+"---\n{kind: VM, name: a, node: pve1, onNewImage: replace, config: {scsi0: {image: os, storage: data}}}\n")
	in.Publish(plantest.New)
	in.Answers.Reserved = input.Reservation{Role: mark.RoleBase, VMID: 950000}
	in.Answers.Privileges = []string{"VM.PowerMgmt", "VM.Config.Disk", "VM.Config.Options", "VM.Allocate", "VM.Audit"}
	d, peer := in.Diff(t), input.Peer{Reason: status.Queued}
	d.Peer = func(spec.Ref) input.Peer {
		defer func() { peer.Digest = plantest.New.Digest }()
		return peer
	}
	plantest.Want(t, rollout.Rebuild(d), "go first, such as vm a")
}

func TestAGuestThatIsUpToDateIsLeftAlone(t *testing.T) {
	in, _ := plantest.Example(t)
	for _, rule := range []func(*diff.Diff) *step.Outcome{rollout.Rebuild, rollout.RollBack, rollout.Restart, rollout.Power, rollout.Soak, rollout.Tidy} {
		plantest.Want(t, rule(in.Diff(t)), "nothing")
	}
}

func TestARollbackNeedsAPreviousDisk(t *testing.T) {
	in, _ := plantest.Example(t)
	in.Ask(stored.Request{Type: stored.Rollback, Digest: plantest.Old.Digest})
	if o := rollout.RollBack(in.Diff(t)); o.Runs() || o.Refusal == nil || !strings.Contains(o.Refusal.Message, "no previous boot disk") {
		t.Errorf("got %s, refused with %+v", plantest.Says(o), o.Refusal)
	}
}
