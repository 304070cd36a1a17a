package lifecycle_test

import (
	"strings"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/lifecycle"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/stored"
)

func TestADeleteFreesDataOnlyWithItsFlag(t *testing.T) {
	in, g := plantest.Example(t)
	g.Running = false
	in.Ask(stored.Request{Type: stored.Delete})
	plantest.Want(t, lifecycle.Leave(in.Diff(t)), "has data of its own: scsi1")
	in.Ask(stored.Request{Type: stored.Delete, DeleteData: true})
	plantest.Want(t, lifecycle.Leave(in.Diff(t)), "destroy VM 100")
}

func TestABootDiskIsDataUnlessItsGuestOptedIn(t *testing.T) {
	in, g := plantest.Example(t)
	g.Running, g.Mark.Volumes = false, g.Mark.Volumes[:1]
	delete(g.Config, "scsi1")
	document, _, _ := strings.Cut(plantest.Document, "  scsi1")
	in.Ask(stored.Request{Type: stored.Delete})
	in.Apply(t, document)
	plantest.Want(t, lifecycle.Leave(in.Diff(t)), "destroy VM 100")
	in.Apply(t, strings.Replace(document, "onNewImage: replace\n", "", 1))
	plantest.Want(t, lifecycle.Leave(in.Diff(t)), "has data of its own: scsi0")
}

func TestNoGuestIsMadeWhereOneMayExistOrHadData(t *testing.T) {
	for words, change := range map[string]func(*plantest.Input, *cluster.Guest){
		"GuestGone": func(in *plantest.Input, _ *cluster.Guest) { clear(in.Cluster.Guests) },
		"MarkLost":  func(_ *plantest.Input, g *cluster.Guest) { g.Mark = nil },
		"NotOurs":   func(in *plantest.Input, g *cluster.Guest) { g.Mark, in.Stored = nil, stored.GuestState{} },
		"may exist already on pve2": func(in *plantest.Input, _ *cluster.Guest) {
			in.Cluster.Guests, in.Cluster.Hidden, in.Stored = nil, map[string]string{"vm db": "pve2"}, stored.GuestState{}
		},
	} {
		in, g := plantest.Example(t)
		change(in, g)
		_, o := lifecycle.Absent(in.Context(t))
		plantest.Want(t, o, words)
	}
}
