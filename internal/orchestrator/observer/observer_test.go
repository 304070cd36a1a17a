package observer_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/pve"
	"pve-operator/internal/pve/pvetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/spec"
)

const (
	survey, sweep, poll = 5 * time.Second, 10 * time.Minute, time.Minute
	user, token         = "watcher@pve", "watcher@pve!token"
	// ours bears our mark and runs on pve2. The stranger is on pve1.
	ours, stranger = 100, 101
)

var web = spec.Ref{Kind: spec.KindVM, Name: "web"}

type scene struct {
	*testing.T
	*observer.Observer
	sim     *pvetest.Cluster
	config  observer.Config
	noAgent atomic.Bool

	mu   sync.Mutex
	told []int
}

func run(t *testing.T, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{T: t, sim: pvetest.Start(t, pvesim.Options{Nodes: 3})}
		s.must(s.sim.Seed(pvesim.Seed{VMID: ours, Node: "pve2", Config: "name: web\n", Running: true}, pvesim.Seed{VMID: stranger, Config: "name: other\n"}))
		notes := mark.Join("", &mark.Mark{Version: mark.Version, Installation: "here", Role: mark.RoleGuest, Kind: web.Kind, Name: web.Name, VMID: ours})
		s.do(http.MethodPut, "/nodes/pve2/qemu/100/config", "description", notes)
		s.do(http.MethodPost, "/access/users", "userid", user)
		s.do(http.MethodPost, "/access/users/"+user+"/token/token", "privsep", "0")
		s.must(s.sim.Grant(user, "/", "VM.Audit", "Sys.Audit", "Datastore.Audit", "Pool.Audit"))
		s.config = observer.Config{
			Client: s.sim.ClientFor(s.sim.Token(token)), Installation: "here", Log: slog.New(slog.DiscardHandler),
			Survey: survey, Sweep: sweep, Poll: poll,
			Watched: func(string) bool { return !s.noAgent.Load() }, OnGuest: s.hear, OnSurvey: func([]string) {},
		}
		test(s)
	})
}

func (s *scene) start() {
	s.Observer = observer.New(s.config)
	s.must(s.Load(s.Context()))
	ctx, stop := context.WithCancel(s.Context())
	var wg sync.WaitGroup
	wg.Go(func() { s.Observer.Run(ctx) })
	s.Cleanup(func() { stop(); wg.Wait() })
	s.heard()
}

func (s *scene) hear(before, after *cluster.Guest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if after == nil {
		after = before
	}
	s.told = append(s.told, after.VMID)
}

// heard returns the guests that were told of since the last call.
func (s *scene) heard() []int {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	told := s.told
	s.told = nil
	return told
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) do(method, path string, pairs ...string) {
	s.Helper()
	_, err := s.sim.Do(method, path, pairs...)
	s.must(err)
}

func (s *scene) want(what string, got, want any) {
	s.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (s *scene) online(node string) (online bool) {
	s.View(func(view input.Cluster) { online = view.Online(node) })
	return online
}

func (s *scene) hiding(ref spec.Ref) (node string) {
	s.View(func(view input.Cluster) { node = view.Hiding(ref) })
	return node
}

// configReads counts the reads of configs since the last call.
func (s *scene) configReads() int {
	synctest.Wait()
	defer s.sim.ForgetRequests()
	isRead := pvesim.Matching("GET .*/pending")
	return len(slices.DeleteFunc(s.sim.Requests(), func(r pvesim.Request) bool { return !isRead(r) }))
}

func TestAConfigIsReadOnceAndThenOnlyWhenItChanged(t *testing.T) {
	run(t, func(s *scene) {
		s.start()
		s.want("marked", s.Marked(web), "[VM 100]")
		s.want("power", []bool{s.Guest(ours).Running, s.Guest(stranger).Running}, []bool{true, false})
		time.Sleep(5 * poll)
		s.want("reads", s.configReads(), 2)

		s.must(s.sim.Edit(ours, map[string]string{"name": "renamed"}))
		s.Changed("pve2", []int{ours}, false)
		s.want("told of", s.heard(), []int{ours})
		s.want("reads", s.configReads(), 1)
		s.View(func(view input.Cluster) {
			s.want("by name", [][]*cluster.Guest{view.Named("web"), view.Named("renamed")}, "[[] [VM 100]]")
		})

		s.Changed("pve2", []int{ours}, false)
		s.want("told of, with no change", s.heard(), "[]")

		s.must(s.sim.Edit(ours, map[string]string{"name": "web"}))
		s.Changed("pve2", nil, true)
		s.want("told of, after events were lost just behind a read", s.heard(), []int{ours})
	})
}

func TestAnEditThatNoEventToldOfIsFound(t *testing.T) {
	for name, find := range map[string]func(*scene){
		"by the sweep":         func(*scene) { time.Sleep(2*sweep + survey) },
		"by polling":           func(s *scene) { s.noAgent.Store(true); time.Sleep(poll + survey) },
		"when an agent starts": func(s *scene) { s.Changed("pve2", nil, true) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *scene) {
				s.start()
				time.Sleep(poll)
				s.must(s.sim.Edit(ours, map[string]string{"cores": "7"}))
				find(s)
				s.want("told of", s.heard(), []int{ours})
				s.want("cores", s.Guest(ours).Config["cores"], 7)
			})
		})
	}
}

