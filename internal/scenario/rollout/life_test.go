package rollout

import (
	"testing"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

const (
	noAgent = "  agent: false"
	withNIC = "  net0: virtio,bridge=vmbr0"
)

func TestAnImageThatPanicsIsPoweredOffAndRolledBack(t *testing.T) {
	for _, policy := range []string{"replace", "recreate"} {
		t.Run(policy, func(t *testing.T) {
			run(t, func(f *fleet) {
				f.start(osImage("")+vm("a", noAgent, withNIC, "onNewImage: "+policy, "shutdown: {timeout: 20s}"), "vm a")
				f.publish(2, "sim:hang")
				s := f.want("vm a", status.RolledBack, "it has written nothing to its boot disk and sent nothing")
				f.wantServing(1, "vm a")
				// The failed check's 10 s count only towards the outage.
				if s.OutageSeconds < s.DowntimeSeconds+10 {
					t.Errorf("it was out for %.0f s, and down for %.0f s", s.OutageSeconds, s.DowntimeSeconds)
				}
			})
		})
	}
}

func TestTheOutageLastsUntilTheCheckPasses(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", noAgent), "vm a")
		f.publish(2)
		f.Until("the rebuild", func() bool { return f.Status("vm a").File == "os-2.raw" })
		s := f.want("vm a", status.Converged)
		if checked := time.Duration((s.OutageSeconds - s.DowntimeSeconds) * float64(time.Second)); checked < rig.StayUp || checked > 2*rig.StayUp {
			t.Errorf("it was out for %.1f s, and down for %.1f s", s.OutageSeconds, s.DowntimeSeconds)
		}
	})
}

func TestANewGuestThatHangsGetsTheNextImage(t *testing.T) {
	run(t, func(f *fleet) {
		f.publish(2, "sim:hang")
		f.Apply(osImage("") + vm("a", noAgent, "shutdown: {timeout: 5s}"))
		f.want("vm a", status.Unhealthy, "a sign of life")
		f.Mark("vm a", "scsi1", precious)
		f.publish(3)
		f.want("vm a", status.Converged)
		f.wantServing(3, "vm a")
	})
}

func TestOnlyAGuestThatFailedIsPoweredOffUnasked(t *testing.T) {
	run(t, func(f *fleet) {
		f.publish(2, "sim:no-shutdown")
		f.start(osImage("")+vm("a", "shutdown: {timeout: 5s}"), "vm a")
		f.publish(3)
		f.want("vm a", status.ShutdownTimeout)
		f.wantServing(2, "vm a")
	})
}

func TestCountersThatProxmoxLeavesOutAreNotTakenForZero(t *testing.T) {
	run(t, func(f *fleet) {
		f.Sim.OmitBlockStats(true)
		f.start(osImage("")+vm("a", noAgent, withNIC, "shutdown: {timeout: 5s}")+vm("b", noAgent, "onNewImage: ignore"), "vm a")
		f.publish(2, "sim:hang")
		f.want("vm a", status.RolledBack, "it has sent nothing, and Proxmox shows no counters")
		f.wantServing(1, "vm a")
	})
}
