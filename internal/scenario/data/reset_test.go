package data_test

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/setup"
)

// resettable is a guest with its root and its data on ZFS, which can be replicated.
type resettable struct{ ref, document, data string }

var resettables = []resettable{
	{"vm a", vm("a", "^onNewImage: recreate", "^health: {agent: true, timeout: 10s}", "agent: true",
		"scsi0: {image: os, storage: local-zfs, size: 1G}", "scsi1: {storage: local-zfs, size: 1G}"), "scsi1"},
	{ct, container("c", "^onNewImage: recreate", "rootfs: {image: ct, storage: local-zfs, size: 1G}", "mp0: {storage: local-zfs, size: 1G, mp: /x}"), "mp0"},
}

// onEachResettable runs a scenario on a guest with marked data, and an option for a recreation to reset.
func onEachResettable(t *testing.T, scenario func(s site, ref string, g pvesim.Guest)) {
	for _, sub := range resettables {
		t.Run(sub.ref, func(t *testing.T) {
			onNodes(t, 2, func(s site) {
				s.Converge(sub.document)
				s.Mark(sub.ref, sub.data, "x")
				g := s.Guest(sub.ref)
				s.configure(g, "cpuunits", "200")
				scenario(s, sub.ref, g)
				s.has(sub.ref, sub.data, "x")
				s.expect(s.Guest(sub.ref).Volumes[sub.data] == g.Volumes[sub.data], "the data was renamed")
			})
		})
	}
}

// sameOptions checks that a guest's config is as it was, but for its notes.
func (s site) sameOptions(ref string, before pvesim.Guest) {
	s.T.Helper()
	was, is := maps.Clone(before.Config), maps.Clone(s.Guest(ref).Config)
	was["description"], is["description"] = "", ""
	s.expect(maps.Equal(was, is), "the config was\n%v, and is\n%v", was, is)
}

func TestARecreationKeepsWhatADestroyWouldLose(t *testing.T) {
	onEachResettable(t, func(s site, ref string, g pvesim.Guest) {
		s.Must(s.Sim.AddFirewallRule(g.VMID))
		s.AsRoot(http.MethodPut, "/access/acl", "path", "/vms/100", "users", "root@pam", "roles", "PVEAuditor")
		s.snapshot(g)
		s.Must(s.Sim.AddReplication(g.VMID, "pve2"))
		s.Must(s.Sim.AddToHA(g.VMID, "started"))
		s.AsRoot(http.MethodPut, "/cluster/ha/resources/100", "max_restart", "7")
		s.configure(g, "protection", "1")
		belongings := func() (all []string) {
			for path, word := range map[string]string{
				pathOf(g) + "/firewall/rules": "action", "/access/acl": "/vms/100", "/cluster/replication": "100-", "/cluster/ha/resources": `"max_restart":7`,
				pathOf(g) + "/snapshot/before/config": "cpuunits",
			} {
				reply, err := s.Sim.Do(http.MethodGet, path)
				s.Must(err)
				s.says(string(reply), word)
				all = append(all, digests.ReplaceAllString(string(reply), ""))
			}
			return slices.Sorted(slices.Values(all))
		}
		before := belongings()

		s.release(2, "")
		s.is(ref, status.Converged)
		s.runs(ref, 2)
		s.lacks(ref, "cpuunits")
		s.expect(s.Guest(ref).Config["protection"] == "1", "its protection is gone")
		s.expect(slices.Equal(belongings(), before), "it had\n%v, and has\n%v", before, belongings())
	})
}

var digests = regexp.MustCompile(`"digest":"\w+"`)

func TestARecreationIsRefusedForWhatAnUndoCouldNotPutBack(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", "ide2: {cloudinit: data}") + container("c"))
		for _, c := range []struct{ ref, key, text, cause string }{
			{"vm a", "args", "-no-hpet", "only root@pam"},
			{"vm a", "arch", "x86_64", "only root@pam"},
			{"vm a", "scsi5", "/dev/sdb", "only root@pam"},
			{"vm a", "cipassword", "sesame", "cannot be read back"},
			{ct, "dev0", "/dev/net/tun", "only root@pam"},
			{ct, "features", "fuse=1", "only root@pam"},
		} {
			vmid := s.Guest(c.ref).VMID
			s.Must(s.Sim.Edit(vmid, map[string]string{c.key: c.text}))
			s.declines(api.VerbRebuild, recreate(c.ref), c.cause, c.key, "replace only its boot disk")
			s.Must(s.Sim.Edit(vmid, map[string]string{c.key: ""}))
		}
	})
}

