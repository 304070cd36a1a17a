package data_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const (
	ct  = "container c"
	key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl admin"
)

func (s site) restartFor(document string, words ...string) {
	s.T.Helper()
	s.staysUp(ct, func() {
		s.Apply(document)
		s.is(ct, status.RestartNeeded, append(words, "pvectl restart container c")...)
	})
	s.Do(api.VerbRestart, rig.On(ct))
	s.is(ct, status.Converged)
}

func TestAMountPointKeepsItsDataThroughEveryChange(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		with := func(lines ...string) string {
			return container("c", append(lines, "rootfs: {image: ct, storage: "+storage+", size: 1G}")...)
		}
		zones := func(slot, on, rest string) string {
			return with(slot + ": {name: zones, storage: " + on + ", " + rest + "}")
		}
		s.Converge(with())
		s.writesNothing(func() { s.Converge(with()) })

		first := zones("mp0", storage, "size: 0.5G, mp: /a")
		s.staysUp(ct, func() {
			s.Converge(first)
			s.says(s.Guest(ct).Config["mp0"], "backup=1")
			s.writesNothing(func() { s.Converge(first) })
			s.Mark(ct, "mp0", "zones")
			id := s.only("zones").VolID
			s.Converge(zones("mp0", storage, "size: 1.5g, mp: /a"))
			s.sized("zones", 1536*option.MiB)
			s.expect(s.Guest(ct).Volumes["mp0"] == id, "it is another volume")
		})

		s.restartFor(zones("mp0", storage, "size: 2G, mp: /b, backup: true, ro: true, acl: true, mountoptions: noatime"), "mp0")
		s.says(s.Guest(ct).Config["mp0"], "mp=/b", "backup=1", "ro=1", "acl=1", "noatime", "size=2G")
		s.restartFor(zones("mp7", storage, "size: 2G, mp: /b"))
		s.expect(s.Guest(ct).Config["mp7"] == s.only("zones").VolID+",mp=/b,backup=1,size=2G", "mp7 is %s", s.Guest(ct).Config["mp7"])
		s.lacks(ct, "mp0")
		s.restartFor(zones("mp7", "fast", "size: 2G, mp: /b"))
		s.says(s.only("zones").VolID, "fast:")
		s.restartFor(with())
		s.expect(s.detached()["zones"] == s.only("zones").VolID, "detached: %v", s.detached())
		s.staysUp(ct, func() { s.Converge(zones("mp1", "fast", "size: 2G, mp: /c")) })
		s.has(ct, "mp1", "zones")
		s.expect(len(s.Sim.Volumes()) == 2, "the volumes are %v", s.Sim.Volumes())
	})
}

func TestAMountPointIsNotMountedOverOneThatIsStillThere(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames(ct, container("c", named("mp0", "x")), "mp0", "x")
		s.Apply(container("c", "mp1: {name: y, storage: data, size: 1G, mp: /x}"))
		s.is(ct, status.RestartNeeded)
		s.lacks(ct, "mp1")
		s.Do(api.VerbRestart, rig.On(ct))
		s.is(ct, status.Converged)
		s.has(ct, "mp1", "", "unused0", "x")
	})
}

func TestARootIsGrownAndMovedAndStaysDisposable(t *testing.T) {
	run(t, func(s site) {
		root := func(storage, size string) string {
			return container("c", "^onNewImage: replace", fmt.Sprintf("rootfs: {image: ct, storage: %s, size: %s}", storage, size))
		}
		s.Converge(root("data", "1G"))
		s.Mark(ct, "rootfs", "logs")
		s.staysUp(ct, func() { s.Converge(root("data", "2048M")) })
		s.restartFor(root("local-zfs", "2G"), "rootfs")
		s.has(ct, "rootfs", "logs")
		s.sized("logs", 2*option.GiB)

		s.release(2, "")
		s.is(ct, status.Converged)
		s.runs(ct, 2)
		s.says(s.Guest(ct).Config["rootfs"], "local-zfs:", "size=2G")
		s.do(api.VerbDelete, rig.On(ct))
		s.nothingLeft()
	})
}

