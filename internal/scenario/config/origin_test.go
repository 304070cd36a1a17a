package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
)

func TestClonesComeFromATemplateOfTheSameApply(t *testing.T) {
	runOn(t, pvesim.Options{Nodes: 2, TaskTime: 200 * time.Millisecond}, func(s site) {
		documents := document("VM", "base", "vmid: 9000", "state: template", bootDisk, cloudInit, nic, " cores: 2") +
			document("VM", "linked", "create: {clone: 9000}") +
			document("VM", "full", "create: {clone: 9000, full: true}", " scsi0: {storage: data, size: 2G}", " cores: 4", " ciuser: admin") +
			document("VM", "moved", "create: {clone: 9000, storage: fast}", " scsi1: {storage: data, size: 1G}") +
			document("VM", "far", "node: pve2", "create: {clone: 9000}")
		s.reach(documents)
		s.has("vm base", "template", "1", "scsi0", "~base-9000")
		s.has("vm linked", "scsi0", "~base-9000", "cores", "2", "name", "linked")
		s.has("vm full", "scsi0", "~size=2G", "cores", "4", "ciuser", "admin")
		s.has("vm moved", "scsi0", "~fast:", "scsi1", "~data:")
		for _, ref := range []string{"vm full", "vm moved", "vm far"} {
			s.lacks(ref, "scsi0", "base-9000")
			if !s.Holds(ref, "scsi0", "version 1") {
				s.T.Errorf("%s is no copy of the template", ref)
			}
			s.ran(ref, 1)
		}
		if node := s.Guest("vm far").Node; node != "pve2" || s.starts("vm base") > 0 {
			s.T.Errorf("far is on %s, and the template was started %d times", node, s.starts("vm base"))
		}

		s.writesNothing(func() {
			s.Converge(strings.Replace(documents, "full: true", "full: false", 1))
			s.AddImage("pve1", "os-2.raw", "version 2")
		})
		s.refuses(document("VM", "web", "node: pve2", "create: {clone: 9000, full: false}"), "create.full", "pve1")
		s.refuses(document("VM", "base", "state: running", bootDisk), "state", "template")
	})
}

func TestACloneWaitsForItsSourceAndNeverChangesIt(t *testing.T) {
	run(t, func(s site) {
		documents := document("VM", "web", "create: {clone: 500}", "onNewImage: replace", bootDisk)
		s.Apply(documents)
		s.expect(web, status.Unsupported, "500")
		s.Must(s.Sim.Seed(pvesim.Seed{VMID: 500, Config: stranger + "scsi0: data:500/vm-500-disk-0.raw,size=1G\n", Volumes: true, Data: "installed"}))
		untouched := s.watch(500)
		s.Await(web, status.Converged)
		s.AddImage("pve1", "os-2.raw", "version 2")
		s.expect(web, status.RebuildNeeded, "pvectl rebuild vm web")
		if !s.Holds(web, "scsi0", "installed") {
			s.T.Error("a cloned system was taken for a disposable one")
		}
		untouched()

		s.Apply(document("VM", "linked", "create: {clone: 500, full: false}"))
		s.expect("vm linked", status.Unsupported, "needs a template")
	})
}

func TestContainersAreClonedToo(t *testing.T) {
	runOn(t, pvesim.Options{Storages: pvesim.BlockStorages()}, func(s site) {
		template := func(vmid int, storage string) string {
			return document("Container", storage, fmt.Sprint("vmid: ", vmid), "state: template", " rootfs: {image: root, size: 1G, storage: "+storage+"}")
		}
		s.reach(template(9000, "local-zfs") + template(9001, "data") +
			document("Container", "linked", "create: {clone: 9000}") +
			document("Container", "moved", "create: {clone: 9000, storage: fast}", " rootfs: {storage: fast, size: 2G}", " memory: 1G") +
			document("Container", "from-a-folder", "create: {clone: 9001}"))
		s.has("container linked", "rootfs", "~basevol-9000", "hostname", "linked")
		s.has("container moved", "rootfs", "~fast:", "rootfs", "~size=2G", "memory", "1024")
		s.lacks("container from-a-folder", "rootfs", "base")
		s.ran("container moved", 1)
	})
}

