package pvesim_test

import (
	"slices"
	"testing"
	"time"

	"pve-operator/internal/pvesim"
)

var releases = []pvesim.Release{pvesim.Release9, pvesim.Release8}

// haShows gives a row of HA's status as "NODE STATE", or "" if there is none.
func (s site) haShows(id string) string {
	s.t.Helper()
	var rows []struct {
		ID, Node, State string
		Armed           string `json:"armed-state"`
	}
	s.get("/cluster/ha/status/current", &rows)
	for _, row := range rows {
		if row.ID == id {
			return row.Node + " " + row.State + row.Armed
		}
	}
	return ""
}

// watchHA returns what the status shows of VM 100 during the next two minutes.
func (s site) watchHA() (seen []string) {
	for range 120 {
		seen = append(seen, s.haShows("service:vm:100"))
		pass(time.Second)
	}
	return slices.Compact(seen)
}

func underHA(t *testing.T, release pvesim.Release, test func(site)) {
	onSite(t, release, func(s site) {
		s.add(100, true, "system", sharedDisk)
		s.ok(s.AddToHA(100, "started"))
		s.equal(s.haShows("service:vm:100"), "pve1 queued")
		s.SettleHA()
		test(s)
	})
}

func TestAfterAFailedMigrationHAGoesOnAtTheOldNode(t *testing.T) {
	for _, release := range releases {
		underHA(t, release, func(s site) {
			s.ok(s.Edit(100, map[string]string{"hostpci0": "0000:01:00.0"}))
			s.ok(s.Migrate(100, "pve2"))
			s.equal(s.watchHA(), []string{"pve1 started", "pve1 migrate", "pve1 started"})
			last := s.Tasks()[len(s.Tasks())-1]
			s.equal(last.Type+": "+last.Exit, "qmigrate: migration aborted")
			s.says(last.Log[0], "uses local devices: hostpci0", true)
		})
	}
}

func TestHAMovesAGuestBackIntoAStrictGroup(t *testing.T) {
	for release, listing := range map[pvesim.Release][2]string{
		pvesim.Release9: {"/cluster/ha/rules", `"strict":1`}, pvesim.Release8: {"/cluster/ha/groups", `"restricted":1`},
	} {
		underHA(t, release, func(s site) {
			s.ok(s.AddStrictHAGroup("rack", "pve1", 100))
			if release == pvesim.Release9 {
				s.ok(s.root("PUT /cluster/ha/resources/vm:100 failback=0"))
			}
			s.says(s.ask(pvesim.AuditorToken, "pve1", listing[0]), listing[1], true)
			s.ok(s.Migrate(100, "pve2"))
			seen := s.watchHA()
			s.equal(slices.Contains(seen, "pve2 started"), true)
			s.equal(seen[len(seen)-1], "pve1 started")
		})
	}
}

func TestAFrozenHALetsGoOfNothing(t *testing.T) {
	underHA(t, pvesim.Release9, func(s site) {
		s.equal(s.haShows("fencing"), "pve1 armed")
		s.ok(s.DisarmHA(pvesim.DisarmFreeze))
		s.ok(s.root("POST " + vm100 + "/status/stop"))
		s.equal(s.watchHA(), []string{"pve1 started", "pve1 freeze"})
		s.wantPlace(100, "pve1", true)
		s.equal(s.haShows("fencing"), "pve1 disarmed")

		s.ok(s.root("DELETE /cluster/ha/resources/vm:100"))
		s.equal(s.watchHA(), []string{"pve1 deleting"})
		s.says(s.ask(pvesim.AdminToken, "pve1", "/cluster/resources"), `"hastate":"freeze"`, true)
		s.ok(s.ArmHA())
		s.equal(s.watchHA(), []string{"pve1 deleting", ""})
	})
	underHA(t, pvesim.Release8, func(s site) {
		s.refused(s.DisarmHA(pvesim.DisarmFreeze), "501")
		s.equal(s.haShows("fencing"), "")
	})
}

func TestAnHAThatIgnoresItsGuestsLetsThemBeStopped(t *testing.T) {
	underHA(t, pvesim.Release9, func(s site) {
		s.ok(s.DisarmHA(pvesim.DisarmIgnore))
		s.ok(s.root("POST " + vm100 + "/status/stop"))
		s.equal(s.watchHA(), []string{"pve1 ignore"})
		s.wantPlace(100, "pve1", false)
		s.ok(s.ArmHA())
		s.SettleHA()
		s.wantPlace(100, "pve1", true)
	})
}

func TestMigrationPreconditions(t *testing.T) {
	for _, release := range releases {
		onSite(t, release, func(s site) {
			s.ok(s.root("PUT /storage/fast nodes=pve1,pve2"))
			s.add(100, true, "", sharedDisk, "scsi1: fast:100/vm-100-disk-0.raw,size=1M", "ide2: none,media=cdrom",
				"serial0: socket", "usb0: host=spice", "usb1: host=1-2", "hostpci0: mapping=gpu")
			s.add(200, false, "", "rootfs: fast:200/vm-200-disk-0.raw,size=1M")
			var got struct {
				Allowed []string                       `json:"allowed_nodes"`
				Refused map[string]map[string][]string `json:"not_allowed_nodes"`
				Devices []string                       `json:"local_resources"`
				Mapped  []string                       `json:"mapped-resources"`
				Disks   []struct{ VolID string }       `json:"local_disks"`
			}
			s.get(vm100+"/migrate", &got)
			s.equal(got.Refused, map[string]map[string][]string{"pve2": {}, "pve3": {"unavailable_storages": {"fast"}}})
			s.equal([][]string{got.Allowed, got.Devices, got.Mapped}, [][]string{{"pve2"}, {"hostpci0", "usb1"}, {"hostpci0"}})
			s.equal(got.Disks, []struct{ VolID string }{{"fast:100/vm-100-disk-0.raw"}})

			want := map[pvesim.Release]string{pvesim.Release9: `"allowed-nodes":["pve2","pve3"]`, pvesim.Release8: "501"}[release]
			s.says(s.ask(pvesim.AdminToken, "pve1", "/nodes/pve1/lxc/200/migrate"), want, true)
			s.says(s.ask(pvesim.AuditorToken, "pve1", vm100+"/migrate"), "VM.Migrate", true)
		})
	}
}
