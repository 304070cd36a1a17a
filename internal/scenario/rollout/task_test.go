package rollout

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/setup"
)

func (f *fleet) lastTask(taskType string) (last pvesim.Task) {
	for _, task := range f.Sim.Tasks() {
		if task.Type == taskType {
			last = task
		}
	}
	return last
}

func TestStatusNamesTheStepItsTaskAndWhatToDo(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.Sim.NextTask("qmcreate", pvesim.Fate{Time: 30 * time.Second, Error: "qemu-img: bad sector"})
		for range 3 {
			f.Sim.NextTask("qmcreate", pvesim.Fate{Error: "qemu-img: bad sector"})
		}
		digest := f.publish(2)
		time.Sleep(20 * time.Second)
		task, s := f.lastTask("qmcreate"), f.Status("vm a")
		if s.Step == nil || s.Step.Task != task.UPID || !strings.Contains(s.Step.Summary, "os-2.raw") || s.Step.Since.Sub(task.Started).Abs() > time.Second {
			t.Errorf("during %+v, the step is %+v", task, s.Step)
		}

		s = f.Await("vm a", status.StepFailed)
		f.wantWords(s, "bad sector", "pve1", "pvectl retry vm a")
		if s.Step == nil || !strings.HasPrefix(s.Step.Task, "UPID:pve1:") || s.Step.Failures < 3 || !strings.Contains(strings.Join(s.Step.Log, "\n"), "bad sector") {
			t.Errorf("after the failures, the step is %+v", s.Step)
		}
		f.wantStops(0, "vm a")
		f.rolledOut(digest)
		f.wantTidy(1)
		for _, past := range f.History("vm a") {
			if past.Since.IsZero() || (past.Next == "" && (past.Phase == status.Waiting || past.Phase == status.Failed)) {
				t.Errorf("this says not since when, or not what to do: %+v", past)
			}
		}
	})
}

func TestARollbackStillShowsTheTaskThatCausedIt(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		for range 3 {
			f.Sim.NextTask("qmstart", pvesim.Fate{Error: "kvm: no bootable device"})
		}
		f.publish(2)
		s := f.want("vm a", status.RolledBack, "no bootable device", "UPID:pve1:")
		if s.Step == nil || s.Step.Task == "" || len(s.Step.Log) == 0 {
			t.Errorf("the step is %+v", s.Step)
		}
		f.wantServing(1, "vm a")

		// After a restart it is still since the failure, and not since the restart.
		time.Sleep(time.Minute)
		f.Restart()
		if again := f.want("vm a", status.RolledBack, "UPID:pve1:"); again.Since.Sub(s.Since).Abs() > 10*time.Second {
			t.Errorf("it failed at %s, and now says %s", s.Since, again.Since)
		}
	})
}

func TestACreateWhoseTaskFailsLeavesNothingAndOneThatWarnsIsDone(t *testing.T) {
	run(t, func(f *fleet) {
		f.Sim.NextTask("qmcreate", pvesim.Fate{Time: time.Second, Error: "unable to create VM"})
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			response := next()
			if strings.Contains(request.Path, ":qmcreate:") && f.lastTask("qmcreate").Exit == "OK" {
				response.Body = []byte(replaceAll(string(response.Body), `"OK"`, `"WARNINGS: 1"`, "TASK OK", "WARN: the storage is nearly full"))
			}
			return response
		})
		f.Apply(osImage("") + vm("a"))
		f.want("vm a", status.Converged, "nearly full")
		f.wantTidy(0)
		creates := slices.DeleteFunc(f.Sim.Tasks(), func(task pvesim.Task) bool { return task.Type != "qmcreate" })
		if len(creates) != 2 || len(f.Sim.Volumes()) != 2 {
			t.Errorf("%d tries left %v", len(creates), f.Sim.Volumes())
		}
	})
}

func TestALongImportIsWatchedAcrossARestartAndNotRepeated(t *testing.T) {
	runWith(t, leisurely, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.Sim.NextTask("qmcreate", pvesim.Fate{Time: 5 * time.Minute})
		digest := f.publish(2)
		time.Sleep(2 * time.Minute)
		f.Restart()
		time.Sleep(2 * time.Minute)
		if s := f.Status("vm a"); s.Step == nil || s.Step.Task != f.lastTask("qmcreate").UPID {
			t.Errorf("the status does not name the task that it waits for: %s, %s, %+v", s.Reason, s.Message, s.Step)
		}
		f.rolledOut(digest)
		f.wantTidy(1)
		if imports := f.Sim.Imports(); len(imports) != 2 || !strings.HasPrefix(imports[1].Source, "local:import/") {
			t.Errorf("the imports were %v", imports)
		}
	})
}

