package data_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// A boot disk that is out of its slot has no serial, so nothing but its id tells it from data.

// duringCheck lets a person act, unseen, while the VM a is checked on version 2.
// It has the volume x, and an undeclared one in scsi5.
func (s site) duringCheck(words string, act func(a pvesim.Guest)) {
	s.T.Helper()
	s.Converge(vm("a", "^onNewImage: replace", "^keepPrevious: 1s", "^health: {agent: true, timeout: 10s}", "agent: true", named("scsi1", "x")))
	s.configure(s.Guest("vm a"), "scsi5", "local-lvm:1")
	s.Settle()
	s.Mark("vm a", "scsi1", "x")
	s.Mark("vm a", "scsi5", "undeclared")
	s.Mark("vm a", "scsi0", "old boot disk")
	vmid, checked := s.Guest("vm a").VMID, make(chan struct{})
	var remove func()
	remove = s.Sim.Intercept(func(r pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if !strings.HasSuffix(r.Path, "/agent/ping") {
			return next()
		}
		remove()
		s.Crash()
		close(checked)
		return pvesim.Failure(http.StatusInternalServerError, "cut off")
	})
	id, content := rig.Image("os-2.raw", "version 2 "+words)
	s.AddFile("pve1", id, content)
	<-checked
	a, _ := s.Sim.Guest(vmid)
	act(a)
	s.Restart()
	time.Sleep(time.Minute)
}

func (s site) thereAndBack(g pvesim.Guest) {
	s.T.Helper()
	s.Must(s.Sim.Migrate(g.VMID, "pve2"))
	s.Must(s.Sim.Migrate(g.VMID, "pve1"))
}

// outlivesTwoImages follows the advice, if there is any, and checks the markers
// after every disk that passes for a boot disk has been freed.
func (s site) outlivesTwoImages(markers ...string) {
	s.T.Helper()
	if found := s.Status("vm a"); strings.Contains(found.Next, "pvectl abort vm a") {
		s.do(api.VerbAbort, rig.On("vm a"))
	}
	for version := 3; version <= 4; version++ {
		s.release(version, "")
		time.Sleep(time.Minute)
	}
	for _, marker := range markers {
		s.only(marker)
	}
}

func TestDataThatIsTheOnlySpareVolumeIsNotTakenForTheOldBootDisk(t *testing.T) {
	for name, meddle := range map[string]func(s site, a pvesim.Guest, slot string){
		"after a migration": func(s site, a pvesim.Guest, slot string) {
			s.configure(a, "delete", slot)
			s.thereAndBack(a)
		},
		"under its id": func(s site, a pvesim.Guest, slot string) {
			s.byHand(a, http.MethodPost, "/move_disk", "disk", slot, "storage", "ceph", "delete", "1")
			s.byHand(a, http.MethodPost, "/move_disk", "disk", slot, "storage", "local-lvm", "delete", "1")
			s.configure(a, "delete", slot)
			now, _ := s.Sim.Guest(a.VMID)
			s.expect(now.Volumes["unused0"] == a.Volumes["unused0"], "it did not get the id of the boot disk: %v", now.Volumes)
		},
	} {
		for _, slot := range []string{"scsi1", "scsi5"} {
			for verdict, words := range map[string]string{"passes": "", "fails": pvesim.WordNoAgent} {
				t.Run(name+"/"+slot+"/"+verdict, func(t *testing.T) {
					onNodes(t, 2, func(s site) {
						s.duringCheck(words, func(a pvesim.Guest) {
							s.configure(a, "delete", "unused0")
							meddle(s, a, slot)
						})
						s.outlivesTwoImages("x", "undeclared")
					})
				})
			}
		}
	}
}

func TestAnOldBootDiskThatWasOnlyInferredStaysAndCanBeRolledBackTo(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.duringCheck("", s.thereAndBack)
		s.is("vm a", status.Converged)
		s.runs("vm a", 2)
		id := s.only("old boot disk").VolID
		s.expect(s.detached()["probably an earlier boot disk"] == id, "detached: %v", s.detached())
		s.says(s.notes("vm a"), id, "look at")

		s.do(api.VerbRollback, rig.On("vm a"))
		s.runs("vm a", 1)
		s.says(s.notes("vm a"), "counts as data")
		s.outlivesTwoImages("old boot disk")
	})
}