func TestAContainerIsRestoredFromABackup(t *testing.T) {
	run(t, func(s site) {
		const mount = " mp0: {storage: data, size: 1G, mp: /srv, backup: true}"
		s.reach(container(mount, " net0: name=eth0,bridge=vmbr0", " cores: 3"))
		s.Mark(dns, "mp0", "zones")
		backup, err := s.Sim.Backup(s.Guest(dns).VMID)
		s.Must(err)
		untouched := s.watch(s.Guest(dns).VMID)

		const ref = "container copy"
		s.reach(document("Container", "copy", "create: {restore: "+backup+", storage: data, unique: true}", mount, " memory: 1G"))
		s.has(ref, "hostname", "copy", "cores", "3", "memory", "1024", "unprivileged", "1")
		if s.Marker(ref, "mp0") != "zones" || s.Guest(ref).Config["net0"] == s.Guest(dns).Config["net0"] {
			s.T.Errorf("the copy is %+v", s.Guest(ref))
		}
		s.ran(ref, 1)
		untouched()
	})
}

func TestARunningGuestBecomesATemplateAndItsOptionsStayManaged(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		s.reach(vm("state: template", " cores: 2"))
		s.reach(vm("state: template", " cores: 4"))
		s.has(web, "template", "1", "cores", "4")
	})
}

func TestThePoolIsKeptOnlyWhileTheDocumentNamesOne(t *testing.T) {
	run(t, func(s site) {
		in := func(want string) {
			s.T.Helper()
			s.expect(web, status.Converged)
			if got := s.Guest(web).Pool; got != want {
				s.T.Errorf("it is in pool %q, want %q", got, want)
			}
		}
		s.Must(s.Sim.AddPool("prod"))
		s.Must(s.Sim.AddPool("test"))
		s.reach(vm("pool: prod"))
		in("prod")
		s.reach(vm("pool: test"))
		s.Must(s.Sim.MoveToPool("prod", s.Guest(web).VMID))
		in("test")
		s.reach(vm())
		in("")
		s.Must(s.Sim.MoveToPool("prod", s.Guest(web).VMID))
		in("prod")

		s.Apply(vm("pool: typo"))
		s.expect(web, status.Unsupported, "no pool typo")
	})
}

func (s site) isInHA(want string) {
	s.T.Helper()
	resources, err := s.Sim.Client.HAResources(s.T.Context())
	s.Must(err)
	got := ""
	for _, resource := range resources {
		if resource.VMID == s.Guest(web).VMID {
			got = strings.TrimSpace(string(resource.State) + " " + resource.Group)
		}
	}
	if got != want {
		s.T.Errorf("HA has it as %q, want %q", got, want)
	}
}

func TestHAFollowsTheDocumentOnBothReleases(t *testing.T) {
	for _, release := range []pvesim.Release{pvesim.Release8, pvesim.Release9} {
		t.Run(string(release), func(t *testing.T) {
			runOn(t, pvesim.Options{Release: release, Nodes: 2}, func(s site) {
				for i, group := range []string{"rack-a", "rack-b"} {
					s.seed(pvesim.Seed{VMID: 500 + i, Config: "cores: 1\n"})
					s.Must(s.Sim.AddToHA(500+i, "stopped"))
					s.Must(s.Sim.AddHAGroup(group, "pve1,pve2", 500+i))
				}
				guest := func(lines ...string) string {
					return document("VM", "web", append(lines, " scsi0: {image: os, storage: pve-shared, size: 1G}")...)
				}
				s.reach(guest("ha: {group: rack-a}"))
				s.isInHA("started rack-a")
				s.reach(guest("ha: {group: rack-b}", "restart: auto", " cores: 2"))
				s.isInHA("started rack-b")
				s.ran(web, 2)

				s.reach(guest("ha: {}", "state: stopped"))
				s.isInHA("stopped")
				s.reach(guest("ha: {}", "state: running"))
				s.isInHA("started")
				s.reach(guest())
				s.isInHA("")
				s.ran(web, 3)

				s.Apply(guest("ha: {group: typo}"))
				s.expect(web, status.StepFailed, "typo", "ha-manager")
			})
		})
	}
}

