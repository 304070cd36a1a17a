package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
)

func TestABadImageCostsOneGuestOneOutage(t *testing.T) {
	run(t, func(f *fleet) {
		documents, refs := vms(3, "group: db")
		f.start(osImage("")+documents, refs...)
		bad := f.publish(2, pvesim.WordNoAgent)
		victim := f.awaitStep("the guest agent", refs...)
		others := without(refs, victim)

		if s := f.want(victim, status.RolledBack, "os-2.raw", "guest agent", "pvectl retry"); s.FailedDigest != bad || s.Down {
			t.Errorf("the guest's status is %+v", s)
		}
		if s := f.want("image os", status.RolledBack, victim, "pvectl retry image os"); !slices.Contains(s.Blocked, bad) {
			t.Errorf("the image blocks %v", s.Blocked)
		}
		f.want(others[0], status.RolloutHalted, victim)
		f.wantServing(1, refs...)
		f.wantTidy(0)

		// The block outlasts the guest that it was found on, and holds for a new one.
		f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: victim[len("vm "):], DeleteData: true})
		f.AwaitGone(victim)
		f.Restart()
		f.Apply(vm("new"))
		f.want("vm new", status.RolloutHalted)
		f.Mark("vm new", "scsi1", precious)
		f.wantServing(1, "vm new")
		f.wantStops(0, others...)

		f.rolledOut(f.publish(3))
		f.wantServing(3, append(others, "vm new")...)
	})
}

func TestEveryShapeIsRolledBackRetriedAndMovedOn(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		boot, _ := slots(s.ref)
		f.Mark(s.ref, boot, "the old system")
		f.publish(2, pvesim.WordCrash)
		f.want(s.ref, status.RolledBack)
		f.wantServing(1, s.ref)
		f.wantTidy(0)

		f.do(api.VerbRetry, "image os")
		f.want(s.ref, status.RolledBack)
		f.wantStops(4, s.ref)
		if f.Marker(s.ref, boot) != "the old system" {
			f.T.Error("the boot disk is not the one that it had")
		}

		f.rolledOut(f.publish(3))
		f.want(s.ref, status.Converged)
		f.wantServing(3, s.ref)
		f.wantTidy(1)
	})
}

func TestAGuestThatWasRolledBackStillObeysItsDocument(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.publish(2, pvesim.WordCrash)
		f.want("vm a", status.RolledBack)
		running := func() bool { return f.Guest("vm a").Running }

		f.Apply(vm("a", "state: running"))
		f.AsRoot("POST", f.path("vm a", "status/stop"))
		f.Until("it is started again", running)
		f.Apply(vm("a", "restart: auto", "  cores: 2"))
		f.Until("it has two cores", func() bool { return f.Guest("vm a").Config["cores"] == "2" && running() })
		f.Apply(vm("a", "state: stopped", "  cores: 2"))
		f.Until("it is stopped", func() bool { return !running() })
		f.want("image os", status.RolledBack)
		f.wantDisks(1, "vm a")
	})
}

// leaveDown has both boot disks of one of some guests fail.
func (f *fleet) leaveDown(refs []string) {
	f.T.Helper()
	f.publish(2, pvesim.WordNoAgent)
	victim := f.awaitStep("the guest agent", refs...)
	for range 3 {
		f.Sim.NextTask("qmstart", pvesim.Fate{Error: "kvm: cannot allocate memory"})
	}
	if s := f.want(victim, status.RollbackFailed, "cannot allocate memory", "pvectl retry"); !s.Down || f.Guest(victim).Running {
		f.T.Fatalf("the guest is not down: %+v", s)
	}
}

func TestAGuestThatWeLeftDownIsStartedByTheNextImage(t *testing.T) {
	run(t, func(f *fleet) {
		documents, refs := vms(2)
		f.start(osImage("")+documents, refs...)
		f.leaveDown(refs)
		f.rolledOut(f.publish(3))
		f.wantServing(3, refs...)
	})
}

func TestAGuestThatWeLeftDownKeepsItsGroupUpUntilItPassesItsCheck(t *testing.T) {
	for _, verb := range []api.Verb{api.VerbRetry, api.VerbRestart} {
		t.Run(string(verb), func(t *testing.T) {
			run(t, func(f *fleet) {
				f.start(osImage("")+vm("a", "group: db")+vm("b", "group: db", "onNewImage: ignore"), "vm a", "vm b")
				f.leaveDown([]string{"vm a"})
				f.RemoveFile("pve1", "local:import/os-2.raw")
				f.Apply(osImage("") + "pin: os-1.raw\n")
				f.Restart()
				f.do(api.VerbRestart, "vm b")
				f.want("vm b", status.AwaitingTurn, "vm a")

				f.Sim.SetTaskTime("qmstart", 3*time.Second)
				f.do(verb, "vm a")
				f.want("vm b", status.Converged)
				f.want("vm a", status.Converged)
				f.wantServing(1, "vm a", "vm b")
				if most := f.mostDown("vm a", "vm b"); most != 1 {
					t.Errorf("%d guests were down at once", most)
				}
			})
		})
	}
}

func TestANewGuestThatNeverCameUpIsCheckedAgainAndThenMended(t *testing.T) {
	run(t, func(f *fleet) {
		bad := f.publish(2, pvesim.WordCrash)
		f.Apply(osImage("") + vm("a"))
		if s := f.want("vm a", status.Unhealthy); s.FailedDigest != bad {
			t.Errorf("the failure is of %q", s.FailedDigest)
		}
		f.want("image os", status.Unhealthy, "vm a")
		f.Mark("vm a", "scsi1", precious)

		f.do(api.VerbRetry, "vm a")
		f.want("vm a", status.Unhealthy)
		f.wantStops(2, "vm a")
		f.rolledOut(f.publish(3))
		f.wantServing(3, "vm a")
	})
}

