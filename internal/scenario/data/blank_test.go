package data_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// A blank volume never passes for data under a known name.

func TestAContainerThatWasRestoredWithoutItsMountPointIsNotStartedOnABlankOne(t *testing.T) {
	for _, backup := range []string{"false", "true"} {
		run(t, func(s site) {
			document := container("c", "^state: running", "mp0: {name: x, storage: data, size: 1G, mp: /x, backup: "+backup+"}")
			s.Converge(document)
			s.Mark(ct, "mp0", "x")
			g := s.Guest(ct)
			s.unseen(s.backup(g))
			if backup == "true" {
				s.expect(s.Status(ct).Reason == status.Converged && s.Marker(ct, "mp0") == "x", "%s", s.Statuses())
				return
			}
			s.expect(s.Status(ct).Reason == status.VolumeMissing && !s.Guest(ct).Running, "%s", s.Statuses())
			s.Adopt(document)
			s.Settle()
			s.expect(s.Status(ct).Reason == status.Converged && s.Guest(ct).Running, "%s", s.Statuses())
		})
	}
}

func TestARestoreThatTheTokenCannotSeeStartsNoContainerOnABlankMountPoint(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("c", "^state: running", "mp0: {name: x, storage: data, size: 1G, mp: /x, backup: false}"))
		s.Mark(ct, "mp0", "x")
		s.hideTasks()
		s.unseen(s.backup(s.Guest(ct)))
		s.showTasks(ct)
		s.expect(s.Status(ct).Reason == status.VolumeMissing && !s.Guest(ct).Running, "%s", s.Statuses())
	})
}

func TestAVolumeThatWasLentAndGivenBackIsNotReplacedByABlankOne(t *testing.T) {
	run(t, func(s site) {
		const x = "scsi1: {name: x, storage: data, size: 1G}"
		s.Converge(vm("a", x))
		s.Mark("vm a", "scsi1", "x")
		s.Converge(vm("a"))
		a := s.Guest("vm a")
		s.AsRoot(http.MethodPost, "/nodes/pve1/qemu", "vmid", "700")
		s.byHand(a, http.MethodPost, "/move_disk", "disk", "unused0", "target-vmid", "700", "target-disk", "unused0")
		s.Settle()
		s.AsRoot(http.MethodPost, "/nodes/pve1/qemu/700/move_disk", "disk", "unused0", "target-vmid", strconv.Itoa(a.VMID), "target-disk", "unused0")
		s.Apply(vm("a", x))
		id := s.only("x").VolID
		s.expect(strings.Contains(s.Await("vm a", status.VolumeMissing).Message, id), "%s", s.Statuses())
		s.configure(a, "scsi1", id)
		s.Await("vm a", status.Converged)
		s.expect(s.Marker("vm a", "scsi1") == "x", "its volume is blank")
	})
}

func TestADiskIsMadeAndGrownOnLVMWhoseDefaultIsQCOW2(t *testing.T) {
	chain := pvesim.Storage{ID: "thick", Type: "lvm", Content: []string{"images"}, Settings: map[string]string{"snapshot-as-volume-chain": "1"}}
	for _, format := range []string{"", ", format: qcow2"} {
		rig.Run(t, rig.Options{Cluster: pvesim.Options{Storages: []pvesim.Storage{chain}}}, func(r *rig.Rig) {
			r.Converge(disk("pg", "thick", "1G"+format))
			r.Converge(disk("pg", "thick", "2G"+format))
		})
	}
}
