package pvesim_test

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pve-operator/internal/pvesim"
)

const job100 = "/nodes/pve1/replication/100-2"

type jobStatus struct {
	LastSync  int64 `json:"last_sync"`
	LastTry   int64 `json:"last_try"`
	NextSync  int64 `json:"next_sync"`
	FailCount int   `json:"fail_count"`
	PID       int
	Error     string
}

func (s site) get(path string, into any) {
	s.t.Helper()
	data, err := s.Do("GET", path)
	s.ok(err)
	s.ok(json.Unmarshal(data, into))
}

func (s site) job(path string) (status jobStatus) {
	s.t.Helper()
	s.get(path+"/status", &status)
	return status
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// replicated is a stopped VM 100 with two volumes and a job to pve2 that has just run, and an empty VM 101.
func replicated(t *testing.T, release pvesim.Release, test func(site)) {
	onSite(t, release, func(s site) {
		s.add(100, false, "system", "scsi0: local-zfs:vm-100-disk-0,size=1G", "scsi1: local-zfs:vm-100-disk-1,size=1G")
		s.add(101, false, "", "name: holder")
		s.ok(s.AddReplication(100, "pve2"))
		test(s)
	})
}

func (s site) handOver(from, to string) {
	s.t.Helper()
	s.ok(s.root("POST " + vms + "/" + from + "/move_disk disk=scsi0 target-vmid=" + to))
}

func TestAVolumeThatComesBackBreaksReplicationUntilARunMissesIt(t *testing.T) {
	replicated(t, pvesim.Release9, func(s site) {
		s.handOver("100", "101")
		s.handOver("101", "100")
		s.ok(s.root("POST " + vm100 + "/config scsi2=local-zfs:1"))
		s.refused(s.Replicate(100), "No common base snapshot on volume(s) local-zfs:vm-100-disk-0\n")
		s.equal([]bool{s.HasReplica("pve2", 100, "scsi0"), s.HasReplica("pve2", 100, "scsi1"), s.HasReplica("pve2", 100, "scsi2")}, []bool{false, true, false})
		s.refused(s.Migrate(100, "pve2"), "migration aborted")

		s.handOver("100", "101")
		s.ok(s.Replicate(100))
		s.handOver("101", "100")
		s.ok(s.Replicate(100))
		s.equal(s.HasReplica("pve2", 100, "scsi0"), true)
		s.equal(len(s.Freed()), 0)
	})
}

func TestReplicationTakesUnusedVolumesAndLeavesOthersOut(t *testing.T) {
	replicated(t, pvesim.Release9, func(s site) {
		s.ok(s.root("POST /nodes/pve2/storage/local-zfs/content vmid=100 filename=vm-100-stray size=1M"))
		s.ok(s.root("POST " + vm100 + "/config delete=scsi0 scsi1=local-zfs:vm-100-disk-1,replicate=0 ide2=local-zfs:cloudinit"))
		s.ok(s.Replicate(100))
		s.wantVolumes("pve1 local-zfs:vm-100-disk-0", "pve1 local-zfs:vm-100-disk-1", "pve1 local-zfs:vm-100-cloudinit",
			"pve2 local-zfs:vm-100-disk-0", "pve2 local-zfs:vm-100-stray")

		s.ok(s.root("POST " + vms + "/101/config scsi5=ceph:1"))
		s.refused(s.root("POST "+vms+"/101/move_disk disk=scsi5 target-vmid=100"), "Storage does not support replication")
		s.ok(s.root("POST " + vm100 + "/config scsi5=ceph:1"))
	})
}

func TestJobsRunByScheduleAndBackOffAfterAFailure(t *testing.T) {
	replicated(t, pvesim.Release9, func(s site) {
		start := time.Now().Unix()
		pass(14 * time.Minute)
		s.equal(s.job(job100), jobStatus{LastSync: start, LastTry: start, NextSync: start + 900})
		pass(time.Minute)
		s.equal(s.job(job100).LastSync, start+900)

		s.handOver("100", "101")
		s.handOver("101", "100")
		pass(15 * time.Minute)
		for i, minutes := range []int64{5, 10, 15, 30, 30} {
			status := s.job(job100)
			s.equal([]int64{int64(status.FailCount), status.LastSync, status.NextSync}, []int64{int64(i + 1), start + 900, time.Now().Unix() + minutes*60})
			pass(time.Duration(minutes) * time.Minute)
		}
		s.StopNode("pve2")
		s.equal(s.job(job100).NextSync, int64(0))
	})
}

func TestSchedules(t *testing.T) {
	for schedule, minutes := range map[string]int64{"*/5": 5, "02:30": 150, "*/2:00": 120, "7,20..25": 7, "hourly": 60, "1/10": 1} {
		replicated(t, pvesim.Release9, func(s site) {
			s.ok(s.SetReplicationSchedule(100, schedule))
			s.equal(s.job(job100).NextSync, time.Now().Unix()+minutes*60)
			s.refused(s.SetReplicationSchedule(100, "25:00"), "invalid calendar event")
		})
	}
}

func TestScheduleNowWaitsForTheNextMinuteAndForARunInProgress(t *testing.T) {
	replicated(t, pvesim.Release9, func(s site) {
		start := time.Now().Unix()
		s.SetReplicationTime(time.Minute)
		pass(10 * time.Second)
		s.ok(s.root("POST " + job100 + "/schedule_now"))
		s.equal(s.job(job100), jobStatus{LastSync: start, NextSync: 900})
		pass(50 * time.Second)
		running := s.job(job100)
		s.equal([]any{running.PID != 0, running.LastTry, running.LastSync}, []any{true, start + 60, start})
		s.refused(s.root("POST "+job100+"/schedule_now"), "can't lock file '/var/lock/pve-manager/pve-migrate-100' - got timeout")
		s.ok(s.root("POST " + vm100 + "/config scsi2=local-zfs:1"))
		pass(time.Minute)
		s.equal(s.job(job100), jobStatus{LastSync: start + 60, LastTry: start + 60, NextSync: start + 900})
		s.equal(s.HasReplica("pve2", 100, "scsi2"), false)
	})
}

func TestWhoMaySeeAndScheduleAJob(t *testing.T) {
	const token = pvesim.PowerlessToken
	for release, right := range map[pvesim.Release][2]string{pvesim.Release9: {"/vms/100", "VM.Replicate"}, pvesim.Release8: {"/storage", "Datastore.Allocate"}} {
		replicated(t, release, func(s site) {
			s.says(s.ask(token, "pve1", "/nodes/pve1/replication"), `"data":[]`, true)
			s.says(s.ask(token, "pve1", job100+"/status"), "403", true)
			s.says(s.ask(pvesim.AuditorToken, "pve1", "/nodes/pve1/replication?guest=100"), `"last_sync"`, true)
			s.says(s.ask(pvesim.AuditorToken, "pve1", "/nodes/pve1/replication?guest=101"), `"data":[]`, true)
			s.says(s.ask(pvesim.AuditorToken, "pve1", "/nodes/pve2/replication/100-2/status"), "no such replication job", true)

			s.says(s.send("POST", token, "pve1", job100+"/schedule_now"), strings.Join(right[:], ", "), true)
			s.ok(s.Grant(token, right[0], right[1]))
			s.says(s.send("POST", token, "pve1", job100+"/schedule_now"), "200 OK", true)
		})
	}
}

func TestFailoverFindsOnlyWhatWasReplicated(t *testing.T) {
	for _, synced := range []bool{true, false} {
		replicated(t, pvesim.Release9, func(s site) {
			s.ok(s.AddToHA(100, "started"))
			s.ok(s.root("POST " + vm100 + "/config scsi2=local-zfs:1"))
			if synced {
				s.ok(s.Replicate(100))
			}
			s.FailOver("pve1")
			s.equal(s.guest(100).Running, synced)
			if !synced {
				s.says(s.Tasks()[1].Exit, "no zvol device link for 'vm-100-disk-2' found after 300 sec", true)
				return
			}
			s.ReturnNode("pve1")
			pass(time.Hour)
			s.equal(s.job("/nodes/pve2/replication/100-2").Error, "")
			s.equal(s.HasReplica("pve1", 100, "scsi2"), true)
		})
	}
}

func TestARemovedJobTakesItsReplicasAtTheNextRound(t *testing.T) {
	replicated(t, pvesim.Release9, func(s site) {
		s.ok(s.root("DELETE /cluster/replication/100-2"))
		s.refused(s.root("DELETE "+vm100), "There is a replication job")
		pass(time.Minute)
		s.ok(s.root("DELETE " + vm100))
		s.wantVolumes()
	})
}

func TestAfterAFailoverTheOldCloudInitDriveBlocksTheWayBack(t *testing.T) {
	replicated(t, pvesim.Release9, func(s site) {
		s.ok(s.root("POST " + vm100 + "/config ide2=local-zfs:cloudinit"))
		s.ok(s.AddToHA(100, "started"))
		s.FailOver("pve1")
		s.wantPlace(100, "pve2", true)
		s.ReturnNode("pve1")
		s.ok(s.root("DELETE /cluster/ha/resources/vm:100"))
		s.refused(s.Migrate(100, "pve1"), "migration aborted")
		s.ok(s.root("DELETE /nodes/pve1/storage/local-zfs/content/vm-100-cloudinit"))
		s.ok(s.Migrate(100, "pve1"))
	})
}
