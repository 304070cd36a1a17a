package data_test

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestANewTemplateSwapsOnlyTheRoot(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		s.AddSecret("root", "first password")
		s.withMarkedNames(ct, container("c", "^onNewImage: replace", "^create: {password: {secret: root}, ssh-public-keys: "+key+"}", "protection: true",
			"net0: name=eth0,bridge=vmbr0", "rootfs: {image: ct, storage: "+storage+", size: 1G, acl: true}", "mp0: {storage: "+storage+", size: 1G, mp: /x}"), "mp0", "x")
		s.Must(s.Sim.Edit(s.Guest(ct).VMID, map[string]string{"mp1": "/srv/media,mp=/media", "dev0": "/dev/net/tun", "features": "keyctl=1,fuse=1", "hookscript": ""}))
		s.Mark(ct, "rootfs", "first root")
		before := s.Guest(ct)
		isAsBefore := func() {
			s.T.Helper()
			for _, key := range []string{"mp0", "mp1", "dev0", "features", "net0", "protection", "hostname", "unprivileged"} {
				s.expect(s.Guest(ct).Config[key] == before.Config[key], "%s was %s, and is %s", key, before.Config[key], s.Guest(ct).Config[key])
			}
			s.says(s.Guest(ct).Config["rootfs"], storage+":", "acl=1", "size=1G")
			s.has(ct, "mp0", "x")
			s.noOrphans()
		}

		s.AddSecret("root", "second password")
		s.release(2, "")
		s.is(ct, status.Converged)
		s.runs(ct, 2)
		isAsBefore()
		login := s.Sim.ContainerLogin(before.VMID)
		s.expect(login.Password == "second password" && strings.TrimSpace(login.SSHPublicKeys) == key, "the login is %+v", login)
		s.expect(len(s.Sim.Downtimes(before.VMID)) == 1, "it was down %v", s.Sim.Downtimes(before.VMID))

		s.release(3, pvesim.WordCrash)
		s.is(ct, status.RolledBack)
		s.runs(ct, 2)
		isAsBefore()

		s.do(api.VerbRollback, rig.On(ct))
		s.has(ct, "rootfs", "first root")
		s.runs(ct, 1)
		isAsBefore()
	})
}

func TestWhatOnlyRootMaySetIsNamedWithItsCommand(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("c"))
		c := s.Guest(ct)
		var lines []string
		for _, setting := range [][2]string{{"mp0", "/srv/media,mp=/media"}, {"dev0", "/dev/net/tun"}, {"features", "fuse=1"}} {
			lines = append(lines, setting[0]+": "+setting[1])
			s.Apply(container("c", lines...))
			s.is(ct, status.RootNeeded, fmt.Sprintf("as root on pve1, run: pct set %d --%s %s", c.VMID, setting[0], setting[1]))
			s.configure(c, setting[0], setting[1])
			s.Settle()
		}
		s.Do(api.VerbRestart, rig.On(ct))
		s.is(ct, status.Converged)
		s.do(api.VerbRebuild, recreate(ct))
		s.is(ct, status.Converged)

		// A token could take a bind mount out, and never put it back.
		s.writesNothing(func() { s.Apply(container("c", "mp1: /srv/media,mp=/media", lines[1], lines[2])) })
		s.is(ct, status.RootNeeded, "pct set", "--mp1 /srv/media,mp=/media")
		s.Apply(container("c", "mp0: /srv/films,mp=/media", lines[1], lines[2]))
		s.is(ct, status.RootNeeded, "--mp0 /srv/films,mp=/media")
		s.expect(len(s.Guest(ct).Deletes) == 0, "the removal of %v is pending", s.Guest(ct).Deletes)
	})
}

