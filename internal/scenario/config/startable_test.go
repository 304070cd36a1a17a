package config

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestOptionsWithWhichProxmoxStartsNoVMAreRefused(t *testing.T) {
	run(t, func(s site) {
		for range 2 { // For a new guest, and for one that exists.
			s.refuses(vm(" hotplug: disk,memory"), "config.hotplug", "numa: true")
			s.refuses(vm(" hostpci0: {mapping: gpu, pcie: true}"), "config.hostpci0", "machine: q35")
			s.reach(vm())
		}
	})
}

func TestCloudInitOptionsThatWouldReachNoGuestAreRefused(t *testing.T) {
	run(t, func(s site) {
		for range 2 {
			s.refuses(vm(" ciuser: admin"), "config.ciuser", "cloud-init drive")
			s.refuses(vm(cloudInit, " ciuser: admin", ` cicustom: {user: {text: "#cloud-config"}}`), "config.ciuser", "cicustom.vendor")
			s.refuses(vm(cloudInit, " ipconfig1: ip=dhcp"), "config.ipconfig1", "net1")
			s.reach(vm())
		}
	})
}

func TestThePlanSaysWhatIsMissingBeforeAnythingIsMade(t *testing.T) {
	for words, line := range map[string]string{
		"no bridge vmbr7": " net0: virtio,bridge=vmbr7", "no pool prod": "pool: prod", `hook "drain"`: "hooks: {beforeStop: drain}",
		"lacks Mapping.Use": " usb0: {mapping: stick}", "with 128 CPUs": " cores: 128",
	} {
		t.Run(words, func(t *testing.T) {
			run(t, func(s site) {
				s.Must(s.Sim.Deny(rig.User, "/mapping"))
				if wait := s.Plan(vm(line))[web].Wait; wait == nil || !strings.Contains(wait.Message, words) {
					t.Errorf("the plan waits for %+v", wait)
				}
				s.writesNothing(func() { s.Apply(vm(line)) })
				s.reach(vm())
				if planned := s.Plan(vm(line))[web]; !strings.Contains(fmt.Sprint(planned.Notes, planned.Wait), words) {
					t.Errorf("the plan of the change is %+v", planned)
				}
			})
		})
	}
}

func TestThePlanPointsOutWhatMayNotWork(t *testing.T) {
	run(t, func(s site) {
		notes := func(documents, words string) {
			t.Helper()
			if planned := s.Plan(documents)[web]; !strings.Contains(fmt.Sprint(planned.Notes, planned.Changes), words) {
				t.Errorf("the plan lacks %q: %+v", words, planned)
			}
		}
		const nic = " net0: virtio,bridge=vmbr0"
		s.reach(container(" net0: name=eth0,bridge=vmbr0,ip=192.0.2.7/24"))
		notes(vm(cloudInit, nic, " ipconfig0: ip=192.0.2.7/24"), "container dns has the address 192.0.2.7")
		notes(vm(" memory: 2048G"), "more than pve1 has")
		s.reach(vm(cloudInit, "onNewImage: replace", " scsi1: {storage: data, size: 1G}"))
		notes(vm(cloudInit, " ciuser: admin"), "cloud-init starts over")
		notes(vm(cloudInit, ` cicustom: {vendor: {text: "#cloud-config"}}`), "only on a new boot disk")
		notes(vm(cloudInit), "no guest agent tells whether it is mounted")
		s.Do(api.VerbPause, rig.On(web))
		old := s.Status(web).Digest
		notes(vm(cloudInit, "onNewImage: replace"), old.Prefix(12)+" to "+s.AddImage("pve1", "os-1.raw", "other bytes").Prefix(12))
	})
}

func TestADiskIsNotUnpluggedWhileTheGuestAgentShowsItMounted(t *testing.T) {
	for _, slot := range []string{"scsi1", "virtio1"} {
		run(t, func(s site) {
			s.reach(vm(" agent: true", " "+slot+": {storage: data, size: 1G}"))
			root := pvesim.FileSystem{Slot: "scsi0", Path: "/", Type: "ext4"}
			s.Sim.SetFileSystems(100, root, pvesim.FileSystem{Slot: slot, Path: "/srv", Type: "ext4"})
			s.Apply(vm(" agent: true", " onboot: true"))
			s.expect(web, status.DetachPending, "/srv", "unmount it")
			s.has(web, slot, "~vm-100-disk", "onboot", "1")
			s.Sim.SetFileSystems(100, root)
			s.Await(web, status.Converged)
			s.has(web, slot, "")
			s.ran(web, 1)
		})
	}
}

func TestAChangeThatWaitsHoldsBackNoOther(t *testing.T) {
	const data = " virtio1: {storage: data, size: 1G}"
	t.Run("the guest does not let go", func(t *testing.T) {
		run(t, func(s site) {
			s.AddImage("pve1", "os-2.raw", pvesim.WordNoUnplug)
			s.reach(vm(data))
			s.Apply(vm(" onboot: true"))
			s.Until("the other change is made", func() bool { return s.Guest(web).Config["onboot"] == "1" })
		})
	})
	t.Run("it is protected", func(t *testing.T) {
		run(t, func(s site) {
			s.reach(vm(data))
			s.change(web, "protection", "1")
			s.Apply(vm(" onboot: true"))
			s.expect(web, status.Unsupported, "protected")
			s.has(web, "onboot", "1")
		})
	})
}
