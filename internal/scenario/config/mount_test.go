package config

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

const (
	plainData   = " scsi1: {name: pg, storage: data, size: 1G}"
	mountedData = " scsi1: {name: pg, storage: data, size: 1G, mp: /var/lib/postgresql}"
	sharedDisk  = "kind: Disk\nname: shared\nnode: pve1\nstorage: data\nsize: 1G\n"
)

// mounted wants what the running guest was told at its start, as "SERIAL PATH format|keep".
func (s site) mounted(ref string, want ...string) {
	s.T.Helper()
	var got []string
	for _, m := range s.Sim.Mounts(s.Guest(ref).VMID) {
		got = append(got, m.Serial+" "+m.Path+" "+map[bool]string{true: "format", false: "keep"}[m.MayFormat])
	}
	if !slices.Equal(got, want) {
		s.T.Errorf("%s has mounted %q, want %q", ref, got, want)
	}
}

func (s site) restart() {
	s.T.Helper()
	s.Do(api.VerbRestart, rig.On(web))
	s.expect(web, status.Converged)
}

func (s site) plansNotes(documents string, words ...string) {
	s.T.Helper()
	notes := strings.Join(s.Plan(documents)[web].Notes, "\n")
	for _, word := range words {
		if unwanted, negated := strings.CutPrefix(word, "!"); strings.Contains(notes, unwanted) == negated {
			s.T.Errorf("the plan says %q, want %q", notes, word)
		}
	}
}

func TestAVolumeMayBeFormattedOnlyUntilItHasBeenMounted(t *testing.T) {
	for _, policy := range []string{"replace", "recreate"} {
		t.Run(policy, func(t *testing.T) {
			run(t, func(s site) {
				documents := sharedDisk + vm("onNewImage: "+policy, cloudInit, mountedData, " virtio1: {disk: shared, mp: /srv/a b$(x)'}")
				s.reach(documents)
				s.mounted(web, "pg /var/lib/postgresql format", "shared /srv/a b$(x)' format")
				if notes := s.Status(web).Notes; slices.ContainsFunc(notes, func(note string) bool { return strings.Contains(note, "next start") }) {
					s.T.Errorf("status says %q", notes)
				}
				s.Mark(web, "scsi1", "rows")

				s.RestartEmpty()
				s.writesNothing(func() { s.Apply(images + documents) })
				s.AddImage("pve1", "os-2.raw", "version 2")
				s.Until("the rebuild", func() bool { return s.Status(web).File == "os-2.raw" })
				s.expect(web, status.Converged)
				s.mounted(web, "pg /var/lib/postgresql keep", "shared /srv/a b$(x)' keep")
				if s.ran(web, 2); s.Marker(web, "scsi1") != "rows" {
					s.T.Error("the data is gone")
				}
				s.steady(documents)
			})
		})
	}
}

func TestAVolumeThatWeDidNotMakeIsNeverFormatted(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm(cloudInit))
		s.change(web, "scsi1", "data:1")
		s.Settle()
		s.plansNotes(vm(cloudInit, mountedData), "scsi1 was not made blank by us, so it is never formatted")
		s.Apply(vm(cloudInit, mountedData, " scsi2: {storage: data, size: 1G, mp: /srv}"))
		s.expect(web, status.RestartNeeded, "mounts")
		s.restart()
		s.mounted(web, "pg /var/lib/postgresql keep", "scsi2 /srv format")

		// Nor is it once it has become a Disk.
		s.change(web, "scsi3", "data:1")
		volume, _, _ := strings.Cut(s.Guest(web).Config["scsi3"], ",")
		s.AsRoot(http.MethodPut, s.path(web)+"/config", "delete", "scsi3")
		s.Settle()
		s.Converge("kind: Disk\nname: old\nnode: pve1\nvolume: " + volume + "\n" +
			vm("restart: auto", cloudInit, mountedData, " scsi3: {disk: old, mp: /opt/old}"))
		s.mounted(web, "pg /var/lib/postgresql keep", "old /opt/old keep")
	})
}

