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
)

func TestOnlyTheLatestPreviousDiskIsKeptAndOnlyForItsTime(t *testing.T) {
	eachShape(t, []string{"keepPrevious: 40s"}, func(f *fleet, s shape) {
		boot, _ := slots(s.ref)
		f.Mark(s.ref, boot, "first")
		f.rolledOut(f.publish(2))
		f.Mark(s.ref, boot, "second")
		f.rolledOut(f.publish(3))
		previous := f.Status(s.ref).Previous
		if previous == nil || len(f.Marked("first")) != 0 {
			f.T.Fatalf("the previous disk is %+v, and the first %v", previous, f.Marked("first"))
		}
		f.Restart()
		time.Sleep(time.Until(previous.Until) - time.Second)
		if len(f.Marked("second")) != 1 {
			f.T.Error("the previous disk went early")
		}
		time.Sleep(5 * time.Second)
		f.wantTidy(0)
		f.wantServing(3, s.ref)
		f.wantRefused(api.VerbRollback, s.ref, "no previous boot disk")
	})
}

func TestABootDiskThatASnapshotPinsIsKeptAndReported(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", "keepPrevious: 1s",
			"  scsi0: {image: os, storage: data, size: 1G, format: qcow2}", "  scsi1: {storage: data, size: 1G, format: qcow2}"), "vm a")
		pinned := f.Guest("vm a").Volumes["scsi0"]
		f.AsRoot(http.MethodPost, f.path("vm a", "snapshot"), "snapname", "before")
		f.rolledOut(f.publish(2))
		f.want("vm a", status.Converged, "snapshot", pinned)

		f.do(api.VerbRollback, "vm a")
		f.want("vm a", status.Outdated)
		f.wantServing(1, "vm a")
		f.rolledOut(f.publish(3))
		f.rolledOut(f.publish(4))
		f.want("vm a", status.Converged, pinned)

		f.AsRoot(http.MethodPost, f.path("vm a", "snapshot/before/rollback"))
		f.want("vm a", status.OriginMismatch)
		f.wantDisks(1, "vm a")
	})
}

func TestAnAdoptedOriginalIsReplacedOnlyOnRequestAndThenKept(t *testing.T) {
	run(t, func(f *fleet) {
		f.Must(f.Sim.Seed(pvesim.Seed{VMID: 120, Running: true, Volumes: true, Data: "version 0.", Config: "name: a\nagent: 1\nboot: order=scsi0\n" +
			"scsi0: data:120/vm-120-disk-0.raw,size=1G\nscsi1: data:120/vm-120-disk-1.raw,size=1G\n"}))
		f.Adopt(osImage("") + vm("a", "vmid: 120", "keepPrevious: 1s"))
		f.want("vm a", status.Converged, "pvectl rebuild vm a")
		f.Mark("vm a", "scsi0", "original")
		f.Mark("vm a", "scsi1", precious)

		f.publish(2, pvesim.WordCrash)
		f.Settle()
		f.wantStops(0, "vm a")
		f.do(api.VerbRebuild, "vm a")
		f.want("vm a", status.RolledBack)
		f.wantServing(0, "vm a")

		f.publish(3)
		f.do(api.VerbRebuild, "vm a")
		f.want("vm a", status.Converged, "original boot disk is kept")
		f.wantServing(3, "vm a")
		f.rolledOut(f.publish(4))
		f.wantTidy(1)
		if len(f.Marked("original")) != 1 {
			t.Error("the original is gone")
		}
	})
}

func TestAProtectedGuestIsReplacedAndStaysProtected(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		f.AsRoot(http.MethodPut, f.path(s.ref, "config"), "protection", "1")
		digest := f.publish(2)
		if strings.Contains(s.document, privileged) {
			f.want(s.ref, status.Unsupported, "protected")
			f.wantStops(0, s.ref)
			return
		}
		f.rolledOut(digest)
		f.publish(3, pvesim.WordCrash)
		f.want(s.ref, status.RolledBack)
		f.wantServing(2, s.ref)
		if f.Guest(s.ref).Config["protection"] != "1" {
			f.T.Error("the protection is gone")
		}
	})
}

