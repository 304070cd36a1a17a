package acceptance

import (
	"slices"
	"strings"

	"pve-operator/internal/pve"
)

func isBase(g pve.Guest) bool { return strings.HasPrefix(g.Name, "base-") }

func bases(guests []pve.Guest) []pve.Guest {
	return slices.DeleteFunc(slices.Clone(guests), func(g pve.Guest) bool { return !isBase(g) })
}

// basesOf counts the bases that hold a release.
func (s *scenario) basesOf(r release) int {
	s.Helper()
	guests, err := s.admin.guests(s.ctx)
	s.must(err)
	return len(slices.DeleteFunc(guests, func(g pve.Guest) bool { return g.Name != "base-"+r.digest.Prefix(12) }))
}

func vmClones(s *scenario) {
	vm := s.vm("a")
	vm.config["scsi0"] = "{image: " + vm.name + ", storage: $STORAGE, size: 8M, linked: true}"
	vm.config["scsi1"] = "{storage: $STORAGE, size: 8M}"
	if plan := s.try(s.text(vm), "plan", "-f", "-"); strings.Contains(plan.Stderr, "makes no linked clones") {
		s.do("delete", vm.image)
		s.Skip("the storage makes no linked clones")
	}
	first := vm.image.latest

	s.step("two VMs are made from one import")
	twin := s.newGuest("vm", "b", vm.address.Type, "scsi0")
	twin.image, twin.config, twin.fields["state"] = vm.image, vm.config, "stopped"
	vm.fields["onNewImage"] = "replace"
	s.apply(vm, twin)
	s.eventually("there is one base", func() bool { return s.basesOf(first) == 1 })
	expect(s, "backup", vm.part("scsi0", "backup"), "")
	s.do("delete", twin, "--delete-data")

	replaceAndRollBack(s, vm, "scsi1")

	s.step("the bases go with their last clone")
	last := vm.image.latest
	s.do("delete", vm, "--delete-data")
	s.eventually("the bases are gone", func() bool { return s.basesOf(first)+s.basesOf(last) == 0 })
}