func TestARecreationKeepsTheRootOnlyOptionsThatItsDocumentNames(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a"))
		s.Must(s.Sim.Edit(100, map[string]string{"args": "-no-hpet", "cpuunits": "200"}))
		s.Converge(vm("a", "args: -no-hpet"))
		s.do(api.VerbRebuild, recreate("vm a"))
		s.lacks("vm a", "cpuunits")
		s.says(s.Guest("vm a").Config["args"], "-no-hpet")
	})
}

func TestARecreationWhoseUndoMightNotFitInTheNotesDoesNotBegin(t *testing.T) {
	onEachResettable(t, func(s site, ref string, g pvesim.Guest) {
		notes := func(length int) {
			s.configure(g, "description", strings.Repeat("n", length)+"\n"+g.Config["description"])
			s.Settle()
		}
		notes(6000)
		s.staysUp(ref, func() {
			s.release(2, pvesim.WordCrash)
			s.is(ref, status.Unsupported, "shorten its notes")
		})
		notes(4000)
		s.is(ref, status.RolledBack)
		s.runs(ref, 1)
	})
}

func TestAGuestIsNotStoppedForAResetThatTheTokenMayNotMake(t *testing.T) {
	onEachResettable(t, func(s site, ref string, _ pvesim.Guest) {
		const missing = "VM.Config.CPU"
		others := slices.DeleteFunc(setup.Needs(9, orchestrator.DefaultPool, nil)[0].Privileges, func(p string) bool { return p == missing })
		s.Must(s.Sim.Grant(rig.User, "/vms/100", others...))
		s.staysUp(ref, func() {
			s.release(2, "")
			s.is(ref, status.Forbidden, missing)
		})
		s.Sim.Revoke(rig.User, "/vms/100")
		s.is(ref, status.Converged)
		s.lacks(ref, "cpuunits")
	})
}

func TestAResetThatProxmoxRefusesTurnsBack(t *testing.T) {
	onEachResettable(t, func(s site, ref string, _ pvesim.Guest) {
		before := s.Guest(ref)
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if strings.Contains(request.Params.Get("delete"), "cpuunits") {
				return pvesim.Failure(http.StatusForbidden, "Permission check failed (/vms/100, VM.Config.CPU)")
			}
			return next()
		})
		s.release(2, "")
		s.is(ref, status.StepFailed, "VM.Config.CPU")
		s.runs(ref, 1)
		s.sameOptions(ref, before)
	})
}

func TestAnOptionThatProxmoxWillNotTakeBackDoesNotKeepTheGuestDown(t *testing.T) {
	run(t, func(s site) {
		const iso = "local:iso/tools.iso"
		s.Converge(resettables[0].document)
		s.AddFile("pve1", iso, []byte("tools"))
		s.Must(s.Sim.Edit(100, map[string]string{"sata0": iso + ",media=cdrom", "cpuunits": "200", "boot": "order=scsi0;sata0"}))
		s.RemoveFile("pve1", iso)
		s.release(2, pvesim.WordNoAgent)
		s.is("vm a", status.RolledBack, "sata0 could not be put back")
		s.runs("vm a", 1)
		s.says(s.Guest("vm a").Config["cpuunits"], "200")
	})
}

