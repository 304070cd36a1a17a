package metrics

import (
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/api"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/spec"
)

// state is the collector of all that is computed from a Snapshot.
type state struct {
	options Options

	mu          sync.Mutex
	source      func() Snapshot
	downSince   map[spec.Ref]time.Time
	lastRollout map[string]time.Duration
}

func newState(options Options) *state {
	return &state{options: options, lastRollout: map[string]time.Duration{}}
}

func (s *state) lead(source func() Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.source, s.downSince = source, nil
}

func (s *state) rolledOut(image string, d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRollout[image] = d
}

// snapshot asks the source with no lock held, since the source takes the caller's own.
func (s *state) snapshot() (_ Snapshot, leading bool) {
	s.mu.Lock()
	source := s.source
	s.mu.Unlock()
	if source == nil {
		return Snapshot{}, false
	}
	return source(), true
}

func (s *state) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range scraped {
		ch <- desc
	}
}

func (s *state) Collect(ch chan<- prometheus.Metric) {
	out := sink(ch)
	snapshot, leading := s.snapshot()
	out.flag(leader, leading)
	if !leading {
		return
	}
	snapshot.Resources = withoutTests(snapshot.Resources)
	out.flag(pausedAll, snapshot.PausedAll)
	out.count(queueDepth, snapshot.QueueDepth)
	out.timestamp(tokenExpiry, snapshot.TokenExpires)
	out.gauge(longestOutage, s.longestOutage(snapshot.Resources).Seconds())
	for image, d := range s.lastRollouts(snapshot.Resources) {
		out.gauge(imageLastRollout, d.Seconds(), image)
	}
	out.totals(snapshot.Resources)
	out.images(snapshot.Resources)
	out.volumes(snapshot.Resources, snapshot.Volumes)
	out.agents(snapshot.Agents)
	out.each(snapshot.Resources, s.options.PerGuest)
}

// longestOutage tells one guest that stays down from a rollout in which some
// guest always is, with no series for each.
func (s *state) longestOutage(all []api.Resource) (longest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, down := time.Now(), map[spec.Ref]time.Time{}
	for i := range all {
		if r := &all[i]; r.Status.Down {
			since, seen := s.downSince[r.Ref]
			if !seen {
				since = now
			}
			down[r.Ref], longest = since, max(longest, now.Sub(since))
		}
	}
	s.downSince = down
	return longest
}

// lastRollouts forgets the Images that are gone, and returns the rest.
func (s *state) lastRollouts(all []api.Resource) map[string]time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := map[string]time.Duration{}
	for i := range all {
		if r := &all[i]; r.Kind == spec.KindImage {
			if d, ok := s.lastRollout[r.Name]; ok {
				kept[r.Name] = d
			}
		}
	}
	s.lastRollout = kept
	return maps.Clone(kept)
}

// sink takes the samples of one scrape.
type sink chan<- prometheus.Metric

func (out sink) sample(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "\uFFFD") // a file's name can be any bytes
	}
	out <- prometheus.MustNewConstMetric(desc, kind, value, labels...)
}

func (out sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out.sample(desc, prometheus.GaugeValue, value, labels...)
}

func (out sink) count(desc *prometheus.Desc, n int, labels ...string) {
	out.gauge(desc, float64(n), labels...)
}

func (out sink) flag(desc *prometheus.Desc, yes bool, labels ...string) {
	if yes {
		out.gauge(desc, 1, labels...)
	} else {
		out.gauge(desc, 0, labels...)
	}
}

// timestamp leaves out a time that is not known.
func (out sink) timestamp(desc *prometheus.Desc, t time.Time, labels ...string) {
	if !t.IsZero() {
		out.gauge(desc, float64(t.Unix()), labels...)
	}
}

func (out sink) agents(agents []catalog.Agent) {
	for _, agent := range agents {
		out.flag(agentUp, agent.Alive, agent.Node)
		out.timestamp(agentContact, agent.LastContact, agent.Node)
		out.sample(agentRefused, prometheus.CounterValue, float64(agent.Refused), agent.Node)
	}
}
