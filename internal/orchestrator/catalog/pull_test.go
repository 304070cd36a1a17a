package catalog_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

func fromRegistry(tag, secret string) func(*spec.Image) {
	return func(doc *spec.Image) {
		doc.Source = &spec.ImageSource{OCI: image.Reference{Registry: "example.com", Repository: "app", Tag: tag}, Auth: secret, Every: time.Minute}
	}
}

func (s *fixture) setSecret(text string) {
	s.locked(func() { s.secret = text })
	s.SecretChanged("hub")
	pass(time.Second)
}

func (s *fixture) failPulls(with *bus.AgentError) { s.pve1.do(func() { s.pve1.jobError = with }) }

func (s *fixture) wantFailing(cause, next string) {
	s.t.Helper()
	wait := s.Choose("app").Wait
	wantWait(s.t, wait, status.SourceFailing, cause)
	wantWords(s.t, wait.Next, next)
}

func TestATagMeansItsPresentImageAndKeepReachesEarlierTags(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.follow("", fromRegistry("9", ""))
		for _, content := range []string{"v1", "v2", "v1"} {
			s.publish(content)
			pass(70 * time.Second)
			wantWords(t, s.wantChosen(content).Source, "from example.com/app:9@"+string(digest("manifest "+content)))
		}
		for _, tag := range []string{"8", "7"} {
			s.publish("tag " + tag)
			s.follow("", fromRegistry(tag, ""), keep(2))
			pass(silence)
			s.wantChosen("tag " + tag)
		}
		var names []string
		for _, file := range s.Files() {
			names = append(names, strings.Split(path.Base(file.Volume), ".")[0])
		}
		if slices.Sort(names); !slices.Equal(names, []string{"app_7", "app_8"}) {
			t.Errorf("got the files %q", names)
		}
	})
}

func TestALoginIsReadForEachAttemptAndKeptNowhere(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.publish("v1")
		s.follow("", fromRegistry("1", "hub"))
		pass(time.Hour)
		s.wantFailing("secret hub: it is not stored", "pvectl secret set hub")
		s.setSecret("hunter2")
		s.wantFailing("not of the form USER:PASSWORD", "pvectl secret set hub")
		s.failPulls(&bus.AgentError{Code: bus.AgentDenied, Message: "the registry refuses the login"})
		s.setSecret("ci:hunter3")
		s.wantFailing("refuses the login", "pvectl secret set hub")
		s.failPulls(nil)
		s.setSecret("ci:hunter2\n")
		choice := s.wantChosen("v1")

		s.pve1.do(func() {
			if logins := []bus.Login{s.pve1.started[0].Pull.Login, s.pve1.started[1].Pull.Login}; !slices.Equal(logins, []bus.Login{"ci:hunter3", "ci:hunter2"}) {
				t.Error("the agent got other logins")
			}
		})
		stored, _ := s.store.Load(t.Context())
		s.locked(func() {
			if all := fmt.Sprintf("%s %+v %+v", stored, s.audits, choice); strings.Contains(all, "hunter") {
				t.Errorf("stored, audited and shown: %s", all)
			}
		})
	})
}

func TestARegistryIsLeftAloneForAsLongAsItAsks(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.publish("v1")
		s.failPulls(&bus.AgentError{Code: bus.AgentLimited, Message: "the rate limit is reached", Next: "wait", RetryAfterSeconds: 1800})
		s.follow("", fromRegistry("1", ""))
		pass(time.Second)
		s.wantFailing("rate limit", "wait; it is tried again at ")
		s.failPulls(nil)
		if pass(29 * time.Minute); s.pve1.jobsStarted() != 1 {
			t.Errorf("%d attempts", s.pve1.jobsStarted())
		}
		pass(90 * time.Second)
		s.wantChosen("v1")
	})
}

func TestAPullLandsOnAStorageThatOnlyImports(t *testing.T) {
	runSettled(t, func(t *testing.T, s *fixture) {
		s.pve1.do(func() { s.pve1.nfs.Content = []string{"import"} })
		pass(silence)
		s.publish("a containerdisk")
		s.follow("", fromRegistry("1", ""), onStorage("nfs"))
		pass(time.Second)
		s.wantChosen("a containerdisk")
		s.pve1.do(func() {
			if to := s.pve1.started[0].Pull.To; to.Storage != "nfs" || to.Content != image.UseDisk {
				t.Errorf("it was pulled to %+v", to)
			}
		})
	})
}
