package data_test

import (
	"net/http"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
)

// Proxmox leaves a change of an unusedN pending while a VM runs, and deleting
// that entry frees the volume in force.

func (s site) start(g pvesim.Guest) {
	s.T.Helper()
	s.byHand(g, http.MethodPost, "/status/start")
}

// withIdleDisk makes the Disk pg, which holds "rows" and is in no VM.
func (s site) withIdleDisk() (holder pvesim.Guest) {
	s.T.Helper()
	s.withDisk("local-lvm")
	s.Converge(vm("a"))
	return s.Guest("disk pg")
}

// waitsForItsHolder checks that a Disk keeps its marker, and follows the advice.
func (s site) waitsForItsHolder(ref, marker string) {
	s.T.Helper()
	s.Settle()
	s.only(marker)
	s.is(ref, status.VolumeConflict, "someone started", "qm stop")
	s.stop(s.Guest(ref))
	s.is(ref, status.Converged)
	s.expect(s.Status(ref).Volume == s.only(marker).VolID && len(s.Guest(ref).Volumes) == 0, "the holder is %+v", s.Guest(ref))
}

func TestADiskDoesNotGrowWhileItsHolderRuns(t *testing.T) {
	run(t, func(s site) {
		s.start(s.withIdleDisk())
		s.Settle()
		s.Apply(disk("pg", "local-lvm", "2G"))
		s.waitsForItsHolder("disk pg", "rows")
		s.sized("rows", 2*option.GiB)
	})
}

func TestADiskOutlivesARescanWhileItsHolderRuns(t *testing.T) {
	run(t, func(s site) {
		holder := s.withIdleDisk()
		s.unseen(func() {
			s.start(holder)
			s.Must(s.Sim.Rescan(holder.VMID))
		})
		s.waitsForItsHolder("disk pg", "rows")
	})
}

func TestKeptDataOutlivesAHolderThatIsStartedAtAnyMoment(t *testing.T) {
	for name, due := range map[string]func(pvesim.Request) bool{
		"before the reassignment":           func(r pvesim.Request) bool { return r.Params.Has("target-vmid") },
		"before the placeholder is written": func(r pvesim.Request) bool { return r.Params.Has("unused0") },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.withMarkedNames("vm a", vm("a", "^onNewImage: replace", named("scsi1", "x")), "scsi1", "x")
				started := false
				s.Sim.Intercept(func(r pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if due(r) && !started {
						started = true
						s.start(s.Guest("disk a-x"))
					}
					return next()
				})
				s.Do(api.VerbDelete, keepData("vm a"))
				s.waitsForItsHolder("disk a-x", "x")
			})
		})
	}
}

func TestNoDetachedVolumeIsFreedInPlaceOfOneThatIsPendingOverIt(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a", named("scsi2", "y")))
		a := s.Guest("vm a")
		s.AsRoot(http.MethodPost, "/nodes/pve1/storage/local-lvm/content", "vmid", "100", "filename", "vm-100-scrap", "size", "4M")
		s.configure(a, "unused0", "local-lvm:vm-100-scrap")
		s.Settle()
		_, err := s.TryDo(api.VerbDelete, api.ActionRequest{Kind: api.KindVolume, Name: "local-lvm:vm-100-scrap"})
		s.only("x")
		s.expect(err != nil, "the delete was accepted")
		s.says(err.Error(), "unused0", "pending")
	})
}
