package config

import (
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const (
	isos      = "kind: Image\nname: live\nmatch: live*.iso\n"
	blankDisk = " scsi0: {storage: data, size: 1G}"
)

func TestAMediumIsChangedLiveAndIsNeverADisk(t *testing.T) {
	run(t, func(s site) {
		s.AddImage("pve1", "a.iso", "a")
		s.AddImage("pve1", "b.iso", "b")
		for _, medium := range []string{"local:iso/a.iso", "local:iso/b.iso", "none", "local:iso/a.iso"} {
			s.reach(vm("restart: auto", "onNewImage: replace", " ide2: {cdrom: "+medium+"}"))
			s.has(web, "ide2", "~"+medium+",media=cdrom")
		}
		s.ran(web, 1)

		s.AddImage("pve1", "os-2.raw", "version 2")
		s.expect(web, status.Converged)
		s.has(web, "ide2", "~local:iso/a.iso,media=cdrom")
		s.ran(web, 2)

		s.reach(vm("restart: auto"))
		s.has(web, "ide2", "", "unused0", "")
		s.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "web", DeleteData: true})
		s.AwaitGone(web)
		if slices.ContainsFunc(s.Sim.Freed(), func(freed pvesim.FreedVolume) bool { return strings.HasSuffix(freed.VolID, ".iso") }) {
			s.T.Errorf("freed %v", s.Sim.Freed())
		}
	})
}

func TestAChangeOfMediumLeavesANamedBootOrderAsItIs(t *testing.T) {
	run(t, func(s site) {
		s.AddImage("pve1", "a.iso", "a")
		s.reach(vm("restart: auto", " boot: order=scsi0", " ide2: {cdrom: none}"))
		s.reach(vm("restart: auto", " boot: order=scsi0", " ide2: {cdrom: local:iso/a.iso}"))
		s.nothingPending(web)
		s.ran(web, 1)
	})
}

func TestAVMWithABlankDiskWaitsForItsInstallerAndThenBootsIt(t *testing.T) {
	runOn(t, pvesim.Options{Nodes: 2}, func(s site) {
		documents := isos + document("VM", "web", "node: pve2", blankDisk, " ide0: {cloudinit: data}", " ide1: {storage: data, size: 1G}",
			" ide2: {cdrom: live}", " agent: true", nic)
		s.Apply(documents)
		s.expect(web, status.ImageMissing)
		if s.starts(web) > 0 {
			s.T.Error("it was started with an empty drive")
		}
		s.AddImage("pve1", "live-1.iso", "installer")
		s.reach(documents)
		s.has(web, "boot", "order=scsi0;ide2;net0", "ide2", "~local:iso/live-1.iso")
		s.ran(web, 1)
	})
}

func TestAVMBootsFromAVolumeThatIsAttachedAfterItIsMade(t *testing.T) {
	run(t, func(s site) {
		s.reach("kind: Disk\nname: system\nnode: pve1\nstorage: data\nsize: 1G\n" + document("VM", "web", " scsi0: {disk: system}", nic))
		s.has(web, "boot", "order=scsi0;net0")
	})
}

func TestABootOrderWithADeviceThatIsNotThereIsRefused(t *testing.T) {
	run(t, func(s site) {
		const order = " boot: order=scsi0;net0"
		s.refuses(vm(order), "config.boot", "net0")
		s.reach(vm(order, nic))
		s.refuses(vm(order), "config.boot", "net0")
		s.refuses(vm(order+";ide2", nic), "config.boot", "ide2")
		s.reach(vm("restart: auto", " boot: order=net1;ide2;scsi0", " net1: virtio,bridge=vmbr0", " ide2: {cdrom: none}"))
		s.has(web, "boot", "order=net1;ide2;scsi0")
		s.ran(web, 2)
	})
}

func TestANewISORestartsOnlyAGuestThatBootsFromItFirstAndOptedIn(t *testing.T) {
	for _, names := range [][2]string{{"live-1.iso", "live-2.iso"}, {"live.iso", "live.iso"}} {
		t.Run("to "+names[1], func(t *testing.T) {
			run(t, func(s site) {
				s.AddImage("pve1", names[0], "version 1")
				guest := func(name, consent, order string) string {
					return document("VM", name, "onNewImage: "+consent, blankDisk, " ide2: {cdrom: live}", " boot: order="+order)
				}
				documents := isos + guest("opted-in", "replace", "ide2;scsi0") + guest("installed", "recreate", "scsi0;ide2") + guest("not-opted-in", "ignore", "ide2;scsi0")
				s.reach(documents)
				starts := map[string]int{"vm opted-in": 2, "vm installed": 1, "vm not-opted-in": 1}
				for ref := range starts {
					s.Mark(ref, "scsi0", ref)
				}

				writes := s.Writes()
				digest := s.AddImage("pve1", names[1], "version 2")
				s.Settle()
				s.steady(documents)
				for ref, times := range starts {
					s.has(ref, "ide2", "~local:iso/"+names[1])
					s.ran(ref, times)
					inserted := slices.ContainsFunc(writes(), func(write string) bool {
						return strings.Contains(write, s.path(ref)) && strings.Contains(write, "ide2:[local:iso/"+names[1])
					})
					if got := s.Status(ref).Digest; got != digest || s.Marker(ref, "scsi0") != ref || (times == 1 && !inserted) {
						s.T.Errorf("%s has digest %s, the marker %q, and inserted is %t", ref, got, s.Marker(ref, "scsi0"), inserted)
					}
				}
			})
		})
	}
}

