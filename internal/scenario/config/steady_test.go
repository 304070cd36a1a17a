package config

import (
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestAnotherSpellingOfTheSameMeaningWritesNothing(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm(" tags: [Web, alpha, db]", " memory: 2048", " onboot: 1", " agent: 1", " cpu: cputype=host", " hotplug: disk,network",
			" net0: virtio=02:AB:00:00:00:01,bridge=vmbr0,firewall=1", " scsi1: {storage: data, size: 1G, discard: on}", " tablet: true"))
		s.writesNothing(func() {
			s.Converge(vm(" tags: db;web;ALPHA", " memory: 2G", " onboot: yes", " agent: {enabled: true}", " cpu: host", " hotplug: [network, disk]",
				" net0: {firewall: true, bridge: vmbr0, model: virtio, macaddr: '02:ab:00:00:00:01'}", " scsi1: {storage: data, size: 1024M, discard: true}", " tablet: 1"))
		})
	})
}

func TestASizeThatTheStorageRoundsUpIsNotDrift(t *testing.T) {
	runOn(t, pvesim.Options{Storages: pvesim.BlockStorages()}, func(s site) {
		document := vm(" scsi1: {storage: local-lvm, size: 512M}", " scsi2: {storage: local-lvm, size: 513M}", " scsi3: {storage: local-zfs, size: 1000001K}")
		s.reach(document)
		s.has(web, "scsi1", "~size=512M", "scsi2", "~size=513M")
		s.Must(s.Sim.Rescan(s.Guest(web).VMID))
		s.steady(document)
		s.has(web, "scsi2", "~size=516M")
	})
}

func TestNamingWhatIsThereAlreadyWritesOnlyTheNotes(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("state: stopped"))
		s.change(web, "ide2", "none,media=cdrom")
		writes := s.Writes()
		s.reach(vm("state: stopped", " ide2: {cdrom: none}", " cores: 1", " kvm: true"))
		s.wroteOnlyNotes(writes())
	})
}

func (s site) wroteOnlyNotes(writes []string) {
	s.T.Helper()
	if len(writes) != 1 {
		s.T.Fatalf("wrote %q, want the notes once", writes)
	}
	last := s.Sim.Writes()[len(s.Sim.Writes())-1].Params
	if len(last) != 2 || !last.Has("description") || !last.Has("digest") {
		s.T.Errorf("wrote %v, want the notes alone", last)
	}
}

const vm820 = `agent: 1
boot: order=scsi0;ide2;net0
cores: 2
cpu: x86-64-v2-AES
ide2: pve-shared:iso/nocloud-amd64.iso,media=cdrom
memory: 2048
name: Talos.Worker-1
net0: virtio=BC:24:11:5A:0B:1C,bridge=vmbr0,firewall=1
scsi0: local-lvm:vm-820-disk-0,size=32G
smbios1: uuid=5d1c1f0e-8a43-4c58-9f0b-3e2a7c6d9b10
`

func TestAVMWithAnISOExportsAdoptsAndIsReleasedAsItWas(t *testing.T) {
	runOn(t, pvesim.Options{Storages: pvesim.BlockStorages()}, func(s site) {
		s.seed(pvesim.Seed{VMID: 820, Config: "#Ours since 2019.\n" + vm820, Running: true, Volumes: true})
		untouched := s.watch(820)
		exported := s.export(820)
		if !strings.Contains(exported, "ide2: {cdrom: 'pve-shared:iso/nocloud-amd64.iso'}") {
			s.T.Fatalf("the ISO is no CD-ROM in:\n%s", exported)
		}
		s.refuses(exported, "--adopt")

		const ref = "vm talos-worker-1"
		reply, err := s.TryPlan(exported, true)
		s.Must(err)
		if planned := reply.Resources[0]; planned.Action != api.PlanAdopt || len(planned.Changes) > 0 {
			s.T.Errorf("the plan is %+v", planned)
		}
		writes := s.Writes()
		s.Adopt(exported)
		s.expect(ref, status.Converged)
		s.wroteOnlyNotes(writes())
		s.steady(exported)
		s.ran(ref, 1)

		s.Do(api.VerbRelease, rig.On(ref))
		s.AwaitGone(ref)
		untouched()
	})
}

func TestAGuestThatIsLockedOrHasPendingChangesIsAdoptedOnlyAfterwards(t *testing.T) {
	run(t, func(s site) {
		s.seed(pvesim.Seed{VMID: 120, Config: "lock: backup\ncores: 1\n\n[PENDING]\ncores: 2\n", Running: true})
		s.writesNothing(func() {
			s.Adopt(document("VM", "web", "vmid: 120"))
			s.expect(web, status.PendingChanges, "cores")
			s.Must(s.Sim.SetLock(120, ""))
			s.change(web, "revert", "cores", "lock", "backup")
			s.expect(web, status.Locked, "backup")
		})
		s.Must(s.Sim.SetLock(120, ""))
		s.Await(web, status.Converged)
	})
}
