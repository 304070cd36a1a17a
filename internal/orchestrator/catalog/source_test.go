package catalog_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

func onStorage(id string) func(*spec.Image) { return func(doc *spec.Image) { doc.Storage = id } }
func keep(count int) func(*spec.Image)      { return func(doc *spec.Image) { doc.Keep = count } }

func from(file string, every time.Duration) func(*spec.Image) {
	return func(doc *spec.Image) {
		doc.Source = &spec.ImageSource{URL: "https://example.com/" + file + "?token=secret", Every: every}
	}
}

func (s *fixture) publish(content string) { s.pve1.do(func() { s.pve1.published = content }) }

func TestASourceIsFetchedOnScheduleAcrossRestarts(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.publish("v1")
		s.follow("app.img", from("app.img", 5*time.Minute))
		wantWait(t, s.Choose("app").Wait, status.ImagePreparing, "app.img")
		pass(time.Second)
		wantWords(t, s.wantChosen("v1").Source, "shared storage nfs", "next check")

		s.publish("v2")
		s.restart()
		pass(4 * time.Minute)
		s.wantChosen("v1")
		pass(2 * time.Minute)
		if s.wantChosen("v2"); s.pve1.jobsStarted() != 2 {
			t.Errorf("%d downloads", s.pve1.jobsStarted())
		}
		stored, _ := s.store.Load(t.Context())
		s.locked(func() {
			if all := fmt.Sprintf("%s %+v", stored, s.audits); len(s.audits) != 2 || strings.Contains(all, "secret") {
				t.Errorf("stored and audited: %s", all)
			}
		})
	})
}

func TestASourceWithoutEveryIsFetchedAgainOnlyIfItsFileIsDeleted(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("app.img", from("app.img", 0), onStorage("local"))
		pass(time.Second)
		s.pve1.kill()
		s.restart()
		pass(silence)
		s.pve1.restart()
		if s.pve1.jobsStarted() != 1 || s.pve2.jobsStarted() != 0 {
			t.Fatal("a silent node caused a download")
		}
		s.pve1.remove("local:import/app.img")
		if pass(time.Second); len(s.Files()) != 1 {
			t.Errorf("got %+v", s.Files())
		}
	})
}

func TestAFailingSourceIsReportedAndSpared(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.publish("v1")
		s.pve1.do(func() { s.pve1.jobError = &bus.AgentError{Code: bus.AgentBadImage, Message: "wrong checksum"} })
		s.follow("app*", from("app.img", 0))
		pass(5 * time.Minute)
		wantWait(t, s.Choose("app").Wait, status.SourceFailing, "wrong checksum")
		if attempts := s.pve1.jobsStarted(); attempts < 2 || attempts > 6 {
			t.Errorf("%d attempts", attempts)
		}
		s.pve1.do(func() { s.pve1.jobError = &bus.AgentError{Code: bus.AgentNotFound, Message: "404"} })
		s.follow("app*", from("app-0.img", 0))
		moment()
		wantWait(t, s.Choose("app").Wait, status.SourceFailing, "404")
		s.pve1.do(func() { s.pve1.jobError = nil })
		s.follow("app*", from("app-1.img", 0))
		pass(time.Second)
		s.wantChosen("v1")
	})
}

func TestADownloadThatIsNoLongerWantedIsCanceled(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve1.do(func() { s.pve1.jobTakes = time.Minute })
		s.follow("app.img", from("app.img", 0))
		pass(time.Second)
		wantWait(t, s.Choose("app").Wait, status.ImagePreparing, "downloading", "50%")
		s.apply()
		pass(time.Second)
		s.pve1.do(func() {
			if s.pve1.canceled != 1 {
				t.Errorf("%d jobs were canceled", s.pve1.canceled)
			}
		})
	})
}

func (s *fixture) wantFiles(names ...string) {
	s.t.Helper()
	pass(silence)
	var got []string
	for _, file := range s.Files() {
		got = append(got, strings.TrimSuffix(strings.TrimPrefix(file.Volume, "local:import/"), ".qcow2"))
	}
	if slices.Sort(got); !slices.Equal(got, names) {
		s.t.Errorf("got the files %v, want %v", got, names)
	}
}

func TestKeepDeletesOnlyOldUnusedFilesThatAgentsMade(t *testing.T) {
	runSettled(t, func(_ *testing.T, s *fixture) {
		s.pve1.drop("app-1.qcow2", "v1")
		s.pve2.drop("app-1.qcow2", "v1", madeBy(bus.MadeByCopy))
		s.pve2.drop("db-1.qcow2", "db", madeBy(bus.MadeByPush))
		for version := 2; version <= 6; version++ {
			s.pve2.drop(fmt.Sprintf("app-%d.qcow2", version), fmt.Sprint("v", version), madeBy(bus.MadeByPush))
		}
		s.follow("app-*")
		s.wantFiles("app-1", "app-1", "app-2", "app-3", "app-4", "app-5", "app-6", "db-1")

		s.locked(func() { s.inUse = []image.Digest{digest("v2")} })
		app := spec.Image{Name: "app", Match: "app-*", Keep: 2}
		s.apply(app, spec.Image{Name: "pinned", Match: "app-*", PinFile: "app-3.qcow2", Keep: 1}, spec.Image{Name: "hoarder", Match: "app-4*"})
		s.wantFiles("app-1", "app-2", "app-3", "app-4", "app-5", "app-6", "db-1")

		s.locked(func() { s.inUse = nil })
		s.apply(app)
		s.wantFiles("app-1", "app-5", "app-6", "db-1")
	})
}

func TestKeepFindsAnUnpackedFileWhoseArchiveIsGone(t *testing.T) {
	runSettled(t, func(_ *testing.T, s *fixture) {
		s.follow("app-*.xz", keep(1))
		archive := s.pve2.drop("app-1.qcow2.xz", "v1")
		s.Provide(diskOn("pve2", "v1"))
		pass(time.Second)
		s.pve2.remove(archive)
		s.wantFiles(digest("v1").Short())
		s.pve2.drop("app-2.qcow2.xz", "v2", madeBy(bus.MadeByPush))
		s.wantFiles("app-2.qcow2.xz")
	})
}