func TestACreateOnlyChangeWaitsForARecreationThatKeepsTheVolumes(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		lines := []string{
			"^create: {password: sesame}", "^onNewImage: recreate", "net0: name=eth0,bridge=vmbr0",
			"rootfs: {image: ct, storage: " + storage + ", size: 1G}", "mp0: {storage: " + storage + ", size: 1G, mp: /x, backup: true}",
		}
		s.withMarkedNames(ct, container("c", lines...), "mp0", "x")
		before := s.Guest(ct)
		s.staysUp(ct, func() {
			s.Apply(container("c", append(lines, "unprivileged: false")...))
			s.is(ct, status.RecreateNeeded, "pvectl rebuild container c --recreate")
		})
		isAsBefore := func(version int) {
			s.T.Helper()
			after := s.Guest(ct)
			s.expect(after.VMID == before.VMID && after.Config["net0"] == before.Config["net0"] && after.Config["unprivileged"] != "1", "it is %+v", after)
			s.expect(s.Sim.ContainerLogin(after.VMID).Password == "sesame", "the password was not set again")
			s.says(after.Config["mp0"], "mp=/x", "backup=1")
			s.has(ct, "mp0", "x")
			s.runs(ct, version)
			s.noOrphans()
		}
		s.says(strings.Join(s.Do(api.VerbRebuild, recreate(ct)).Notes, "\n"), "owners of the files")
		s.is(ct, status.Converged)
		isAsBefore(1)

		s.release(2, pvesim.WordCrash)
		s.is(ct, status.RolledBack)
		isAsBefore(1)
	})
}

func TestBadInputLeavesAContainerServing(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("c", "^onNewImage: replace", named("mp0", "x")))
		c := s.Guest(ct)
		s.staysUp(ct, func() {
			s.refuses(container("c", "mp0: {name: x, storage: local-lvm, size: 0.5G, mp: /x}"), "never shrinks")
			s.refuses(container("c", "rootfs: {image: ct, storage: local-lvm, size: 900000K}", named("mp0", "x")), "never shrinks")
			s.refuses(container("c", "mp0: {name: x, storage: local-lvm, size: 1G, mp: /x/../etc}"), "mp")
			s.refuses(container("c", "mp0: {name: x, storage: local-lvm, size: 1G, mp: /x, quota: true}"), "quota", "unprivileged")
			s.refuses(container("new", "rootfs: {image: ct, storage: data, size: 1G, quota: true}"), "config.rootfs.quota")
			for _, line := range []string{"lock: backup", "force: true", "unused0: data:100/vm-100-disk-9.raw"} {
				name, _, _ := strings.Cut(line, ":")
				s.refuses(container("c", named("mp0", "x"), line), "config."+name)
			}

			const tries = 20
			for range tries {
				s.Sim.NextTask("vzcreate", pvesim.Fate{Error: "command 'tar' failed: exit code 2"})
			}
			s.release(2, "")
			s.says(s.Await(ct, status.StepFailed).Message, "tar")
		})
		s.expect(len(s.Sim.Guests()) == 1 && s.Guest(ct).Config["rootfs"] == c.Config["rootfs"], "the guests are %+v", s.Sim.Guests())
	})
}

