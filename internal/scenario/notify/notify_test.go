package notify

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/orchestrator/notify"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const token = "s3cr3t"

// site is a rig with a webhook, whose paths begin with the name of a Notifier.
type site struct {
	*rig.Rig
	url string

	mu     sync.Mutex
	down   bool
	tries  int
	events map[string][]notify.Event
	// onEvent runs before the answer.
	onEvent func()
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var e notify.Event
	if s.tries++; s.down || json.NewDecoder(r.Body).Decode(&e) != nil {
		http.Error(w, r.URL.Path, http.StatusBadGateway)
		return
	}
	name := strings.Split(r.URL.Path, "/")[1]
	s.events[name] = append(s.events[name], e)
}

// RoundTrip lets the receiver of the Notifier "hangs" do so on the rig's clock, which a socket would stop.
func (s *site) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Path, "/hangs/") {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	answer, err := notify.NewTransport().RoundTrip(r)
	var do func()
	if s.locked(func() { do, s.onEvent = s.onEvent, nil }); do != nil {
		do()
	}
	return answer, err
}

func (s *site) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func run(t *testing.T, test func(*site)) {
	s := &site{events: map[string][]notify.Event{}}
	receiver := httptest.NewServer(s)
	defer receiver.Close()
	s.url = receiver.URL
	rig.Run(t, rig.Options{Configure: func(c *orchestrator.Config) { c.Webhooks, c.Timing.Survey = s, 5*time.Second }}, func(r *rig.Rig) {
		s.Rig = r
		test(s)
		dump, err := rig.Call[api.DocumentsReply](r, api.VerbDump, api.DumpRequest{Snippets: true})
		r.Must(err)
		if said := r.Said() + r.Trail() + r.Statuses() + dump.YAML + string(r.Get("notifier ops").Resources[0].Document); strings.Contains(said, token) {
			r.T.Errorf("the URL shows in:\n%s", said)
		}
	})
}

func (s *site) notifier(name string) string {
	return fmt.Sprintf("---\n{kind: Notifier, name: %s, url: '%s/%[1]s/%[3]s'}\n", name, s.url, token)
}

const web = `---
{kind: Image, name: os, match: os-*}
---
{kind: VM, name: web, node: pve1, onNewImage: replace, health: {agent: true, timeout: 10s}, config: {agent: true, scsi0: {image: os, storage: data, size: 1G}}}
`

func (s *site) start(notifiers string) {
	s.AddImage("pve1", "os-1.raw", "v1")
	s.Converge(web + notifiers)
}

func (s *site) halt(version int) {
	digest := s.AddImage("pve1", fmt.Sprintf("os-%d.raw", version), fmt.Sprint(version, " ", pvesim.WordNoAgent))
	s.Until("the rollout has halted", func() bool { return slices.Contains(s.Status("image os").Blocked, digest) })
}

func (s *site) rollOut(version int) {
	digest := s.AddImage("pve1", fmt.Sprintf("os-%d.raw", version), fmt.Sprint("v", version))
	s.Until("it is rolled out", func() bool { return s.Status("vm web").Digest == digest })
	s.Await("image os", status.Converged)
}

// want compares all that a Notifier has delivered, once it has had the time.
func (s *site) want(name string, after time.Duration, want ...string) (events []notify.Event) {
	s.T.Helper()
	time.Sleep(after)
	s.locked(func() { events = slices.Clone(s.events[name]) })
	var got []string
	for _, e := range events {
		if got = append(got, fmt.Sprint(e.Type, " ", e.Resources[0].Kind.Word(), " ", e.Count)); e.Next == "" || e.ID == "" || e.Message == "" {
			s.T.Errorf("incomplete: %+v", e)
		}
	}
	if !slices.Equal(got, want) {
		s.T.Fatalf("%s sent %q, want %q\n%+v", name, got, want, events)
	}
	return events
}

const failed, halted, rolledOut = "failed vm 1", "halted image 1", "rolledOut image 1"

// wantHalt takes a guest's failure and its Image's halt in either order, since they are of one instant.
func (s *site) wantHalt(after time.Duration, then ...string) []notify.Event {
	s.T.Helper()
	time.Sleep(after)
	halt := []string{failed, halted}
	s.locked(func() {
		if got := s.events["ops"]; len(got) > 0 && got[0].Type == notify.Halted {
			slices.Reverse(halt)
		}
	})
	return s.want("ops", 0, append(halt, then...)...)
}

func (s *site) forget() { s.locked(func() { clear(s.events) }) }

func TestEachEventIsSentOnceWhateverRestarts(t *testing.T) {
	run(t, func(s *site) {
		s.start(s.notifier("ops"))
		s.want("ops", time.Minute)
		s.halt(2)
		for _, e := range s.wantHalt(20 * time.Second) {
			if !strings.Contains(e.Next, "pvectl retry") {
				s.T.Errorf("no command in %+v", e)
			}
		}
		s.Apply(s.notifier("late") + strings.Replace(web, "agent: true, scsi0", "agent: true, onboot: true, scsi0", 1))
		time.Sleep(5 * time.Second)
		s.Restart()
		s.wantHalt(6 * time.Minute)
		s.want("late", 0)

		s.forget()
		s.Do(api.VerbRetry, rig.On("image os"))
		s.wantHalt(2 * time.Minute)

		s.forget()
		s.rollOut(3)
		s.Restart() // Before it is seen.
		s.want("ops", time.Minute, rolledOut)
		s.Restart()
		s.want("ops", time.Minute, rolledOut)
		s.want("late", 0, rolledOut)
	})
}

