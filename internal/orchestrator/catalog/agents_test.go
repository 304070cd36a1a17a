package catalog_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/catalog"
)

func (s *fixture) settled() bool {
	select {
	case <-s.Settled():
		return true
	default:
		return false
	}
}

func (s *fixture) readers() (nodes []string) {
	s.pve1.do(func() {
		for _, p := range s.pve1.agents {
			if !p.dead && slices.Contains(p.reads, "nfs") {
				nodes = append(nodes, p.node)
			}
		}
	})
	return nodes
}

func (s *fixture) takeGuests(node string) (changes []bus.GuestChanges) {
	s.locked(func() { changes = s.guests[node]; delete(s.guests, node) })
	return changes
}

func TestAStartSettlesOnceTheKnownAgentsHaveListedTheirFiles(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.restart()
		if moment(); !s.settled() {
			t.Error("all agents have answered, and it is not settled")
		}
		s.pve3.kill()
		s.restart()
		if pass(time.Second); s.settled() {
			t.Error("it settled without giving pve3 the time to answer")
		}
		if pass(3 * time.Second); !s.settled() {
			t.Error("a silent agent keeps it from settling")
		}
		if agents := s.Agents(); len(agents) != 3 || !agents[0].Alive || !agents[0].WatchesGuests || agents[2].Alive {
			t.Errorf("got %+v", agents)
		}
	})
}

func TestASilentAgentsFilesAreUnknownAndNotGone(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve2.drop("app-1.qcow2", "v1")
		s.takeChanged()
		s.pve2.kill()
		wantWait(t, s.Locate(diskOn("pve2", "v1")).Wait, status.AgentSilent, "pve2")
		s.locked(func() {
			if s.alive["pve2"] || !s.alive["pve1"] || len(s.changed) == 0 {
				t.Errorf("told of agents %v and Images %v", s.alive, s.changed)
			}
		})
		if s.isAlive("pve2") || len(s.Files()) != 1 {
			t.Errorf("alive %t, files %+v", s.isAlive("pve2"), s.Files())
		}
		s.pve2.restart()
		if got := s.Locate(diskOn("pve2", "v1")); got.Wait != nil {
			t.Errorf("got %+v", got.Wait)
		}
	})
}

func TestAnAgentThatIsBackAtOnceIsToldOf(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.locked(func() { clear(s.alive) })
		s.pve2.do(func() {
			s.pve2.send(bus.HeartbeatSubject("pve2"), bus.Heartbeat{AgentHeader: s.pve2.header(), Leaving: true})
			s.pve2.revive()
		})
		pass(3 * time.Second)
		s.locked(func() {
			if len(s.alive) != 1 || !s.alive["pve2"] {
				t.Errorf("told of agents %v", s.alive)
			}
		})
	})
}

func TestANodeThatLeftTheClusterIsForgotten(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("app-1.qcow2", "theirs")
		s.pve2.drop("app-1.qcow2", "mine")
		s.pve1.kill()
		s.pve3.kill()
		s.SetNodes(nil)
		moment()
		wantWait(t, s.Choose("app").Wait, status.ImageConflict)
		s.SetNodes([]string{"pve3"})
		s.pve2.drop("app-2.qcow2", "v2")
		s.restart()
		if pass(silence); len(s.Agents()) != 2 || len(s.wantChosen("v2").Candidates) != 2 {
			t.Errorf("agents %+v, files %+v", s.Agents(), s.Files())
		}
	})
}

func TestAStorageIsForgottenOnlyWhenItIsGone(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve1.drop("app-1.qcow2", "v1")
		local := s.pve1.folders[0]
		s.pve1.do(func() { local.State, local.Reason = bus.StorageUnknown, "not mounted"; s.pve1.list() })
		moment()
		wantWait(t, s.Locate(diskOn("pve1", "v1")).Wait, status.StorageUnusable, "not mounted")
		s.pve1.do(func() { local.State = bus.StorageGone; s.pve1.list() })
		moment()
		wantWait(t, s.Locate(diskOn("pve1", "v1")).Wait, status.ImageMissing, "app-1.qcow2")
	})
}

func TestALostEventCostsOnlyTime(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		old := s.pve2.drop("app-1.qcow2", "v1")
		s.takeGuests("pve2")
		s.pve2.do(func() { s.pve2.losesEvents = true })
		s.pve2.drop("app-2.qcow2", "v2")
		s.pve2.remove(old)
		s.pve2.do(func() { s.pve2.losesEvents = false })
		pass(3 * bus.HeartbeatInterval)
		if choice := s.wantChosen("v2"); len(choice.Candidates) != 1 {
			t.Errorf("got %+v", choice.Candidates)
		}
		if diff := cmp.Diff([]bus.GuestChanges{{All: true}}, s.takeGuests("pve2")); diff != "" {
			t.Error(diff)
		}
	})
}

func TestGuestChangesArePassedOn(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.takeGuests("pve1")
		s.pve1.do(func() {
			s.pve1.emit(bus.AgentEvent{Kind: bus.GuestsChanged, Guests: &bus.GuestChanges{VMIDs: []int{101, 100}}})
		})
		pass(time.Minute)
		if diff := cmp.Diff([]bus.GuestChanges{{VMIDs: []int{100, 101}}}, s.takeGuests("pve1")); diff != "" {
			t.Error(diff)
		}
		s.pve1.restart()
		if got := s.takeGuests("pve1"); len(got) == 0 || !got[0].All {
			t.Errorf("after a restart: %+v", got)
		}
	})
}

