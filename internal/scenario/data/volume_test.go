package data_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rig"
)

// named returns an own volume of 1G that snapshots can cover.
func named(slot, name string) string {
	if strings.HasPrefix(slot, "mp") {
		return slot + ": {name: " + name + ", storage: local-lvm, size: 1G, backup: true, mp: /" + name + "}"
	}
	return slot + ": {name: " + name + ", storage: local-lvm, size: 1G}"
}

// withTwo makes the VM a, with the volumes x and y marked as such.
func (s site) withTwo() {
	s.T.Helper()
	s.Converge(vm("a", named("scsi1", "x"), named("scsi2", "y")))
	s.Mark("vm a", "scsi1", "x")
	s.Mark("vm a", "scsi2", "y")
}

func TestAnOwnVolumeKeepsItsDataThroughEveryLiveChange(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		www := func(slot, rest string) string { return vm("a", slot+": {name: www, "+rest+"}") }
		s.Converge(vm("a"))
		s.staysUp("vm a", func() {
			s.Converge(www("scsi1", "storage: "+storage+", size: 1G"))
			s.Mark("vm a", "scsi1", "pages")
			id := s.only("pages").VolID
			s.configure(s.Guest("vm a"), "scsi1", strings.Replace(s.Guest("vm a").Config["scsi1"], "serial=www", "serial=byhand", 1))

			s.Converge(www("scsi1", "storage: "+storage+", size: 2G, backup: false"))
			s.sized("pages", 2*option.GiB)
			s.says(s.Guest("vm a").Config["scsi1"], id, "backup=0")

			s.Converge(www("virtio2", "storage: "+storage+", size: 2G"))
			s.lacks("vm a", "scsi1", "unused0")
			line := s.Guest("vm a").Config["virtio2"]
			s.expect(line == id+",serial=byhand,size=2G", "after the change of slot it is %s", line)

			s.Converge(vm("a"))
			s.expect(s.detached()["www"] == id, "detached: %v", s.detached())
			s.Converge(www("scsi5", "storage: fast, size: 2G"))
		})
		s.has("vm a", "scsi5", "pages")
		s.says(s.Guest("vm a").Config["scsi5"], "fast:", "serial=byhand")
		s.expect(len(s.volumes()) == 2 && len(s.detached()) == 0, "the volumes are %v", s.volumes())
	})
}

func TestTheOrderOfADocumentMeansNothing(t *testing.T) {
	run(t, func(s site) {
		boot := "scsi0: {image: os, storage: data, size: 1G}"
		s.Converge(vm("a", boot, "scsi1: {storage: data, size: 1G}"))
		writes := s.Writes()
		s.Converge(vm("a", "scsi1: {storage: data, size: 2G}", boot))
		s.expect(len(writes()) == 1, "wrote %q", writes())
		s.says(writes()[0], "/resize", "disk:[scsi1]")
	})
}

func TestAVolumeNeverShrinks(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.refuses(vm("a", "cores: 4", named("scsi1", "x"), "scsi2: {name: y, storage: local-lvm, size: 512M}"), "config.scsi2.size", "never shrinks")
		s.refuses(vm("a", named("scsi1", "x"), "scsi3: {name: y, storage: local-lvm, size: 512M}"), "config.scsi3.size", "never shrinks")

		s.writesNothing(func() {
			s.byHand(s.Guest("vm a"), http.MethodPut, "/resize", "disk", "scsi0", "size", "30G")
			s.release(2, "")
		})
		s.is("vm a", status.SizeMismatch, "scsi0 has 30G", "set size to 30G")
	})
}

