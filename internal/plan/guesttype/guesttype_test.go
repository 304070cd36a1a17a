package guesttype_test

import (
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/guesttype"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/pve/option"
)

func TestANewBootDiskGetsItsOwnSerialAndKeepsTheOtherOptions(t *testing.T) {
	old := option.Value{"discard": "on", "serial": plantest.Old.Serial(), "size": "1G"}
	got := guesttype.VM{}.BootOptions(old, 2*option.GiB, plantest.New)
	if got["serial"] != plantest.New.Serial() || got["discard"] != "on" || old["serial"] != plantest.Old.Serial() {
		t.Errorf("got %v from %v", got, old)
	}
}

func TestAStagedRootIsUnpackedAsItsContainerWouldBe(t *testing.T) {
	for _, unprivileged := range []string{"0", "1"} {
		g := &cluster.Guest{Type: option.Container, Config: map[string]string{"unprivileged": unprivileged}}
		if slot, params := guesttype.Of(g.Type).StagingParams(g, "web"); slot != cluster.RootSlot || params["unprivileged"] != unprivileged {
			t.Errorf("unprivileged %s: got %s and %v", unprivileged, slot, params)
		}
	}
}
