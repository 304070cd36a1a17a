package data_test

import (
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

// A guest that has not opted in with onNewImage may keep its data on its boot disk.

type appliance struct {
	ref, slot string
	document  func(lines ...string) string
}

func onEachAppliance(t *testing.T, scenario func(site, appliance)) {
	t.Helper()
	for _, a := range []appliance{
		{"vm a", "scsi0", func(lines ...string) string { return vm("a", lines...) }},
		{ct, "rootfs", func(lines ...string) string { return container("c", lines...) }},
	} {
		t.Run(a.ref, func(t *testing.T) {
			run(t, func(s site) {
				s.withMarkedNames(a.ref, a.document(), a.slot, "settings")
				scenario(s, a)
			})
		})
	}
}

func TestABootDiskIsDataAtADeleteUnlessItsGuestOptedIn(t *testing.T) {
	onEachAppliance(t, func(s site, a appliance) {
		s.declines(api.VerbDelete, rig.On(a.ref), a.slot, "onNewImage", "--keep-data", "--delete-data")
		s.do(api.VerbDelete, deleteData(a.ref))
		s.nothingLeft()

		for _, policy := range []string{"replace", "recreate"} {
			s.Converge(a.document("^onNewImage: " + policy))
			s.do(api.VerbDelete, rig.On(a.ref))
			s.nothingLeft()
		}
	})
}

func TestKeepDataKeepsTheBootDiskOfAGuestThatDidNotOptIn(t *testing.T) {
	onEachAppliance(t, func(s site, a appliance) {
		s.do(api.VerbDelete, keepData(a.ref))
		id := s.only("settings").VolID
		s.expect(!s.Has(a.ref), "%s is still there", a.ref)
		if a.ref == ct {
			s.noOrphans()
			s.expect(s.detached()["rootfs"] == id, "detached: %v", s.detached())
			s.says(s.planNotes(a.document(), ct), "volume: "+id)
			s.Converge(a.document("mp0: {volume: " + id + ", mp: /old}"))
			s.has(ct, "mp0", "settings")
			return
		}
		s.says(s.planNotes(a.document(), a.ref), "{disk: a-scsi0}")
		s.Converge(a.document("scsi0: {disk: a-scsi0}"))
		s.has(a.ref, "scsi0", "settings")
		s.runs(a.ref, 1)
	})
}

func TestARebuildKeepsTheBootDiskOfAGuestThatDidNotOptIn(t *testing.T) {
	for name, request := range map[string]func(string) api.ActionRequest{"replace": rig.On, "recreate": recreate} {
		t.Run(name, func(t *testing.T) {
			onEachAppliance(t, func(s site, a appliance) {
				s.release(2, "")
				s.do(api.VerbRebuild, request(a.ref))
				s.Mark(a.ref, a.slot, "later settings")
				s.do(api.VerbRebuild, request(a.ref))
				s.Mark(a.ref, a.slot, "latest settings")
				id := s.only("settings").VolID
				s.says(s.notes(a.ref), "pvectl delete volume "+id)
				s.expect(s.Status(a.ref).Previous.Until.IsZero(), "the previous disk is %+v", s.Status(a.ref).Previous)

				s.do(api.VerbRollback, rig.On(a.ref))
				s.has(a.ref, a.slot, "later settings")
				s.only("latest settings")
				s.do(api.VerbDelete, rig.On("volume "+id))
				s.expect(len(s.Marked("settings")) == 0, "%s is still there", id)
				s.do(api.VerbDelete, deleteData(a.ref))
				s.nothingLeft()
			})
		})
	}
}

func TestKeepPreviousLetsARebuildFreeTheBootDisk(t *testing.T) {
	onEachAppliance(t, func(s site, a appliance) {
		s.Converge(a.document("^keepPrevious: 30s"))
		s.do(api.VerbRebuild, rig.On(a.ref))
		s.only("settings")
		time.Sleep(time.Minute)
		s.expect(len(s.Marked("settings")) == 0, "the previous disk is still there")
	})
}

func TestKeepDataKeepsThePreviousDiskOfAGuestThatDidNotOptIn(t *testing.T) {
	for _, line := range []string{"^keepPrevious: 1h", "^onNewImage: ignore"} {
		t.Run(line, func(t *testing.T) {
			onEachAppliance(t, func(s site, a appliance) {
				s.Converge(a.document(line))
				s.do(api.VerbRebuild, rig.On(a.ref))
				s.says(strings.Join(s.do(api.VerbDelete, keepData(a.ref)).Notes, "\n"), "pvectl get volume")
				id := s.only("settings").VolID
				s.expect(!s.Has(a.ref) && s.detached()["an earlier boot disk"] == id, "detached: %v", s.detached())
				s.do(api.VerbDelete, rig.On("volume "+id))
				s.expect(len(s.Marked("settings")) == 0, "%s is still there", id)
			})
		})
	}
}

func TestADestroyedGuestThatDidNotOptInGetsNoBlankBootDiskUnasked(t *testing.T) {
	onEachAppliance(t, func(s site, a appliance) {
		s.writesNothing(func() { s.unseen(func() { s.destroy(s.Sim.Guests()[0]) }) })
		s.is(a.ref, status.GuestGone, "restore", "--recreate")
		s.do(api.VerbRebuild, recreate(a.ref))
		s.runs(a.ref, 1)

		s.Converge(a.document("^onNewImage: replace"))
		s.unseen(func() { s.destroy(s.Sim.Guests()[0]) })
		s.is(a.ref, status.Converged)
		s.runs(a.ref, 1)
	})
}