func TestAnImageThatIsOverwrittenDuringItsImportIsNeverStarted(t *testing.T) {
	for _, first := range []bool{false, true} {
		t.Run(map[bool]string{false: "rebuild", true: "create"}[first], func(t *testing.T) {
			run(t, func(f *fleet) {
				if !first {
					f.start(osImage("") + vm("a"))
				}
				goOn := make(chan struct{})
				f.Sim.NextTask("qmcreate", pvesim.Fate{Until: goOn})
				torn := f.publish(2, pvesim.WordCrash)
				f.Apply(osImage("") + vm("a"))
				f.Until("the import runs", func() bool {
					return slices.ContainsFunc(f.Sim.Tasks(), func(task pvesim.Task) bool { return task.Exit == "" })
				})
				digest := f.publish(2, "mended")
				close(goOn)
				f.rolledOut(digest)

				if !f.Holds("vm a", "scsi0", "mended") || !f.Guest("vm a").Running || len(f.stops("vm a")) > map[bool]int{false: 1}[first] {
					t.Errorf("it does not run the new bytes, or stopped too often: %v", f.power("vm a"))
				}
				if previous := f.Status("vm a").Previous; previous != nil && (previous.Digest == torn || first) {
					t.Errorf("a rollback would go to %+v", previous)
				}
			})
		})
	}
}

func TestTheOrchestratorNeverStopsItsOwnGuest(t *testing.T) {
	options := rig.Options{Configure: func(c *orchestrator.Config) { c.SelfVMID = 120 }}
	runWith(t, options, func(f *fleet) {
		f.start(osImage("")+vm("a", "vmid: 120")+vm("b"), "vm a", "vm b")
		digest := f.publish(2)
		f.Until("the other guest is rebuilt", func() bool { return f.Status("vm b").Digest == digest })
		f.want("vm a", status.Unsupported, "never stops it")
		for _, fields := range [][]string{{"onNewImage: recreate"}, {"state: stopped"}, {"onNewImage: ignore", "restart: auto", "  cores: 2"}} {
			f.Apply(vm("a", append(fields, "vmid: 120")...))
			f.want("vm a", status.Unsupported, "never stops it")
		}
		for _, verb := range []api.Verb{api.VerbRestart, api.VerbRebuild} {
			f.wantRefused(verb, "vm a", "never stops it")
		}
		_, _ = f.TryDo(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "a", DeleteData: true}) // It may be refused, or wait.
		f.Settle()
		f.wantStops(0, "vm a")
	})
}

func TestALostStoreCostsNoRebuildAndForgetsNoFailure(t *testing.T) {
	run(t, func(f *fleet) {
		documents := osImage("") + "---\nkind: Disk\nname: pgdata\nnode: pve1\nstorage: data\nsize: 1G\n" + vm("a", "  scsi1: {disk: pgdata}") + vm("b")
		f.start(documents, "vm a", "vm b")
		f.rolledOut(f.publish(2))
		f.publish(3, pvesim.WordCrash)
		f.want("image os", status.RolledBack)

		writes := f.Writes()
		f.RestartEmpty()
		f.Apply(documents)
		f.want("image os", status.RolledBack)
		f.want("disk pgdata", status.Converged)

		// Neither is the loss of the newer files a reason to go back.
		f.RemoveFile("pve1", "local:import/os-2.raw")
		f.RemoveFile("pve1", "local:import/os-3.raw")
		f.RestartEmpty()
		f.Apply(documents)
		f.Settle()
		if others := slices.DeleteFunc(writes(), func(write string) bool { return strings.Contains(write, "description:") }); len(others) > 0 {
			t.Errorf("wrote %q", others)
		}
		f.wantServing(2, "vm a", "vm b")

		f.do(api.VerbRollback, "vm a")
		f.Settle()
		f.wantServing(1, "vm a")
	})
}

func TestARebuildIsFinishedAfterTheStoreIsLostInItsMiddle(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		f.Sim.SetTaskTime("", 2*time.Second)
		digest := f.publish(2)
		f.Until("the guest is down", func() bool { return f.Status(s.ref).Down })
		f.RestartEmpty()
		f.Apply(s.document)
		f.rolledOut(digest)
		f.wantServing(2, s.ref)
		f.wantStops(1, s.ref)
		f.wantTidy(1)
	})
}
