package acceptance

import (
	"pve-operator/internal/pve/option"
)

func vmVolumes(s *scenario) {
	vm := s.vm("a")
	s.apply(vm)
	pid := vm.pid()

	s.step("add two data disks, live")
	const www = "{name: www, storage: $STORAGE, size: 8M}"
	vm.config["scsi1"] = www
	vm.config["scsi2"] = "{name: logs, storage: $STORAGE, size: 4M, format: raw}"
	s.apply(vm)
	s.hasFormat(vm.volume("scsi2"), "raw")
	expect(s, "the serial", vm.part("scsi1", "serial"), "www")
	data, logs := vm.mark("scsi1"), vm.mark("scsi2")

	s.step("detach one by omission")
	delete(vm.config, "scsi1")
	s.apply(vm)
	expect(s, "scsi1", vm.option("scsi1"), "")
	s.holds(s.detached(vm)["www"], data)

	s.step("it comes back by its name")
	vm.config["scsi3"] = www
	s.apply(vm)
	vm.holds("scsi3", data)

	s.step("the two trade slots")
	vm.config["scsi2"], vm.config["scsi3"] = vm.config["scsi3"], vm.config["scsi2"]
	s.apply(vm)
	vm.holds("scsi2", data)
	vm.holds("scsi3", logs)

	if s.otherStorage != "" {
		s.step("move one to another storage, live")
		old := vm.volume("scsi2")
		vm.config["scsi2"] = "{name: www, storage: $OTHER, size: 8M}"
		s.apply(vm)
		expect(s, "the storage", option.StorageOf(vm.volume("scsi2")), s.otherStorage)
		s.hasDefaultFormat(vm.volume("scsi2"))
		vm.holds("scsi2", data)
		s.freed(old)
	}
	s.applyAgain(vm)

	s.step("free a detached volume by its id")
	delete(vm.config, "scsi3")
	s.apply(vm)
	volume := s.detached(vm)["logs"]
	s.holds(volume, logs)
	s.free(volume)
	s.freed(volume)
	vm.holds("scsi2", data)
	expect(s, "the process", vm.pid(), pid)
	s.do("delete", vm, "--delete-data")
}

func vmKeepData(s *scenario) {
	vm := s.vm("a")
	vm.fields["onNewImage"] = "replace"
	vm.config["scsi1"] = "{name: www, storage: $STORAGE, size: 8M}"
	s.apply(vm)
	data, boot := vm.mark("scsi1"), vm.volume("scsi0")

	s.step("delete with --keep-data, which leaves a Disk")
	s.do("delete", vm, "--keep-data")
	expect(s, "being there", vm.exists(), false)
	s.freed(boot)
	kept := s.disk("a-www", map[string]string{})
	s.pvectl("wait", kept.ref())
	s.holds(s.status(kept).Volume, data)

	s.step("a new VM gets it")
	heir := s.vm("b")
	heir.config["scsi1"] = kept.slot()
	s.apply(heir)
	heir.holds("scsi1", data)

	s.step("the boot disk of a VM that has not opted in is data")
	system := heir.image.latest.marker
	s.refuses("onNewImage", "", "delete", heir.ref(), "--yes")
	s.do("delete", heir, "--keep-data")
	keptBoot := s.disk("b-scsi0", map[string]string{})
	s.pvectl("wait", keptBoot.ref())
	s.holds(s.status(keptBoot).Volume, system)
	s.do("delete", keptBoot)
	s.holds(s.status(kept).Volume, data)
	s.do("delete", kept)
}
