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

const nic = " net0: virtio,bridge=vmbr0"

func TestWhatProxmoxCanChangeLiveCostsNoRestart(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("restart: auto", nic, " scsi1: {storage: data, size: 1G}"))
		mac, _, _ := strings.Cut(s.Guest(web).Config["net0"], ",")

		changed := vm("restart: auto", nic+",tag=20", " net1: e1000,bridge=vmbr0", " cpulimit: 0.5", " onboot: yes", " description: Ask first.",
			" scsi1: {storage: data, size: 2G}", " scsi2: {storage: data, size: 1G}")
		for _, field := range []string{"net0", "net1", "cpulimit", "onboot", "description", "scsi1.size", "scsi2"} {
			s.plans(changed, field, status.Live)
		}
		s.reach(changed)
		s.has(web, "net0", "~"+mac, "net0", "~tag=20", "net1", "~e1000", "cpulimit", "0.5", "onboot", "1",
			"description", "~Ask first.", "scsi1", "~size=2G", "scsi2", "~size=1G")
		s.nothingPending(web)
		s.ran(web, 1)
	})
}

func TestAChangeThatNeedsARestartWaitsForOne(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm(" cores: 1"))
		changed := vm(" cores: 2", " memory: 1G", " onboot: true")
		s.plans(changed, "cores", status.Restart)
		s.Apply(changed)
		s.expect(web, status.RestartNeeded, "cores, memory", "pvectl restart vm web")
		s.has(web, "cores", "1", "onboot", "1")
		s.plans(changed, "cores", status.Restart)
		s.writesNothing(func() { s.Apply(changed) })
		s.ran(web, 1)

		s.Do(api.VerbRestart, rig.On(web))
		s.reach(changed)
		s.has(web, "cores", "2", "memory", "1024")
		s.ran(web, 2)
	})
}

func TestAPersonsOwnRestartEndsTheWait(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		s.Apply(vm(" cores: 2"))
		s.expect(web, status.RestartNeeded)
		s.power(web, "reboot")
		s.expect(web, status.Converged)
		s.has(web, "cores", "2")
	})
}

func TestRestartAutoMakesAllChangesInOneCleanRestart(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("restart: auto", " ide0: {cloudinit: data}", " scsi1: {storage: data, size: 1G}"))
		s.reach(vm("restart: auto", " cores: 2", " ide2: {cloudinit: fast}", " sata0: {cdrom: none}",
			" scsi1: {storage: data, size: 2G, cache: writeback}"))
		s.has(web, "cores", "2", "ide0", "", "ide2", "~fast:", "sata0", "~media=cdrom", "scsi1", "~cache=writeback", "scsi1", "~size=2G")
		s.ran(web, 2)
		if slices.ContainsFunc(s.Sim.Writes(), pvesim.Matching("status/(stop|reset)")) {
			s.T.Error("the power was cut")
		}
	})
}

func TestAStoppedVMIsConfiguredAndThenStartedOnce(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("state: stopped", nic, " net1: virtio,bridge=vmbr0", " hotplug: false"))
		writes := s.Writes()
		s.reach(vm("state: running", "restart: auto", nic, " hotplug: false", " cores: 2"))
		s.has(web, "net1", "", "cores", "2")
		s.ran(web, 1)
		changes := slices.DeleteFunc(writes(), func(write string) bool { return strings.Contains(write, "map[description:") })
		if last := changes[len(changes)-1]; !strings.Contains(last, "status/start") {
			s.T.Errorf("the last write beside the notes was %s", last)
		}
	})
}

func TestAShrinkRefusesTheWholeDocument(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("restart: auto", " scsi1: {storage: data, size: 20G}"))
		s.refuses(vm("restart: auto", " scsi1: {storage: data, size: 10G}", " cores: 4"), "config.scsi1.size", "20G", "never shrinks")
		s.has(web, "cores", "")
		s.ran(web, 1)
	})
}

func TestANewMountPathWaitsForARestart(t *testing.T) {
	run(t, func(s site) {
		s.reach(container(" mp0: {storage: data, size: 1G, mp: /old}"))
		s.Mark(dns, "mp0", "zones")
		moved := container(" mp0: {storage: data, size: 1G, mp: /new}")
		s.Apply(moved)
		s.expect(dns, status.RestartNeeded, "mp0")
		s.has(dns, "mp0", "~mp=/old")
		s.ran(dns, 1)

		s.Do(api.VerbRestart, rig.On(dns))
		s.reach(moved)
		s.has(dns, "mp0", "~mp=/new")
		if s.Marker(dns, "mp0") != "zones" {
			s.T.Error("the mount point lost its data")
		}
	})
}

func TestAGuestThatIgnoresTheShutdownIsForcedOnlyIfItsDocumentSaysSo(t *testing.T) {
	for _, force := range []string{"false", "true"} {
		t.Run("force "+force, func(t *testing.T) {
			run(t, func(s site) {
				s.AddImage("pve1", "os-2.raw", "version 2 "+pvesim.WordNoShutdown)
				s.Converge(vm("onNewImage: replace", "shutdown: {timeout: 1m, force: "+force+"}"))
				s.AddImage("pve1", "os-3.raw", "version 3")
				reason, version, starts := status.ShutdownTimeout, "version 2", 1
				if force == "true" {
					reason, version, starts = status.Converged, "version 3", 2
				}
				s.expect(web, reason)
				s.ran(web, starts)
				if !s.Holds(web, "scsi0", version) {
					s.T.Errorf("it does not run %s", version)
				}
			})
		})
	}
}

func TestABadImageTakesDownOnlyOneGuestOfAGroup(t *testing.T) {
	run(t, func(s site) {
		names, documents := []string{"a", "b", "c"}, ""
		for _, name := range names {
			documents += document("VM", name, "onNewImage: replace", "group: db", "health: {timeout: 10s}", " agent: true", bootDisk)
		}
		s.Converge(documents)
		s.AddImage("pve1", "os-2.raw", pvesim.WordNoAgent)
		s.Settle()
		var starts []int
		for _, name := range names {
			ref := "vm " + name
			if starts = append(starts, s.starts(ref)); !s.Guest(ref).Running || !s.Holds(ref, "scsi0", "version 1") {
				s.T.Errorf("%s does not run the old image", ref)
			}
		}
		if slices.Sort(starts); !slices.Equal(starts, []int{1, 1, 3}) {
			s.T.Errorf("the guests were started %v times", starts)
		}
	})
}