func TestOneAgentReadsASharedStorageAndAnotherTakesOver(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("nfs:app-1.qcow2", "v1")
		before := s.Locate(diskOn("pve3", "v1"))
		if got := s.readers(); !slices.Equal(got, []string{"pve1"}) || !before.Shared || len(s.Files()) != 1 {
			t.Fatalf("readers %v, location %+v", got, before)
		}
		s.pve1.kill()
		s.pve2.drop("nfs:app-2.qcow2", "v2")
		s.wantChosen("v2")
		if err := s.Confirm(t.Context(), supply.Location{Volume: before.Volume, Stamp: before.Stamp, Witness: before.Witness}); err != nil {
			t.Errorf("the new reader does not confirm the file: %v", err)
		}

		s.pve1.do(func() { s.pve1.dead = false }) // it was only cut off, and still reads
		pass(silence)
		s.restart()
		pass(silence)
		if got := s.readers(); !slices.Equal(got, []string{"pve2"}) {
			t.Errorf("readers %v", got)
		}
		if got := s.Locate(diskOn("pve9", "v2")); got.Witness != "pve2" {
			t.Errorf("a node without an agent: %+v", got)
		}
	})
}

func TestMalformedMessagesHarmNothing(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("app-1.qcow2", "v1")
		header := `"version":1,"node":"pve2","run":"x","seq":1`
		file := func(volume, digest string) string {
			return fmt.Sprintf(`{%s,"file":{"volume":%q,"storage":"local","content":"import","name":"app-9.qcow2","digest":%q,"format":"qcow2"}}`, header, volume, digest)
		}
		bodies := []string{
			"", "null", "[]", "{", strings.Repeat("[", 100_000), "{" + header + "}",
			file("local:import/app-9.qcow2", "sha256:12"),
			file("local:import/sub/app-9.qcow2", string(digest("x"))),
			file("data:100/vm-100-disk-0.qcow2", string(digest("x"))),
			strings.Replace(file("local:import/app-9.qcow2", string(digest("x"))), `"pve2"`, `"pve1"`, 1),
			strings.Replace(file("local:import/app-9.qcow2", string(digest("x"))), `"version":1`, `"version":2`, 1),
		}
		for _, body := range bodies {
			if err := s.pve2.conn.Publish(bus.ImageAdded.Subject("pve2"), []byte(body)); err != nil {
				t.Fatal(err)
			}
		}
		pass(silence)
		s.wantChosen("v1")
		if agents := s.Agents(); agents[1].Refused != uint64(len(bodies)) || !agents[1].Alive || len(s.Files()) != 1 {
			t.Errorf("agents %+v, files %+v", agents, s.Files())
		}
	})
}

func TestAVolumeThatWouldAddAnOptionIsNotReady(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve1.drop("app,backup=0.qcow2", "v1", func(announced *bus.ImageFile) { announced.ReadyFor = image.UseDisk })
		wantWait(t, s.Locate(diskOn("pve1", "v1")).Wait, status.ImagePreparing)
	})
}

func TestAFloodFromOneAgentDoesNotCrowdOutAnother(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.takeGuests("pve2")
		s.pve2.do(func() {
			for vmid := range 12_000 {
				s.pve2.emit(bus.AgentEvent{Kind: bus.GuestsChanged, Guests: &bus.GuestChanges{VMIDs: []int{vmid}}})
			}
			s.pve2.put("app-2.qcow2", "v2")
		})
		s.pve1.drop("app-1.qcow2", "v1")
		s.wantChosen("v1")
		if agents := s.Agents(); agents[0].Refused != 0 || agents[1].Refused == 0 {
			t.Errorf("got %+v", agents)
		}
		pass(silence)
		s.wantChosen("v2")
		if calls := s.takeGuests("pve2"); len(calls) > 5 || !calls[len(calls)-1].All {
			t.Errorf("the flood made %d callbacks", len(calls))
		}
	})
}

func TestAFailingStoreIsWrittenOnceItWorks(t *testing.T) {
	runSettled(t, func(_ *testing.T, s *fixture) {
		setDown := func(down bool) {
			s.store.mu.Lock()
			defer s.store.mu.Unlock()
			s.store.down = down
		}
		setDown(true)
		s.follow("app-*")
		s.pve1.remove(s.pve1.drop("app-2.qcow2", "v2"))
		s.pve1.drop("app-1.qcow2", "v1")
		pass(silence)
		setDown(false)
		pass(time.Minute)
		setDown(true)
		s.restart()
		pass(silence)
		s.wantChosen("v2")

		s.apply() // an Image that is deleted and applied again starts afresh
		s.follow("app-*")
		s.wantChosen("v1")
	})
}

// The record is what version 1 stores. Every later release must keep to its choice.
func TestAChoiceThatVersion1StoredCausesNoDowngrade(t *testing.T) {
	runSettled(t, func(_ *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("app-1.qcow2", "v1")
		s.stop()
		s.store.records["image.app"] = []byte(`{"version":1,"image":{"name":"app","chosen":{"digest":"` + digest("v2") +
			`","file":"app-2.qcow2","use":"import","virtualSize":1024,"arrived":"1999-01-01T00:00:00Z"}}}`)
		s.restart()
		pass(silence)
		if choice := s.wantChosen("v2"); choice.File != "app-2.qcow2" || choice.Use != image.UseDisk {
			s.t.Errorf("got %+v", choice)
		}
	})
}

func TestRecordsOfANewerReleaseAreRefusedAndDamagedOnesPassedOver(t *testing.T) {
	stored := &memoryStore{records: map[string][]byte{"image.a": []byte("{")}}
	if _, err := catalog.New(t.Context(), catalog.Config{Store: stored}); err != nil {
		t.Error(err)
	}
	stored.records["image.b"] = []byte(`{"version":2,"image":[]}`)
	if _, err := catalog.New(t.Context(), catalog.Config{Store: stored}); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
}
