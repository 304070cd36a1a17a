package rollout

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const soakTime = 40 * time.Second

var soakingImage = osImage("soak: 40s")

// trial is a rollout of version 2 in which the first of two guests soaks.
type trial struct {
	*fleet
	first, second string
	digest        image.Digest
}

func (f *fleet) beginSoak(a, b string) trial {
	f.T.Helper()
	tr := trial{fleet: f, digest: f.publish(2)}
	f.Until("a guest soaks", func() bool {
		tr.first, tr.second = a, b
		if !f.Status(b).SoaksUntil.IsZero() {
			tr.first, tr.second = b, a
		}
		return !f.Status(tr.first).SoaksUntil.IsZero()
	})
	time.Sleep(2 * time.Second)
	return tr
}

func duringSoak(t *testing.T, options rig.Options, fields []string, test func(tr trial)) {
	runWith(t, options, func(f *fleet) {
		documents, refs := vms(2, fields...)
		f.start(soakingImage+documents, refs...)
		test(f.beginSoak(refs[0], refs[1]))
	})
}

// silence makes the first guest's agent fail until its next start.
func (tr trial) silence() {
	g := tr.Guest(tr.first)
	path, events := tr.path(tr.first, "agent/ping"), len(tr.Sim.PowerHistory(g.VMID))
	tr.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if request.Path == path && len(tr.Sim.PowerHistory(g.VMID)) == events {
			return pvesim.Failure(500, "QEMU guest agent is not running")
		}
		return next()
	})
}

func (tr trial) wantRolledBack(words string) {
	tr.T.Helper()
	tr.want(tr.first, status.RolledBack, "during its soak", words)
	tr.want(tr.second, status.RolloutHalted)
	tr.want("image os", status.RolledBack, tr.first)
	tr.wantServing(1, tr.first, tr.second)
	tr.wantStops(0, tr.second)
	tr.wantTidy(0)
}

func TestAGuestThatDiesDuringItsSoakIsRolledBackAndHaltsTheRollout(t *testing.T) {
	for name, c := range map[string]struct {
		kind     string
		document func(string, ...string) string
		field    string
	}{
		"replaced VM":         {"vm", vm, "keepPrevious: 1s"},
		"recreated VM":        {"vm", vm, "onNewImage: recreate"},
		"replaced container":  {"container", container, "state: running"},
		"recreated container": {"container", container, "onNewImage: recreate"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				if c.kind == "container" {
					f.useTemplates()
				}
				f.start(soakingImage+c.document("a", c.field)+c.document("b", c.field), c.kind+" a", c.kind+" b")
				tr := f.beginSoak(c.kind+" a", c.kind+" b")
				f.Sim.Crash(f.Guest(tr.first).VMID)
				tr.wantRolledBack("stopped")
			})
		})
	}
}

func TestAGuestThatFailsItsCheckAfterItsSoakIsRolledBackUntilARetry(t *testing.T) {
	duringSoak(t, rig.Options{}, []string{"ha: {state: started}"}, func(tr trial) {
		tr.silence()
		tr.wantRolledBack("guest agent")
		tr.do(api.VerbRetry, "image os")
		tr.rolledOut(tr.digest)
		tr.wantServing(2, tr.first, tr.second)
	})
}

func TestASoakFailsWhateverBecomesOfTheOrchestrator(t *testing.T) {
	t.Run("away until long after, and with no store", func(t *testing.T) {
		duringSoak(t, rig.Options{}, nil, func(tr trial) {
			tr.silence()
			tr.Crash()
			time.Sleep(3 * soakTime)
			tr.RestartEmpty()
			tr.Apply(soakingImage + vm("a") + vm("b"))
			tr.wantRolledBack("guest agent")
		})
	})
	t.Run("crashing after each write", func(t *testing.T) {
		duringSoak(t, rig.Options{}, nil, func(tr trial) {
			tr.silence()
			crashed := make(chan struct{}, 1)
			tr.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
				response := next()
				if request.IsWrite() && !strings.HasSuffix(request.Path, "/ping") {
					tr.Crash()
					crashed <- struct{}{}
				}
				return response
			})
			for {
				select {
				case <-crashed:
					tr.Restart()
				case <-time.After(2 * soakTime):
					tr.wantRolledBack("guest agent")
					return
				}
			}
		})
	})
}

func TestAGuestThatSomeoneStopsDuringItsSoakStaysStoppedAndBlamesNoImage(t *testing.T) {
	for _, verb := range []string{"shutdown", "stop", "suspend"} {
		t.Run(verb, func(t *testing.T) {
			duringSoak(t, rig.Options{}, nil, func(tr trial) {
				tr.AsRoot(http.MethodPost, tr.path(tr.first, "status/"+verb))
				events := len(tr.power(tr.first))
				tr.Restart()
				tr.rolledOut(tr.digest)
				tr.wantServing(2, tr.second)
				tr.wantDisks(2, tr.first)
				if got := tr.power(tr.first); len(got) != events {
					t.Errorf("its power changed again: %v", got[events:])
				}
			})
		})
	}
}

