package rollout

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// What must hold with no option set.

func TestThePreviousDiskStaysUntilTheNewOneHasPassedACheckWhoeverStartsIt(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", "keepPrevious: 1m"), "vm a")
		f.AsRoot("POST", f.path("vm a", "status/stop"))
		f.Settle()
		f.rolledOut(f.publish(2, pvesim.WordNoAgent))
		time.Sleep(3 * time.Minute)
		f.AsRoot("POST", f.path("vm a", "status/start"))
		f.want("vm a", status.Unhealthy)
		time.Sleep(3 * time.Minute)
		f.do(api.VerbRollback, "vm a")
		f.Settle()
		f.wantServing(1, "vm a")
	})
}

func TestAGuestThatNeverWorkedDoesNotHaltAnImage(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.Apply(vm("broken", "health: {timeout: 5s, tcp: {host: 127.0.0.1, port: 1}}"))
		f.want("vm broken", status.Unhealthy)
		f.do(api.VerbPause, "vm a")
		f.publish(2)
		f.Until("it has tried the image", func() bool { return len(f.Status("vm broken").Blocked) > 0 })
		f.want("vm broken", status.Unhealthy, "never passed")
		f.do(api.VerbResume, "vm a")
		f.Until("the guest that works has the image", func() bool { return f.Holds("vm a", "scsi0", "version 2") })
	})
}

func TestAGuestIsNotStoppedIfOneOfItsVolumesHasGone(t *testing.T) {
	const disk = "---\n{kind: Disk, name: pg, node: pve1, storage: data, size: 1G}\n"
	for _, slot := range []string{"scsi1", "scsi2"} {
		run(t, func(f *fleet) {
			f.start(osImage("")+disk+vm("a", "  scsi2: {disk: pg}"), "vm a")
			id := f.Guest("vm a").Volumes[slot]
			f.AsRoot("DELETE", "/nodes/pve1/storage/data/content/"+id)
			f.publish(2)
			f.want("vm a", status.VolumeMissing, id, "would not start")
			f.wantStops(0, "vm a")
		})
	}
}

func TestAGuestWithNoRoomForItsUndoIsNotStoppedAndOthersGoOn(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", "  description: "+strings.Repeat("x", 6750))+vm("b"), "vm a", "vm b")
		digest := f.publish(2)
		f.want("vm a", status.Unsupported, "shorten its notes")
		f.Until("the other guest has the image", func() bool { return f.Status("vm b").Digest == digest })
		f.wantStops(0, "vm a")
	})
}

func TestTheGuestsOfAGroupAreStoppedOneAtATime(t *testing.T) {
	for name, stop := range map[string]func(*fleet, []string){
		"state: stopped": func(f *fleet, _ []string) {
			documents, _ := vms(3, "group: db", "state: stopped")
			f.Apply(documents)
		},
		"delete": func(f *fleet, refs []string) {
			for _, ref := range refs {
				f.deleteKeepingData(ref)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				documents, refs := vms(3, "group: db")
				f.start(osImage("")+documents, refs...)
				const shutdown = 5 * time.Second
				f.Sim.SetTaskTime("qmshutdown", shutdown)
				stop(f, refs)
				f.Until("all are down", func() bool {
					return !slices.ContainsFunc(f.Sim.Guests(), func(g pvesim.Guest) bool { return g.Running })
				})
				var stops []time.Time
				for vmid := 100; vmid < 103; vmid++ {
					events := f.Sim.PowerHistory(vmid)
					stops = append(stops, events[len(events)-1].Time)
				}
				if slices.SortFunc(stops, time.Time.Compare); stops[1].Sub(stops[0]) < shutdown || stops[2].Sub(stops[1]) < shutdown {
					t.Errorf("they stopped at %v", stops)
				}
			})
		})
	}
}

func TestARootWithNoSizeInItsDocumentKeepsItsSize(t *testing.T) {
	run(t, func(f *fleet) {
		f.useTemplates()
		f.start(osImage("")+container("a", "  rootfs: {image: os, storage: data}"), "container a")
		f.AsRoot("PUT", f.path("container a", "resize"), "disk", "rootfs", "size", "30G")
		f.Settle()
		f.rolledOut(f.publish(2))
		if root := f.Guest("container a").Config["rootfs"]; !strings.Contains(root, "size=30G") {
			t.Errorf("its root is %s", root)
		}
		for _, volume := range f.Sim.Volumes() {
			if volume.VolID == f.Guest("container a").Volumes["rootfs"] && volume.Size != 30<<30 {
				t.Errorf("its root has %d bytes", volume.Size)
			}
		}
	})
}