func TestARestartThatBreaksAGuestGoesNoFurther(t *testing.T) {
	run(t, func(f *fleet) {
		documents, refs := vms(2, "restart: auto")
		f.start(osImage("")+documents, refs...)
		broken, _ := vms(2, "restart: auto", "  cores: 8")
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			for _, g := range f.Sim.Guests() {
				if g.Config["cores"] == "8" && strings.HasSuffix(request.Path, fmt.Sprintf("/%d/status/start", g.VMID)) {
					return pvesim.Failure(500, "start failed: QEMU exited with code 1")
				}
			}
			return next()
		})
		f.Apply(broken)
		victim := f.awaitStep("start", refs...)
		f.want(victim, status.Unhealthy)
		f.want(without(refs, victim)[0], status.AwaitingTurn, victim)
		f.wantStops(1, refs...)

		mended, _ := vms(2, "restart: auto", "  cores: 2")
		f.Converge(mended)
		f.wantServing(1, refs...)
	})
}

func TestAnImageThatCannotBeImportedFailsItsDigestAndStopsNoGuest(t *testing.T) {
	for name, documents := range map[string]string{"rebuild": "", "create": vm("a", "onNewImage: ignore") + vm("new")} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				f.start(osImage("")+vm("a"), "vm a")
				for range 20 {
					f.Sim.NextTask("qmcreate", pvesim.Fate{Error: "qemu-img: error while reading"})
				}
				f.do(api.VerbPause, "vm a")
				digest := f.publish(2)
				if documents != "" {
					f.Apply(documents)
				}
				f.do(api.VerbResume, "vm a")
				if s := f.Await("image os", status.StepFailed); s.Digest != digest || len(s.Rollout.FailedGuests) != 1 {
					t.Errorf("the image is %+v with %+v", s, s.Rollout)
				}
				f.wantStops(0, "vm a")
			})
		})
	}
}

func TestAGuestThatIgnoresShutdownIsForcedOnlyIfItsDocumentSaysSo(t *testing.T) {
	eachShape(t, []string{"shutdown: {timeout: 1m, force: true}"}, func(f *fleet, s shape) {
		f.rolledOut(f.publish(2, pvesim.WordNoShutdown))
		f.Apply(replaceAll(s.document, "force: true", "force: false"))
		digest := f.publish(3)
		f.want(s.ref, status.ShutdownTimeout, "shutdown.force")
		f.want("image os", status.ShutdownTimeout, s.ref)
		f.wantServing(2, s.ref)
		f.wantStops(1, s.ref)
		f.wantTidy(1)

		f.Patience = time.Minute
		f.Apply(s.document)
		f.rolledOut(digest)
		f.wantServing(3, s.ref)
	})
}

func TestAShutdownThatTakesEffectLateLeavesNoGuestDown(t *testing.T) {
	run(t, func(f *fleet) {
		f.publish(2, pvesim.WordNoShutdown)
		f.start(osImage("")+vm("a"), "vm a")
		f.publish(3)
		f.want("vm a", status.ShutdownTimeout)
		f.Sim.Crash(f.Guest("vm a").VMID)
		f.Until("it runs again", func() bool { return f.Guest("vm a").Running })
		f.want("vm a", status.ShutdownTimeout)
		f.wantServing(2, "vm a")
	})
}

func TestAGuestThatAPersonStopsAfterAShutdownTimeoutStaysStopped(t *testing.T) {
	run(t, func(f *fleet) {
		f.publish(2, pvesim.WordNoShutdown)
		f.start(osImage("")+vm("a"), "vm a")
		digest := f.publish(3)
		f.want("vm a", status.ShutdownTimeout)
		f.AsRoot("POST", f.path("vm a", "status/stop"))
		f.want("vm a", status.ShutdownTimeout)

		f.do(api.VerbRetry, "vm a")
		f.rolledOut(digest)
		f.wantDisks(3, "vm a")
		if f.Guest("vm a").Running {
			t.Error("it was started")
		}
	})
}

func TestAShutdownTimeoutIsNotReportedOnceForceIsAllowed(t *testing.T) {
	run(t, func(f *fleet) {
		f.publish(2, pvesim.WordNoShutdown)
		f.start(osImage("")+vm("a"), "vm a")
		f.publish(3)
		f.want("vm a", status.ShutdownTimeout)
		f.do(api.VerbPause, "image os")
		f.Apply(vm("a", "shutdown: {force: true}"))
		f.want("vm a", status.Paused)
	})
}

func TestABadImageThatIgnoresShutdownIsNotPoweredOffAgainstItsDocument(t *testing.T) {
	for name, help := range map[string]func(f *fleet){
		"document": func(f *fleet) { f.Apply(vm("a", "shutdown: {force: true}")) },
		"by hand":  func(f *fleet) { f.AsRoot("POST", f.path("vm a", "status/stop")) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				f.start(osImage("")+vm("a", "shutdown: {force: false}"), "vm a")
				bad := f.publish(2, pvesim.WordNoAgent, pvesim.WordNoShutdown)
				if s := f.want("vm a", status.RollbackFailed, "os-2.raw still runs", "shutdown.force"); s.Digest != bad || s.File != "os-2.raw" {
					t.Errorf("status says that it runs %s (%s)", s.File, s.Digest)
				}
				f.wantStops(1, "vm a")
				f.Patience = time.Minute
				help(f)
				f.want("vm a", status.RolledBack)
				f.wantServing(1, "vm a")
				f.wantTidy(0)
			})
		})
	}
}
