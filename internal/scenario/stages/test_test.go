package stages

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func (s site) tested(lines ...string) string {
	return osImage("test: {profile: trial}") + s.document("Profile", "trial", "os", lines...)
}

// wantNoTestGuest is for a site with one real guest.
func (s site) wantNoTestGuest() {
	s.T.Helper()
	s.Until("the test guest is gone", func() bool { return !strings.Contains(s.Statuses(), " test-os-") })
	if got := s.volumes(); len(got) != 2 {
		s.T.Errorf("want the two volumes of the real guest, got %v", got)
	}
}

func TestABadImageIsStoppedByItsTestAndAGoodOneFollows(t *testing.T) {
	forBoth(t, func(s site) {
		s.Apply(s.tested() + s.guest("db", "vmid: 200"))
		s.Await(s.ref("db"), status.Converged)
		s.wantNoTestGuest()

		bad := s.publish(2, s.broken)
		failed := s.Await("image os", status.TestFailed)
		s.want("the status", failed.Message, fmt.Sprintf(s.file, 2)+" failed its test: ")
		s.wantNoTestGuest()
		s.Restart()
		tasks := len(s.Sim.Tasks())
		s.pass(time.Hour)
		if s.wantRunning(1, "db"); slices.Contains(s.stops(), "200") || len(s.Sim.Tasks()) != tasks || !slices.Contains(s.Status("image os").Blocked, bad) {
			s.T.Errorf("the real guest was stopped, or the verdict forgotten: %v\n%s", s.stops(), s.Statuses())
		}

		s.Apply(s.guest("late"))
		s.Await(s.ref("late"), status.Converged)
		s.wantRunning(1, "late")

		good := s.publish(3)
		s.Until("both have it", func() bool { return s.Status(s.ref("db")).Digest == good && s.Status(s.ref("late")).Digest == good })
		s.Await("image os", status.Converged)
		if files := s.Status("image os").Detail.Candidates; files[0].Test != "passed" || files[0].Guests != 2 || files[1].Test != "failed" {
			s.T.Errorf("the files are %+v", files)
		}
	})
}

func TestATestGuestHasNothingOfARealGuest(t *testing.T) {
	run(t, vm, func(s site) {
		own := []string{" net0: virtio=BC:24:11:00:00:07,bridge=vmbr0", " ipconfig0: ip=192.0.2.7/24,gw=192.0.2.1", " ide2: {cloudinit: local-zfs}", " scsi2: {disk: pg}", " onboot: true", " protection: true"}
		s.Apply(s.tested(own...) + "---\n{kind: Disk, name: pg, node: pve1, storage: local-zfs, size: 1G}\n---\n{kind: VM, name: db, profile: trial}\n")
		s.Await("vm db", status.Converged)
		s.Mark("vm db", "scsi2", "rows")
		name := "vm test-os-" + s.publish(2, s.broken).Prefix(8)
		s.Until("it runs", func() bool { return s.Has(name) && s.Status(name).Power == "running" })
		g, db := s.Guest(name), s.Guest("vm db")
		if config := fmt.Sprint(g.Config); strings.Contains(config, "192.0.2.7") || strings.Contains(config, "00:00:07") || g.Config["onboot"] == "1" || g.Volumes["scsi2"] == "" || g.Volumes["scsi2"] == db.Volumes["scsi2"] {
			s.T.Errorf("the test guest has %s", config)
		}
		s.Await("image os", status.TestFailed)
		s.AwaitGone(name)
		s.want("the Disk", s.Marker("vm db", "scsi2"), "rows")
	})
}

func TestTroubleWithProxmoxIsNoVerdict(t *testing.T) {
	run(t, vm, func(s site) {
		s.Apply(s.tested() + s.guest("db"))
		s.Await("vm db", status.Converged)
		s.wantNoTestGuest()
		starts := pvesim.Matching("/status/start")
		mend := s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if starts(request) {
				return pvesim.Failure(http.StatusInternalServerError, "QEMU exited with code 1")
			}
			return next()
		})
		good := s.publish(2)
		time.Sleep(10 * time.Minute)
		mend()
		s.Until("db has it", func() bool { return s.Status("vm db").Digest == good })
		if slices.ContainsFunc(s.History("image os"), func(past api.Status) bool { return past.Reason == status.TestFailed }) {
			s.T.Error("the file was blamed")
		}
	})
}

func TestAFailedHookFailsTheTestAndARetryRunsItAgain(t *testing.T) {
	run(t, vm, func(s site) {
		s.AddHook("smoke", "echo no tables >&2; exit 1")
		s.Apply(s.tested("hooks: {afterStart: smoke}") + s.guest("db"))
		s.want("the status", s.Await("image os", status.TestFailed).Message, "no tables")
		s.AddHook("smoke", "true")
		s.Do(api.VerbRetry, rig.On("image os"))
		s.Await("vm db", status.Converged)
	})
}

func TestALostStoreLeavesNoTestGuestAndTakesNoGuestBack(t *testing.T) {
	forBoth(t, func(s site) {
		documents := s.tested() + s.guest("db", "vmid: 200")
		s.Apply(documents)
		s.Await(s.ref("db"), status.Converged)
		name := s.ref("test-os-" + s.publish(2, s.broken).Prefix(8))
		s.Until("it is made", func() bool { return s.Has(name) && s.Status(name).Power != "" })
		s.RestartEmpty()
		s.Apply(documents)
		s.Await("image os", status.TestFailed)
		if s.wantNoTestGuest(); slices.Contains(s.stops(), "200") {
			s.T.Error("the real guest was stopped")
		}
	})
}

func TestATestGuestThatSomeoneDestroysIsMadeAgain(t *testing.T) {
	run(t, vm, func(s site) {
		s.Apply(s.tested() + s.guest("db"))
		s.Await("vm db", status.Converged)
		name := "test-os-" + s.publish(2, s.broken).Prefix(8)
		s.Until("it runs", func() bool { return s.Has("vm "+name) && s.Status("vm "+name).Power == "running" })
		path := s.path(name, "")
		s.Crash()
		s.AsRoot(http.MethodPost, path+"status/stop")
		s.AsRoot(http.MethodDelete, strings.TrimSuffix(path, "/"))
		s.Restart()
		s.Await("image os", status.TestFailed)
		s.wantNoTestGuest()
	})
}

func TestAVerdictTellsHowASlowCheckLastEnded(t *testing.T) {
	run(t, vm, func(s site) {
		polls, answered := pvesim.Matching("/exec-status"), false
		defer s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if !polls(request) {
				return next()
			}
			body := `{"data":{"exited":0}}`
			if !answered {
				answered, body = true, `{"data":{"exited":1,"exitcode":2,"out-data":"no response"}}`
			}
			return pvesim.Response{Status: http.StatusOK, Body: []byte(body)}
		})()
		s.Apply(strings.Replace(s.tested(), "health: {", "health: {exec: [pg_isready], ", 1))
		s.want("the status", s.Await("image os", status.TestFailed).Message, "it is still running", `exit status 2, "no response"`)
	})
}
