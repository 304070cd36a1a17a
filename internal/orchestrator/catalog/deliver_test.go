package catalog_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/catalog"
)

func (s *fixture) wantReady(need supply.Need) supply.Location {
	s.t.Helper()
	got := s.Locate(need)
	if got.Wait != nil {
		s.t.Fatalf("%s lacks the image: %+v", need.Node, got.Wait)
	}
	if held, _ := s.Identify(need.Node, got.Volume); held != need.Digest {
		s.t.Errorf("%s is identified as %s", got.Volume, held)
	}
	return got.Location
}

func TestAnArchiveIsCopiedAndUnpackedOnceAndOnlyOnRequest(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app-*")
		s.pve1.drop("app-1.qcow2.xz", "v1")
		s.pve3.do(func() { s.pve3.jobTakes = 10 * time.Second })
		need := diskOn("pve3", "v1")
		wantWait(t, s.Locate(need).Wait, status.ImagePreparing)
		if pass(time.Minute); s.pve3.jobsStarted() != 0 {
			t.Fatal("Locate started a job")
		}
		for range 5 {
			s.Provide(need)
			moment()
		}
		wantWait(t, s.Provide(need).Wait, status.ImagePreparing, "copying app-1.qcow2.xz from pve1", "50%")
		pass(10 * time.Second)
		wantWait(t, s.Locate(need).Wait, status.ImagePreparing, "preparing app-1.qcow2.xz")
		s.takeChanged()
		pass(10 * time.Second)
		if at := s.wantReady(need); at.VirtualSize == 0 || s.pve3.jobsStarted() != 2 || len(s.takeChanged()) == 0 {
			t.Errorf("%+v after %d jobs", at, s.pve3.jobsStarted())
		}
		if choice := s.wantChosen("v1"); len(choice.Candidates) != 1 {
			t.Errorf("a derived file is a candidate: %+v", choice.Candidates)
		}
	})
}

func TestASharedArchiveIsUnpackedOnceForAllNodes(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve1.drop("nfs:app-1.qcow2.xz", "v1")
		s.Provide(diskOn("pve2", "v1"))
		s.Provide(diskOn("pve3", "v1"))
		pass(time.Second)
		if s.wantReady(diskOn("pve2", "v1")) != s.wantReady(diskOn("pve3", "v1")) || s.pve1.jobsStarted() != 1 {
			t.Errorf("%d jobs made %+v", s.pve1.jobsStarted(), s.Files())
		}
	})
}

func TestACopyGoesToASharedStorageWhenTheNodeHasNoRoomOfItsOwn(t *testing.T) {
	for _, spoil := range []func(*folder){func(f *folder) { f.Content = []string{"iso"} }, func(f *folder) { f.Free = 1 }} {
		runSettled(t, func(t *testing.T, s *fixture) {
			s.pve3.do(func() { spoil(s.pve3.folders[0]); s.pve3.beat() })
			s.pve2.drop("app-1.qcow2", "v1")
			s.Provide(diskOn("pve3", "v1"))
			if pass(time.Second); !s.wantReady(diskOn("pve3", "v1")).Shared {
				t.Errorf("got %+v", s.Files())
			}
		})
	}
}

func TestACopyStaysWithItsStorageAsThatFillsUp(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve2.drop("app-1.qcow2", "v1")
		s.pve3.do(func() { s.pve3.jobTakes = time.Minute })
		s.Provide(diskOn("pve3", "v1"))
		s.pve3.do(func() { s.pve3.folders[0].Free = 1 })
		pass(silence)
		s.Provide(diskOn("pve3", "v1"))
		if pass(time.Minute); len(s.Files()) != 2 {
			t.Errorf("got %+v", s.Files())
		}
	})
}

func TestANeedThatCannotBeMetSaysWhy(t *testing.T) {
	noSpace := &bus.AgentError{Code: bus.AgentNoSpace, Message: "local is full"}
	for name, c := range map[string]struct {
		spoil  func(s *fixture)
		reason status.Reason
		words  string
	}{
		"the sender is silent":   {func(s *fixture) { s.pve2.dead = true }, status.AgentSilent, "pve2"},
		"the receiver is silent": {func(s *fixture) { s.pve3.dead = true }, status.AgentSilent, "pve3"},
		"transfers are off":      {func(s *fixture) { s.pve2.noTransfers = true }, status.ImageMissing, "transfers are off on pve2"},
		"no storage for imports": {func(s *fixture) { s.pve3.folders[0].Content = nil }, status.StorageUnusable, "content type import"},
		"no space":               {func(s *fixture) { s.pve3.jobError = noSpace }, status.StorageUnusable, "local is full"},
		"no route": {func(s *fixture) {
			s.pve3.jobError = &bus.AgentError{Code: bus.AgentUnavailable, Message: "connection refused"}
		}, status.ImageMissing, "connection refused"},
		"another type": {func(s *fixture) {
			s.pve2.unlink("local:import/app-1.qcow2")
			s.pve2.put("app-1.iso", "v1")
		}, status.ImageRejected, "is an ISO, not a disk image"},
	} {
		t.Run(name, func(t *testing.T) {
			runSettled(t, func(t *testing.T, s *fixture) {
				s.pve2.drop("app-1.qcow2", "v1")
				s.pve2.do(func() { s.pve2.nfs.Content = nil; c.spoil(s) })
				pass(silence)
				s.Provide(diskOn("pve3", "v1"))
				pass(time.Minute)
				wantWait(t, s.Locate(diskOn("pve3", "v1")).Wait, c.reason, c.words)
			})
		})
	}
}

