package stages

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/setup"
)

// start makes db, with data.
func (s site) start(lines ...string) {
	s.Converge(osImage() + s.guest("db", lines...))
	s.write("before")
}

func (s site) write(data string) { s.Mark(s.ref("db"), s.data, data) }

// upgrade gives db a new file, whose system then changes the data.
func (s site) upgrade(version int, words ...string) {
	starts := pvesim.Matching("/status/start")
	var once sync.Once
	defer s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if starts(request) {
			once.Do(func() { s.write(fmt.Sprint("migrated by ", version)) })
		}
		return next()
	})()
	s.publish(version, words...)
	s.pass(2 * time.Minute)
}

func (s site) rewind() error {
	_, err := s.TryDo(api.VerbRollback, api.ActionRequest{Kind: s.word, Name: "db", Data: true})
	s.pass(time.Minute)
	return err
}

// wantState takes the counts of the snapshots, and of the volumes of all guests.
func (s site) wantState(version int, data string, snapshots, volumes int) {
	s.T.Helper()
	s.wantRunning(version, "db")
	if got := s.Marker(s.ref("db"), s.data); got != data || len(s.snapshots()) != snapshots || len(s.volumes()) != volumes {
		s.T.Fatalf("want %q, %d snapshots and %d volumes; got %q, %v and %v\n%s", data, snapshots, volumes, got, s.snapshots(), s.volumes(), s.Statuses())
	}
}

func (s site) snapshots() []string { return s.Guest(s.ref("db")).Snapshots }

func TestASnapshotGoesWithThePreviousDisk(t *testing.T) {
	forBoth(t, func(s site) {
		s.start("snapshot: yes", "keepPrevious: 1h", " protection: true")
		s.upgrade(2)
		s.wantState(2, "migrated by 2", 1, 3)
		if got := s.Status(s.ref("db")); got.Phase != status.Ready || len(got.Notes) > 0 || got.Snapshot.Until != got.Previous.Until {
			s.T.Errorf("its status is %+v", got)
		}
		s.upgrade(3)
		s.wantState(3, "migrated by 3", 1, 3)
		s.pass(time.Hour)
		if s.wantState(3, "migrated by 3", 0, 2); s.Guest(s.ref("db")).Config["protection"] != "1" {
			s.T.Error("it has lost its protection")
		}
		s.want("a rewind", fmt.Sprint(s.rewind()), "has no snapshot")
	})
}

func TestTheSnapshotBeforeABadImageOutlastsTheNextRebuild(t *testing.T) {
	forBoth(t, func(s site) {
		s.start("snapshot: true", "keepPrevious: 1h")
		s.upgrade(2, s.broken)
		s.wantState(1, "migrated by 2", 1, 2)
		s.upgrade(3)
		s.wantState(3, "migrated by 3", 2, 3)
		s.pass(time.Hour)
		s.wantState(3, "migrated by 3", 0, 2)
	})
}

func TestARollbackRewindsTheDataOnlyWhenAskedTo(t *testing.T) {
	forBoth(t, func(s site) {
		s.start("snapshot: true", " protection: true")
		s.upgrade(2)
		s.Do(api.VerbRollback, rig.On(s.ref("db")))
		s.pass(time.Minute)
		s.wantState(1, "migrated by 2", 1, 2)
		s.Must(s.rewind())
		s.wantState(1, "before", 0, 2)

		s.upgrade(3)
		s.Converge(s.guest("db", "snapshot: true", " protection: true", " tags: later"))
		s.AsRoot(http.MethodPut, s.path("db", "config"), "onboot", "1")
		s.Must(s.rewind())
		s.wantState(1, "before", 0, 2)
		if g := s.Guest(s.ref("db")); g.Config["tags"] != "later" || g.Config["onboot"] != "1" || g.Config["protection"] != "1" || s.Status(s.ref("db")).Reason != status.Outdated {
			s.T.Errorf("its options went back too, or it is not at rest: %v\n%s", g.Config, s.Statuses())
		}
	})
}

func TestAFailedCheckRewindsOnlyWithThatWord(t *testing.T) {
	forBoth(t, func(s site) {
		s.start("snapshot: true")
		s.upgrade(2, s.broken)
		s.wantState(1, "migrated by 2", 1, 2)
		s.Must(s.rewind())
		s.wantState(1, "before", 0, 2)

		s.Apply(s.guest("db", "snapshot: rewind"))
		s.upgrade(3, s.broken)
		s.wantState(1, "before", 0, 2)
		s.want("its status", s.Await(s.ref("db"), status.RolledBack).Message, "its data was rewound")
	})
}

func TestAGuestThatMayHaveServedIsNotRewoundUnasked(t *testing.T) {
	run(t, vm, func(s site) {
		s.start("snapshot: rewind")
		s.publish(2, s.broken)
		s.Until("it runs the new file", func() bool { return s.runs("db", 2) })
		s.write("two hours of orders")
		s.Crash()
		time.Sleep(2 * time.Hour)
		s.Restart()
		s.want("its status", s.Await("vm db", status.RolledBack).Message, "its data was not rewound")
		s.Settle()
		s.wantState(1, "two hours of orders", 1, 2)
	})
}

func TestAUsersSnapshotIsNeverTouched(t *testing.T) {
	forBoth(t, func(s site) {
		s.start("snapshot: true", "keepPrevious: 1h")
		s.AsRoot(http.MethodPost, s.path("db", "snapshot"), "snapname", "older")
		s.upgrade(2)
		s.AsRoot(http.MethodPost, s.path("db", "snapshot"), "snapname", "newer")
		s.want("a rewind", fmt.Sprint(s.rewind()), "snapshot newer is newer than", "rewinds only to the newest")
		s.pass(time.Hour)
		s.wantState(2, "migrated by 2", 2, 3)
		s.want("the snapshots", fmt.Sprint(s.snapshots()), "older", "newer")
	})
}