func TestUnknownIsNotAbsent(t *testing.T) {
	for name, hide := range map[string]func(*scene){
		"its node is down":     func(s *scene) { s.sim.StopNode("pve2") },
		"the token is refused": func(s *scene) { s.must(s.sim.Deny(user, "/vms/100")) },
		"every request fails": func(s *scene) {
			s.sim.Intercept(func(pvesim.Request, func() pvesim.Response) pvesim.Response { return pvesim.Response{Drop: true} })
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *scene) {
				s.start()
				hide(s)
				s.Changed("pve2", []int{ours}, true)
				time.Sleep(3 * poll)
				if s.Refresh(s.Context(), observer.Wholes(pve.Address{VMID: ours})) == nil {
					s.Error("an old picture passed for a fresh one")
				}
				s.want("marked", s.Marked(web), "[VM 100]")
				s.want("online", s.online("pve2"), name == "the token is refused")
			})
		})
	}
}

func TestTheListTellsOfPowerMovesArrivalsAndRemovals(t *testing.T) {
	run(t, func(s *scene) {
		s.start()
		s.sim.Crash(ours)
		time.Sleep(2 * survey)
		s.want("running", s.Guest(ours).Running, false)

		s.must(s.sim.Migrate(ours, "pve3"))
		s.must(s.sim.AddPool("prod", ours))
		s.do(http.MethodPost, "/nodes/pve3/qemu/100/clone", "newid", "102")
		s.do(http.MethodDelete, "/nodes/pve1/qemu/101")
		time.Sleep(2 * survey)
		s.want("place", s.Guest(ours).Node+" "+s.Guest(ours).Pool, "pve3 prod")
		s.want("all", s.All(), "[VM 100 VM 102]")
		s.want("marked, beside its clone", s.Marked(web), "[VM 100]")
		s.want("the freed vmid is taken", s.Taken(stranger), false)
	})
}

func TestAReadFollowsAGuestThatMovedSinceTheList(t *testing.T) {
	run(t, func(s *scene) {
		s.start()
		s.must(s.sim.Migrate(ours, "pve3"))
		s.must(s.Refresh(s.Context(), observer.Wholes(pve.Address{VMID: ours})))
		s.want("node", s.Guest(ours).Node, "pve3")
	})
}

func TestANodeThatIsDownAtTheStartMayHideOnlyWhatNoEarlierRunRuledOut(t *testing.T) {
	run(t, func(s *scene) {
		other := spec.Ref{Kind: spec.KindVM, Name: "new"}
		s.start()
		coverage, _ := s.Cover(func(spec.Ref) bool { return false })
		s.sim.StopNode("pve2")

		s.start()
		s.want("unread", s.Unread(), []int{ours})
		s.want("with no earlier run", []string{s.hiding(web), s.hiding(other)}, []string{"pve2", "pve2"})

		s.config.Coverage = coverage
		s.start()
		s.want("after an earlier run", []string{s.hiding(web), s.hiding(other)}, []string{"pve2", ""})

		s.sim.ReturnNode("pve2")
		time.Sleep(2 * survey)
		s.want("once it is back", fmt.Sprint(s.hiding(web), s.Marked(web)), "[VM 100]")
	})
}
