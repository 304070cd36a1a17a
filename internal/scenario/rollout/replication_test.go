package rollout

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

var onZFS = []string{
	"  scsi0: {image: os, storage: local-zfs, size: 1G}", "  scsi1: {storage: local-zfs, size: 1G}",
	"  rootfs: {image: os, storage: local-zfs, size: 1G}", "  mp0: {storage: local-zfs, size: 1G, mp: /srv}",
}

func zfsVM(fields ...string) string { return vm("a", append(fields, onZFS[:2]...)...) }

// replicated runs a test on a guest whose job to pve2 has run once.
func replicated(t *testing.T, release pvesim.Release, s shape, test func(f *fleet)) {
	options := rig.Options{Cluster: pvesim.Options{Nodes: 3, Release: release, Speed: 5, Storages: pvesim.BlockStorages()}}
	runWith(t, options, func(f *fleet) {
		if f.Patience = 10 * time.Minute; isContainer(s.ref) {
			f.useTemplates()
		}
		f.AddHook("drain", "true")
		f.start(osImage("")+s.document, s.ref)
		f.Must(f.Sim.AddReplication(100, "pve2"))
		test(f)
		f.Must(f.Sim.Replicate(100))
	})
}

func TestAReplicatedGuestStartsOnlyOnDisksThatItsTargetHasAndItsJobNeverBreaks(t *testing.T) {
	for name, c := range map[string]struct {
		release pvesim.Release
		shape
	}{
		"VM":              {pvesim.Release9, shape{ref: "vm a", document: zfsVM()}},
		"VM, by schedule": {pvesim.Release8, shape{ref: "vm a", document: zfsVM()}},
		"container":       {pvesim.Release9, shape{ref: "container a", document: container("a", onZFS[2:]...)}},
	} {
		t.Run(name, func(t *testing.T) {
			replicated(t, c.release, c.shape, func(f *fleet) {
				boot, _ := slots(c.ref)
				f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if strings.HasSuffix(request.Path, "/100/status/start") && !f.Sim.HasReplica("pve2", 100, boot) {
						t.Error("it was started on a disk that pve2 lacks")
					}
					return next()
				})
				f.rolledOut(f.publish(2))
				f.rolledOut(f.publish(3))
				f.do(api.VerbRollback, c.ref)
				f.want(c.ref, status.Outdated)
				f.wantServing(2, c.ref)
				f.wantStops(3, c.ref)
			})
		})
	}
}

func TestAReplicatedGuestFailsOverRightAfterItsRebuild(t *testing.T) {
	replicated(t, pvesim.Release9, shape{ref: "vm a", document: zfsVM("ha: {state: started}")}, func(f *fleet) {
		f.Must(f.Sim.AddStrictHAGroup("pair", "pve1,pve2", 100))
		f.rolledOut(f.publish(2))
		f.Sim.FailOver("pve1")
		f.awaitOnPVE2("vm a")
		f.wantServing(2, "vm a")
		f.Sim.ReturnNode("pve1")
	})
}

func TestAReplicatedGuestIsDrainedOnlyOnceItsNewDiskHasArrived(t *testing.T) {
	replicated(t, pvesim.Release9, shape{ref: "vm a", document: zfsVM("hooks: {beforeStop: drain}")}, func(f *fleet) {
		f.Sim.SetReplicationTime(time.Minute)
		f.rolledOut(f.publish(2))
		hooks := slices.DeleteFunc(f.Audits(), func(audit api.Audit) bool { return audit.Type != api.AuditHook })
		if stop := f.stops("vm a")[0]; len(hooks) != 1 || stop.Sub(hooks[0].Time).Abs() > 5*time.Second {
			t.Errorf("it stopped at %v, after %v", stop, hooks)
		}
	})
}

func TestAFailingJobShowsInStatusAndKeepsItsGuestServing(t *testing.T) {
	replicated(t, pvesim.Release9, shape{ref: "vm a", document: zfsVM()}, func(f *fleet) {
		f.Sim.StopNode("pve2")
		if f.Sim.Replicate(100) == nil {
			t.Fatal("the job ran without its target")
		}
		f.want("vm a", status.ReplicationFailing, "100-2", "pvesr schedule-now")
		digest := f.publish(2)
		time.Sleep(time.Minute)
		f.wantStops(0, "vm a")
		f.Sim.ReturnNode("pve2")
		f.rolledOut(digest)
		f.want("vm a", status.Converged)
	})
}

func TestANewVolumeDoesNotGetTheNameOfAReplicaThatIsStillThere(t *testing.T) {
	extra := func(name string) string { return zfsVM("  scsi2: {name: " + name + ", storage: local-zfs, size: 1G}") }
	replicated(t, pvesim.Release9, shape{ref: "vm a", document: extra("old")}, func(f *fleet) {
		time.Sleep(15 * rig.Survey)
		f.Converge(zfsVM())
		f.do(api.VerbDelete, "volume "+f.Get("volume").Volumes[0].Volume)
		f.Converge(extra("new"))
		if !f.Sim.HasReplica("pve2", 100, "scsi2") {
			t.Error("it is Ready, and could not fail over")
		}
	})
}

func TestWhatProxmoxWouldRefuseAReplicatedGuestIsRefusedFirst(t *testing.T) {
	shared := "  scsi0: {image: os, storage: ceph, size: 1G}"
	replicated(t, pvesim.Release9, shape{ref: "vm a", document: zfsVM(shared)}, func(f *fleet) {
		time.Sleep(15 * rig.Survey)
		if _, err := f.TryApply(zfsVM(shared, "node: pve3"), false); err == nil || !strings.Contains(err.Error(), "only to a target") {
			t.Errorf("a move to pve3 gave %v", err)
		}
		f.publish(2)
		f.want("vm a", status.Unsupported, "name a ZFS storage")
		if helpers := f.helpers(); len(helpers) > 0 {
			t.Errorf("the image was copied into %v", helpers)
		}
	})
}
