package acceptance

import (
	"fmt"

	"pve-operator/internal/pve/option"
)

func diskHandover(s *scenario) {
	s.step("make a Disk before any VM")
	d := s.disk("d", map[string]string{"storage": "$STORAGE", "size": "8M"})
	s.apply(d)
	volume := s.status(d).Volume
	s.hasDefaultFormat(volume)
	data := s.mark(volume)

	s.step("grow it while no VM has it")
	d.fields["size"] = "12M"
	s.apply(d)
	s.hasSize(volume, 12*option.MiB)
	s.holds(volume, data)

	s.step("attach it to a running VM")
	a, b := s.vm("a"), s.vm("b")
	a.fields["onNewImage"], b.fields["onNewImage"] = "replace", "replace"
	s.apply(a, b)
	pidA, pidB := a.pid(), b.pid()
	a.config["scsi1"] = d.slot()
	s.apply(a)
	expect(s, "the volume", a.volume("scsi1"), volume)
	expect(s, "the serial", a.part("scsi1", "serial"), d.name)
	s.eventually("the Disk names its user", func() bool { return s.status(d).UsedBy == "vm "+a.name })
	s.applyAgain(a)

	s.step("grow it while it is in use")
	d.fields["size"] = "16M"
	s.apply(d)
	a.hasSize("scsi1", 16*option.MiB)

	s.step("a second claim and a delete are refused")
	b.config["scsi2"] = d.slot()
	s.refuses(d.name, s.text(b), "apply", "-f", "-")
	s.refuses("in use", "", "delete", d.ref(), "--yes")

	s.step("hand it over in one apply")
	delete(a.config, "scsi1")
	s.apply(a, b)
	expect(s, "the old slot", a.option("scsi1"), "")
	b.holds("scsi2", data)
	expect(s, "the first VM's process", a.pid(), pidA)
	expect(s, "the second VM's process", b.pid(), pidB)

	s.step("it outlives its VM, and is attached when that is made anew")
	s.do("delete", a)
	s.pvectl("pause", b.ref())
	s.must(s.admin.destroyWithEveryBoxTicked(s.ctx, b.address))
	s.holds(volume, data)
	s.pvectl("resume", b.ref())
	s.eventually("the VM is back", b.exists)
	s.pvectl("wait", b.ref())
	b.holds("scsi2", data)
	b.runs(b.image.latest)

	s.step("delete the VM, and then the Disk")
	s.do("delete", b)
	s.holds(volume, data)
	s.do("delete", d)
	s.freed(volume)
}

func diskFromDetachedVolume(s *scenario) {
	vm := s.vm("a")
	vm.config["scsi1"] = "{name: www, storage: $STORAGE, size: 8M}"
	s.apply(vm)
	data := vm.mark("scsi1")
	delete(vm.config, "scsi1")
	s.apply(vm)

	s.step("a volume that a VM has let go of becomes a Disk")
	d := s.disk("d", map[string]string{"volume": s.detached(vm)["www"]})
	vm.config["scsi2"] = d.slot()
	s.apply(d, vm)
	vm.holds("scsi2", data)

	s.step("it outlives that VM")
	s.do("delete", vm, "--delete-data")
	s.holds(s.status(d).Volume, data)
	s.do("delete", d)
}

func diskFromOrphan(s *scenario) {
	if s.limited {
		s.Skip("a token that is limited to a pool cannot see a volume that no guest owns")
	}
	owner := s.newGuest("vm", "gone", option.VM, "").address.VMID
	name := fmt.Sprintf("vm-%d-disk-0", owner)
	if fileStorages[s.storageType(s.storage)] {
		name += ".raw"
	}
	orphan, err := s.admin.Allocate(s.ctx, s.node, s.storage, owner, name, 8*option.MiB)
	s.must(err)
	data := s.mark(orphan)

	s.step("a volume that no guest owns becomes a Disk where it is, and grows")
	d := s.disk("d", map[string]string{"volume": orphan, "size": "12M"})
	s.apply(d)
	expect(s, "the volume", s.status(d).Volume, orphan)
	s.hasSize(orphan, 12*option.MiB)
	s.holds(orphan, data)
	s.do("delete", d)
	s.freed(orphan)
}

// fileStorages are those whose volumes' names end in their format.
var fileStorages = map[string]bool{"dir": true, "nfs": true, "cifs": true, "btrfs": true}
