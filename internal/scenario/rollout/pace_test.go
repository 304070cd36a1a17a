package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// disruption is a cause for us to stop every guest of a fleet once.
type disruption struct {
	*fleet
	refs  []string
	begin func()
	// version is what the guests run afterwards.
	version int
}

// eachDisruption runs a test for a new image, and for a change that needs a restart.
func eachDisruption(t *testing.T, options rig.Options, rollout string, count int, fields []string, test func(d disruption)) {
	fields = append(fields, "restart: auto")
	for _, name := range []string{"rebuild", "restart"} {
		t.Run(name, func(t *testing.T) {
			runWith(t, options, func(f *fleet) {
				documents, refs := vms(count, fields...)
				f.start(osImage(rollout)+documents, refs...)
				f.Sim.SetTaskTime("qmstart", 3*time.Second)
				changed, _ := vms(count, append(fields, "  cores: 2")...)
				d := disruption{f, refs, func() { f.Apply(changed) }, 1}
				if name == "rebuild" {
					d.begin, d.version = func() { f.publish(2) }, 2
				}
				test(d)
			})
		})
	}
}

func (d disruption) finish() {
	d.T.Helper()
	d.Until("each guest has been stopped", func() bool { return len(d.stops(d.refs...)) >= len(d.refs) })
	for _, ref := range d.refs {
		d.Await(ref, status.Converged)
	}
	d.wantServing(d.version, d.refs...)
	d.wantStops(len(d.refs), d.refs...)
}

func TestMaxUnavailableIsReachedAndNotPassed(t *testing.T) {
	eachDisruption(t, rig.Options{}, "maxUnavailable: 2", 5, nil, func(d disruption) {
		d.begin()
		d.finish()
		if most := d.mostDown(d.refs...); most != 2 {
			d.T.Errorf("%d guests were down at once", most)
		}
	})
}

func TestAGroupIsNeverDownTogether(t *testing.T) {
	eachDisruption(t, rig.Options{}, "maxUnavailable: 3", 3, []string{"group: db"}, func(d disruption) {
		d.begin()
		d.awaitStep("start", d.refs...)
		d.Restart()
		d.finish()
		if most := d.mostDown(d.refs...); most != 1 {
			d.T.Errorf("%d guests were down at once", most)
		}
	})
}

func TestAGroupSpansImagesAndCommands(t *testing.T) {
	run(t, func(f *fleet) {
		f.AddImage("pve1", "other-1.raw", "version 1.")
		f.start(osImage("")+"---\nkind: Image\nname: other\nmatch: other-*\n"+
			vm("a", "group: db")+vm("b", "group: db", "  scsi0: {image: other, storage: data, size: 1G}"), "vm a", "vm b")
		f.Sim.SetTaskTime("qmstart", 20*time.Second)
		f.publish(2)
		f.awaitStep("start", "vm a")
		f.do(api.VerbRestart, "vm b")
		f.wantWords(f.Await("vm b", status.AwaitingTurn), "vm a", "group db")
		f.want("vm b", status.Converged)
		f.wantStops(2, "vm a", "vm b")
		if most := f.mostDown("vm a", "vm b"); most != 1 {
			t.Errorf("%d guests were down at once", most)
		}
	})
}

func TestASoakOutlastsARestartOfTheOrchestrator(t *testing.T) {
	const soak = time.Minute
	eachDisruption(t, rig.Options{}, "soak: 1m", 3, nil, func(d disruption) {
		d.begin()
		d.Until("a guest waits for the soak", func() bool { return strings.Contains(d.Statuses(), "soaks until") })
		time.Sleep(soak / 3)
		d.Restart()
		d.finish()
		stops := d.stops(d.refs...)
		for i := 1; i < len(stops); i++ {
			if gap := stops[i].Sub(stops[i-1]); gap < soak || gap > soak+soak/4 {
				d.T.Errorf("guest %d stopped %s after the one before", i+1, gap)
			}
		}
	})
}

// The clock of a rig starts at midnight UTC.
func TestAWindowGatesTheStartOfWork(t *testing.T) {
	eachDisruption(t, leisurely, `window: "01:10-01:15 Europe/Berlin"`, 2, nil, func(d disruption) {
		opens := time.Now().Truncate(time.Hour).Add(10 * time.Minute)
		d.begin()
		d.want("vm b", status.WindowClosed, "00:10 UTC", "to go ahead now: pvectl re")
		if prepared := len(d.helpers()); d.version == 2 && prepared != 2 {
			d.T.Errorf("%d disks are ready for the window", prepared)
		}
		time.Sleep(time.Until(opens))
		d.finish()
		if late := d.stops(d.refs...)[0].Sub(opens); late < 0 || late > 5*time.Second {
			d.T.Errorf("the first guest stopped %s after the window opened", late)
		}
	})
}

func TestAWindowThatClosesEndsNoWorkAndDelaysNoRollback(t *testing.T) {
	runWith(t, leisurely, func(f *fleet) {
		f.start(osImage(`window: "00:00-00:01"`)+vm("a", "health: {timeout: 70s}"), "vm a")
		f.publish(2, pvesim.WordNoAgent)
		f.want("vm a", status.RolledBack)
		f.wantServing(1, "vm a")

		digest := f.publish(3)
		f.want("vm a", status.WindowClosed)
		f.do(api.VerbRebuild, "vm a")
		f.rolledOut(digest)
		f.do(api.VerbRollback, "vm a")
		f.want("vm a", status.Outdated)
		f.wantServing(1, "vm a")
	})
}