func TestAnotherVolumeInTheSlotOfOneThatWeMadeIsNeverFormatted(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm(cloudInit, plainData))
		s.change(web, "scsi5", "data:1")
		other, _, _ := strings.Cut(s.Guest(web).Config["scsi5"], ",")
		s.change(web, "delete", "scsi5")
		s.change(web, "scsi1", other)
		s.Settle()
		s.Adopt(vm("restart: auto", cloudInit, mountedData))
		s.expect(web, status.Converged)
		s.mounted(web, "pg /var/lib/postgresql keep")
	})
}

func TestANewMountIsInForceBeforeTheBootDiskIsDiscarded(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("onNewImage: replace", cloudInit, plainData))
		documents := vm("onNewImage: replace", cloudInit, mountedData)
		s.plans(documents, "mounts", status.Restart)
		s.Apply(documents)
		s.AddImage("pve1", "os-2.raw", "version 2")
		s.expect(web, status.RestartNeeded, "before its boot disk is discarded", "pvectl restart vm web")
		if _, err := s.TryDo(api.VerbRebuild, rig.On(web)); err == nil || !strings.Contains(err.Error(), "pvectl restart") {
			s.T.Errorf("a rebuild gave %v", err)
		}
		s.has(web, "cicustom", "")
		s.ran(web, 1)

		s.restart()
		s.ran(web, 3)
		s.mounted(web, "pg /var/lib/postgresql keep")
		if !s.Holds(web, "scsi0", "version 2") {
			s.T.Error("the rebuild did not follow")
		}
	})
}

func TestMountsThatAPersonStartsTheGuestWithAreChecked(t *testing.T) {
	run(t, func(s site) {
		s.AddImage("pve1", "os-2.raw", "sim:no-cloud-init")
		s.reach(vm(cloudInit, plainData))
		s.power(web, "stop")
		s.reach(vm("health: {timeout: 10s}", cloudInit, mountedData))
		s.power(web, "start")
		s.Await(web, status.Unhealthy)
		s.expect(web, status.Unhealthy, "scsi1 to be mounted at /var/lib/postgresql")
	})
}

func TestAGuestThatDoesNotMountItsVolumeIsRolledBack(t *testing.T) {
	for name, test := range map[string]struct{ image, line, said string }{
		"it powers off":        {"sim:no-mount", " agent: false", "cannot mount a volume"},
		"it runs no script":    {"sim:no-cloud-init", " agent: false", "written nothing to that volume"},
		"its agent lists none": {"sim:no-cloud-init", " agent: true", "the guest agent lists only /"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(vm("onNewImage: replace", "health: {timeout: 10s}", cloudInit, mountedData, test.line))
				s.AddImage("pve1", "os-2.raw", test.image)
				s.Await(web, status.RolledBack)
				s.expect(web, status.RolledBack, test.said)
				s.mounted(web, "pg /var/lib/postgresql keep")
			})
		})
	}
}

func TestAGuestThatCannotMountIsNotStartedForEver(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("state: running", cloudInit, mountedData))
		s.power(web, "stop")
		s.Until("the start", func() bool { return s.starts(web) == 2 })
		s.expect(web, status.Converged)

		volume, _, _ := strings.Cut(s.Guest(web).Config["scsi0"], ",")
		s.Must(s.Sim.WriteFile("pve1", volume, []byte("sim:no-mount")))
		s.power(web, "stop")
		s.Await(web, status.Unhealthy)
		time.Sleep(time.Minute)
		if starts := s.starts(web); starts > 4 || s.Guest(web).Running {
			s.T.Errorf("it was started %d times", starts)
		}
	})
}