func TestAHandMadeContainerIsAdoptedAndNotRebuiltUntilAsked(t *testing.T) {
	run(t, func(s site) {
		config := func(vmid int, more string) string {
			return fmt.Sprintf("hostname: c%[1]d\nostype: debian\narch: amd64\nunprivileged: 1\nrootfs: data:%[1]d/vm-%[1]d-disk-0.raw,size=1G\n"+
				"mp0: data:%[1]d/vm-%[1]d-disk-1.raw,mp=/x,size=1G\n%s", vmid, more)
		}
		s.Must(s.Sim.Seed(
			pvesim.Seed{VMID: 200, Container: true, Running: true, Volumes: true, Config: config(200, "")},
			pvesim.Seed{VMID: 201, Container: true, Running: true, Volumes: true, Config: config(201, "lxc.idmap: u 0 200000 65536\n")},
		))
		exported, err := rig.Call[api.DocumentsReply](s.Rig, api.VerbExport, api.ExportRequest{VMIDs: []int{200, 201}})
		s.Must(err)
		writes := s.Writes()
		s.Adopt(exported.YAML)
		s.is("container c200", status.Converged)
		s.expect(len(writes()) == 2, "adopting wrote %q", writes())

		follows := func(vmid int) string {
			return container(fmt.Sprint("c", vmid), fmt.Sprint("^vmid: ", vmid), "^onNewImage: replace", "rootfs: {image: ct, storage: data, size: 1G}", "mp0: {storage: data, size: 1G, mp: /x}")
		}
		s.markAll("container c200", "rootfs", "mp0")
		s.staysUp("container c200", func() {
			s.Converge(follows(200) + follows(201))
			s.release(2, "")
			s.is("container c200", status.RebuildNeeded)
		})
		s.expect(s.Status("container c200").Digest == "", "its image is not shown as unknown")
		s.declines(api.VerbRebuild, rig.On("container c201"), "idmap")

		s.do(api.VerbRebuild, rig.On("container c200"))
		s.runs("container c200", 2)
		s.has("container c200", "mp0", "mp0")
		s.do(api.VerbDelete, keepData("container c200"))
		s.expect(s.detached()["the original boot disk"] == s.only("rootfs").VolID && s.detached()["mp0"] == s.only("mp0").VolID, "detached: %v", s.detached())

		// Here the root itself is data.
		s.markAll("container c201", "rootfs")
		s.do(api.VerbDelete, keepData("container c201"))
		s.expect(!s.Has("container c201") && len(s.Marked("rootfs")) == 2, "the roots are %v", s.Marked("rootfs"))
		s.noOrphans()
	})
}

func TestAContainerIsMadeFromACloneOrABackup(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames(ct, container("c", "^state: stopped", "net0: name=eth0,bridge=vmbr0", named("mp0", "x")), "mp0", "x")
		c := s.Guest(ct)
		archive, err := s.Sim.Backup(c.VMID)
		s.Must(err)
		s.Must(s.Sim.Grant(rig.User, "/storage/local", "Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit"))
		s.Converge(container("c", "^state: template", "net0: name=eth0,bridge=vmbr0", named("mp0", "x")))

		made := func(name, create string) string {
			return guest("Container", name, []string{"^create: " + create, "cores: 2"})
		}
		s.Converge(made("linked", fmt.Sprintf("{clone: %d}", c.VMID)) + made("full", fmt.Sprintf("{clone: %d, full: true, storage: fast, bwlimit: 1000000}", c.VMID)) +
			made("restored", "{restore: "+archive+", unique: true, storage: data}"))
		for name, storage := range map[string]string{"linked": "local-lvm:", "full": "fast:", "restored": "data:"} {
			ref := "container " + name
			s.has(ref, "mp0", "x")
			s.runs(ref, 1)
			s.says(s.Guest(ref).Volumes["mp0"], storage)
			s.expect(s.Guest(ref).Config["net0"] != c.Config["net0"] && s.Guest(ref).Name == name, "%s is %+v", ref, s.Guest(ref))
			s.declines(api.VerbDelete, rig.On(ref), "rootfs", "mp0")
		}
	})
}

func TestACloneOfARunningContainerWaitsUntilThatStops(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("c"))
		s.writesNothing(func() {
			s.Apply(fmt.Sprintf("{kind: Container, name: copy, node: pve1, create: {clone: %d}}", s.Guest(ct).VMID))
		})
		s.is("container copy", status.Unsupported, "while it runs", "stop it")
		s.stop(s.Guest(ct))
		s.is("container copy", status.Converged)
	})
}

func TestARecreationDoesNotWarnOfOptionsThatProxmoxWrote(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("c"))
		notes := strings.Join(s.do(api.VerbRebuild, recreate(ct)).Notes, "\n")
		s.expect(!strings.Contains(notes, "recreation discards"), "the notes are %q", notes)
	})
}

func TestARootWithTheOwnersOfAnotherUnprivilegedIsNoWayBack(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("c", optedIn))
		s.Apply(container("c", optedIn, privileged))
		s.do(api.VerbRebuild, recreate(ct))
		s.is(ct, status.Converged)
		s.declines(api.VerbRollback, rig.On(ct), "before unprivileged was changed", "--recreate")
	})
}
