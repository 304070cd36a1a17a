package pvesim_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/pvesim"
)

func TestAFaultStrikesTheNthMatchingRequestOnce(t *testing.T) {
	for mishap, want := range map[pvesim.Mishap]struct {
		status int
		name   string
	}{
		pvesim.FailBefore: {500, "first"}, pvesim.FailAfter: {596, "second"},
		pvesim.DropBefore: {0, "first"}, pvesim.DropAfter: {0, "second"},
	} {
		t.Run(mishap.String(), func(t *testing.T) {
			simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
				struck := b.Inject(pvesim.Fault{Match: pvesim.Matching(`^PUT .*/config$`), Nth: 2, Mishap: mishap})
				b.must("POST", vms, "vmid", "100")
				b.must("PUT", vm100+"/config", "name", "first")
				equal(t, "struck early", struck(), false)
				equal(t, "status", b.call("PUT", vm100+"/config", "name", "second").Status, want.status)
				equal(t, "name", b.guest(100).Name, want.name)
				equal(t, "logged status", b.Writes()[2].Status, want.status)
				equal(t, "struck", struck(), true)
				b.must("PUT", vm100+"/config", "name", "third")
			})
		})
	}
}

func TestASeedRepeatsARun(t *testing.T) {
	run := func(seed uint64) (story string) {
		simulate(t, pvesim.Options{Seed: seed}, func(_ *testing.T, b bench) {
			b.must("POST", vms, "vmid", "100", "net0", "virtio")
			stop := b.Chaos(0.5, nil)
			for range 20 {
				story += fmt.Sprint(b.call("GET", "/version").Status, " ")
			}
			stop()
			b.must("GET", "/version")
			story += b.guest(100).Config["net0"]
		})
		return story
	}
	equal(t, "the same seed", run(1), run(1))
	equal(t, "another seed gives the same run", run(1) == run(2), false)
}

func TestOnlyAKilledImportLeavesItsVolumeAndLock(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.image("os")
		b.NextTask("qmcreate", pvesim.Fate{Error: "disk on fire"})
		b.expect("disk on fire", "POST", vms, "vmid", "100", "scsi0", fromImage)
		equal(t, "volumes after a failure", b.volumeIDs(), "")
		equal(t, "guests after a failure", len(b.Guests()), 0)

		b.NextTask("qmcreate", pvesim.Fate{Kill: true})
		b.expect("unexpected status", "POST", vms, "vmid", "100", "scsi0", fromImage)
		equal(t, "volumes after a kill", b.volumeIDs(), "data:100/vm-100-disk-0.qcow2")
		equal(t, "imports", len(b.Imports()), 0)
		b.expect("VM is locked (create)", "DELETE", vm100)

		check(t, b.SetLock(100, ""))
		b.must("DELETE", vm100)
		equal(t, "volumes that no config named", b.volumeIDs(), "data:100/vm-100-disk-0.qcow2")
	})
}

func TestAKilledReassignmentLeavesAVolumeThatNoConfigNames(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.must("POST", vms, "vmid", "100", "scsi0", "data:1")
		b.must("POST", vms, "vmid", "101")
		b.NextTask("", pvesim.Fate{Until: make(chan struct{})})
		upid := b.call("POST", vm100+"/move_disk", "disk", "scsi0", "target-vmid", "101").upid()
		equal(t, "killed", b.KillTask(upid), true)
		equal(t, "killed twice", b.KillTask(upid), false)
		equal(t, "volumes", b.volumeIDs(), "data:101/vm-101-disk-0.raw")
		equal(t, "named volumes", len(b.guest(100).Volumes)+len(b.guest(101).Volumes), 0)
		b.must("PUT", vms+"/101/config", "name", "unlocked")
	})
}

func TestTasksTakeTheTimeThatIsSet(t *testing.T) {
	simulate(t, pvesim.Options{TaskTime: time.Second}, func(t *testing.T, b bench) {
		b.SetTaskTime("qmstart", time.Minute)
		began := time.Now()
		b.boot("os")
		equal(t, "time", time.Since(began), time.Minute+time.Second)
		b.must("POST", vm100+"/status/stop")
		b.must("POST", vm100+"/status/start")
		equal(t, "downtimes", fmt.Sprint(b.Downtimes(100)), "[1m0s]")
		equal(t, "boot volume", b.PowerHistory(100)[2].Boot, "data:100/vm-100-disk-0.qcow2")
	})
}

func TestHeldLocksFailWritesAfterTenSecondsAndDoNotShow(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.must("POST", vms, "vmid", "100")
		release, began := b.HoldFlock(100), time.Now()
		b.expect("can't lock file", "PUT", vm100+"/config", "name", "a")
		equal(t, "wait", time.Since(began), 10*time.Second)
		equal(t, "lock", b.guest(100).Config["lock"], "")
		time.AfterFunc(9*time.Second, release)
		b.must("PUT", vm100+"/config", "name", "a")

		defer b.HoldStorage("pve1", "pve-shared")()
		b.expect("cfs-lock 'storage-pve-shared' error: got lock request timeout", "POST", vm100+"/config", "scsi0", "pve-shared:1")
		b.must("POST", vm100+"/config", "scsi0", "data:1")
	})
}

func TestABusyLockFailsTheRequestOnRelease8AndTheTaskOn9(t *testing.T) {
	for release, want := range map[pvesim.Release]int{pvesim.Release8: 500, pvesim.Release9: http.StatusOK} {
		simulate(t, pvesim.Options{Release: release}, func(t *testing.T, b bench) {
			b.must("POST", vms, "vmid", "100")
			defer b.HoldFlock(100)()
			equal(t, "status", b.call("POST", vm100+"/config", "name", "a").Status, want)
		})
	}
}

func TestAnInterceptorActsAroundARequestAndDoIsNotSeen(t *testing.T) {
	var log strings.Builder
	simulate(t, pvesim.Options{Log: &log}, func(t *testing.T, b bench) {
		b.must("POST", vms, "vmid", "100")
		remove := b.Intercept(func(r pvesim.Request, next func() pvesim.Response) pvesim.Response {
			equal(t, "route", r.Route, "/nodes/{node}/qemu/{vmid}/config")
			_, err := b.Do("PUT", vm100+"/config", "cores", "2")
			check(t, err)
			return next()
		})
		b.expect("checksum mismatch", "PUT", vm100+"/config", "name", "a", "digest", b.guest(100).Digest)
		remove()
		b.must("GET", "/version")
	})
	equal(t, "log", log.String(), "POST /nodes/pve1/qemu 200\nPUT /nodes/pve1/qemu/100/config 500\nGET /version 200\n")
}

func TestAShutdownSucceedsIfTheVMCrashesMidway(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.boot(pvesim.WordNoShutdown)
		crashed := make(chan struct{})
		b.NextTask("qmshutdown", pvesim.Fate{Until: crashed})
		upid := b.call("POST", vm100+"/status/shutdown").upid()
		b.Crash(100)
		close(crashed)
		equal(t, "exit", b.AwaitTask(upid).Exit, "OK")
	})
}
