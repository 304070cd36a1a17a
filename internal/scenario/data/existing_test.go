package data_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

// Volumes that a document names by their id.

func TestTwoDocumentsDoNotBothAttachAnExistingVolume(t *testing.T) {
	run(t, func(s site) {
		s.AsRoot(http.MethodPost, "/nodes/pve1/storage/ceph/content", "vmid", "900", "filename", "vm-900-old", "size", "1G")
		uses := "scsi1: {volume: ceph:vm-900-old}"
		s.Converge(vm("a") + vm("b"))
		s.writesNothing(func() { s.Apply(vm("a", uses) + vm("b", uses)) })
		s.is("vm a", status.VolumeConflict, "vm b wants")
		s.Converge(vm("b") + disk("pg", "ceph", "1G"))
		s.Apply(vm("b", "scsi1: {volume: "+s.Status("disk pg").Volume+"}"))
		s.is("vm b", status.VolumeConflict, "{disk: NAME}")
		s.Mark("vm a", "scsi1", "rows")
		s.do(api.VerbDelete, deleteData("vm a"))
		s.only("rows")
	})
}

func TestANewGuestIsMadeOnlyOnceItsExistingVolumeIsFree(t *testing.T) {
	run(t, func(s site) {
		s.AsRoot(http.MethodPost, "/nodes/pve1/storage/ceph/content", "vmid", "900", "filename", "vm-900-old", "size", "1G")
		uses := "scsi1: {volume: ceph:vm-900-old}"
		s.withMarkedNames("vm a", vm("a", uses), "scsi1", "rows")
		wait := s.Plan(vm("b", uses))["vm b"].Wait
		s.expect(wait != nil && strings.Contains(wait.Message, "attached to vm a"), "the plan's wait is %+v", wait)
		s.writesNothing(func() { s.Apply(vm("b", uses)) })
		s.Converge(vm("a"))
		s.is("vm b", status.Converged)
		s.has("vm b", "scsi1", "rows")
	})
}

func TestAnIdThatNamedNothingIsNotTakenForTheNextVolumeToGetIt(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("t", "^vmid: 300"))
		borrower := container("u", "mp0: {volume: local-lvm:vm-300-disk-1, mp: /x}")
		wait := s.Plan(borrower)["container u"].Wait
		s.expect(wait != nil && wait.Reason == status.VolumeMissing, "the plan's wait is %+v", wait)
		s.writesNothing(func() { s.Apply(borrower) })

		s.Apply(container("t", "^vmid: 300", named("mp0", "secret")))
		s.is("container t", status.Converged)
		s.Apply(container("t", "^vmid: 300", "^restart: auto"))
		s.is("container u", status.VolumeConflict, "was missing for a time", "--adopt")
		s.Adopt(borrower)
		s.is("container u", status.Converged)
	})
}

func TestALocalVolumeOfAnotherNodeIsMissing(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.withTwo()
		s.Converge(vm("a"))
		s.writesNothing(func() { s.Apply(vm("b", "^node: pve2", "scsi1: {volume: "+s.only("x").VolID+"}")) })
		s.is("vm b", status.VolumeMissing, "on pve2")
	})
}

func TestAVolumeKeepsTheIdThatAnotherGuestWaitsFor(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Apply(vm("b", "scsi1: {volume: "+s.only("x").VolID+"}"))
		s.writesNothing(func() {
			s.Apply(vm("a", "scsi1: {name: x, storage: ceph, size: 1G}", named("scsi2", "y")))
			s.is("vm a", status.VolumeConflict, "vm b names")
			s.Apply(vm("a", named("scsi1", "x"), named("scsi2", "y")))
		})
		s.do(api.VerbRebuild, recreate("vm a"))
		s.is("vm a", status.Converged)
		s.Converge(vm("a"))
		s.has("vm b", "scsi1", "x")
	})
}

func TestAVolumeThatSomeoneAttachesTwiceIsPointedOut(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		id := s.only("x").VolID
		s.Converge(vm("a") + vm("b", "scsi1: {volume: "+id+"}"))
		s.configure(s.Guest("vm a"), "scsi5", id)
		s.Settle()
		s.says(s.notes("vm a"), "attached to vm b too")
	})
}

func TestAKeptTPMComesBackAsTheNoteSays(t *testing.T) {
	run(t, func(s site) {
		document := vm("a", "tpmstate0: {storage: local-lvm, version: v2.0}")
		s.withMarkedNames("vm a", document, "tpmstate0", "keys")
		s.do(api.VerbDelete, keepData("vm a"))
		id := s.only("keys").VolID
		s.says(s.planNotes(document, "vm a"), "pvectl release disk a-tpmstate0", "{volume: "+id+"}")
		s.do(api.VerbRelease, rig.On("disk a-tpmstate0"))
		s.Converge(vm("a", fmt.Sprintf("tpmstate0: {volume: %s, version: v2.0}", id)))
		s.has("vm a", "tpmstate0", "keys")
	})
}

func TestAnOwnerIsNotMigratedFromUnderAnotherGuest(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.withTwo()
		s.Converge(vm("a") + vm("b"))
		s.configure(s.Guest("vm b"), "scsi1", s.only("x").VolID)
		s.Settle()
		s.writesNothing(func() { s.Apply(vm("a", "^node: pve2")) })
		s.is("vm a", status.VolumeConflict, "vm b uses")
		s.has("vm b", "scsi1", "x")
	})
}

func TestTwoGuestsGiveEachOtherTheirVolumesBack(t *testing.T) {
	run(t, func(s site) {
		own := vm("a", named("scsi1", "d")) + vm("b", named("scsi1", "d"))
		s.withMarkedNames("vm a", own, "scsi1", "of a")
		s.Mark("vm b", "scsi1", "of b")
		s.Converge(vm("a", "scsi2: {volume: "+s.only("of b").VolID+"}") + vm("b", "scsi2: {volume: "+s.only("of a").VolID+"}"))
		s.has("vm a", "scsi2", "of b")
		s.Converge(own)
		s.has("vm a", "scsi1", "of a")
		s.has("vm b", "scsi1", "of b")
	})
}