func TestAFailingCopyTriesEachSenderSlowsDownAndEndsWhenUnwanted(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve1.drop("app-1.qcow2", "v1")
		s.pve2.drop("app-1.qcow2", "v1")
		s.pve3.do(func() { s.pve3.jobError = &bus.AgentError{Code: bus.AgentUnavailable} })
		s.Provide(diskOn("pve3", "v1"))
		pass(6 * time.Minute)
		attempts := s.pve3.jobsStarted()
		if pass(2 * time.Minute); attempts > 20 || s.pve3.jobsStarted() != attempts {
			t.Errorf("%d attempts, then %d", attempts, s.pve3.jobsStarted())
		}
		s.pve3.do(func() {
			if first, second := s.pve3.started[0].Copy.From.URL, s.pve3.started[1].Copy.From.URL; first == second {
				t.Errorf("it tried %s twice", first)
			}
			s.pve3.jobError = nil
		})
		s.Provide(diskOn("pve3", "v1"))
		pass(time.Second)
		s.wantReady(diskOn("pve3", "v1"))
	})
}

func TestACopyOutlastsARestartOfTheOrchestrator(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve1.drop("app-1.qcow2", "v1")
		s.pve3.do(func() { s.pve3.jobTakes = time.Minute })
		s.Provide(diskOn("pve3", "v1"))
		pass(time.Second)
		s.restart()
		pass(time.Second)
		s.Provide(diskOn("pve3", "v1"))
		pass(time.Minute)
		if s.wantReady(diskOn("pve3", "v1")); s.pve3.jobsStarted() != 1 {
			t.Errorf("%d jobs", s.pve3.jobsStarted())
		}
	})
}

func TestConfirmTellsAChangedFileFromASilentAgent(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve2.drop("app.qcow2", "v1")
		at := s.wantReady(diskOn("pve2", "v1"))
		if err := s.Confirm(t.Context(), at); err != nil {
			t.Error(err)
		}
		s.pve2.drop("app.qcow2", "v2")
		if err := s.Confirm(t.Context(), at); !errors.Is(err, catalog.ErrChanged) {
			t.Errorf("after an overwrite: %v", err)
		}
		s.pve2.kill()
		if err := s.Confirm(t.Context(), at); err == nil || errors.Is(err, catalog.ErrChanged) {
			t.Errorf("with no agent: %v", err)
		}
	})
}

func TestASnippetIsWrittenOnceIfSharedAndElseOnEachNode(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		write := func(name string) error {
			return s.WriteSnippet(t.Context(), []string{"pve2", "pve3"}, bus.SnippetRequest{Name: name})
		}
		shared := write("a")
		s.pve1.do(func() { s.pve1.nfs.Content = nil })
		pass(silence)
		if err := errors.Join(shared, write("b")); err != nil {
			t.Fatal(err)
		}
		s.pve1.do(func() {
			if got := slices.Concat(s.pve1.snippets, s.pve2.snippets, s.pve3.snippets); !slices.Equal(got, []string{"nfs:a", "local:b", "local:b"}) {
				t.Errorf("got %v", got)
			}
			s.pve3.folders[0].Content = nil
		})
		if pass(silence); write("c") == nil {
			t.Error("a snippet was written with no storage for it")
		}
	})
}

func TestAPushGoesWhereItsImageLooks(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		request := api.PushRequest{Name: "app-1.qcow2", Digest: digest("v1"), Size: 1, Node: "pve2"}
		if reply, err := s.Push(t.Context(), request); err != nil || reply.Node != "pve1" || reply.Grant == nil {
			t.Errorf("with no Image, it did not go to the shared storage's reader: %+v, %v", reply, err)
		}
		s.follow("app-*", onStorage("local"))
		if reply, err := s.Push(t.Context(), request); err != nil || reply.Node != "pve2" || !slices.Equal(reply.Images, []string{"app"}) {
			t.Errorf("got %+v, %v", reply, err)
		}
		volume := s.pve2.drop(request.Name, "v1")
		if reply, err := s.Push(t.Context(), request); err != nil || reply.Volume != volume || reply.Grant != nil {
			t.Errorf("again: %+v, %v", reply, err)
		}
		for words, spoil := range map[string]func(*api.PushRequest){
			"digest":       func(r *api.PushRequest) { r.Digest = "abc" },
			"content type": func(r *api.PushRequest) { r.Content = image.Use("images") },
			"another name": func(r *api.PushRequest) { r.Name = "app.qcow2.part" },
			"pve9":         func(r *api.PushRequest) { r.Node = "pve9" },
			"named tank":   func(r *api.PushRequest) { r.Storage = "tank" },
		} {
			bad := request
			spoil(&bad)
			_, err := s.Push(t.Context(), bad)
			refusal, ok := errors.AsType[*api.Error](err)
			if !ok {
				t.Fatalf("%+v: %v", bad, err)
			}
			wantWords(t, refusal.Message, words)
		}
	})
}
