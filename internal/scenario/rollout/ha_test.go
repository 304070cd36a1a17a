package rollout

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// underHA runs a test on each release, with "vm a" on shared storage and under HA.
func underHA(t *testing.T, fields []string, test func(f *fleet)) {
	for _, release := range []pvesim.Release{pvesim.Release8, pvesim.Release9} {
		t.Run(string(release), func(t *testing.T) {
			runWith(t, rig.Options{Cluster: pvesim.Options{Nodes: 3, Release: release, Speed: 2}}, func(f *fleet) {
				f.start(osImage("")+vm("a", append(fields,
					"  scsi0: {image: os, storage: pve-shared, size: 1G}", "  scsi1: {storage: pve-shared, size: 1G}")...), "vm a")
				f.Must(f.Sim.AddToHA(100, "started"))
				f.Must(f.Sim.AddHAGroup("rack", "pve1,pve2", 100))
				f.Sim.SettleHA()
				test(f)
			})
		})
	}
}

func (f *fleet) read(path string) string {
	f.T.Helper()
	body, err := f.Sim.Do(http.MethodGet, path)
	f.Must(err)
	return string(body)
}

// wantHA checks that HA has the guest back, in its group.
func (f *fleet) wantHA() {
	f.T.Helper()
	resource := f.read("/cluster/ha/resources/vm:100")
	if !strings.Contains(resource, `"state":"started"`) || (!strings.Contains(resource, "rack") && !strings.Contains(f.read("/cluster/ha/rules"), "vm:100")) {
		f.T.Errorf("its HA resource is %s", resource)
	}
}

func TestAnHAGuestIsReallyStoppedAndGetsItsStateBack(t *testing.T) {
	for _, policy := range []string{"replace", "recreate"} {
		t.Run(policy, func(t *testing.T) {
			underHA(t, []string{"onNewImage: " + policy}, func(f *fleet) {
				f.Sim.SetTaskTime("qmshutdown", 20*time.Second)
				f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					touches := request.Params.Has("scsi0") || request.Params.Get("disk") == "scsi0" || request.Method == http.MethodDelete
					if g, _ := f.Sim.Guest(100); g.Running && touches && strings.Contains(request.Path, "/qemu/100") {
						f.T.Errorf("%s %v came while the guest ran", request, request.Params)
					}
					return next()
				})
				f.rolledOut(f.publish(2))
				f.wantServing(2, "vm a")
				f.wantStops(1, "vm a")
				f.wantHA()

				f.publish(3, pvesim.WordCrash)
				f.want("vm a", status.RolledBack)
				f.wantServing(2, "vm a")
				f.wantHA()
			})
		})
	}
}

func TestAnHAGuestThatFailedOverGetsAnImageThatIsOnItsOldNode(t *testing.T) {
	underHA(t, nil, func(f *fleet) {
		f.Sim.StopNode("pve1")
		f.StopAgent("pve1")
		f.awaitOnPVE2("vm a")
		f.Until("it runs again", func() bool { return f.Guest("vm a").Running })
		f.Sim.ReturnNode("pve1")
		f.StartAgent("pve1")
		f.rolledOut(f.publish(2))
		f.wantStops(2, "vm a")
		f.wantServing(2, "vm a")
		f.wantHA()
	})
}

func TestARebuildKeepsWhatBelongsToAGuestAndADeleteNamesIt(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.Must(f.Sim.AddToHA(100, "started"))
		f.Must(f.Sim.AddPool("prod", 100))
		f.Must(f.Sim.AddBackupJob("nightly", 100))
		f.Must(f.Sim.AddFirewallRule(100))
		f.rolledOut(f.publish(2))
		if f.Guest("vm a").Pool != "prod" || !slices.Contains(f.Sim.BackupJobGuests("nightly"), 100) ||
			!strings.Contains(f.read(f.path("vm a", "firewall/rules")), "ACCEPT") || !strings.Contains(f.read("/cluster/ha/resources/vm:100"), "started") {
			t.Error("the rebuild lost its pool, backup job, firewall rule or HA")
		}

		reply := f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "a", DeleteData: true})
		f.wantWords(api.Status{Notes: reply.Notes}, "HA", "pool prod", "firewall")
		f.AwaitGone("vm a")
		if guests := f.Sim.Guests(); len(guests) > 0 || f.read("/cluster/ha/resources") != "[]" {
			t.Errorf("left %v", guests)
		}
	})
}

func TestAnHAGuestThatIgnoresShutdownIsNotForcedAndOneThatIsStoppedStaysSo(t *testing.T) {
	underHA(t, []string{"shutdown: {timeout: 20s}"}, func(f *fleet) {
		f.rolledOut(f.publish(2, pvesim.WordNoShutdown))
		digest := f.publish(3)
		f.want("vm a", status.ShutdownTimeout)
		f.wantStops(1, "vm a")
		f.wantHA()

		f.Must(f.Sim.SetHAState(100, "stopped"))
		f.Sim.SettleHA()
		f.Settle()
		f.do(api.VerbRetry, "vm a")
		f.rolledOut(digest)
		f.wantDisks(3, "vm a")
		if resource := f.read("/cluster/ha/resources/vm:100"); f.Guest("vm a").Running || !strings.Contains(resource, "stopped") {
			f.T.Errorf("it runs, or its HA resource is %s", resource)
		}
	})
}