func TestTheNextDiskIsPreparedWhileOneGuestIsChecked(t *testing.T) {
	rig.Run(t, rig.Options{Configure: func(c *orchestrator.Config) { c.StayUp = 20 * time.Second }}, func(r *rig.Rig) {
		f := &fleet{Rig: r, suffix: ".raw"}
		f.publish(1)
		documents, refs := vms(4, "  agent: false", "health: {timeout: 1m}")
		f.start(osImage("")+documents, refs...)
		f.Sim.SetTaskTime("qmcreate", 10*time.Second)
		digest := f.publish(2)
		first := f.awaitStep("sign of life", refs...)
		if prepared := len(f.helpers()); prepared != 2 {
			t.Errorf("%d disks are copied while the first guest is checked, want its own and the next", prepared)
		}
		// Each names the guest at work, or the one before it in the order if that waits too.
		for i, ahead := range []string{first, first, refs[2]} {
			f.wantWords(f.Await(refs[i+1], status.AwaitingTurn), ahead)
		}
		f.rolledOut(digest)
		stops := f.stops(refs...)
		if took := stops[3].Sub(stops[0]); took > 3*25*time.Second {
			t.Errorf("three more guests took %s, so they waited for their copies", took)
		}
	})
}

func TestSlowStepsKeepToTheLimitsOfNodeAndStorage(t *testing.T) {
	options := rig.Options{Configure: func(c *orchestrator.Config) { c.PerNode, c.PerStorage = 3, 2 }}
	runWith(t, options, func(f *fleet) {
		var documents strings.Builder
		var refs []string
		for i := range 10 {
			name := fmt.Sprint("n", i)
			documents.WriteString(vm(name, "  scsi0: {image: os, size: 1G, storage: "+[]string{"data", "fast"}[i%2]+"}"))
			refs = append(refs, "vm "+name)
		}
		f.start(osImage("maxUnavailable: 10")+documents.String(), refs...)
		const copying = 5 * time.Second
		f.Sim.SetTaskTime("qmcreate", copying)
		before := len(f.Sim.Imports())
		release := f.Sim.HoldStorage("pve1", "data")
		digest := f.publish(2)
		time.Sleep(20 * time.Second)
		release()
		f.rolledOut(digest)
		f.wantServing(2, refs...)
		f.wantTidy(10)

		imports := f.Sim.Imports()[before:]
		most := func(storage string) (most int) {
			for _, one := range imports {
				most = max(most, len(slices.DeleteFunc(slices.Clone(imports), func(other pvesim.Import) bool {
					since := other.Time.Sub(one.Time)
					return !strings.HasPrefix(other.Target, storage) || since < 0 || since >= copying
				})))
			}
			return most
		}
		if len(imports) != 10 || most("") > 3 || most("data") != 2 || most("fast") > 2 {
			t.Errorf("of %d imports, %d ran at once: %d on data and %d on fast", len(imports), most(""), most("data"), most("fast"))
		}
	})
}

func TestStuckGuestsHoldUpNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		fields []string
		jam    func(f *fleet, ref string)
		reason status.Reason
	}{
		"locked": {nil, func(f *fleet, ref string) { f.Must(f.Sim.SetLock(f.Guest(ref).VMID, "backup")) }, status.Locked},
		"paused": {nil, func(f *fleet, ref string) { f.do(api.VerbPause, ref) }, status.Paused},
		"hook":   {[]string{"hooks: {beforeStop: refuse}"}, func(*fleet, string) {}, status.HookFailed},
		"pending": {nil, func(f *fleet, ref string) {
			f.AsRoot("PUT", f.path(ref, "config"), "bios", "ovmf")
		}, status.PendingChanges},
		"import": {[]string{"  scsi0: {image: os, storage: fast, size: 1G}"}, func(f *fleet, _ string) {
			f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
				if strings.HasPrefix(request.Params.Get("scsi0"), "fast:0") {
					return pvesim.Failure(500, "input/output error")
				}
				return next()
			})
		}, status.StepFailed},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				f.AddHook("refuse", "exit 1")
				documents, stuck := vms(2, c.fields...)
				f.start(osImage("")+documents+vm("z"), "vm a", "vm b", "vm z")
				for _, ref := range stuck {
					c.jam(f, ref)
				}
				f.Settle()
				digest := f.publish(2)
				f.Until("the sound guest is rebuilt", func() bool { return f.Status("vm z").Digest == digest })
				for _, ref := range stuck {
					f.Await(ref, c.reason)
				}
				f.wantServing(2, "vm z")
				f.wantServing(1, stuck...)
				f.wantStops(0, stuck...)
				if s := f.Status("image os"); s.Phase == status.Ready || s.Rollout.Behind != 2 || s.Next != "pvectl describe vm a" {
					t.Errorf("the image is %s with %+v", s.Reason, s.Rollout)
				}
			})
		})
	}
}
