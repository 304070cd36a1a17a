package config

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// A guest is not Ready while we know better.

func TestAGuestThatTheTokenMayNoLongerReadIsNotReady(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		s.Must(s.Sim.Deny(rig.User, "/vms/100"))
		s.Patience = 3 * time.Minute
		s.Await(web, status.Forbidden)
		s.AsRoot(http.MethodPut, "/access/acl", "path", "/vms/100", "users", rig.User, "roles", "NoAccess", "delete", "1")
		s.Await(web, status.Converged)
	})
}

func TestAContainerWhoseFileSystemDidNotGrowIsNotReady(t *testing.T) {
	run(t, func(s site) {
		sized := func(size string) string { return container(" mp0: {storage: data, mp: /srv, size: " + size + "}") }
		s.reach(sized("1G"))
		s.Sim.NextTask("resize", pvesim.Fate{FileSystemFails: true})
		s.Apply(sized("2G"))
		s.expect(dns, status.SizeMismatch, "failed to grow its file system")
		s.Do(api.VerbRetry, rig.On(dns))
		s.expect(dns, status.Converged)
		s.Sim.NextTask("resize", pvesim.Fate{FileSystemFails: true})
		s.Apply(sized("3G"))
		s.expect(dns, status.SizeMismatch, "raise its size")
		s.reach(sized("4G"))
	})
}

func TestEachFileSystemThatDidNotGrowIsRemembered(t *testing.T) {
	run(t, func(s site) {
		sized := func(first, second string) string {
			return container(" mp0: {storage: data, mp: /srv, size: "+first+"}", " mp1: {storage: data, mp: /opt, size: "+second+"}")
		}
		s.reach(sized("1G", "1G"))
		s.Sim.NextTask("resize", pvesim.Fate{FileSystemFails: true})
		s.Sim.NextTask("resize", pvesim.Fate{FileSystemFails: true})
		s.Apply(sized("2G", "2G"))
		s.expect(dns, status.SizeMismatch, "failed to grow its file system")
		s.Apply(sized("2G", "3G"))
		s.expect(dns, status.SizeMismatch, "grew mp0")
		s.reach(sized("3G", "3G"))
	})
}

func TestAVolumeThatGrewWithoutItsConfigIsSentToARescan(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm(" scsi1: {storage: data, size: 1G}"))
		s.Must(s.Sim.GrowVolume(100, "scsi1", 2<<30))
		s.Apply(vm(" scsi1: {storage: data, size: 2G}"))
		if next := s.Await(web, status.RootNeeded).Next; !strings.HasSuffix(next, "qm rescan --vmid 100") {
			t.Errorf("next: %s", next)
		}
		s.Must(s.Sim.Rescan(100))
		s.Await(web, status.Converged)
	})
}

func TestATemplateWhoseDiskWasNotConvertedIsNotReady(t *testing.T) {
	for _, storage := range []string{"data", "local-lvm"} {
		runOn(t, pvesim.Options{Storages: pvesim.BlockStorages()}, func(s site) {
			s.Sim.NextTask("qmtemplate", pvesim.StorageBusy)
			s.Apply(document("VM", "web", "state: template", " scsi0: {image: os, size: 1G, linked: false, storage: "+storage+"}"))
			s.Await(web, status.RootNeeded)
			s.expect(web, status.RootNeeded, "qm template 100 --disk scsi0")
			s.AsRoot(http.MethodPost, s.path(web)+"/template", "disk", "scsi0")
			s.Await(web, status.Converged)
		})
	}
}

func TestAPasswordThatIsSentAgainLeavesTheInstanceAsItIs(t *testing.T) {
	run(t, func(s site) {
		documents := images + vm(cloudInit, " cipassword: first")
		s.reach(documents)
		s.RestartEmpty()
		s.Converge(documents)
		if hashes := s.passwordsSent(); len(hashes) != 2 || hashes[0] != hashes[1] || !isHashOf(hashes[0], "first") {
			t.Errorf("sent %q", hashes)
		}
	})
}