func TestAFailedTestIsOneFailureOfItsImage(t *testing.T) {
	const tested = `---
{kind: Image, name: os, match: os-*, test: {profile: web}}
---
{kind: Image, name: production, from: {image: os, after: 3d}}
---
{kind: Profile, name: web, node: pve1, onNewImage: replace, health: {agent: true, timeout: 10s}, config: {agent: true, scsi0: {image: os, storage: data, size: 1G}}}
---
{kind: VM, name: web, profile: web}
`
	const failedTest = "failed image 1"
	run(t, func(s *site) {
		s.Apply(s.notifier("ops"))
		bad := s.AddImage("pve1", "os-1.raw", "1 "+pvesim.WordNoAgent)
		s.Apply(tested)
		s.Await("image os", status.TestFailed)
		s.want("ops", time.Minute, failedTest)
		s.Restart()
		if e := s.want("ops", 20*time.Minute, failedTest)[0]; e.Reason != status.TestFailed || e.Digest != bad {
			s.T.Errorf("got %+v", e)
		}

		s.rollOut(2)
		time.Sleep(time.Minute)
		s.forget()
		s.halt(3)
		s.want("ops", 6*time.Minute, failedTest)
		s.Do(api.VerbRetry, rig.On("image os"))
		s.want("ops", 6*time.Minute, failedTest, failedTest)
	})
}

func TestADeadReceiverGetsAllInOrderLaterAndAHangingOneHoldsUpNothing(t *testing.T) {
	run(t, func(s *site) {
		s.AddSecret("hook", s.url+"/ops/"+token+"\n")
		s.start(s.notifier("hangs") + "---\n{kind: Notifier, name: ops, url: {secret: hook}}")
		s.locked(func() { s.down = true })
		s.halt(2)
		time.Sleep(5 * time.Second)
		s.rollOut(3)
		time.Sleep(2 * time.Minute)
		for ref, want := range map[string]string{"notifier ops": "502", "notifier hangs": "does not answer"} {
			if got := s.Status(ref); got.Reason != status.ReceiverFailing || !strings.Contains(got.Message, want) || !strings.HasSuffix(got.Message, ": 3") {
				s.T.Errorf("%s is %+v", ref, got)
			}
		}
		var tries int
		s.locked(func() { tries = s.tries })
		if series, _ := testutil.GatherAndCount(s.Metrics, "pveop_orchestrator_notifications_total"); tries < 3 || tries > 12 || series != 2 || !strings.Contains(s.Trail(), "a Notifier cannot send") {
			s.T.Errorf("%d tries, in %d series of the metric", tries, series)
		}
		s.Restart()
		s.locked(func() { s.down = false })
		s.wantHalt(5*time.Second, rolledOut)
		s.Await("notifier ops", status.Converged)

		// What a deleted Notifier left unsent is not the next one's.
		s.Do(api.VerbDelete, rig.On("notifier hangs"))
		s.Apply(strings.Replace(s.notifier("hangs"), "/hangs/", "/mended/", 1))
		s.want("mended", time.Minute)
	})
}

func TestACrashAfterSendingRepeatsTheSameID(t *testing.T) {
	run(t, func(s *site) {
		s.start(s.notifier("ops"))
		s.locked(func() { s.onEvent = s.Crash })
		s.rollOut(2)
		s.want("ops", time.Minute, rolledOut)
		s.Restart()
		if events := s.want("ops", time.Minute, rolledOut, rolledOut); events[0].ID != events[1].ID {
			s.T.Errorf("the repeat has another id: %+v", events)
		}
	})
}

func TestAThousandGuestsThatWaitForOneCauseAreOneMessage(t *testing.T) {
	run(t, func(s *site) {
		s.Apply(s.notifier("ops") + "---\n{kind: VM, name: w, replicas: 1000, node: pve1, config: {scsi0: {image: absent, storage: data, size: 1G}}}")
		s.want("ops", 14*time.Minute)
		s.want("ops", 2*time.Minute, "waiting vm 1000")
	})
}

func TestWaitsThatBeginOneByOneShareMessagesAndAreNotRepeated(t *testing.T) {
	run(t, func(s *site) {
		s.Apply(s.notifier("ops"))
		for i := range 6 {
			s.Apply(fmt.Sprintf("{kind: VM, name: w%d, node: pve1, config: {scsi0: {image: absent, storage: data, size: 1G}}}", i))
			time.Sleep(30 * time.Second)
		}
		s.want("ops", 18*time.Minute, "waiting vm 1", "waiting vm 5")
		s.Restart()
		s.want("ops", 16*time.Minute, "waiting vm 1", "waiting vm 5")
	})
}

func TestADamagedTableOfEventsStopsNoGuest(t *testing.T) {
	run(t, func(s *site) {
		s.start(s.notifier("ops"))
		s.Crash()
		js, err := jetstream.New(s.Conn)
		s.Must(err)
		s.Must(js.DeleteStream(s.T.Context(), "PVE_STATE_NOTIFICATIONS"))
		s.Restart()
		if got := s.Await("notifier ops", status.Retrying); !strings.Contains(got.Message, "damaged") {
			s.T.Errorf("the Notifier is %+v", got)
		}
		s.rollOut(2)
	})
}