func TestAStopThatTimesOutDoesNotLeaveThePowerCutToHA(t *testing.T) {
	fields := []string{"shutdown: {timeout: 20s}", "  scsi0: {image: os, storage: pve-shared, size: 1G}", "  scsi1: {storage: pve-shared, size: 1G}"}
	underHA(t, fields[:1:1], func(f *fleet) {
		f.rolledOut(f.publish(2, pvesim.WordNoShutdown))
		f.Apply(vm("a", append(fields, "state: stopped")...))
		f.Await("vm a", status.ShutdownTimeout)
		time.Sleep(2 * time.Minute)
		f.wantStops(1, "vm a")
		f.wantHA()
	})
}

// So it goes when HA takes the request: the task only passes it on.
func TestAGuestThatRunsOnAfterItsShutdownTaskKeepsItsDisksUntilItStops(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		shutdown, finished := nth(1, "status/shutdown"), f.Sim.Tasks()[0].UPID
		boot, _ := slots(s.ref)
		old := f.Guest(s.ref).Volumes[boot]
		asked := make(chan struct{})
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if !shutdown(request) {
				return next()
			}
			close(asked)
			return pvesim.Response{Status: http.StatusOK, Body: fmt.Appendf(nil, `{"data":%q}`, finished)}
		})
		f.Sim.SetTaskTime("qmshutdown", 20*time.Second)
		f.Sim.SetTaskTime("vzshutdown", 20*time.Second)
		digest := f.publish(2)
		<-asked
		writes := f.Writes()
		time.Sleep(19 * time.Second)
		if g := f.Guest(s.ref); !g.Running || g.Volumes[boot] != old || slices.ContainsFunc(writes(), func(write string) bool { return !strings.Contains(write, "status/shutdown") }) {
			f.T.Errorf("while the guest ran, these came: %q", writes())
		}
		f.rolledOut(digest)
		f.wantServing(2, s.ref)
		f.wantStops(1, s.ref)
	})
}

var onShared = []string{"  scsi0: {image: os, storage: pve-shared, size: 1G}", "  scsi1: {storage: pve-shared, size: 1G}"}

func TestARollbackWorksAfterAFailoverOnSharedStorage(t *testing.T) {
	underHA(t, nil, func(f *fleet) {
		f.rolledOut(f.publish(2))
		f.StopAgent("pve1")
		f.Sim.FailOver("pve1")
		f.awaitOnPVE2("vm a")
		f.do(api.VerbRollback, "vm a")
		f.Until("it is back on the old disk", func() bool { return f.Holds("vm a", "scsi0", "version 1.") })
		f.Settle()
		f.wantServing(1, "vm a")
		f.wantTidy(0)
	})
}

func TestANodeThatHAWouldNotLeaveTheGuestOnIsRefused(t *testing.T) {
	underHA(t, nil, func(f *fleet) {
		f.Settle()
		time.Sleep(15 * rig.Survey)
		if _, err := f.TryApply(vm("a", append(onShared, "node: pve3")...), false); err == nil || !strings.Contains(err.Error(), "HA would move") {
			f.T.Errorf("a move to pve3 gave %v", err)
		}
		f.Converge(vm("a", append(onShared, "node: pve2")...))
		f.awaitOnPVE2("vm a")
	})
}

func TestAMigrationThatHAGivesUpIsNotAwaitedForLong(t *testing.T) {
	underHA(t, nil, func(f *fleet) {
		f.Sim.NextTask("qmigrate", pvesim.Fate{Error: "migration aborted"})
		f.Patience = 5 * time.Minute
		f.Apply(vm("a", append(onShared, "node: pve2")...))
		f.awaitOnPVE2("vm a")
		if !strings.Contains(f.Said(), "HA has given up") {
			f.T.Error("nothing says that the first try failed")
		}
	})
}

func TestARebuildSaysThatHAIsDisarmed(t *testing.T) {
	runWith(t, nodes(3), func(f *fleet) {
		f.start(osImage("")+vm("a", append(onShared, "ha: {state: started}")...), "vm a")
		f.Sim.SettleHA()
		f.Must(f.Sim.DisarmHA(pvesim.DisarmFreeze))
		digest := f.publish(2)
		f.Until("status gives the cause", func() bool { return strings.Contains(f.Said(), "arm-ha") })
		f.wantStops(0, "vm a")
		f.Must(f.Sim.ArmHA())
		f.rolledOut(digest)
	})
}

func TestARecreationKeepsEverySettingOfTheHAResource(t *testing.T) {
	underHA(t, []string{"onNewImage: recreate"}, func(f *fleet) {
		f.AsRoot(http.MethodPut, "/cluster/ha/resources/vm:100", "max_restart", "5", "max_relocate", "0", "comment", "keep-me")
		f.rolledOut(f.publish(2))
		f.wantWords(api.Status{Message: f.read("/cluster/ha/resources/vm:100")}, `"max_restart":5`, `"max_relocate":0`, "keep-me")
	})
}