func TestAGuestThatSomeoneRestartsDuringItsSecondCheckSoaksAgain(t *testing.T) {
	duringSoak(t, rig.Options{}, nil, func(tr trial) {
		tr.silence()
		tr.Await(tr.first, status.Soaking)
		tr.AsRoot(http.MethodPost, tr.path(tr.first, "status/stop"))
		time.Sleep(3 * time.Second)
		tr.AsRoot(http.MethodPost, tr.path(tr.first, "status/start"))
		tr.rolledOut(tr.digest)
		tr.wantServing(2, tr.first, tr.second)
	})
}

func TestASoakThatCannotBeUndoneStillHaltsTheRollout(t *testing.T) {
	t.Run("the previous disk is on another node", func(t *testing.T) {
		duringSoak(t, nodes(2), nil, func(tr trial) {
			tr.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
				if request.User == rig.Token && strings.HasSuffix(request.Path, "/migrate") {
					return pvesim.Failure(500, "Can't connect to destination address using public key")
				}
				return next()
			})
			tr.Must(tr.Sim.Migrate(tr.Guest(tr.first).VMID, "pve2"))
			tr.awaitOnPVE2(tr.first)
			tr.silence()
			tr.want(tr.first, status.Unhealthy, "no previous boot disk on pve2")
			tr.want(tr.second, status.RolloutHalted)
			tr.wantServing(2, tr.first)
		})
	})
	t.Run("the token cannot see who stopped it", func(t *testing.T) {
		duringSoak(t, rig.Options{}, nil, func(tr trial) {
			tr.Must(tr.Sim.Deny(rig.User, "/nodes"))
			tr.AsRoot(http.MethodPost, tr.path(tr.first, "status/stop"))
			tr.want(tr.first, status.Unhealthy, "whether someone stopped it")
			tr.want(tr.second, status.RolloutHalted)
			if tr.wantDisks(2, tr.first); tr.Guest(tr.first).Running {
				t.Error("it was started")
			}
		})
	})
	t.Run("the guest ignores the shutdown", func(t *testing.T) {
		duringSoak(t, rig.Options{}, []string{"shutdown: {timeout: 5s}"}, func(tr trial) {
			tr.silence()
			tr.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
				if strings.HasSuffix(request.Path, "/shutdown") {
					return pvesim.Failure(500, "VM quit/powerdown failed - got timeout")
				}
				return next()
			})
			tr.want(tr.first, status.RollbackFailed, "stop the guest in Proxmox")
			tr.AsRoot(http.MethodPost, tr.path(tr.first, "status/stop"))
			tr.wantRolledBack("guest agent")
		})
	})
}

func TestAGuestThatDiesAfterAnAutomaticRestartHoldsUpTheNext(t *testing.T) {
	run(t, func(f *fleet) {
		documents, refs := vms(2, "restart: auto")
		f.start(soakingImage+documents, refs...)
		changed, _ := vms(2, "restart: auto", "  cores: 2")
		f.Apply(changed)
		f.Until("a guest soaks", func() bool { return strings.Contains(f.Statuses(), "soaks until") })
		if len(f.stops(refs[0])) == 0 {
			slices.Reverse(refs)
		}
		f.Sim.Crash(f.Guest(refs[0]).VMID)
		f.want(refs[0], status.Unhealthy, "during its soak")
		time.Sleep(soakTime)
		f.wantStops(0, refs[1])

		f.do(api.VerbRetry, refs[0])
		f.Await(refs[1], status.Converged)
		f.wantServing(1, refs...)
	})
}

func TestAnImageIsNotDoneUntilItsLastGuestHasSoaked(t *testing.T) {
	duringSoak(t, rig.Options{}, nil, func(tr trial) {
		tr.Until("the last guest soaks", func() bool { return !tr.Status(tr.second).SoaksUntil.IsZero() })
		tr.want(tr.second, status.Converged, "soaks until")
		tr.want("image os", status.RollingOut, tr.second+" is Soaking")
		tr.rolledOut(tr.digest)
		if tr.wantStops(2, tr.first, tr.second); strings.Contains(tr.Guest(tr.second).Config["description"], "soak") {
			t.Errorf("the notes are %s", tr.Guest(tr.second).Config["description"])
		}
	})
}

func TestASoakingGuestThatIsPausedOrReleasedIsNotChecked(t *testing.T) {
	duringSoak(t, rig.Options{}, nil, func(tr trial) {
		tr.do(api.VerbPause, tr.first)
		tr.silence()
		tr.want(tr.first, status.Paused)
		tr.want(tr.second, status.AwaitingTurn, tr.first+" has yet to pass its check")
		tr.do(api.VerbRelease, tr.first)
		tr.rolledOut(tr.digest)
	})
}

func TestNotesThatKnowOfNoSecondCheckStillSoak(t *testing.T) {
	duringSoak(t, rig.Options{}, nil, func(tr trial) {
		g, end := tr.Guest(tr.first), tr.Status(tr.first).SoaksUntil
		tr.Crash()
		notes := strings.Replace(g.Config["description"], "soak: {\"rebuilt\":true}\n", "", 1)
		tr.Must(tr.Sim.Edit(g.VMID, map[string]string{"description": notes}))
		tr.Restart()
		tr.rolledOut(tr.digest)
		if stop := tr.stops(tr.second)[0]; notes == g.Config["description"] || stop.Before(end) {
			t.Errorf("the soak ended at %s, and the next guest stopped at %s; the notes were:\n%s", end, stop, notes)
		}
	})
}
