package acceptance

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// cleanupTime is kept back from go test's -timeout, which would end the test without a cleanup.
const cleanupTime = 3 * time.Minute

var scenarios = []struct {
	name string
	run  func(*scenario)
}{
	{"vm-options", vmOptions},
	{"vm-replace", vmReplace},
	{"vm-clones", vmClones},
	{"vm-adopt", vmAdopt},
	{"vm-volumes", vmVolumes},
	{"vm-recreate", vmRecreate},
	{"vm-keep-data", vmKeepData},
	{"vm-snapshot", func(s *scenario) { snapshot(s, s.vm("a")) }},
	{"vm-rewind", func(s *scenario) { rewind(s, s.vm("a")) }},
	{"vm-no-snapshot", func(s *scenario) { noSnapshot(s, s.vm("a")) }},
	{"disk-handover", diskHandover},
	{"disk-detached", diskFromDetachedVolume},
	{"disk-orphan", diskFromOrphan},
	{"ct-mounts", containerMounts},
	{"ct-grow", containerGrow},
	{"ct-replace", containerReplace},
	{"ct-recreate", containerRecreate},
	{"ct-adopt", containerAdopt},
	{"ct-snapshot", func(s *scenario) { snapshot(s, s.container()) }},
	{"ct-rewind", func(s *scenario) { rewind(s, s.container()) }},
	{"ct-no-snapshot", func(s *scenario) { noSnapshot(s, s.container()) }},
}

func TestAcceptance(t *testing.T) {
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	t.Cleanup(stop) // Only after the cleanup may a signal end the test.
	here := chooseSite(t)
	if deadline, ok := t.Deadline(); ok && here.simulator == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-cleanupTime))
		defer cancel()
	}
	a := newAdmin(t, here)
	version, err := a.Version(ctx)
	must(t, err)
	t.Logf("Proxmox VE %s at %s; simulated: %t", version, here.url, here.simulator != nil)
	expectNoTrace(t, a)
	claim(t, a)
	in := install(t, a)

	whole := &scenario{T: t, ctx: ctx, installation: in}
	whole.eventually("the orchestrator answers", func() bool { return whole.try("", "get").Code == 0 })
	var group errgroup.Group
	group.SetLimit(here.parallel)
	for _, each := range scenarios {
		group.Go(func() error {
			in.play(ctx, t, each.name, each.run)
			return nil
		})
	}
	_ = group.Wait()
	// These have the range to themselves.
	in.play(ctx, t, "vm-test", func(s *scenario) { testGuest(s, s.vm("a")) })
	in.play(ctx, t, "ct-test", func(s *scenario) { testGuest(s, s.container()) })
	// These measure time, so each has the node to itself.
	in.play(ctx, t, "vm-downtime", func(s *scenario) { downtime(s, s.vm("a")) })
	in.play(ctx, t, "ct-downtime", func(s *scenario) { downtime(s, s.container()) })

	t.Logf("checked the bytes of a volume %d times; %d times it was out of reach", in.markersSeen.Load(), in.markersUnseen.Load())
	for _, write := range whole.writes() {
		if write.VMID != 0 && !here.vmids.holds(write.VMID) {
			t.Errorf("the orchestrator wrote outside the range: %+v", write)
		}
	}
	if !t.Failed() {
		// Each scenario ends by deleting what it made, so anything left is the product's leak.
		whole.eventually("the bases are freed", func() bool {
			guests, err := a.guests(ctx)
			return err == nil && len(bases(guests)) == 0
		})
		left, err := a.occupants(ctx)
		must(t, err)
		if len(left) > 0 {
			t.Errorf("the orchestrator left behind: %v", left)
		}
	}
}

func (in *installation) play(ctx context.Context, t *testing.T, name string, run func(*scenario)) {
	t.Run(name, func(t *testing.T) {
		s := &scenario{T: t, ctx: ctx, installation: in, title: name}
		defer s.explainFailure()
		must(t, context.Cause(ctx))
		run(s)
	})
}
