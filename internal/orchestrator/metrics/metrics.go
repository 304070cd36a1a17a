// Package metrics declares what the orchestrator counts, times and shows to
// Prometheus. What happens is counted as it happens; how things stand is read
// from a Snapshot at each scrape, so a series goes when its resource does.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
)

// Prefix starts the name of each of the orchestrator's metrics.
const Prefix = "pveop_orchestrator_"

// The results that counters share.
const (
	OK      = "ok"
	Failed  = "failed"
	Dropped = "dropped"
)

var guestKinds = []spec.Kind{spec.KindVM, spec.KindContainer}

// Options selects series.
type Options struct {
	// PerGuest adds the series that there is one of for each guest or Disk.
	PerGuest bool
}

// Snapshot is how things stand, as the leader knows it. It is only read.
type Snapshot struct {
	Resources  []api.Resource
	Volumes    []api.DetachedVolume
	Agents     []catalog.Agent
	QueueDepth int
	PausedAll  bool
	// TokenExpires is zero for never, or for not known.
	TokenExpires time.Time
}

// Metrics is safe for concurrent use. Its label values must come from small sets.
type Metrics struct {
	requests, steps, operations, rollbacks, drift           *prometheus.CounterVec
	requestSeconds, stepSeconds, operationSeconds, downtime *prometheus.HistogramVec
	outage                                                  *prometheus.HistogramVec
	notifications, published, tests                         *prometheus.CounterVec
	rolloutSeconds                                          prometheus.Observer
	state                                                   *state
}

// New registers the metrics. They show a standby until Leading is called.
func New(registry prometheus.Registerer, options Options) *Metrics {
	with := promauto.With(registry)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: Prefix + name, Help: help}, labels)
	}
	histograms := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: Prefix + name, Help: help, Buckets: buckets}, labels)
	}
	var (
		quick  = []float64{.01, .025, .05, .1, .25, .5, 1, 2.5, 10, 30}
		slow   = []float64{.1, .5, 1, 2.5, 5, 10, 30, 60, 150, 300, 900, 3600}
		outage = []float64{1, 2.5, 5, 10, 15, 20, 30, 45, 60, 120, 300, 900}
		days   = []float64{10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600}
	)
	m := &Metrics{
		requests:         counters("api_requests_total", "Requests to the Proxmox API, by endpoint template and result.", "method", "endpoint", "result"),
		requestSeconds:   histograms("api_request_duration_seconds", "Time that a request to the Proxmox API took.", quick, "method", "endpoint"),
		steps:            counters("steps_total", "Steps ended, by action and result.", "action", "result"),
		stepSeconds:      histograms("step_duration_seconds", "Time that a step took, whatever its result.", slow, "action"),
		operations:       counters("operations_total", "Operations ended, by result: ok, or the reason in the status.", "kind", "operation", "result"),
		operationSeconds: histograms("operation_duration_seconds", "Time that an operation took, whatever its result.", slow, "kind", "operation"),
		downtime:         histograms("downtime_seconds", "Time from our shutdown request until the guest ran again.", outage, "kind", "operation"),
		outage:           histograms("outage_seconds", "Time from our shutdown request until the guest passed its check, on its new disk or back on the old.", outage, "kind", "operation"),
		rollbacks:        counters("rollbacks_total", "Previous boot disks put back, by result: ok or failed.", "kind", "result"),
		drift:            counters("drift_total", "Times that a converged resource was found changed by someone else.", "kind"),
		notifications:    counters("notifications_total", "Messages of a Notifier: ok when delivered, failed for each try that was not, or dropped from a full queue.", "notifier", "result"),
		published:        counters("published_total", "Messages on pve.desired, by verdict: accepted or rejected.", "verdict"),
		tests:            counters("image_tests_total", "Verdicts of test guests, by result: ok or failed.", "image", "result"),
		rolloutSeconds:   histograms("rollout_duration_seconds", "Time from a new image until all guests that follow it ran it.", days).WithLabelValues(),
		state:            newState(options),
	}
	// A series that starts at zero lets increase() see the first occurrence.
	for _, kind := range guestKinds {
		m.rollbacks.WithLabelValues(kind.Word(), OK)
		m.rollbacks.WithLabelValues(kind.Word(), Failed)
		m.drift.WithLabelValues(kind.Word())
	}
	m.drift.WithLabelValues(spec.KindDisk.Word())
	m.published.WithLabelValues(string(api.AuditAccepted))
	m.published.WithLabelValues(string(api.AuditRejected))
	registry.MustRegister(m.state)
	return m
}

// Request counts one request to Proxmox.
func (m *Metrics) Request(call pve.Call) {
	m.requests.WithLabelValues(call.Method, call.Endpoint, call.Result).Inc()
	m.requestSeconds.WithLabelValues(call.Method, call.Endpoint).Observe(call.Duration.Seconds())
}

// Step counts one step that ended.
func (m *Metrics) Step(action, result string, d time.Duration) {
	m.steps.WithLabelValues(action, result).Inc()
	m.stepSeconds.WithLabelValues(action).Observe(d.Seconds())
}

// Operation counts one operation that ended with OK or with a status.Reason.
func (m *Metrics) Operation(kind spec.Kind, operation, result string, d time.Duration) {
	m.operations.WithLabelValues(kind.Word(), operation, result).Inc()
	m.operationSeconds.WithLabelValues(kind.Word(), operation).Observe(d.Seconds())
	switch {
	case result == string(status.RolledBack), result == OK && operation == string(mark.Rollback):
		m.rollbacks.WithLabelValues(kind.Word(), OK).Inc()
	case result == string(status.RollbackFailed):
		m.rollbacks.WithLabelValues(kind.Word(), Failed).Inc()
	}
}

// Downtime records how long an operation kept a guest down.
func (m *Metrics) Downtime(kind spec.Kind, operation string, d time.Duration) {
	m.downtime.WithLabelValues(kind.Word(), operation).Observe(d.Seconds())
}

// Outage records how long an operation kept a guest from passing its check.
func (m *Metrics) Outage(kind spec.Kind, operation string, d time.Duration) {
	m.outage.WithLabelValues(kind.Word(), operation).Observe(d.Seconds())
}

// ImageConverged records the time from an Image's new digest to the end of its rollout.
func (m *Metrics) ImageConverged(image string, d time.Duration) {
	m.rolloutSeconds.Observe(d.Seconds())
	m.state.rolledOut(image, d)
}

// Drift counts a change that someone else made to a converged resource.
func (m *Metrics) Drift(kind spec.Kind) { m.drift.WithLabelValues(kind.Word()).Inc() }

// Notification counts one try to send a message, or one that was given up.
func (m *Metrics) Notification(notifier, result string) {
	m.notifications.WithLabelValues(notifier, result).Inc()
}

// ForgetNotifier removes the series of a deleted Notifier.
func (m *Metrics) ForgetNotifier(name string) {
	m.notifications.DeletePartialMatch(prometheus.Labels{"notifier": name})
}

// Tested counts the verdict on one file of an Image.
func (m *Metrics) Tested(image string, passed bool) {
	result := Failed
	if passed {
		result = OK
	}
	m.tests.WithLabelValues(image, result).Inc()
}

// Published counts the verdict on one published message.
func (m *Metrics) Published(verdict api.AuditType) {
	m.published.WithLabelValues(string(verdict)).Inc()
}

// Leading sets where scrapes get their Snapshot. Nil means that we stand by.
func (m *Metrics) Leading(source func() Snapshot) { m.state.lead(source) }