func TestAMountedVolumeIsNeverUnpluggedOrRelabelledUnderTheGuest(t *testing.T) {
	for name, test := range map[string]struct {
		line string
		want []string
	}{
		"dropped":        {" cores: 1", nil},
		"without mp":     {plainData, nil},
		"another slot":   {" scsi4: {name: pg, storage: data, size: 1G, mp: /var/lib/postgresql}", []string{"pg /var/lib/postgresql keep"}},
		"another serial": {" scsi1: {name: pg, storage: data, size: 1G, mp: /var/lib/postgresql, serial: db}", []string{"db /var/lib/postgresql keep"}},
		"another path":   {" scsi1: {name: pg, storage: data, size: 1G, mp: /srv}", []string{"pg /srv keep"}},
		"another volume": {" scsi1: {name: new, storage: data, size: 1G, mp: /var/lib/postgresql}", []string{"new /var/lib/postgresql format"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(vm(cloudInit, mountedData))
				s.Mark(web, "scsi1", "rows")
				before := s.Guest(web).Config
				s.Apply(vm(cloudInit, test.line))
				s.expect(web, status.RestartNeeded)
				s.has(web, "scsi1", before["scsi1"], "cicustom", before["cicustom"])
				s.nothingPending(web)

				s.restart()
				s.mounted(web, test.want...)
				if !strings.Contains(s.snippet("pve1", "vendor"), "#!/bin/sh") {
					s.T.Error("nothing gives the old path back")
				}
				s.ran(web, 2)
				s.steady(vm(cloudInit, test.line))
				if len(s.Marked("rows")) != 1 {
					s.T.Error("the data is gone")
				}
			})
		})
	}
}

func TestHostKeysStayOnTheVolumeThatHasThem(t *testing.T) {
	run(t, func(s site) {
		const first = " scsi3: {storage: data, size: 1G, mp: /srv/z}"
		s.reach(sharedDisk + vm(cloudInit, " scsi1: {disk: shared, mp: /srv/a}", first))
		s.reach(sharedDisk + vm("restart: auto", cloudInit, " scsi1: {disk: shared, mp: /srv/a}", " scsi2: {name: shared, storage: data, size: 1G, mp: /srv/b}", first))
		s.mounted(web, "scsi3 /srv/z keep", "shared /srv/a keep", "shared_2 /srv/b format")
	})
}

func TestAMountedDiskIsHandedOverAtRestarts(t *testing.T) {
	run(t, func(s site) {
		const user = " scsi1: {disk: shared, mp: /srv}"
		other := func(lines ...string) string {
			return document("VM", "other", append(lines, "restart: auto", cloudInit, bootDisk)...)
		}
		s.reach(sharedDisk + vm(cloudInit, user) + other())
		s.Apply(vm(cloudInit) + other(user))
		s.expect(web, status.RestartNeeded)
		s.expect("vm other", status.DiskUnavailable)
		s.ran("vm other", 1)

		s.restart()
		s.expect("vm other", status.Converged)
		s.mounted(web)
		s.mounted("vm other", "shared /srv keep")
	})
}

func TestTheDocumentsVendorDataStaysBesideTheScript(t *testing.T) {
	run(t, func(s site) {
		guest := func(packages string) string {
			return vm("persist: /etc/letsencrypt", cloudInit, mountedData, ` cicustom: {vendor: {text: "#cloud-config\npackages: [`+packages+`]"}}`)
		}
		s.reach(guest("nginx"))
		s.reach(guest("caddy"))
		if text := s.snippet("pve1", "vendor"); !strings.Contains(text, "packages: [caddy]") || !strings.Contains(text, "persist\t/etc/letsencrypt") {
			s.T.Errorf("the vendor data is:\n%s", text)
		}
		s.ran(web, 1)
	})
}

func TestMpIsRefusedForWhatTheGuestHasInProxmox(t *testing.T) {
	for key, test := range map[string]struct{ value, said string }{
		"ostype":   {"win11", "Windows"},
		"citype":   {"configdrive2", "configdrive2"},
		"cicustom": {"vendor=local:snippets/mine.yaml", "would replace the vendor data"},
	} {
		t.Run(key, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(vm("state: stopped", cloudInit, plainData))
				s.change(web, key, test.value)
				s.refuses(vm("state: stopped", cloudInit, mountedData), "config.scsi1.mp", test.said)
			})
		})
	}
}