func TestAnISOThatDoesNotComeUpIsTakenBack(t *testing.T) {
	run(t, func(s site) {
		s.AddImage("pve1", "live-1.iso", "version 1")
		guest := func(name string) string {
			return document("VM", name, "onNewImage: replace", "health: {timeout: 10s}", " agent: true", " ide2: {cdrom: live}")
		}
		s.reach(isos + guest("a") + guest("b"))
		s.AddImage("pve1", "live-2.iso", pvesim.WordNoAgent)
		s.Settle()
		failed, spared := "vm a", "vm b"
		if s.starts(failed) == 1 {
			failed, spared = spared, failed
		}
		s.expect(failed, status.RolledBack, "live-2.iso")
		s.expect(spared, status.RolloutHalted, "live-2.iso")
		for ref, times := range map[string]int{failed: 3, spared: 1} {
			s.has(ref, "ide2", "~live-1.iso")
			s.ran(ref, times)
		}

		s.AddImage("pve1", "live-3.iso", "version 3")
		for _, ref := range []string{failed, spared} {
			s.expect(ref, status.Converged)
			s.has(ref, "ide2", "~live-3.iso")
		}
	})
}

func TestAnEjectedISOIsPutBack(t *testing.T) {
	run(t, func(s site) {
		s.AddImage("pve1", "live-1.iso", "version 1")
		s.reach(isos + vm(" ide2: {cdrom: live}"))
		s.change(web, "ide2", "none,media=cdrom")
		s.expect(web, status.Converged)
		s.has(web, "ide2", "~live-1.iso")
		s.ran(web, 1)
	})
}

func TestWhichSlotsTakeACDDriveDependsOnTheMachine(t *testing.T) {
	run(t, func(s site) {
		drives := []string{" ide0: {cdrom: none}", " ide1: {cdrom: none}", " ide3: {cloudinit: data}", " sata5: {cdrom: none}", " scsi2: {cdrom: none}"}
		s.reach(document("VM", "pc", append(drives, " machine: pc")...) + document("VM", "q35", append(drives, " machine: q35")...))
		s.refuses(vm(" virtio1: {cdrom: none}"), "config.virtio1", "ide, sata or scsi")

		const virt = " machine: virt"
		s.refuses(vm(virt, " ide2: {cdrom: none}"), "config.ide2", "no IDE")
		s.reach(vm(virt, " scsi2: {cdrom: none}"))
		s.refuses(vm(virt, " ide2: {cdrom: none}"), "config.ide2", "no IDE")
		s.refuses(vm(virt, " ide2: {cloudinit: data}"), "config.ide2", "no IDE")
	})
}

func TestASlotChangesBetweenADiskAndACDDriveWithNoLoss(t *testing.T) {
	run(t, func(s site) {
		const disk = " sata1: {name: data, storage: data, size: 1G}"
		s.reach(vm("restart: auto", disk))
		s.Mark(web, "sata1", "precious")
		s.reach(vm("restart: auto", " sata1: {cdrom: none}"))
		s.has(web, "sata1", "none,media=cdrom")
		s.ran(web, 2)
		s.reach(vm("restart: auto", disk))
		s.ran(web, 3)
		if s.Marker(web, "sata1") != "precious" {
			s.T.Error("the disk came back without its data")
		}
	})
}

func TestAnEFIDiskAndATPMAreAddedInPlaceAndKeptThroughARebuild(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		firmware := func(efi string) string {
			return vm("restart: auto", " bios: ovmf", " efidisk0: {storage: data, efitype: "+efi+"}", " tpmstate0: {storage: data, version: v2.0}")
		}
		s.plans(firmware("4m"), "efidisk0", status.Restart)
		s.reach(firmware("4m"))
		s.ran(web, 2)
		s.Mark(web, "efidisk0", "variables")
		s.Mark(web, "tpmstate0", "keys")

		for _, recreate := range []bool{false, true} {
			s.Do(api.VerbRebuild, api.ActionRequest{Kind: "vm", Name: "web", Recreate: recreate})
			s.expect(web, status.Converged)
			s.has(web, "efidisk0", "~efitype=4m", "tpmstate0", "~version=v2.0")
			if s.Marker(web, "efidisk0") != "variables" || s.Marker(web, "tpmstate0") != "keys" {
				s.T.Errorf("a rebuild lost the firmware's state; recreate is %t", recreate)
			}
		}
		s.ran(web, 4)

		s.writesNothing(func() {
			s.Apply(firmware("2m"))
			s.expect(web, status.Unsupported, "efidisk0", "fixed")
		})
	})
}

func TestThereIsOneCloudInitDriveAfterARollAndAfterAMove(t *testing.T) {
	run(t, func(s site) {
		only := func(slot string) {
			s.T.Helper()
			s.has(web, slot, "~cloudinit")
			volumes := slices.DeleteFunc(s.Sim.Volumes(), func(volume pvesim.Volume) bool { return !strings.Contains(volume.VolID, "cloudinit") })
			if config := s.Guest(web).Config; len(volumes) != 1 || strings.Count(config["ide0"]+config["ide2"], "cloudinit") != 1 {
				s.T.Errorf("the drives are %v in %v", volumes, config)
			}
		}
		s.reach(vm("onNewImage: replace", " ide0: {cloudinit: data}", " ciuser: admin"))
		s.ran(web, 1)
		s.AddImage("pve1", "os-2.raw", "version 2")
		s.expect(web, status.Converged)
		only("ide0")

		moved := vm("onNewImage: replace", " ide2: {cloudinit: data}", " ciuser: admin")
		s.Apply(moved)
		s.expect(web, status.RestartNeeded)
		only("ide0")
		s.Do(api.VerbRestart, rig.On(web))
		s.reach(moved)
		only("ide2")
		s.ran(web, 3)
	})
}
