package rollout

import (
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pvesim"
)

func (f *fleet) awaitOnPVE2(ref string) {
	f.T.Helper()
	f.Until(ref+" is on pve2", func() bool { return f.Status(ref).Node == "pve2" })
	f.Settle()
}

func TestAGuestIsFollowedToAnotherNodeAndRebuiltThere(t *testing.T) {
	runWith(t, nodes(2), func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.rolledOut(f.publish(2))
		f.Must(f.Sim.Migrate(100, "pve2"))
		f.awaitOnPVE2("vm a")
		f.want("vm a", status.Converged)
		f.wantTidy(1)
		f.Until("the previous disk has followed", func() bool { return f.helpers()[0].Node == "pve2" })

		f.rolledOut(f.publish(3))
		f.wantServing(3, "vm a")
		f.wantTidy(1)
		if node := f.Guest("vm a").Node; node != "pve2" {
			t.Errorf("it is on %s", node)
		}
	})
}

func TestAGuestThatMovesInTheMiddleOfItsRebuildEndsWhole(t *testing.T) {
	for name, request := range map[string]func(pvesim.Request) bool{
		"before the reassignment": nth(1, "move_disk"), "before the shutdown": nth(1, "status/shutdown"), "during the check": nth(1, "agent/ping"),
	} {
		t.Run(name, func(t *testing.T) {
			runWith(t, nodes(2), func(f *fleet) {
				f.start(osImage("")+vm("a"), "vm a")
				f.Sim.Intercept(func(r pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if request(r) {
						if err := f.Sim.Migrate(100, "pve2"); err != nil {
							t.Error(err)
						}
					}
					return next()
				})
				digest := f.publish(2)
				f.awaitOnPVE2("vm a")
				if name == "before the reassignment" {
					f.want("vm a", status.StepFailed, "was migrated to pve2")
					f.do(api.VerbRetry, "vm a")
				}
				f.rolledOut(digest)
				f.wantServing(2, "vm a")
				f.wantStops(1, "vm a")
				if orphans := f.Orphans(); len(orphans) > 0 {
					t.Errorf("no guest names %v", orphans)
				}
			})
		})
	}
}

// A migration renames volumes, so the id of the old boot disk can become that of a detached data disk.
func TestAMigrationThatLeavesTheBootDisksInDoubtFreesNothing(t *testing.T) {
	for name, request := range map[string]func(pvesim.Request) bool{"during the check": nth(1, "agent/ping"), "after it": nth(2, "move_disk")} {
		t.Run(name, func(t *testing.T) {
			runWith(t, nodes(2), func(f *fleet) {
				f.start(osImage("")+vm("a", "  scsi2: {storage: data, size: 1G}"), "vm a")
				f.Mark("vm a", "scsi2", "detached")
				f.Converge(vm("a", "keepPrevious: 1s"))
				f.Sim.Intercept(func(r pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if !request(r) {
						return next()
					}
					// Someone also adds a volume, and detaches it.
					f.AsRoot("PUT", "/nodes/pve1/qemu/100/config", "scsi3", "data:1")
					f.AsRoot("PUT", "/nodes/pve1/qemu/100/config", "delete", "scsi3")
					if f.Sim.Migrate(100, "pve2") != nil {
						t.Error("the guest did not move")
					}
					return next()
				})
				f.publish(2)
				f.awaitOnPVE2("vm a")
				if name == "during the check" {
					f.want("vm a", status.OriginMismatch, "migrated", "pvectl abort vm a")
					f.do(api.VerbAbort, "vm a")
					f.Settle()
				}
				f.wantServing(2, "vm a")
				f.wantStops(1, "vm a")
				if len(f.Marked("detached")) != 1 || len(f.Guest("vm a").Volumes) != 5 {
					t.Errorf("its volumes are %v", f.Guest("vm a").Volumes)
				}
			})
		})
	}
}

