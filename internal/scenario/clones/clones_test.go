package clones

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const image = "{kind: Image, name: os, match: os-*.raw, rollout: {maxUnavailable: 3}}\n"

// vm has a boot disk with the sub-keys boot, and further lines.
func vm(name, boot string, lines ...string) string {
	return fmt.Sprintf("---\nkind: VM\nname: %s\nonNewImage: replace\nconfig:\n  agent: true\n  scsi0: {image: os, size: 1G, %s}\n  scsi1: {storage: local-lvm, size: 1G}\n%s\n",
		name, boot, strings.Join(lines, "\n"))
}

const (
	thin   = "storage: local-lvm"
	onPVE1 = "node: pve1"
)

func TestMain(m *testing.M) {
	rig.UnderRaceRunOnly("ImportedOnce")
	m.Run()
}

type site struct{ *rig.Rig }

func run(t *testing.T, test func(s site)) {
	t.Helper()
	rig.Run(t, rig.Options{Cluster: pvesim.Options{Nodes: 2, Storages: pvesim.BlockStorages()}}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "system 1")
		test(site{r})
	})
}

func (s site) bases() []pvesim.Guest {
	return slices.DeleteFunc(s.Sim.Guests(), func(g pvesim.Guest) bool { return !strings.HasPrefix(g.Name, "base-") })
}

// want waits until bases that are not needed have gone.
func (s site) want(imports, bases int) {
	s.T.Helper()
	s.Settle()
	time.Sleep(2 * time.Minute)
	if got := len(s.Sim.Imports()); got != imports || len(s.bases()) != bases || len(s.Orphans()) > 0 {
		s.T.Fatalf("%d imports, %d bases and the orphans %v; want %d and %d\n%s", got, len(s.bases()), s.Orphans(), imports, bases, s.Statuses())
	}
}

func (s site) wantRuns(ref, slot, system string) {
	s.T.Helper()
	if !s.Holds(ref, slot, system) || !s.Guest(ref).Running {
		s.T.Fatalf("%s does not run %s:\n%s", ref, system, s.Statuses())
	}
}

func (s site) delete(ref string) {
	request := rig.On(ref)
	request.DeleteData = true
	s.Do(api.VerbDelete, request)
	s.AwaitGone(ref)
}

func TestAnImageIsImportedOnceForEachNodeAndItsBaseGoesWithItsLastUse(t *testing.T) {
	run(t, func(s site) {
		s.Sim.SetTaskTime("qmcreate", 5*time.Second)
		s.Converge(image + vm("web", thin, "  net0: virtio,bridge=vmbr0", "node: any", "replicas: 8"))
		s.want(2, 2)
		for _, base := range s.bases() {
			if !strings.Contains(base.Config["scsi0"], "backup=0") || base.Config["template"] != "1" || base.Pool == "" {
				s.T.Errorf("a base is in pool %q, with %v", base.Pool, base.Config)
			}
		}
		for i := 1; i <= 8; i++ {
			s.Mark(fmt.Sprint("vm web-", i), "scsi1", fmt.Sprint("rows ", i))
		}

		s.AddImage("pve1", "os-2.raw", "system 2")
		s.want(4, 2)
		s.Apply(vm("late", thin, onPVE1))
		s.want(4, 2)
		s.wantRuns("vm late", "scsi0", "system 2")

		// The previous disk has outlived its base.
		s.Do(api.VerbRollback, rig.On("vm web-1"))
		s.want(4, 2)
		for i := 1; i <= 8; i++ {
			ref := fmt.Sprint("vm web-", i)
			if s.wantRuns(ref, "scsi0", fmt.Sprint("system ", min(i, 2))); s.Marker(ref, "scsi1") != fmt.Sprint("rows ", i) {
				s.T.Errorf("%s has lost its data", ref)
			}
		}

		s.Apply(vm("late", thin, "node: pve2"))
		if s.want(4, 2); s.Guest("vm late").Node != "pve2" {
			s.T.Errorf("the clone did not migrate:\n%s", s.Statuses())
		}
		s.delete("vm web")
		s.want(4, 1)
		s.delete("vm late")
		s.Do(api.VerbDelete, rig.On("image os"))
		if s.want(4, 0); len(s.Sim.Guests()) > 0 {
			s.T.Errorf("left over: %v", s.Sim.Guests())
		}
	})
}