func TestADiskThatHasGoneToAnotherVMIsNeverRewound(t *testing.T) {
	run(t, vm, func(s site) {
		s.Apply("{kind: Disk, name: pg, node: pve1, storage: local-zfs, size: 1G}")
		s.start("snapshot: true", " scsi2: {disk: pg}")
		s.upgrade(2)
		id := s.Guest("vm db").Volumes["scsi2"]
		s.Do(api.VerbPause, rig.On("vm db"))
		s.AsRoot(http.MethodPut, s.path("db", "config"), "delete", "scsi2")
		s.AsRoot(http.MethodPost, "/nodes/pve1/qemu", "vmid", "900", "scsi0", id)
		s.pass(time.Minute)
		s.want("a rewind", fmt.Sprint(s.rewind()), id+" is attached to VM 900")
		s.want("the data", s.Marker("vm db", "scsi1"), "migrated by 2")
	})
}

func TestADiskChangesHandsOnceTheSnapshotIsGone(t *testing.T) {
	run(t, vm, func(s site) {
		s.Apply("{kind: Disk, name: pg, node: pve1, storage: local-zfs, size: 1G}")
		s.start("snapshot: true", " scsi2: {disk: pg}")
		s.Mark("vm db", "scsi2", "rows")
		s.upgrade(2)
		s.Apply(s.guest("db", "snapshot: true") + s.guest("next", " scsi2: {disk: pg}"))
		s.want("the advice", s.Await("vm db", status.Unsupported).Next, "keepPrevious: 0s")
		s.Converge(s.guest("db", "snapshot: true", "keepPrevious: 0s"))
		s.Await("vm next", status.Converged)
		s.want("the Disk", s.Marker("vm next", "scsi2"), "rows")
	})
}

func TestADiskThatAnExpiredSnapshotLeavesAsUnusedChangesHands(t *testing.T) {
	run(t, vm, func(s site) {
		lines := []string{"snapshot: true", "keepPrevious: 1h", " protection: true"}
		s.Apply("{kind: Disk, name: pg, node: pve1, storage: local-zfs, size: 1G}")
		s.start(append(lines, " scsi2: {disk: pg}")...)
		s.Mark("vm db", "scsi2", "rows")
		s.upgrade(2)
		s.Do(api.VerbPause, rig.On("vm db"))
		s.Apply(s.guest("db", lines...) + s.guest("next", " scsi2: {disk: pg}"))
		s.AsRoot(http.MethodPut, s.path("db", "config"), "protection", "0")
		s.AsRoot(http.MethodPut, s.path("db", "config"), "delete", "scsi2")
		s.Do(api.VerbResume, rig.On("vm db"))
		s.pass(2 * time.Hour)
		s.Await("vm next", status.Converged)
		s.want("the Disk", s.Marker("vm next", "scsi2"), "rows")
		if config := s.Guest("vm db").Config; strings.Contains(fmt.Sprint(config), "unused") || config["protection"] != "1" {
			s.T.Errorf("db has %v", config)
		}
	})
}

func TestAnEarlierDiskWhoseIDMayNameDataIsNotFreed(t *testing.T) {
	run(t, vm, func(s site) {
		s.start("snapshot: true", "keepPrevious: 1h")
		s.upgrade(2)
		s.AsRoot(http.MethodDelete, s.path("db", "snapshot/"+s.snapshots()[0]))
		s.pass(2 * time.Hour)
		s.wantState(2, "migrated by 2", 0, 3)
		s.want("its notes", fmt.Sprint(s.Status("vm db").Notes), "pvectl delete volume")
	})
}

func TestStorageThatTakesNoSnapshotIsRefused(t *testing.T) {
	forBoth(t, func(s site) {
		s.Apply(osImage())
		raw := map[string]string{"vm": " scsi2: {storage: data, size: 1G, format: raw}", "container": " mp1: {storage: data, size: 1G, mp: /var/log}"}[s.word]
		for range 2 {
			_, err := s.TryApply(s.guest("db", "snapshot: true", raw), false)
			s.want("the apply", fmt.Sprint(err), "snapshot: a snapshot needs every volume, and storage data takes none")
			s.Converge(s.guest("db", raw))
		}
	})
}

func TestAGuestIsNotStoppedWithoutTheRightToTakeItsSnapshot(t *testing.T) {
	run(t, vm, func(s site) {
		s.start("snapshot: true")
		s.Sim.Revoke(rig.User, "/vms")
		s.Must(s.Sim.Grant(rig.User, "/vms", setup.Needs(9, "", nil)[0].Privileges...))
		time.Sleep(5 * time.Minute)
		s.publish(2)
		if s.want("the advice", s.Await("vm db", status.Forbidden).Next, "--allow snapshot"); len(s.stops()) > 0 {
			s.T.Error("it was stopped")
		}
	})
}

func TestADeleteThatKeepsTheDataDropsTheSnapshot(t *testing.T) {
	forBoth(t, func(s site) {
		s.start("snapshot: true")
		s.upgrade(2)
		s.Do(api.VerbDelete, api.ActionRequest{Kind: s.word, Name: "db", KeepData: true})
		s.AwaitGone(s.ref("db"))
		if s.Settle(); len(s.Marked("migrated by 2")) != 1 || len(s.Marked("system 1")) > 0 {
			s.T.Errorf("there are %v", s.volumes())
		}
	})
}
