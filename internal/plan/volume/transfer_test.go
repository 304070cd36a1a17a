package volume_test

import (
	"cmp"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
)

func TestATransferGoesOnFromEachOfItsWrites(t *testing.T) {
	const before, arrived = "data:vm-200-disk-0", "data:vm-200-disk-1"
	for name, c := range map[string]struct {
		sourceLists, targetLists, targetRuns bool
		sourceOwns                           bool
		targetOwns                           []string
		next, settle                         string
	}{
		"not begun":               {sourceLists: true, sourceOwns: true, next: "reassign " + logs, settle: "nothing"},
		"renamed":                 {sourceLists: true, targetOwns: []string{arrived}, next: "take " + logs + " out of unused0"},
		"source written":          {targetOwns: []string{before, arrived}, next: "list " + arrived + " in unused9"},
		"target runs":             {targetOwns: []string{arrived}, targetRuns: true, next: "VolumeMissing: VM 200 runs"},
		"done":                    {targetLists: true, next: "nothing"},
		"two new volumes":         {targetOwns: []string{arrived, "data:vm-200-disk-2"}, next: "has 2 new volumes"},
		"listed, but on no guest": {sourceLists: true, targetOwns: []string{before}, next: "has 0 new volumes"},
	} {
		t.Run(name, func(t *testing.T) {
			in, from := plantest.Example(t)
			to := &cluster.Guest{VMID: 200, Node: from.Node, Type: option.VM, Config: map[string]string{}, Running: c.targetRuns}
			in.Answers.Volumes = map[string][]cluster.StoredVolume{}
			owns := func(g *cluster.Guest, ids ...string) {
				key := step.ReadVolumes{Node: g.Node, Storage: "data", VMID: g.VMID, After: g.Digest}.Key()
				in.Answers.Volumes[key] = nil
				for _, id := range ids {
					in.Answers.Volumes[key] = append(in.Answers.Volumes[key], cluster.StoredVolume{ID: id})
				}
			}
			owns(to, c.targetOwns...)
			if owns(from); c.sourceOwns {
				owns(from, logs)
			}
			if c.sourceLists {
				from.Config["unused0"] = logs
			}
			if c.targetLists {
				to.Config["unused9"] = arrived
			}
			transfer := volume.Transfer{From: from, Source: logs, Storage: "data", To: to, Key: "unused9", Unlisted: []string{before}}
			if first := transfer.Next(new(in.Live(t))); c.sourceLists {
				in.Attempted(first, input.Attempt{Failures: 1})
			}
			live := new(in.Live(t))
			plantest.Want(t, live.Admit(transfer.Next(live)), c.next)
			plantest.Want(t, transfer.Settle(live), cmp.Or(c.settle, c.next))
		})
	}
}