func TestACloneGetsTheConfigOfAnImportedGuest(t *testing.T) {
	const all = `  net0: virtio,bridge=vmbr0
  bios: ovmf
  machine: q35
  memory: 4G
  tags: a;b
  protection: true
  efidisk0: {storage: local-lvm, efitype: 4m}
  tpmstate0: {storage: local-lvm, version: v2.0}
  sata0: {cdrom: none}
  ide2: {cloudinit: local-lvm}
  ipconfig0: ip=dhcp
  description: mine`
	varies := regexp.MustCompile(`(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}|[0-9a-f]{8}-[0-9a-f-]{27}|ctime=\d+|vm-\d+-(disk-\d+)?|cloned|copied`)
	for _, slot := range []string{"scsi0", "virtio0"} {
		t.Run(slot, func(t *testing.T) {
			run(t, func(s site) {
				documents := vm("cloned", thin+", discard: on", all, onPVE1) + vm("copied", thin+", discard: on, linked: no", all, onPVE1)
				s.Converge(image + strings.ReplaceAll(documents, "scsi0", slot))
				config := func(ref string) map[string]string {
					config := maps.Clone(s.Guest(ref).Config)
					for key, text := range config {
						config[key] = varies.ReplaceAllString(text, "")
					}
					config["description"], _, _ = mark.Split(s.Guest(ref).Config["description"])
					config["scsi1"] = regexp.MustCompile(`serial=\w+`).ReplaceAllString(config["scsi1"], "")
					return config
				}
				for _, system := range []string{"system 1", "system 2"} {
					s.wantRuns("vm cloned", slot, system)
					if cloned, copied := config("vm cloned"), config("vm copied"); !maps.Equal(cloned, copied) {
						s.T.Errorf("on %s the clone has\n%v, and the copy\n%v", system, cloned, copied)
					}
					s.AddImage("pve1", "os-2.raw", "system 2")
					s.Settle()
				}
				s.want(4, 1)
			})
		})
	}
}

func TestARebuildClonesABaseWhoseDiskIsInAnotherSlot(t *testing.T) {
	run(t, func(s site) {
		other := strings.NewReplacer("scsi0", "virtio0", "scsi1", "scsi0").Replace(vm("other", thin, onPVE1))
		s.Converge(image + vm("web", thin, onPVE1) + other)
		s.Mark("vm other", "scsi0", "rows")
		s.AddImage("pve1", "os-2.raw", "system 2")
		s.want(3, 1)
		s.wantRuns("vm web", "scsi0", "system 2")
		if s.wantRuns("vm other", "virtio0", "system 2"); s.Marker("vm other", "scsi0") != "rows" {
			s.T.Error("the data is gone")
		}
	})
}

func TestAFailedConversionIsShownAndMendedWithNoSecondImport(t *testing.T) {
	run(t, func(s site) {
		for range 3 {
			s.Sim.NextTask("qmtemplate", pvesim.StorageBusy)
		}
		s.Apply(image + vm("web", thin, onPVE1))
		s.Await("vm web", status.Converged)
		if !slices.ContainsFunc(s.History("vm web"), func(past api.Status) bool {
			return past.Step != nil && past.Step.Error != "" && strings.Contains(past.Step.Summary, "convert the disk")
		}) {
			s.T.Error("no status told of it")
		}
		s.want(1, 1)
	})
}

func TestAFileThatChangesDuringItsImportIsNeverCloned(t *testing.T) {
	run(t, func(s site) {
		s.Sim.NextTask("qmcreate", pvesim.Fate{Time: 20 * time.Second})
		s.Apply(image + vm("web", thin, onPVE1))
		s.Until("the import has begun", func() bool { return len(s.Sim.Guests()) > 0 })
		s.AddImage("pve1", "os-1.raw", "system 2")
		s.Await("vm web", status.Converged)
		s.want(2, 1)
		if s.wantRuns("vm web", "scsi0", "system 2"); len(s.Sim.PowerHistory(s.Guest("vm web").VMID)) != 1 {
			s.T.Error("it ran the first copy")
		}
	})
}

