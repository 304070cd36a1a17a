package caveat_test

import (
	"strings"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/caveat"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

func TestOnlyAThinStorageIsCalledOvercommitted(t *testing.T) {
	for _, c := range []struct {
		plugin string
		size   option.Size
		notes  int
	}{{"lvmthin", 2 * option.GiB, 1}, {"lvmthin", option.GiB, 0}, {"lvm", 2 * option.GiB, 0}} {
		in, g := plantest.Example(t)
		in.Cluster.Storages[g.Node+"/data"] = cluster.Storage{Plugin: c.plugin, Available: true, Free: option.GiB}
		if notes := caveat.Overcommit(new(in.Context(t)), "scsi2", g.Node, spec.Volume{Storage: "data", Size: c.size}); len(notes) != c.notes {
			t.Errorf("%s on %s with 1G free: %q", c.size, c.plugin, notes)
		}
	}
}

func TestAVolumeThatAnotherGuestHasAttachedIsPointedOut(t *testing.T) {
	in, g := plantest.Example(t)
	if notes := caveat.Sharing(&in.Diff(t).Context); len(notes) > 0 {
		t.Errorf("with one guest: %q", notes)
	}
	in.Cluster.Guests[200] = &cluster.Guest{VMID: 200, Node: g.Node, Type: option.VM, Config: map[string]string{"scsi0": plantest.Data}}
	if notes := caveat.Sharing(&in.Diff(t).Context); len(notes) != 1 || !strings.Contains(notes[0], plantest.Data+" is attached to VM 200") {
		t.Errorf("with two guests: %q", notes)
	}
}
