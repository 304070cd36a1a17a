package guest_test

import (
	"testing"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/stored"
)

func TestARequestCountsUntilTheNotesOrTheStoreHaveItServed(t *testing.T) {
	for name, serve := range map[string]func(*plantest.Input, *cluster.Guest){
		"notes": func(in *plantest.Input, g *cluster.Guest) { g.Mark.Served = in.Now },
		"store": func(in *plantest.Input, _ *cluster.Guest) { in.Stored.Served = in.Now },
	} {
		in, g := plantest.Example(t)
		in.Ask(stored.Request{Type: stored.Rebuild})
		if c := in.Context(t); !c.AskedToRebuild() || c.Asked(stored.Restart) {
			t.Error("the request is not the one that was made")
		}
		serve(in, g)
		if c := in.Context(t); c.AskedToRebuild() {
			t.Errorf("it counts again, although it is served by the %s", name)
		}
	}
}

func TestOnlyALaterRetryLiftsABlock(t *testing.T) {
	in, g := plantest.Example(t)
	in.Intent.Retried = in.Now.AddDate(1, 0, 0) // The clock has been set back since.
	c := in.Context(t)
	g.Mark.Block(mark.Block{Digest: plantest.New.Digest, At: c.Stamp()})
	if !c.IsBlocked("os", plantest.New.Digest) {
		t.Error("an earlier retry lifted it")
	}
	in.Intent.Retried = g.Mark.Latest().Add(time.Nanosecond)
	if c := in.Context(t); c.IsBlocked("os", plantest.New.Digest) {
		t.Error("a later retry did not lift it")
	}
}