func TestABootOrderThatProxmoxWillNotTakeBackIsNamedAndDoesNotKeepTheGuestDown(t *testing.T) {
	for order, byHand := range map[string]map[string]string{
		"order=sata0;scsi0": {"boot": "order=sata0;scsi0", "sata0": "none,media=cdrom"},
		"cdn":               {"boot": "cdn", "bootdisk": "scsi0"},
	} {
		t.Run(order, func(t *testing.T) {
			run(t, func(s site) {
				s.Converge(resettables[0].document)
				s.Must(s.Sim.Edit(100, byHand))
				s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if request.Params.Get("boot") == order {
						return pvesim.Failure(http.StatusInternalServerError, "unable to write")
					}
					return next()
				})
				s.release(2, pvesim.WordNoAgent)
				s.is("vm a", status.RolledBack, "its boot order (boot: "+order, "could not be set again", "unable to write")
				s.runs("vm a", 1)
			})
		})
	}
}

func TestARecreationResetsAnOptionWhoseChangeIsPending(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", "vga: {type: std}"))
		s.Must(s.Sim.Edit(100, map[string]string{"vga": "std,memory=32"}))
		s.Apply(vm("a", "vga: {type: qxl}"))
		s.is("vm a", status.RestartNeeded)
		s.do(api.VerbRebuild, recreate("vm a"))
		s.is("vm a", status.Converged)
		s.expect(s.Guest("vm a").Config["vga"] == "qxl", "vga is %s", s.Guest("vm a").Config["vga"])
	})
}

func TestARecreationWaitsForSomeoneElsesPendingChange(t *testing.T) {
	run(t, func(s site) {
		s.Converge(resettables[0].document)
		s.configure(s.Guest("vm a"), "sockets", "2")
		s.staysUp("vm a", func() {
			s.release(2, "")
			s.is("vm a", status.PendingChanges, "sockets")
		})
	})
}

func TestAnOptionThatIsChangedDuringARecreationIsLeftAlone(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a"))
		s.Must(s.Sim.Edit(100, map[string]string{"sata0": "none,media=cdrom", "cpuunits": "200"}))
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if strings.HasSuffix(request.Path, "/status/shutdown") {
				s.Must(s.Sim.Edit(100, map[string]string{"cpuunits": "300"}))
			}
			return next()
		})
		s.do(api.VerbRebuild, recreate("vm a"))
		s.lacks("vm a", "sata0")
		s.says(s.Guest("vm a").Config["cpuunits"], "300")
	})
}

func TestAVMWithNoImageIsResetOnItsOwnDisk(t *testing.T) {
	for boot, failures := range map[string][]bool{"order=scsi0;net3": {false, true}, "c": {false, true}, "order=net3": {false}} {
		for _, fails := range failures {
			t.Run(fmt.Sprint(boot, " fails ", fails), func(t *testing.T) {
				run(t, func(s site) {
					s.Must(s.Sim.Seed(pvesim.Seed{VMID: 100, Running: true, Volumes: true, Data: "installed", Config: "name: a\nagent: 1\ncpuunits: 200\nboot: " + boot +
						"\nbootdisk: scsi0\nnet3: virtio=BC:24:11:00:00:01,bridge=vmbr0\nscsi0: data:100/vm-100-disk-0.raw,size=1G\n"}))
					lines := []string{"^vmid: 100", "^health: {agent: true, timeout: 10s}", "agent: true", "scsi0: {storage: data, size: 1G}"}
					s.Adopt(vm("a", lines...))
					s.is("vm a", status.Converged)
					before := s.Guest("vm a")
					s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
						if now, _ := s.Sim.Guest(100); fails && strings.HasSuffix(request.Path, "/status/start") && now.Config["cpuunits"] == "" {
							return pvesim.Failure(500, "start failed: QEMU exited with code 1")
						}
						return next()
					})
					s.do(api.VerbRebuild, recreate("vm a"))
					if fails {
						s.is("vm a", status.RolledBack, "the recreation was undone")
						s.sameOptions("vm a", before)
					} else {
						s.is("vm a", status.Converged)
						s.lacks("vm a", "cpuunits", "net3")
						config := s.Guest("vm a").Config
						s.expect(config["boot"] == "order=scsi0" || (boot == "c" && config["bootdisk"] == "scsi0"), "it would not boot: %v", config)
					}
					after := s.Guest("vm a")
					s.expect(after.Running && after.Volumes["scsi0"] == before.Volumes["scsi0"] && s.Holds("vm a", "scsi0", "installed"), "it is %+v", after)
				})
			})
		}
	}
}
