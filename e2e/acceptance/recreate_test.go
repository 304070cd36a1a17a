package acceptance

import (
	"pve-operator/api/status"
	"pve-operator/internal/pve"
)

func vmRecreate(s *scenario) {
	s.step("create a VM with every kind of volume")
	vm, d := s.vm("a"), s.disk("d", map[string]string{"storage": "$STORAGE", "size": "8M"})
	vm.fields["onNewImage"] = "recreate"
	vm.config["scsi1"] = "{name: www, storage: $STORAGE, size: 8M, serial: www-1}"
	vm.config["scsi2"] = d.slot()
	vm.config["scsi3"] = "{name: old, storage: $STORAGE, size: 4M}"
	vm.config["efidisk0"] = "{storage: $STORAGE, efitype: 4m}"
	vm.config["tpmstate0"] = "{storage: $STORAGE, version: v2.0}"
	vm.config["ide0"] = "{cloudinit: $STORAGE}"
	s.apply(d, vm)
	markers := map[string]marker{}
	for _, slot := range []string{"scsi1", "scsi2", "efidisk0", "tpmstate0"} {
		markers[slot] = vm.mark(slot)
	}
	old, shared, identity := vm.mark("scsi3"), vm.volume("scsi2"), vm.identity()
	delete(vm.config, "scsi3")
	s.apply(vm)
	intact := func(r release) {
		s.Helper()
		vm.runs(r)
		for slot, m := range markers {
			vm.holds(slot, m)
		}
		s.holds(s.detached(vm)["old"], old)
		expect(s, "the Disk's volume", vm.volume("scsi2"), shared)
		expect(s, "the serial", vm.part("scsi1", "serial"), "www-1")
		expect(s, "the EFI type", vm.part("efidisk0", "efitype"), "4m")
		expect(s, "the TPM's version", vm.part("tpmstate0", "version"), "v2.0")
		expect(s, "the identity", vm.identity(), identity)
	}

	s.step("a new image recreates it from its document alone")
	own := vm.volume("scsi1")
	vm.setCPUUnitsByHand("200")
	second := vm.rollOut()
	intact(second)
	expect(s, "an option that the document lacks", vm.option("cpuunits"), "")
	expect(s, "the id of its own volume", vm.volume("scsi1"), own)
	s.hasDefaultFormat(vm.volume("scsi0"))
	s.hasDefaultFormat(vm.volume("efidisk0"))
	s.applyAgain(vm)

	s.step("if the new VM fails, the old one is put back as it was")
	vm.setCPUUnitsByHand("300")
	bad := vm.image.release(broken)
	s.exits(1, "", "wait", vm.ref(), "--digest", string(bad.digest))
	s.await(vm, status.RolledBack)
	intact(second)
	expect(s, "an option that the document lacks", vm.option("cpuunits"), "300")

	s.do("delete", vm, "--delete-data")
	s.holds(shared, markers["scsi2"])
	s.do("delete", d)
}

func (g *guest) setCPUUnitsByHand(value string) {
	g.s.Helper()
	_, err := g.s.admin.Update(g.s.ctx, g.address, pve.Update{Set: map[string]string{"cpuunits": value}})
	g.s.must(err)
}

func containerRecreate(s *scenario) {
	ct := s.container()
	ct.fields["keepPrevious"] = "1h"
	ct.config["mp0"] = "{name: zones, storage: $STORAGE, size: 16M, mp: /mnt/zones, backup: true}"
	ct.config["mp1"] = "{name: logs, storage: $STORAGE, size: 16M, mp: /mnt/logs}"
	s.apply(ct)
	zones, logs, identity := ct.mark("mp0"), ct.mark("mp1"), ct.identity()
	intact := func(r release) {
		s.Helper()
		ct.runs(r)
		ct.holds("mp0", zones)
		ct.holds("mp1", logs)
		expect(s, "backup", ct.part("mp0", "backup"), "1")
		expect(s, "the identity", ct.identity(), identity)
	}

	s.step("recreate on request")
	ct.setCPUUnitsByHand("200")
	s.do("rebuild", ct, "--recreate")
	first := ct.image.latest
	intact(first)
	expect(s, "an option that the document lacks", ct.option("cpuunits"), "")
	s.applyAgain(ct)

	s.step("if the new container fails, the old one is put back")
	ct.fields["onNewImage"] = "recreate"
	s.apply(ct)
	ct.setCPUUnitsByHand("300")
	bad := ct.image.release(broken)
	s.exits(1, "", "wait", ct.ref(), "--digest", string(bad.digest))
	s.await(ct, status.RolledBack)
	intact(first)
	expect(s, "an option that the document lacks", ct.option("cpuunits"), "300")

	pid := ct.pid()
	ct.config["unprivileged"] = "false"
	s.exits(0, s.text(ct), "apply", "-f", "-")
	bad = ct.image.release(broken)
	if s.mayMakePrivileged() {
		s.step("a change of unprivileged destroys it, and if the new one fails the old one is made again")
		s.exits(1, "", "wait", ct.ref(), "--digest", string(bad.digest))
		s.await(ct, status.RolledBack)
		expect(s, "the digest that failed", s.status(ct).FailedDigest, bad.digest)
	} else {
		s.step("a change of unprivileged that the token may not make stops nothing")
		s.await(ct, status.Forbidden)
		expect(s, "the process", ct.pid(), pid)
	}
	intact(first)
	expect(s, "unprivileged", ct.option("unprivileged"), "1")

	s.step("delete with --keep-data, which leaves the volumes on a holder")
	s.do("delete", ct, "--keep-data")
	kept := s.detached(ct)
	s.holds(kept["zones"], zones)
	s.holds(kept["logs"], logs)
	s.free(kept["logs"])
	s.freed(kept["logs"])
	s.holds(kept["zones"], zones)
	s.free(kept["zones"])
	s.freed(kept["zones"])
}

// mayMakePrivileged reports whether the orchestrator's token may make a privileged container.
func (s *scenario) mayMakePrivileged() bool {
	s.Helper()
	version, err := s.admin.Version(s.ctx)
	s.must(err)
	return s.allowSystem || !version.AtLeast(9, 0)
}