func TestAContainersOptionsNICsPoolAndHAChangeInPlace(t *testing.T) {
	run(t, func(s site) {
		s.Must(s.Sim.AddPool("prod"))
		eth0 := "net0: name=eth0,bridge=vmbr0,ip=dhcp"
		s.Converge(container("c", eth0))
		_, mac, _ := strings.Cut(s.Guest(ct).Config["net0"], "hwaddr=")
		mac = mac[:17]

		live := []string{
			"^pool: prod", "cores: 2", "cpulimit: 1.5", "cpuunits: 50", "memory: 1G", "swap: 0", "onboot: true", "startup: order=2", "tags: [Web, db]",
			"description: mine", "net0: name=eth0,bridge=vmbr0,ip=192.0.2.5/24,gw=192.0.2.1,tag=20,rate=2.5,firewall=1",
		}
		s.staysUp(ct, func() {
			s.Converge(container("c", append(live, "net1: name=eth1,bridge=vmbr0,ip6=auto")...))
			s.says(s.Guest(ct).Config["net1"], "ip6=auto")
			s.Converge(container("c", live...))
			s.lacks(ct, "net1")
		})
		s.says(s.Guest(ct).Config["net0"], mac, "tag=20", "rate=2.5")
		s.expect(s.Guest(ct).Pool == "prod" && s.Guest(ct).Config["cpulimit"] == "1.5", "it is %+v", s.Guest(ct))

		later := append([]string{"^ha: {}", "cmode: shell", "console: false", "tty: 4", "nameserver: 192.0.2.53", "searchdomain: example.org", "timezone: Europe/Berlin", "features: nesting=1"}, live...)
		s.restartFor(container("c", later...), "cmode", "features", "timezone")
		s.writesNothing(func() { s.Converge(container("c", later...)) })

		s.Converge(container("c", "^restart: auto", eth0))
		s.lacks(ct, "cores", "tty", "features", "tags")
		s.says(s.Guest(ct).Config["net0"], mac, "ip=dhcp")
		ha, err := s.Sim.Do(http.MethodGet, "/cluster/ha/resources")
		s.expect(err == nil && string(ha) == "[]" && s.Guest(ct).Pool == "", "HA has %s, %v; its pool is %q", ha, err, s.Guest(ct).Pool)
	})
}

func TestAContainerIsNeverPoweredOffUnlessItsDocumentAllows(t *testing.T) {
	run(t, func(s site) {
		s.release(2, pvesim.WordNoShutdown)
		s.Converge(container("c", named("mp0", "x")))
		s.staysUp(ct, func() {
			s.Apply(container("c", "^restart: auto", "tty: 4", named("mp0", "x")))
			s.is(ct, status.ShutdownTimeout)
			s.Do(api.VerbDelete, keepData(ct))
			s.Until("the shutdown has timed out again", func() bool { step := s.Status(ct).Step; return step != nil && step.Error != "" })
			s.do(api.VerbAbort, rig.On(ct))
		})
		s.Apply(container("c", "^restart: auto", "^shutdown: {force: true}", "tty: 4", named("mp0", "x")))
		s.Do(api.VerbRetry, rig.On(ct))
		s.is(ct, status.Converged)
		s.expect(s.Guest(ct).Config["tty"] == "4", "the change is not in force")
	})
}

func TestNoMountPointIsPutOverOneThatTheDocumentDoesNotName(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("c"))
		s.configure(s.Guest(ct), "mp1", "local-lvm:1,mp=/y", "mp3", "local-lvm:1,mp=/z/below")
		s.Mark(ct, "mp1", "y")
		s.refuses(container("c", named("mp2", "y")), "mp1 has", "would hide it")

		changes := s.Plan(container("c", named("mp2", "z")))[ct].Changes
		s.expect(len(changes) == 1 && changes[0].Effect == status.Restart, "a mount point above another is planned as %+v", changes)

		s.Converge(container("c", "^restart: auto", named("mp1", "y")))
		s.has(ct, "mp1", "y")
	})
}