func TestANewGuestThatHAIsToKeepStoppedIsNeverStarted(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("ha: {state: stopped}"))
		s.isInHA("stopped")
		if s.starts(web) > 0 {
			s.T.Error("it was started")
		}
	})
}

func TestAGuestMovesWithItsDocumentAndIsFollowedOtherwise(t *testing.T) {
	runOn(t, pvesim.Options{Nodes: 2}, func(s site) {
		on := func(want string) {
			s.T.Helper()
			s.expect(web, status.Converged)
			if got := s.Guest(web).Node; got != want {
				s.T.Errorf("it is on %s, want %s", got, want)
			}
		}
		s.reach(vm())
		s.reach(vm("node: pve2"))
		on("pve2")
		s.Must(s.Sim.Migrate(s.Guest(web).VMID, "pve1"))
		on("pve1")
		s.steady(vm("node: pve2"))
		s.refuses(vm("node: pve9"), "node", "pve9")
	})
}

func TestWhatCannotBeMadeWaitsBeforeAnythingIsAllocated(t *testing.T) {
	run(t, func(s site) {
		s.Sim.SetFree("pve1", "fast", 1000<<20)
		s.AddFile("pve1", "local:import/big-1.raw", append(append(make([]byte, 510), 0x55, 0xaa), make([]byte, 2<<20-512)...))
		s.Apply("kind: Image\nname: big\nmatch: big-*.raw\n")
		time.Sleep(10 * time.Second)
		s.writesNothing(func() {
			for _, mistake := range []struct {
				line   string
				reason status.Reason
				word   string
			}{
				{" scsi0: {image: big, storage: data, size: 1M}", status.SizeMismatch, "2M"},
				{" scsi0: {image: os, storage: typo, size: 1G}", status.StorageUnusable, "typo"},
				{" scsi0: {image: os, storage: local, size: 1G}", status.StorageUnusable, "images"},
				{" scsi0: {image: os, storage: fast, size: 2G}", status.StorageUnusable, "free space"},
				{bootDisk + "\n scsi1: {storage: fast, size: 600M}\n scsi2: {storage: fast, size: 600M}", status.StorageUnusable, "free space"},
				{" scsi0: {image: root, storage: data}", status.ImageRejected, "container template"},
				{" scsi0: {image: later, storage: data}", status.ImageMissing, "later"},
			} {
				s.Apply(document("VM", "web", mistake.line))
				s.expect(web, mistake.reason, mistake.word)
			}
		})
		s.Apply("kind: Image\nname: later\nmatch: later-*.raw\n")
		s.AddImage("pve1", "later-1.raw", "at last")
		s.expect(web, status.Converged)
	})
}

func TestThePlanForANewGuestListsAllThatItGets(t *testing.T) {
	run(t, func(s site) {
		documents := vm("pool: prod", "ha: {}", "extra: {warp: 9}", cloudInit, " cipassword: secret", " cicustom: {meta: {text: x}}", " cores: 2")
		if action := s.Plan(documents)[web].Action; action != api.PlanCreate {
			s.T.Errorf("the plan is to %s", action)
		}
		for _, field := range []string{"pool", "ha", "warp", "ide0", "cipassword", "cicustom.meta", "cores", "scsi0"} {
			s.plans(documents, field, status.Live)
		}
	})
}
