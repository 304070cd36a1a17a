package rollout

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// tellsFailure reports whether an Image's status would end a wait for a digest.
func tellsFailure(s api.Status, digest image.Digest) bool {
	return s.Reason != status.RollingBack && (s.Phase == status.Failed || slices.Contains(s.Blocked, digest))
}

// slowWrites holds up each write before and after it acts, so that every state between
// two lasts long enough to be published. With fail, every other write to a path fails.
func (f *fleet) slowWrites(fail bool) {
	var mu sync.Mutex
	failed := map[string]bool{}
	f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if !request.IsWrite() {
			return next()
		}
		mu.Lock()
		fails := fail && !failed[request.Path]
		failed[request.Path] = fails
		mu.Unlock()
		time.Sleep(time.Second)
		defer time.Sleep(time.Second)
		if fails {
			return pvesim.Failure(500, "something went wrong")
		}
		return next()
	})
}

// awaitFailure polls as a wait does, and returns at the first status that would end it.
func (f *fleet) awaitFailure(digest image.Digest) api.Status {
	f.T.Helper()
	for range 2000 {
		if s := f.Status("image os"); tellsFailure(s, digest) {
			return s
		}
		time.Sleep(300 * time.Millisecond)
	}
	f.T.Fatalf("no failure is told:\n%s", f.Statuses())
	return api.Status{}
}

func (f *fleet) wantBack(refs ...string) {
	f.T.Helper()
	f.wantServing(1, refs...)
	for _, ref := range refs {
		if strings.Contains(f.Guest(ref).Config["description"], "operation:") {
			f.T.Errorf("the failure was told while %s was in an operation:\n%s", ref, f.Statuses())
		}
	}
}

func TestAFailureIsToldOnceTheGuestIsBack(t *testing.T) {
	for name, fail := range map[string]bool{"with slow writes": false, "with retries": true} {
		t.Run(name, func(t *testing.T) {
			eachShape(t, nil, func(f *fleet, s shape) {
				f.slowWrites(fail)
				f.awaitFailure(f.publish(2, "sim:crash"))
				f.wantBack(s.ref)
			})
		})
	}
}

func TestAFailureInASoakIsToldOnceTheGuestIsBack(t *testing.T) {
	duringSoak(t, rig.Options{}, nil, func(tr trial) {
		tr.silence()
		tr.slowWrites(false)
		tr.awaitFailure(tr.digest)
		tr.wantBack(tr.first, tr.second)
	})
}

func TestAFailureIsToldOnceEveryGuestThatTriedItIsBack(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("maxUnavailable: 2")+vm("a")+vm("b", "health: {timeout: 2m}")+vm("c"), "vm a", "vm b", "vm c")
		f.awaitFailure(f.publish(2, "sim:no-agent"))
		f.wantBack("vm a", "vm b", "vm c")
	})
}

func TestAWayBackThatWaitsIsNamed(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		vmid := f.Guest("vm a").VMID
		remove := f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			response := next()
			if strings.Contains(request.Params.Get("description"), "blocked:") {
				_ = f.Sim.SetLock(vmid, "backup")
			}
			return response
		})
		digest := f.publish(2, "sim:no-agent")
		f.wantWords(f.awaitFailure(digest), "vm a is not back", "locked (backup)", "unlock")
		remove()
		f.Must(f.Sim.SetLock(vmid, ""))
		f.Await("vm a", status.RolledBack)
		f.wantBack("vm a")
	})
}