func TestADeleteLastsUntilTheGuestIsGoneAndItsVMIDIsUsedAfterIt(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", "vmid: 120"), "vm a")
		f.Sim.NextTask("qmdestroy", pvesim.Fate{Error: "storage is busy"})
		f.Sim.NextTask("qmdestroy", pvesim.Fate{Time: 30 * time.Second})
		f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "a", DeleteData: true})
		f.Until("the failure shows", func() bool { return strings.Contains(f.Statuses(), "storage is busy") })
		time.Sleep(5 * time.Second)
		f.Converge(vm("a", "vmid: 120"))
		if destroy, create := f.lastTask("qmdestroy"), f.lastTask("qmcreate"); create.Started.Sub(destroy.Started) < 30*time.Second || create.Exit != "OK" {
			t.Errorf("%+v came after %+v", create, destroy)
		}
		f.wantTidy(0)
	})
}

func TestTheLockAfterAQuickRestartIsWaitedOut(t *testing.T) {
	runWith(t, rig.Options{Cluster: pvesim.Options{Speed: 1, QuickRestartLock: true}}, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.rolledOut(f.publish(2))
		f.publish(3, pvesim.WordNoAgent)
		f.want("vm a", status.RolledBack)
		f.wantServing(2, "vm a")
		f.wantTidy(1)
	})
}

func TestATokenThatIsLimitedToOnePoolRebuildsAndRollsBack(t *testing.T) {
	for major, release := range map[int]pvesim.Release{8: pvesim.Release8, 9: pvesim.Release9} {
		t.Run(string(release), func(t *testing.T) {
			runWith(t, rig.Options{Cluster: pvesim.Options{Release: release}, Before: func(r *rig.Rig) {
				r.Must(r.Sim.AddPool("prod"))
				r.Sim.Revoke(rig.User, "/vms")
				r.Sim.Revoke(rig.User, "/pool")
				for _, need := range setup.Needs(major, orchestrator.DefaultPool, []string{"prod"}) {
					r.Must(r.Sim.Grant(rig.User, need.Path, need.Privileges...))
				}
			}}, func(f *fleet) {
				f.start(osImage("")+vm("a", "pool: prod")+vm("b", "pool: prod", "onNewImage: recreate"), "vm a", "vm b")
				f.rolledOut(f.publish(2))
				f.publish(3, pvesim.WordCrash)
				f.want("image os", status.RolledBack)
				f.wantServing(2, "vm a", "vm b")
			})
		})
	}
}

// Stopping a guest whose check we may not make would leave it in its rebuild for good.
func TestAMissingPrivilegeIsFoundBeforeTheGuestIsStopped(t *testing.T) {
	for _, missing := range []string{"VM.GuestAgent.Audit", "VM.PowerMgmt", "VM.Config.Disk"} {
		t.Run(missing, func(t *testing.T) {
			run(t, func(f *fleet) {
				f.start(osImage("")+vm("a"), "vm a")
				others := slices.DeleteFunc(setup.Needs(9, orchestrator.DefaultPool, nil)[0].Privileges, func(p string) bool { return p == missing })
				f.Must(f.Sim.Grant(rig.User, "/vms/100", others...))
				digest := f.publish(2)
				f.want("vm a", status.Forbidden, missing, "pvectl doctor")
				f.wantStops(0, "vm a")
				f.Sim.Revoke(rig.User, "/vms/100")
				f.rolledOut(digest)
			})
		})
	}
}

func TestAGuestThatMayNotBeMadeOutsideAPoolIsToldToNameOne(t *testing.T) {
	run(t, func(f *fleet) {
		f.Must(f.Sim.Grant(rig.User, "/vms/120", "VM.Audit"))
		f.Apply(osImage("") + vm("a", "vmid: 120"))
		f.wantWords(f.Await("vm a", status.Forbidden), "name one as pool")
	})
}

func TestABindMountSurvivesAReplaceAndRefusesARecreation(t *testing.T) {
	run(t, func(f *fleet) {
		const mount = "/tank/media,mp=/media"
		f.useTemplates()
		f.start(osImage("")+container("a"), "container a")
		f.AsRoot(http.MethodPost, f.path("container a", "status/stop"))
		f.Must(f.Sim.Edit(100, map[string]string{"mp1": mount}))
		f.AsRoot(http.MethodPost, f.path("container a", "status/start"))
		f.rolledOut(f.publish(2))

		f.Converge(container("a", "onNewImage: recreate"))
		f.publish(3)
		f.want("container a", status.Unsupported, "root@pam", "mp1")
		f.wantServing(2, "container a")
		if got := f.Guest("container a").Config["mp1"]; got != mount {
			t.Errorf("mp1 is %q", got)
		}
	})
}
