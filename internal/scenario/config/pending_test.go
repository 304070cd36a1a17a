package config

import (
	"slices"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

func TestAPendingChangeThatTheDocumentTakesBackIsCancelled(t *testing.T) {
	before := []string{" cores: 2", " vga: qxl", " scsi1: {storage: data, size: 1G}", " ide2: {cdrom: none}", " hotplug: false", " net1: e1000,bridge=vmbr0"}
	with := func(i int, line string) []string { return slices.Replace(slices.Clone(before), i, i+1, line) }
	for name, changed := range map[string][]string{
		"a value":            with(0, " cores: 4"),
		"a new NIC":          append([]string{nic}, before...),
		"Windows":            append([]string{" ostype: win11"}, before...),
		"a new option":       append([]string{" cpu: host"}, before...),
		"a dropped option":   before[1:],
		"a sub-key":          with(1, " vga: qxl,memory=32"),
		"a drive's sub-key":  with(2, " scsi1: {storage: data, size: 1G, cache: writeback}"),
		"a new CD drive":     append([]string{" sata0: {cdrom: none}"}, before...),
		"a dropped NIC":      with(5, ""),
		"a dropped CD drive": with(3, ""),
		"a cloud-init drive": append([]string{" ide0: {cloudinit: data}"}, before...),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(vm(before...))
				s.Apply(vm(changed...))
				s.expect(web, status.RestartNeeded)
				s.reach(vm(before...))
				if notes := s.Status(web).Notes; len(notes) > 0 {
					s.T.Errorf("status still says %q", notes)
				}
				// Proxmox takes a CD drive that comes back for a new one, and appends it to the boot order.
				if left := pending(s.Guest(web)); len(left) > 0 && (name != "a dropped CD drive" || !slices.Equal(left, []string{"boot"})) {
					s.T.Errorf("changes of %q are pending", left)
				}
				s.ran(web, 1)
			})
		})
	}
}

func TestWhatProxmoxChangesAlongWithOurWriteIsNotTakenForSomeoneElses(t *testing.T) {
	for name, step := range map[string]struct{ before, after []string }{
		"a new CD drive joins the boot order":   {nil, []string{" ide2: {cdrom: none}"}},
		"a removed NIC leaves the boot order":   {[]string{nic, " boot: order=scsi0;net0"}, []string{" cores: 2"}},
		"Windows has its machine version fixed": {[]string{" ostype: l26"}, []string{" ostype: win11"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(vm(append(step.before, "restart: auto")...))
				s.reach(vm(append(step.after, "restart: auto")...))
				s.nothingPending(web)
				s.ran(web, 2)
			})
		})
	}
}

func TestAPendingChangeIsAppliedBeforeAResize(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm(" scsi1: {storage: data, size: 1G}"))
		s.Apply(vm(" scsi1: {storage: data, size: 1G, cache: writeback}"))
		s.expect(web, status.RestartNeeded, "scsi1")
		grown := vm(" scsi1: {storage: data, size: 3G, cache: writeback}")
		s.Apply(grown)
		s.expect(web, status.RestartNeeded, "scsi1")
		s.has(web, "scsi1", "~size=1G")

		s.Do(api.VerbRestart, rig.On(web))
		s.reach(grown)
		s.has(web, "scsi1", "~cache=writeback", "scsi1", "~size=3G")
		s.ran(web, 2)
	})
}

func TestSomeoneElsesPendingChangesAreNeverApplied(t *testing.T) {
	for name, theirs := range map[string][]string{
		"another option":                 {"memory", "4096"},
		"a sub-key of an option of ours": {"vga", "qxl,memory=64"},
		"the boot order":                 {"boot", "order=net0;scsi0"},
		"a deletion":                     {"delete", "cpu"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(vm("restart: auto", " vga: qxl", nic))
				s.Must(s.Sim.Edit(s.Guest(web).VMID, map[string]string{"cpu": "host"}))
				s.change(web, theirs...)
				key := pending(s.Guest(web))[0]
				s.expect(web, status.Converged)

				changed := vm("restart: auto", " vga: qxl", nic, " cores: 2", " onboot: true")
				s.Apply(changed)
				s.expect(web, status.PendingChanges, key)
				s.has(web, "onboot", "1")
				s.ran(web, 1)

				s.change(web, "revert", key)
				s.reach(changed)
				s.has(web, "cores", "2")
				s.ran(web, 2)
			})
		})
	}
}

func TestAStoppedVMWithSomeoneElsesPendingChangesIsNotWrittenTo(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		s.change(web, "memory", "4096")
		s.Sim.Crash(s.Guest(web).VMID)
		s.writesNothing(func() {
			s.Apply(vm("state: running", " onboot: true"))
			s.expect(web, status.PendingChanges, "memory")
		})
	})
}

func TestChangesThatACrashLeftPendingAreAppliedToTheStoppedGuest(t *testing.T) {
	for ref, documents := range map[string][2]string{
		web: {vm(" cpu: host", " scsi1: {storage: data, size: 1G}"), vm(" scsi1: {storage: fast, size: 1G, ssd: true}")},
		dns: {container(" tty: 4", " mp0: {storage: data, size: 1G, mp: /old}"), container(" mp0: {storage: fast, size: 1G, mp: /new}")},
	} {
		t.Run(ref, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(documents[0])
				s.Apply(documents[1])
				s.expect(ref, status.RestartNeeded)
				s.Sim.Crash(s.Guest(ref).VMID)
				s.Await(ref, status.Converged)
				s.steady(documents[1])
				s.nothingPending(ref)
			})
		})
	}
}
