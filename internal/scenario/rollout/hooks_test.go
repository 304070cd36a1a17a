package rollout

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
)

// loggedHooks is the field for the hooks that addHooks makes.
const loggedHooks = "hooks: {beforeStop: drain, afterStart: ready}"

// addHooks makes hooks that log their calls, and fail while failHook says so.
func (f *fleet) addHooks() (calls func() string) {
	log := filepath.Join(f.T.TempDir(), "calls")
	for _, name := range []string{"drain", "ready"} {
		f.AddHook(name, fmt.Sprintf(`printf '%[1]s ' >>%[2]q
if [ -e "$0.fails" ]; then echo "%[1]s of $PVE_NAME went wrong"; exit 1; fi
if [ -e "$0.fails-once" ]; then rm "$0.fails-once"; exit 1; fi`, name, log))
	}
	return func() string {
		text, _ := os.ReadFile(log) // There is no file before the first call.
		_ = os.Remove(log)
		return strings.TrimSpace(string(text))
	}
}

// failHook takes "drain.fails", "ready.fails-once" and the like.
func (f *fleet) failHook(how string) (mend func()) {
	path := filepath.Join(f.HooksDir(), how)
	f.Must(os.WriteFile(path, nil, 0o600))
	return func() { f.Must(os.Remove(path)) }
}

func (f *fleet) wantCalls(calls func() string, want string) {
	f.T.Helper()
	if got := calls(); got != want {
		f.T.Errorf("the hooks ran as %q, want %q", got, want)
	}
}

func TestHooksSurroundEachStop(t *testing.T) {
	run(t, func(f *fleet) {
		calls := f.addHooks()
		f.start(osImage("")+vm("a", loggedHooks), "vm a")
		f.wantCalls(calls, "ready")
		f.rolledOut(f.publish(2))
		f.wantCalls(calls, "drain ready")
		for _, verb := range []api.Verb{api.VerbRestart, api.VerbRollback} {
			f.do(verb, "vm a")
			f.Settle()
			f.wantCalls(calls, "drain ready")
		}
		f.Converge(vm("a", loggedHooks, "state: stopped"))
		f.wantCalls(calls, "drain")
		f.rolledOut(f.publish(3))
		f.Restart()
		f.Converge(vm("a", loggedHooks, "state: running"))
		f.wantCalls(calls, "ready")
	})
}

func TestAHookIsToldItsGuest(t *testing.T) {
	run(t, func(f *fleet) {
		told := filepath.Join(t.TempDir(), "told")
		f.AddHook("tell", `echo "$# $PVE_HOOK $PVE_KIND $PVE_NAME $PVE_VMID $PVE_NODE" >`+told)
		f.start(osImage("") + vm("a", "vmid: 120", "hooks: {afterStart: tell}"))
		if text, _ := os.ReadFile(told); string(text) != "0 afterStart vm a 120 pve1\n" {
			t.Errorf("the hook was told %q", text)
		}
	})
}

func TestAFailedBeforeStopPostponesAndAFailedAfterStartRollsBack(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		calls := f.addHooks()
		f.converge(s.document + loggedHooks + "\n")
		mend := f.failHook("drain.fails")
		f.publish(2)
		f.wantWords(f.Await(s.ref, status.HookFailed), "drain of a went wrong")
		f.wantStops(0, s.ref)

		calls()
		f.failHook("ready.fails-once")
		mend()
		f.want(s.ref, status.RolledBack, "ready")
		f.wantCalls(calls, "drain ready ready")
		f.wantServing(1, s.ref)
	})
}

// A node that was drained for nothing must not stay so.
func TestAfterStartRunsWhenTheStopIsCalledOff(t *testing.T) {
	run(t, func(f *fleet) {
		calls := f.addHooks()
		f.start(osImage("")+vm("a", loggedHooks), "vm a")
		calls()
		var locking sync.Mutex // A guest's config and status are read at once.
		locked := false
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			locking.Lock()
			if !locked && request.Method == http.MethodGet && pvesim.Matching("qemu/100/")(request) && calls() == "drain" {
				locked = f.Sim.SetLock(100, "backup") == nil
			}
			locking.Unlock()
			return next()
		})
		digest := f.publish(2)
		f.want("vm a", status.Locked)
		f.wantCalls(calls, "ready")
		f.wantStops(0, "vm a")

		f.Must(f.Sim.SetLock(100, ""))
		f.rolledOut(digest)
		f.wantCalls(calls, "drain ready")
	})
}
