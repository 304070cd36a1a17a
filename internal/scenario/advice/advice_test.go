package advice

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// trouble is one wait, failure or refusal, with the ways out that its advice offers.
type trouble struct {
	name string
	// reason is empty for a refusal, whose text is then the advice.
	reason status.Reason
	// ref is the resource in trouble. The default is web.
	ref     string
	cluster pvesim.Options
	cause   func(*site)
	ways    []way
}

// way is one alternative of an advice. Each is tried on a rig of its own.
type way []move

func troubles() []trouble {
	return slices.Concat(guestTroubles, volumeTroubles, diskTroubles, imageTroubles, rolloutTroubles, nodeTroubles, notifierTroubles, ociTroubles, refusals)
}

func TestEveryReasonThatNeedsAPersonHasACase(t *testing.T) {
	for _, entry := range status.Table() {
		needsPerson := entry.Phase == status.Waiting || entry.Phase == status.Failed || entry.Reason == status.Outdated
		if needsPerson && !slices.ContainsFunc(troubles(), func(c trouble) bool { return c.reason == entry.Reason && len(c.ways) > 0 }) {
			t.Errorf("no case follows the advice for %s", entry.Reason)
		}
	}
}

func TestAdviceEndsTheWaitAndLosesNoData(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/", servePublisher)
	mux.HandleFunc("/webhook/", serveWebhook)
	publisher := httptest.NewServer(mux)
	defer publisher.Close()
	for _, c := range troubles() {
		for _, w := range c.ways {
			t.Run(fmt.Sprintf("%s/%s/%s", cmp.Or(c.reason, "refused"), c.name, w[0].words), func(t *testing.T) {
				rig.Run(t, rig.Options{Cluster: c.cluster}, func(r *rig.Rig) { c.follow(newSite(r, cmp.Or(c.ref, web), publisher.URL), w) })
			})
		}
	}
}

func (c trouble) follow(s *site, w way) {
	c.cause(s)
	if c.reason != "" {
		// A wait that ended by itself would make any advice look good.
		s.Await(s.ref, c.reason)
		time.Sleep(5 * rig.Survey)
		s.advice = s.Await(s.ref, c.reason).Next
	}
	s.T.Logf("advice: %s", s.advice)
	for _, command := range commandsIn(s.advice) {
		runs := func(m move) bool { return strings.HasPrefix(command, m.words) }
		// The doctor opens sockets of its own, which do not reach the rig.
		if !slices.ContainsFunc(slices.Concat(c.ways...), runs) && command != "pvectl doctor" {
			s.T.Errorf("no way runs %q", command)
		}
	}

	markers := slices.DeleteFunc(slices.Clone(s.markers), func(marker string) bool { return len(s.Marked(marker)) == 0 })
	for _, m := range w {
		m.do(s)
	}
	s.Until("the advice has worked", s.hasEnded)
	if s.Settle(); !s.hasEnded() {
		s.T.Errorf("the trouble is back:\n%s", s.Statuses())
	}
	for _, marker := range markers {
		if len(s.Marked(marker)) == 0 {
			s.T.Errorf("%s is lost", marker)
		}
	}
}

func (s *site) hasEnded() bool {
	if s.leaves {
		return !s.Has(s.ref)
	}
	return s.Status(s.ref).Reason == s.endsAs
}

func TestMain(m *testing.M) {
	rig.UnderRaceRunOnly("EveryReason")
	m.Run()
}