func TestANewGuestIsNotStartedWithoutItsScript(t *testing.T) {
	run(t, func(s site) {
		s.AsRoot(http.MethodPut, "/storage/local", "content", "import,iso,vztmpl")
		s.Rescan()
		s.Until("the plan's warning", func() bool {
			return strings.Contains(strings.Join(s.Plan(vm(cloudInit, mountedData))[web].Notes, " "), "it will stay stopped")
		})
		s.Apply(vm(cloudInit, mountedData))
		s.expect(web, status.StorageUnusable, "snippets")
		if s.starts(web) != 0 {
			s.T.Error("it was started")
		}
	})
}

func TestThePlanSaysWhatARebuildKeeps(t *testing.T) {
	run(t, func(s site) {
		const follows = "onNewImage: replace"
		s.plansNotes(vm(follows, "persist: [/etc/letsencrypt]", cloudInit, mountedData),
			"keeps /var/lib/postgresql (scsi1), /etc/letsencrypt and its SSH host keys; it discards the rest", "nothing checks its service", "!nobody")
		s.plansNotes(vm(follows, "health: {tcp: 192.0.2.1:22}", plainData), "keeps no path", "scsi1, but nobody that we know of mounts", "!nothing checks")
		s.plansNotes(sharedDisk+vm(follows, cloudInit, " scsi1: {disk: shared, mp: /srv}"), "keeps /srv (scsi1); it discards", "!host keys")
		s.plansNotes(vm(plainData), "!rebuild")
		if notes := s.Plan(container(follows, " mp0: {storage: data, size: 1G, mp: /srv, backup: true}"))[dns].Notes; !slices.Contains(notes,
			"a rebuild keeps /srv (mp0) and its SSH host keys; it discards the rest of its root") {
			s.T.Errorf("the container's plan says %q", notes)
		}

		s.reach(vm(plainData))
		s.plansNotes(vm(follows, plainData), "keeps no path")
		if reply := s.Do(api.VerbRebuild, rig.On(web)); !strings.Contains(strings.Join(reply.Notes, " "), "sets all that is on its boot disk aside") {
			s.T.Errorf("the reply says %q", reply.Notes)
		}
	})
}

func TestAVMFromAnImageGetsDefaultsThatBoot(t *testing.T) {
	run(t, func(s site) {
		s.plans(vm(cloudInit), "scsihw", status.Live)
		s.reach(vm("restart: auto", cloudInit) + document("VM", "blank", " scsi0: {storage: data, size: 1G}", cloudInit) +
			document("VM", "own", bootDisk, cloudInit, " cpu: host", " scsihw: lsi", " ciupgrade: true"))
		s.has(web, "scsihw", "virtio-scsi-single", "cpu", "x86-64-v2-AES", "ciupgrade", "0")
		s.has("vm blank", "scsihw", "", "cpu", "", "ciupgrade", "")
		s.has("vm own", "scsihw", "lsi", "cpu", "host", "ciupgrade", "1")

		s.reach(vm("restart: auto", cloudInit, " scsihw: virtio-scsi-pci"))
		s.reach(vm("restart: auto", cloudInit))
		s.has(web, "scsihw", "virtio-scsi-single")
	})
}

func TestAnOlderVMStopsUpgradingAtItsNextRebuildOnly(t *testing.T) {
	run(t, func(s site) {
		documents := vm("onNewImage: replace", "health: {timeout: 10s}", cloudInit)
		s.reach(documents)
		s.power(web, "stop")
		s.change(web, "delete", "ciupgrade,scsihw,cpu")
		s.power(web, "start")
		s.Restart()
		s.steady(documents)

		s.AddImage("pve1", "os-2.raw", "sim:hang")
		s.Await(web, status.RolledBack)
		s.has(web, "ciupgrade", "")
		s.AddImage("pve1", "os-3.raw", "version 3")
		s.Await(web, status.Converged)
		s.has(web, "ciupgrade", "0", "scsihw", "", "cpu", "")
		s.Do(api.VerbRollback, rig.On(web))
		s.Settle()
		s.has(web, "ciupgrade", "")
	})
}