func TestAGuestOnThinStorageThatIsOvercommittedGetsNewImages(t *testing.T) {
	run(t, func(f *fleet) {
		f.Sim.SetFree("pve1", "data", 30<<30)
		time.Sleep(3 * rig.Survey)
		documents := osImage("") + vm("a", "  scsi0: {image: os, storage: data, size: 40G}", "  scsi1: {storage: data, size: 100G}")
		if notes := strings.Join(f.Plan(documents)["vm a"].Notes, "\n"); !strings.Contains(notes, "scsi1 is larger than the free space") {
			t.Errorf("the plan says %q", notes)
		}
		f.start(documents, "vm a")
		f.rolledOut(f.publish(2))
		f.wantServing(2, "vm a")
	})
}

func TestARollbackWorksOnTheNodeThatAGuestHasMovedTo(t *testing.T) {
	for _, s := range []shape{{"VM", "vm a", vm("a")}, {"container", "container a", container("a")}} {
		t.Run(s.name, func(t *testing.T) {
			runWith(t, nodes(2), func(f *fleet) {
				if isContainer(s.ref) {
					f.useTemplates()
				}
				f.start(osImage("")+s.document, s.ref)
				f.rolledOut(f.publish(2))
				f.Must(f.Sim.Migrate(100, "pve2"))
				f.Until("the previous disk has followed", func() bool { return f.helpers()[0].Node == "pve2" })
				f.Settle()
				f.do(api.VerbRollback, s.ref)
				f.want(s.ref, status.Outdated)
				f.wantServing(1, s.ref)
			})
		})
	}
}

func TestBootDisksThatAnImageCanMakeAgainAreInNoBackup(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.rolledOut(f.publish(2))
		f.Settle()
		if kept, own := f.helpers()[0].Config["scsi0"], f.Guest("vm a").Config["scsi0"]; !strings.Contains(kept, "backup=0") || strings.Contains(own, "backup") {
			t.Errorf("the previous disk is %s, and the guest's %s", kept, own)
		}
	})
}

func TestThePlanShowsEachFieldThatChangesAndThePreviousDiskThatGoes(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.rolledOut(f.publish(2))
		f.Settle()
		plans := f.Plan(osImage("maxUnavailable: 3") + vm("a", "keepPrevious: 0", "group: db", "shutdown: {force: true}", "onNewImage: recreate", "  cores: 2"))
		said := fmt.Sprint(plans["image os"].Changes, plans["vm a"].Changes, plans["vm a"].Notes)
		for _, words := range []string{"rollout.maxUnavailable  3", "keepPrevious  0", "group  db", "shutdown.force  true", "onNewImage replace recreate", "{cores  2"} {
			if strings.Count(said, words) != 1 {
				t.Errorf("%s does not say %q once", said, words)
			}
		}
		if planned := f.Plan(vm("a", "keepPrevious: 0"))["vm a"]; planned.Action != api.PlanUpdate || !strings.Contains(fmt.Sprint(planned.Notes), "the boot disk made from os-1") {
			t.Errorf("the plan is %+v", planned)
		}
	})
}

func TestADeleteDoesNotWaitForTheChecksOfAGuestThatNeverWorked(t *testing.T) {
	run(t, func(f *fleet) {
		f.Apply(osImage("") + vm("broken", "health: {timeout: 2m, tcp: {host: 127.0.0.1, port: 1}}"))
		f.want("vm broken", status.Unhealthy)
		f.publish(2)
		f.awaitStep("after the replace", "vm broken")
		f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "broken", DeleteData: true})
		f.Patience = 30 * time.Second
		f.AwaitGone("vm broken")
		f.wantTidy(0)
	})
}

