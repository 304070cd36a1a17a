package acceptance

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
)

func containerMounts(s *scenario) {
	s.step("create, and a second apply writes nothing")
	ct := s.container()
	s.apply(ct)
	ct.runs(ct.image.latest)
	s.applyAgain(ct)
	pid, identity := ct.pid(), ct.identity()

	s.step("change an option, and add a mount point, live")
	ct.config["memory"] = "96"
	ct.config["mp0"] = "{name: zones, storage: $STORAGE, size: 16M, mp: /mnt/zones}"
	s.apply(ct)
	expect(s, "the memory in force", ct.option("memory"), "96")
	expect(s, "backup", ct.part("mp0", "backup"), "1")
	data := ct.mark("mp0")

	s.step("a new path and options wait for a restart")
	const zones = "{name: zones, storage: $STORAGE, size: 16M, mp: /mnt/dns, backup: true, mountoptions: noatime}"
	ct.config["mp0"] = zones
	s.applyUntil(ct, status.RestartNeeded)
	expect(s, "the process", ct.pid(), pid)
	s.do("restart", ct)
	expect(s, "the path", ct.part("mp0", "mp"), "/mnt/dns")
	expect(s, "the mount options", ct.part("mp0", "mountoptions"), "noatime")
	ct.holds("mp0", data)

	s.step("detach it by omission")
	ct.fields["restart"] = "auto"
	delete(ct.config, "mp0")
	s.apply(ct)
	expect(s, "mp0", ct.option("mp0"), "")
	s.holds(s.detached(ct)["zones"], data)

	s.step("it comes back by its name")
	ct.config["mp1"] = zones
	s.apply(ct)
	ct.holds("mp1", data)

	s.step("move it to another slot")
	delete(ct.config, "mp1")
	ct.config["mp2"] = zones
	s.apply(ct)
	expect(s, "mp1", ct.option("mp1"), "")
	ct.holds("mp2", data)

	if s.otherStorage != "" {
		s.step("move it and the root to another storage")
		for _, slot := range []string{"mp2", "rootfs"} {
			ct.config[slot] = strings.Replace(ct.config[slot], "$STORAGE", "$OTHER", 1)
		}
		s.apply(ct)
		expect(s, "the storage of mp2", option.StorageOf(ct.volume("mp2")), s.otherStorage)
		expect(s, "the storage of the root", option.StorageOf(ct.volume("rootfs")), s.otherStorage)
		ct.holds("mp2", data)
	}
	ct.runs(ct.image.latest)
	expect(s, "the identity", ct.identity(), identity)
	s.applyAgain(ct)
	s.do("delete", ct, "--delete-data")
}

func containerGrow(s *scenario) {
	ct := s.container()
	resize := func(root, mount option.Size) {
		ct.config["rootfs"] = fmt.Sprintf("{image: %s, storage: $STORAGE, size: %s}", ct.name, root)
		ct.config["mp0"] = fmt.Sprintf("{storage: $STORAGE, size: %s, mp: /mnt/data}", mount)
	}
	resize(32*option.MiB, 16*option.MiB)
	s.apply(ct)
	data, pid := ct.mark("mp0"), ct.pid()
	root, mount := 40*option.MiB, 24*option.MiB
	resize(root, mount)

	if s.canGrowMounted() {
		s.step("grow a mount point and the root, live")
		s.apply(ct)
		expect(s, "the process", ct.pid(), pid)
	} else {
		s.step("this node grows no mounted file system, and status says so")
		s.applyUntil(ct, status.SizeMismatch)
		ct.fields["state"] = "stopped"
		s.exits(0, s.text(ct), "apply", "-f", "-")
		s.eventually("the container has stopped", func() bool { return ct.pid() == 0 })

		s.step("both grow while it is stopped")
		root, mount = 48*option.MiB, 32*option.MiB
		resize(root, mount)
		s.apply(ct)
		ct.fields["state"] = "running"
		s.apply(ct)
	}
	ct.hasSize("rootfs", root)
	ct.hasSize("mp0", mount)
	ct.runs(ct.image.latest)
	ct.holds("mp0", data)
	s.do("delete", ct, "--delete-data")
}

// canGrowMounted is false for ext4 on a node without CAP_SYS_RESOURCE, such as one that is itself a container.
func (s *scenario) canGrowMounted() bool {
	s.Helper()
	capable, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	s.must(err)
	return s.simulator != nil || capable == 1 || s.storageType(s.storage) == "zfspool"
}

func containerReplace(s *scenario) {
	ct := s.container()
	ct.config["mp0"] = "{storage: $STORAGE, size: 16M, mp: /mnt/data}"
	ct.config["protection"] = "true"
	replaceAndRollBack(s, ct, "mp0")
	expect(s, "protection", ct.option("protection"), "1")
	ct.hasSize("rootfs", 32*option.MiB)

	s.step("a protected container is not deleted")
	s.refuses("protected", "", "delete", ct.ref(), "--yes", "--delete-data")
	ct.config["protection"] = "false"
	s.exits(0, s.text(ct), "apply", "-f", "-")
	s.eventually("the protection is lifted", func() bool { return ct.option("protection") != "1" })
	s.do("delete", ct, "--delete-data")
}

func containerAdopt(s *scenario) {
	s.step("a person makes a container")
	ct := s.container()
	s.makeByHand(ct, map[string]string{
		"hostname": ct.name, "ostemplate": ct.image.latest.volume, "ostype": "unmanaged", "unprivileged": "1", "memory": "64",
		"description": "Made by hand",
		"net0":        "name=eth0,link_down=1,bridge=" + s.bridge,
		"rootfs":      s.storage + ":" + (32 * option.MiB).GiBText(),
		"mp0":         s.storage + ":" + (16 * option.MiB).GiBText() + ",mp=/mnt/data",
	})
	ct.config["mp0"] = "{storage: $STORAGE, size: 16M, mp: /mnt/data}"
	adoptAndRebuild(s, ct, "mp0")
}
