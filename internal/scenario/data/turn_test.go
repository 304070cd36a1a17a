package data_test

import (
	"strings"
	"testing"
	"time"

	"pve-operator/internal/pvesim"
)

func TestAGuestComesBackIfItsOldNodeIsNamedAgainDuringOurMigration(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.Converge(vm("a"))
		vmid := s.Guest("vm a").VMID
		s.Sim.NextTask("qmigrate", pvesim.Fate{Time: 5 * time.Second})
		s.Apply(vm("a", "^node: pve2"))
		time.Sleep(time.Second)
		s.Converge(vm("a"))
		s.expect(s.Guest("vm a").Node == "pve1", "it has stayed on pve2")

		s.Must(s.Sim.Migrate(vmid, "pve2"))
		s.Settle()
		s.expect(s.Guest("vm a").Node == "pve2", "a person's migration was undone")
	})
}

func TestADiskThatGrowsAsItGetsAUserIsNeverAttachedTwice(t *testing.T) {
	run(t, func(s site) {
		s.Converge(disk("pg", "ceph", "1G") + vm("a"))
		id, holder, vmid := s.Status("disk pg").Volume, s.Status("disk pg").VMID, s.Guest("vm a").VMID
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if request.Params.Get("scsi0") == id {
				time.Sleep(2 * time.Second) // Its holder is slow to take it.
			}
			response := next()
			h, _ := s.Sim.Guest(holder)
			if g, _ := s.Sim.Guest(vmid); strings.HasPrefix(h.Config["scsi0"], id) && g.Config["scsi1"] != "" {
				s.T.Errorf("after %s both have it", request)
			}
			return response
		})
		s.Apply(disk("pg", "ceph", "2G"))
		time.Sleep(time.Second)
		s.Converge(vm("a", usesPG))
	})
}