func TestAChangeOfNodeMigratesOrIsRefused(t *testing.T) {
	runWith(t, nodes(2), func(f *fleet) {
		f.AddImage("pve1", "ct-1.tar", "version 1.")
		dns := func(fields ...string) string {
			return container("dns", append(fields, "  rootfs: {image: ct, storage: data, size: 1G}")...)
		}
		f.start(osImage("")+"---\nkind: Image\nname: ct\nmatch: ct-*\n---\nkind: Disk\nname: pgdata\nnode: pve1\nstorage: data\nsize: 1G\n"+
			vm("a")+vm("pinned", "  scsi1: {disk: pgdata}")+dns(), "vm a", "container dns")
		imports := len(f.Sim.Imports())

		if _, err := f.TryApply(vm("pinned", "node: pve2", "  scsi1: {disk: pgdata}"), false); err == nil {
			t.Error("a guest with a local Disk may move")
		}
		f.Apply(vm("a", "node: pve2") + dns("node: pve2"))
		f.awaitOnPVE2("vm a")
		f.want("container dns", status.RestartNeeded)
		f.do(api.VerbRestart, "container dns")
		f.awaitOnPVE2("container dns")
		f.want("container dns", status.Converged)
		f.wantServing(1, "vm a", "container dns")
		if len(f.Sim.Imports()) != imports {
			t.Error("a guest was made anew")
		}
	})
}

func TestABackupIsWaitedOutAndNeverUnlocked(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		finish, err := f.Sim.BeginBackup(100)
		f.Must(err)
		writes := f.Writes()
		digest := f.publish(2)
		f.want(s.ref, status.Locked, "backup")
		time.Sleep(20 * time.Second)
		if len(writes()) > 0 {
			f.T.Errorf("wrote %q", writes())
		}
		_, err = finish()
		f.Must(err)
		f.rolledOut(digest)
		f.wantServing(2, s.ref)
	})
}

func TestWithANodeDownTheRestGoesOnAndNothingIsTakenForDeleted(t *testing.T) {
	for _, dead := range []string{"pve1", "pve3"} { // The first is where the API is reached.
		t.Run(dead, func(t *testing.T) {
			runWith(t, nodes(3), func(f *fleet) {
				documents := osImage("") + vm("a", "node: "+dead, "state: running") + vm("b", "node: pve2")
				f.start(documents, "vm a", "vm b")
				f.Sim.StopNode(dead)
				f.StopAgent(dead)
				digest := f.AddImage("pve2", "os-2.raw", "version 2.")
				f.Until("the other guest is rebuilt", func() bool { return f.Status("vm b").Digest == digest })
				f.want("vm a", status.Unreachable, dead)

				for _, restart := range []func(){f.Restart, f.RestartEmpty} {
					restart()
					f.Apply(documents)
					f.want("vm a", status.Unreachable)
					if s := f.Status("image os"); s.Phase == status.Ready {
						t.Errorf("a wait for the digest would pass: %s", s.Message)
					}
				}
				f.wantTidy(1)

				f.Sim.ReturnNode(dead)
				f.StartAgent(dead)
				f.Await("vm a", status.Converged)
				f.rolledOut(digest)
				f.wantServing(2, "vm a", "vm b")
				f.wantTidy(2)
			})
		})
	}
}

func TestAnAPIAddressWithoutQuorumIsLeftForAnother(t *testing.T) {
	runWith(t, nodes(3), func(f *fleet) {
		f.start(osImage("")+vm("a")+vm("b", "node: pve2"), "vm a", "vm b")
		f.Sim.IsolateNode("pve1")
		digest := f.publish(2)
		f.Until("the other guest is rebuilt", func() bool { return f.Status("vm b").Digest == digest })
		f.Await("vm a", status.Unreachable)
		f.wantStops(0, "vm a")
		f.Sim.ReturnNode("pve1")
		f.rolledOut(digest)
		f.wantServing(2, "vm a", "vm b")
	})
}

func TestARebuildOutlastsTheLossOfQuorumOrOfItsNode(t *testing.T) {
	for name, c := range map[string]struct{ step, node string }{
		"quorum at the copy": {"copy", "pve2"}, "quorum at the shutdown": {"shut down", "pve2"},
		"node at the shutdown": {"shut down", "pve1"}, "node at the check": {"sign of life", "pve1"},
	} {
		t.Run(name, func(t *testing.T) {
			options := nodes(2)
			options.Configure = func(c *orchestrator.Config) { c.StayUp = 10 * time.Second }
			runWith(t, options, func(f *fleet) {
				f.start(osImage("")+vm("a", "  agent: false"), "vm a")
				f.Sim.SetTaskTime("", 3*time.Second)
				digest := f.publish(2)
				f.awaitStep(c.step, "vm a")
				f.Sim.StopNode(c.node)
				time.Sleep(time.Minute)
				f.Await("vm a", status.Unreachable)
				f.Sim.ReturnNode(c.node)
				f.rolledOut(digest)
				f.wantServing(2, "vm a")
			})
		})
	}
}