func TestABaseThatSomeoneGaveADiskIsNeitherClonedNorFreed(t *testing.T) {
	run(t, func(s site) {
		s.Converge(image + vm("web", thin, onPVE1))
		base := s.bases()[0].VMID
		s.AsRoot(http.MethodPost, fmt.Sprintf("/nodes/pve1/qemu/%d/config", base), "scsi5", "local-lvm:1")
		s.Settle()
		s.Converge(vm("late", thin, onPVE1))
		if s.want(2, 2); s.Guest("vm late").Config["scsi5"] != "" {
			s.T.Error("the new guest has that disk")
		}
	})
}

func TestALostStoreFreesNoBase(t *testing.T) {
	run(t, func(s site) {
		s.Converge(image + vm("web", thin, onPVE1))
		s.RestartEmpty()
		s.want(1, 1)
		s.Converge(image + vm("web", thin, onPVE1) + vm("late", thin, onPVE1))
		s.want(1, 1)
		s.AddImage("pve1", "os-2.raw", "system 2")
		s.want(2, 1)
	})
}

func TestALinkedClonePinsItsBaseUntilThePreviousDiskGoes(t *testing.T) {
	for _, storage := range []string{"local-zfs", "data", "ceph"} {
		t.Run(storage, func(t *testing.T) {
			run(t, func(s site) {
				s.Converge(image + vm("web", "linked: true, storage: "+storage, onPVE1, "replicas: 2", "keepPrevious: 20m") + vm("plain", "storage: "+storage, onPVE1))
				s.want(2, 1)
				s.AddImage("pve1", "os-2.raw", "system 2")
				s.want(4, 2)
				s.Do(api.VerbRollback, rig.On("vm web-1"))
				s.want(4, 2)
				s.wantRuns("vm web-1", "scsi0", "system 1")
				s.delete("vm web")
				s.want(4, 0)
				for _, audit := range s.Audits() {
					if audit.Error != "" {
						s.T.Errorf("%s failed: %s", audit.Message, audit.Error)
					}
				}
			})
		})
	}
}

func TestLinkedIsRefusedWhereItWouldBreakSomething(t *testing.T) {
	run(t, func(s site) {
		const zfs = "linked: true, storage: local-zfs"
		for document, want := range map[string]string{
			vm("web", zfs, onPVE1, "ha: {state: started}"):                           "cannot migrate, which HA needs; leave linked out",
			vm("web", zfs, "node: any"):                                              "cannot migrate, which a choice of nodes needs",
			vm("web", "linked: true, storage: data, format: raw", onPVE1):            "is always qcow2",
			vm("web", thin, "  scsi2: {storage: data, size: 1G, linked: 1}", onPVE1): "only a boot disk that is made from an Image",
		} {
			if _, err := s.TryApply(image+document, false); err == nil || !strings.Contains(err.Error(), want) {
				s.T.Errorf("got %v, want %q", err, want)
			}
		}
		s.Converge(image + vm("shared", "linked: true, storage: ceph", "node: any"))

		onZFS := func(boot string) string {
			return strings.Replace(vm("web", boot, onPVE1), thin, "storage: local-zfs", 1)
		}
		s.Converge(onZFS(zfs))
		if _, err := s.TryApply(strings.Replace(onZFS(zfs), "pve1", "pve2", 1), false); err == nil || !strings.Contains(err.Error(), "linked clone") {
			s.T.Errorf("a migration got %v", err)
		}
		vmid := s.Guest("vm web").VMID
		s.AsRoot(http.MethodPost, "/cluster/replication", "id", fmt.Sprint(vmid, "-0"), "type", "local", "target", "pve2")
		if wait := s.Await("vm web", status.Unsupported); wait.Next != "remove the job; before you add it again, leave linked out, and then: pvectl rebuild vm web" {
			s.T.Errorf("the advice is %q", wait.Next)
		}
		s.AsRoot(http.MethodDelete, fmt.Sprintf("/cluster/replication/%d-0", vmid), "force", "1")
		s.Await("vm web", status.Converged)
		s.Apply(onZFS("storage: local-zfs"))
		s.Do(api.VerbRebuild, rig.On("vm web"))
		s.Settle()
		s.Must(s.Sim.AddReplication(vmid, "pve2"))
	})
}
