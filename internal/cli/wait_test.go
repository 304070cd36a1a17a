package cli

import (
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

const goesOn = -1

// settle returns the result of a wait, or goesOn once it has looked several times.
func (s *stage) settle(line string) result {
	done := s.start(nil, line)
	for range 8 {
		select {
		case r := <-done:
			return r
		case <-s.gets:
		}
	}
	return result{code: goesOn}
}

func debian(reason status.Reason, s api.Status) api.Resource {
	return resource(spec.KindImage, "debian", reason, s)
}

func follower(reason status.Reason, s api.Status) api.Resource {
	s.Image, s.Follows = "debian", true
	return resource(spec.KindVM, "web", reason, s)
}

// The same bytes can lose under one name, and win under another that an agent is still reading.
func TestWaitAllowsForACopyThatIsNotAnnouncedYet(t *testing.T) {
	older := api.Candidate{File: "d-0.qcow2", Digest: newDigest, Lost: "an older version"}
	for _, what := range []string{"image debian", "vm web"} {
		s := newStage(t, follower(status.Converged, api.Status{Digest: oldDigest}),
			debian(status.Converged, api.Status{Digest: oldDigest, Detail: &api.ImageDetail{Candidates: []api.Candidate{older}}}))
		done := s.start(func(a *App) { a.announceTime = time.Hour }, "wait "+what+" --digest "+string(newDigest))
		for range 8 {
			select {
			case r := <-done:
				t.Fatalf("wait %s ended early: %+v", what, r)
			case <-s.gets:
			}
		}
		s.mu.Lock()
		s.resources = []api.Resource{follower(status.Converged, api.Status{Digest: newDigest}), debian(status.Converged, api.Status{Digest: newDigest})}
		s.mu.Unlock()
		(<-done).expect(t, 0, "runs bbbbbbbbbbbb")
	}
}

func TestWaitVerdicts(t *testing.T) {
	type world = []api.Resource
	digest := " --digest " + string(newDigest)
	onOld, onNew := api.Status{Digest: oldDigest}, api.Status{Digest: newDigest}
	withFiles := func(files ...api.Candidate) api.Status {
		return api.Status{Digest: oldDigest, Detail: &api.ImageDetail{Candidates: files}}
	}
	truncated := api.Candidate{File: "d-2.qcow2", Digest: newDigest, Rejected: true, Note: "it is truncated"}
	older := api.Candidate{File: "d-0.qcow2", Digest: newDigest, Lost: "an older version"}
	unverified := api.Candidate{File: "d-2.qcow2", Digest: newDigest, Note: "it has no checksum"}
	blocked := api.Status{Digest: oldDigest, Blocked: []image.Digest{newDigest}}
	tested := withFiles(api.Candidate{File: "d-2.qcow2", Digest: newDigest, Test: "failed", Note: "it failed its test: no tables"})
	tested.Blocked = blocked.Blocked
	goingBack := api.Status{Digest: oldDigest, Blocked: blocked.Blocked, GoingBack: true, Message: "it is locked"}
	excluding := debian(status.Converged, api.Status{Digest: newDigest, Rollout: &api.Rollout{Guests: 1, Excluded: []string{"vm web"}}})
	unrelated := resource(spec.KindImage, "alpine", status.RolledBack, onOld)

	for name, c := range map[string]struct {
		line  string
		world world
		code  int
		says  string
	}{
		"empty store":          {"wait", nil, 0, "nothing to wait for"},
		"ready or outdated":    {"wait", world{vm("a", status.Converged), vm("b", status.Outdated)}, 0, "2 resources"},
		"through Waiting":      {"wait", world{vm("a", status.Converged), vm("b", status.Locked)}, goesOn, ""},
		"fails at once":        {"wait", world{vm("a", status.Creating), vm("b", status.Unhealthy)}, 1, "pvectl describe vm b"},
		"minds only the named": {"wait vm a", world{vm("a", status.Converged), vm("b", status.Unhealthy)}, 0, "vm a is ready"},
		"misspelt name":        {"wait vm c", world{vm("a", status.Converged)}, 1, "no vm c"},
		"followers behind":     {"wait image debian", world{debian(status.Converged, api.Status{Rollout: &api.Rollout{Behind: 1}})}, goesOn, ""},

		"digest not yet seen": {"wait image debian" + digest, world{debian(status.Converged, onOld)}, goesOn, ""},
		"digest everywhere":   {"wait image debian" + digest, world{debian(status.Converged, onNew)}, 0, "runs bbbbbbbbbbbb"},
		"digest as get shows": {"wait image debian --digest BBBBBBBBBBBB", world{debian(status.Converged, onNew)}, 0, ""},
		"digest reaches none": {"wait image debian" + digest, world{excluding}, 1, "pvectl rebuild vm web"},
		"guest cannot follow": {"wait vm web" + digest, world{excluding, resource(spec.KindVM, "web", status.Outdated, api.Status{Image: "debian"})}, 1, "pvectl rebuild vm web"},
		"nobody asks for it":  {"wait" + digest, world{debian(status.Converged, api.Status{Digest: newDigest, Rollout: &api.Rollout{Guests: 1}})}, 0, "0 of 1"},
		"digest rolling out":  {"wait image debian" + digest, world{debian(status.RollingOut, onNew)}, goesOn, ""},
		"digest failed":       {"wait image debian" + digest, world{debian(status.RolledBack, onNew)}, 1, "RolledBack"},
		"digest blocked":      {"wait image debian" + digest, world{debian(status.Converged, blocked)}, 1, "pvectl retry image debian"},
		"older failure":       {"wait image debian" + digest, world{debian(status.RolledBack, onOld), follower(status.RolledBack, onOld)}, goesOn, ""},
		"digest rejected":     {"wait image debian" + digest, world{debian(status.Converged, withFiles(truncated))}, 1, "it is truncated"},
		"digest lost":         {"wait image debian" + digest, world{debian(status.Converged, withFiles(older))}, 1, "d-0.qcow2: an older version"},
		"digest held back":    {"wait image debian" + digest, world{debian(status.Converged, withFiles(unverified))}, goesOn, ""},
		"usable copy":         {"wait image debian" + digest, world{debian(status.Converged, withFiles(truncated, api.Candidate{Digest: newDigest}))}, goesOn, ""},

		"any image":              {"wait" + digest, world{unrelated, debian(status.Converged, onNew)}, 0, "image debian"},
		"any image, none yet":    {"wait" + digest, nil, goesOn, ""},
		"any image, not seen":    {"wait" + digest, world{unrelated}, goesOn, ""},
		"any image, rejected":    {"wait" + digest, world{debian(status.Converged, withFiles(truncated))}, 1, "truncated"},
		"any image, lost":        {"wait" + digest, world{debian(status.Converged, withFiles(older))}, 1, "an older version"},
		"any image, lost in one": {"wait" + digest, world{resource(spec.KindImage, "alpine", status.Converged, withFiles(older)), debian(status.Converged, onNew)}, 0, "image debian"},
		"guest's image lost it":  {"wait vm web" + digest, world{follower(status.Converged, onOld), debian(status.Converged, withFiles(older))}, 1, "an older version"},
		"guest goes back to it":  {"wait vm web" + digest, world{follower(status.RollingBack, onOld), debian(status.Converged, withFiles(older))}, goesOn, ""},
		"guest runs it":          {"wait vm web" + digest, world{follower(status.Converged, onNew)}, 0, "vm web runs"},
		"guest being checked":    {"wait vm web" + digest, world{follower(status.Rebuilding, onNew)}, goesOn, ""},
		"guest soaks":            {"wait vm web" + digest, world{follower(status.Converged, api.Status{Digest: newDigest, SoaksUntil: time.Now()})}, goesOn, ""},
		"guest on the old one":   {"wait vm web" + digest, world{follower(status.Converged, onOld)}, goesOn, ""},
		"guest ignores images":   {"wait vm web" + digest, world{vm("web", status.Outdated)}, 0, "does not follow"},
		"guest failed on it":     {"wait vm web" + digest, world{follower(status.RolledBack, api.Status{FailedDigest: newDigest})}, 1, ""},
		"guest failed before":    {"wait vm web" + digest, world{follower(status.RolledBack, api.Status{FailedDigest: oldDigest})}, goesOn, ""},
		"guest's rollout halted": {
			"wait vm web" + digest, world{follower(status.RolloutHalted, onOld), debian(status.RolledBack, blocked)}, 1, "blocked",
		},

		"guest on its way back":  {"wait vm web" + digest, world{follower(status.RollingBack, blocked)}, goesOn, ""},
		"guest about to go back": {"wait vm web" + digest, world{follower(status.Rebuilding, goingBack)}, goesOn, ""},
		"way back is retried":    {"wait vm web" + digest, world{follower(status.Retrying, goingBack)}, goesOn, ""},
		"way back waits":         {"wait vm web" + digest, world{follower(status.Locked, goingBack)}, 1, "vm web: Waiting (Locked)"},
		"image's way back waits": {"wait image debian" + digest, world{debian(status.RollingOut, goingBack)}, 1, "it is locked"},
		"one back, one not yet": {
			"wait image debian" + digest, world{debian(status.RollingBack, api.Status{Digest: newDigest, Rollout: &api.Rollout{FailedGuests: []string{"vm a"}}})}, goesOn, "",
		},
		"outranked on the way back": {"wait image debian" + digest, world{debian(status.RollingBack, withFiles(older))}, goesOn, ""},
		"another goes back":         {"wait", world{vm("a", status.RolledBack), vm("b", status.RollingBack)}, goesOn, ""},
		"a stranger goes back":      {"wait vm a", world{vm("a", status.RolledBack), vm("b", status.RollingBack)}, 1, "RolledBack"},
		"image's guests go back":    {"rebuild image debian -y --wait", world{follower(status.RolledBack, onOld), resource(spec.KindVM, "db", status.RollingBack, api.Status{Image: "debian"})}, goesOn, ""},

		"empty digest":    {"wait image debian --digest=", nil, 1, "not a SHA-256 digest"},
		"short digest":    {"wait image debian --digest bbbb", nil, 1, "not a SHA-256 digest"},
		"failed its test": {"wait image debian" + digest, world{debian(status.TestFailed, tested)}, 1, "(TestFailed) d-2.qcow2: it failed its test: no tables"},
		"disk has none":   {"wait disk data" + digest, nil, 1, "--digest goes with"},
		"unusable period": {"wait --timeout soon", nil, 1, "such as 90s"},

		"rollback done":   {"rollback vm web -y --wait", world{follower(status.RolledBack, onOld)}, 0, "rolled back"},
		"rollback failed": {"rollback image debian -y --wait", world{follower(status.RollbackFailed, onOld)}, 1, "RollbackFailed"},
		"rollback queued": {"rollback image debian -y --wait", world{follower(status.AwaitingTurn, onOld)}, goesOn, ""},
		"rollback left a guest out": {
			"rollback image debian -y --wait",
			world{follower(status.Converged, onNew), debian(status.RolledBack, api.Status{Digest: newDigest, File: "d-2.qcow2", Blocked: blocked.Blocked})}, 1, "still runs d-2.qcow2",
		},
		"rollback left out a guest that has no way back": {
			"rollback image debian -y --wait",
			world{follower(status.Converged, onNew), debian(status.RolledBack, api.Status{Digest: newDigest, Blocked: blocked.Blocked})}, 1, "pin the Image",
		},
		"rollback of others goes on": {
			"rollback image debian -y --wait",
			world{follower(status.RollbackFailed, onOld), resource(spec.KindVM, "db", status.RollingBack, api.Status{Image: "debian"})}, goesOn, "",
		},
		"rebuilt under a halt":   {"rebuild vm web -y --wait", world{follower(status.RolloutHalted, onOld)}, 0, "That is done"},
		"rebuild with no file":   {"rebuild vm web -y --wait", world{follower(status.RolloutHalted, api.Status{Requested: "rebuild"})}, goesOn, ""},
		"restarted out of hours": {"restart vm web --wait", world{follower(status.WindowClosed, onOld)}, 0, "That is done"},
		"image's guests rebuild": {"rebuild image debian -y --wait", world{debian(status.Converged, onNew), follower(status.Rebuilding, onOld)}, goesOn, ""},
		"image's guests rebuilt": {"rebuild image debian -y --wait", world{follower(status.Converged, onNew), vm("other", status.Unhealthy)}, 0, "1 resource"},
		"failed image released":  {"release --all --wait", world{debian(status.RolledBack, onNew)}, goesOn, ""},
		"deleted at once":        {"delete vm web -y --wait", nil, 0, "vm web is gone"},
		"released":               {"release vm web --wait", nil, 0, "vm web is no longer managed"},
		"all released":           {"release --all --wait", nil, 0, "Nothing is managed"},
		"still deleting":         {"delete vm web -y --wait", world{vm("web", status.Deleting)}, goesOn, ""},
	} {
		t.Run(name, func(t *testing.T) { newStage(t, c.world...).settle(c.line).expect(t, c.code, c.says) })
	}
}

func TestWaitGoesOnThroughABacklogAndGetNamesIt(t *testing.T) {
	s := newStage(t)
	s.reply(api.VerbGet, api.GetReply{
		Resources: []api.Resource{vm("a", status.Converged)}, Backlog: true,
		Undocumented: []api.Undocumented{{Ref: spec.Ref{Kind: spec.KindVM, Name: "lost"}, VMID: 104}},
	})
	s.run("get").expect(t, 0, api.Backlog, "vm lost (104)", "apply the documents again")
	done := s.start(nil, "wait")
	for range 2 * startupTries {
		select {
		case r := <-done:
			t.Fatalf("it ended: %+v", r)
		case <-s.gets:
		}
	}
}

func neverRefresh(a *App) { a.refresh = time.Hour }

func TestWaitIsWokenByStatusMessages(t *testing.T) {
	s := newStage(t, vm("web", status.Queued))
	done := s.start(neverRefresh, "wait")
	<-s.gets
	s.become(vm("web", status.Converged))
	s.announce(resource(spec.KindVM, "web", status.Creating, api.Status{Message: "making it", Step: &api.StepStatus{Summary: "import"}}))
	s.announce(vm("web", status.Converged))
	(<-done).expect(t, 0, "03:00:00 vm web: Working (Creating) making it: import\n03:00:00 vm web: Ready")
}

func TestWaitDoesNotTrustAStaleMessage(t *testing.T) {
	s := newStage(t, vm("web", status.Queued))
	done := s.start(neverRefresh, "wait")
	<-s.gets
	s.announce(vm("web", status.Converged))
	<-s.gets
	s.become(vm("web", status.Unhealthy))
	s.announce(vm("web", status.Unhealthy))
	(<-done).expect(t, 1, "Unhealthy")
}

func TestWaitOutlastsLostMessagesAndARestart(t *testing.T) {
	s := newStage(t, vm("web", status.Creating))
	done := s.start(nil, "wait vm web")
	<-s.gets
	<-s.gets
	s.server.Stop()
	s.become(vm("web", status.Converged))
	s.server.Restart()
	(<-done).expect(t, 0, "vm web is ready")
}

func TestWaitGivesUpOnAnOrchestratorThatNeverAnswers(t *testing.T) {
	s := newStage(t)
	s.conn.Close()
	s.run("wait --request-timeout 2s").expect(t, 1, "no orchestrator answers")
}

func TestWaitTimesOut(t *testing.T) {
	newStage(t, vm("web", status.Locked)).run("wait --timeout 0.05").expect(t, 1, "timed out after 50ms")
}

func TestAnApplyDoesNotWaitForABlockedImage(t *testing.T) {
	web := vm("web", status.RolloutHalted)
	s := newStage(t, web)
	s.reply(api.VerbApply, api.ApplyReply{Results: []api.Applied{{Ref: web.Ref, Result: api.Created}}})
	s.settle("apply --wait -f "+folder(t, "web.yaml", vmDocument("web"))).expect(t, 0)
	s.settle("wait vm web").expect(t, goesOn)
}

func TestApplyWaitsForItsOwnDocuments(t *testing.T) {
	web, small := vm("web", status.Converged), resource(spec.KindProfile, "small", status.Converged, api.Status{})
	line := "apply --wait -f " + folder(t, "web.yaml", vmDocument("web"))
	for result, code := range map[api.ApplyResult]int{api.Unchanged: 0, api.Updated: goesOn} {
		s := newStage(t, web, small, vm("broken", status.Unhealthy), vm("user-of-profile", status.Queued))
		s.reply(api.VerbApply, api.ApplyReply{Results: []api.Applied{{Ref: web.Ref, Result: api.Created}, {Ref: small.Ref, Result: result}}})
		s.settle(line).expect(t, code)
	}
}