func TestNamedVolumesChangePlaces(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		changes := s.Plan(vm("a", named("scsi1", "x"), "scsi3: {name: y, storage: fast, size: 50G, discard: on}"))["vm a"].Changes
		s.says(fmt.Sprint(changes), "moved from scsi2", "scsi3.size 1G 50G", "scsi3.storage local-lvm fast", "scsi3.discard")
		s.Converge(vm("a", named("scsi1", "y"), named("scsi2", "x")))
		s.has("vm a", "scsi1", "y", "scsi2", "x")

		// SATA is not plugged live, so the volume must stay where it is until the restart.
		s.Apply(vm("a", named("scsi1", "y"), named("sata0", "x")))
		s.is("vm a", status.RestartNeeded)
		s.has("vm a", "scsi2", "x")
		s.do(api.VerbRestart, rig.On("vm a"))
		s.has("vm a", "sata0", "x")

		s.configure(s.Guest("vm a"), "scsi4", "data:1")
		s.Apply(vm("a", named("scsi4", "y"), named("sata0", "x")))
		s.is("vm a", status.VolumeConflict, "scsi4 holds")
		s.has("vm a", "scsi1", "y")
	})
}

func TestAVolumeWithoutANameIsKnownByItsSlot(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", "scsi1: {storage: local-lvm, size: 1G}"))
		s.Mark("vm a", "scsi1", "rows")
		elsewhere := vm("a", "scsi2: {storage: local-lvm, size: 1G}")
		s.says(strings.Join(s.Plan(elsewhere)["vm a"].Notes, "\n"), "scsi2 is blank", "give it a name")

		s.Converge(vm("a"))
		s.Converge(vm("a", "scsi1: {storage: local-lvm, size: 1G}"))
		s.Converge(vm("a", named("scsi1", "db")))
		s.Converge(vm("a", named("scsi2", "db")))
		s.has("vm a", "scsi2", "rows")
		s.expect(len(s.volumes()) == 2, "the volumes are %v", s.volumes())
	})
}

func TestAPlanSaysThatAnotherNameIsABlankVolumeAndHowToRename(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		y := named("scsi2", "y")
		renamed := vm("a", named("scsi1", "z"), y)
		s.says(s.planNotes(renamed, "vm a"), "scsi1 is blank, and the data of x is detached", "first apply it without a name")

		s.Converge(vm("a", "scsi1: {storage: local-lvm, size: 1G}", y))
		s.Converge(renamed)
		s.has("vm a", "scsi1", "x", "scsi2", "y")
	})
}

func TestOnlyTheDetachedVolumeThatIsNamedIsFreed(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.declines(api.VerbDelete, rig.On("volume "+s.only("x").VolID), "not a detached volume")
		s.snapshot(s.Guest("vm a"))
		s.Converge(vm("a"))
		detached := s.detached()
		s.expect(len(detached) == 2 && detached["x"] == s.only("x").VolID && detached["y"] == s.only("y").VolID, "detached: %v", detached)

		s.declines(api.VerbDelete, rig.On("volume "+detached["x"]), "snapshot before")
		s.byHand(s.Guest("vm a"), http.MethodDelete, "/snapshot/before")
		s.Converge(vm("b", "scsi1: {volume: "+detached["y"]+"}"))
		s.declines(api.VerbDelete, rig.On("volume "+detached["y"]), "vm b")

		s.do(api.VerbDelete, rig.On("volume "+detached["x"]))
		s.expect(len(s.Marked("x")) == 0, "x is not freed")
		s.has("vm b", "scsi1", "y")

		s.Apply(vm("a", named("scsi2", "y")))
		s.is("vm a", status.VolumeConflict, "attached to vm b")
		s.Converge(vm("b"))
		s.has("vm a", "scsi2", "y")
	})
}

func TestThePlanSaysThatAReturningVolumeCannotMove(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a", named("scsi2", "y")))
		returning := vm("a", "scsi1: {name: x, storage: nowhere, size: 1G}", named("scsi2", "y"))
		s.says(s.planNotes(returning, "vm a"), `no storage "nowhere"`)
		s.Apply(returning)
		s.is("vm a", status.StorageUnusable)
		s.has("vm a", "scsi1", "x")
	})
}

func TestEveryShrinkOfADocumentIsListed(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.refuses(strings.ReplaceAll(vm("a", named("scsi1", "x"), named("scsi2", "y")), "1G", "512M"), "scsi0 has 1G", "scsi1 has 1G", "scsi2 has 1G")
	})
}