func TestAGuestIsNotStoppedWhileAnythingThatItsStartNeedsIsGone(t *testing.T) {
	const iso, snippet = "local:iso/tools.iso", "local:snippets/theirs.yaml"
	_, isoBytes := rig.Image("tools.iso", "tools")
	for name, c := range map[string]struct {
		field         string
		remove, renew func(*fleet)
		reason        status.Reason
	}{
		"tools.iso": {"  ide0: {cdrom: " + iso + "}", func(f *fleet) { f.RemoveFile("pve1", iso) }, func(f *fleet) { f.AddFile("pve1", iso, isoBytes) }, status.VolumeMissing},
		"theirs.yaml": {"  cicustom: user=" + snippet, func(f *fleet) { f.RemoveFile("pve1", snippet) },
			func(f *fleet) { f.AddFile("pve1", snippet, []byte("#cloud-config")) }, status.VolumeMissing},
		"vmbr1": {"  net0: virtio,bridge=vmbr1", func(f *fleet) { f.Sim.SetBridges("pve1", "vmbr0") }, func(f *fleet) { f.Sim.SetBridges("pve1", "vmbr1") }, status.Unsupported},
		"uncordon": {"hooks: {afterStart: uncordon}", func(f *fleet) { f.Must(os.Remove(filepath.Join(f.HooksDir(), "uncordon"))) },
			func(f *fleet) { f.AddHook("uncordon", "true") }, status.HookFailed},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				c.renew(f)
				f.start(osImage("")+vm("a", "  ide2: {cloudinit: data}", c.field)+vm("b"), "vm a")
				c.remove(f)
				digest := f.publish(2)
				f.want("vm a", c.reason, name)
				f.Until("the other guest has the image", func() bool { return f.Status("vm b").Digest == digest })
				f.wantStops(0, "vm a")
				c.renew(f)
				f.rolledOut(digest)
				f.wantServing(2, "vm a")
			})
		})
	}
}

func TestASnippetOfOursThatWasDeletedIsWrittenAgainBeforeTheStop(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", "  ide2: {cloudinit: data}", `  cicustom: {vendor: {text: "#cloud-config"}}`), "vm a")
		f.RemoveFile("pve1", strings.TrimPrefix(f.Guest("vm a").Config["cicustom"], "vendor="))
		f.rolledOut(f.publish(2))
		f.wantServing(2, "vm a")
		f.wantStops(1, "vm a")
	})
}

func TestVolumesOnFileStorageCanGrowAndTakeSnapshots(t *testing.T) {
	run(t, func(f *fleet) {
		const disk = "---\n{kind: Disk, name: pg, node: pve1, storage: data, size: 1G}\n"
		f.start(osImage("")+disk+vm("a", "  scsi2: {disk: pg}", "  bios: ovmf", "  efidisk0: {storage: data}"), "vm a")
		f.rolledOut(f.publish(2))
		f.Converge(vm("a", "  scsi1: {storage: fast, size: 1G}", "  scsi2: {disk: pg}", "  bios: ovmf", "  efidisk0: {storage: data}"))
		f.AsRoot("POST", f.path("vm a", "snapshot"), "snapname", "works")
	})
}

func TestVolumesThatProxmoxLeavesBehindAreListedUntilTheyAreGone(t *testing.T) {
	for task, fate := range map[string]pvesim.Fate{"qmcreate": pvesim.LeaksFirstVolume, "qmdestroy": pvesim.StorageBusy} {
		t.Run(task, func(t *testing.T) {
			run(t, func(f *fleet) {
				f.Sim.NextTask(task, fate)
				f.Apply(osImage("") + vm("a", "vmid: 300"))
				f.want("vm a", status.Converged)
				f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "a", DeleteData: true})
				f.AwaitGone("vm a")
				f.Restart()
				left := f.Orphans()
				if listed := f.Get("volume").Volumes; len(left) == 0 || len(listed) != len(left) {
					t.Fatalf("%v are left, and %v listed", left, listed)
				}
				for _, volume := range left {
					f.wantRefused(api.VerbDelete, "volume "+volume.VolID, "pvesm free "+volume.VolID)
					f.AsRoot("DELETE", "/nodes/pve1/storage/data/content/"+volume.VolID)
				}
				if listed := f.Get("volume").Volumes; len(listed) > 0 {
					t.Errorf("%v are still listed", listed)
				}
			})
		})
	}
}
