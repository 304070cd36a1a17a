// Package metrics declares what an agent counts and times.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// Prefix starts the name of each of an agent's metrics.
const Prefix = "pveop_agent_"

// Metrics holds the series that follow from what the agent does. Those that
// describe a storage are collected from the inventory, so they go when it does.
type Metrics struct {
	Connected     prometheus.Gauge
	WatchesGuests prometheus.Gauge
	Events        *prometheus.CounterVec // kind
	Requests      *prometheus.CounterVec // request, result
	Rejections    *prometheus.CounterVec // reason
	Overflows     prometheus.Counter
	HashSeconds   prometheus.Histogram
	HashedBytes   prometheus.Counter
	JobsRunning   *prometheus.GaugeVec     // kind
	Jobs          *prometheus.CounterVec   // kind, result
	JobSeconds    *prometheus.HistogramVec // kind
	TransferBytes *prometheus.CounterVec   // direction
}

// Values of the labels "result" and "direction".
const (
	OK       = "ok"
	Sent     = "sent"
	Received = "received"
)

// New registers the metrics.
func New(registry prometheus.Registerer) *Metrics {
	with := promauto.With(registry)
	seconds := []float64{.1, .5, 1, 2.5, 5, 10, 30, 60, 150, 300, 900, 3600}
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: Prefix + name, Help: help}, labels)
	}
	m := &Metrics{
		Connected:     with.NewGauge(prometheus.GaugeOpts{Name: Prefix + "nats_connected", Help: "Whether the agent is connected to NATS."}),
		WatchesGuests: with.NewGauge(prometheus.GaugeOpts{Name: Prefix + "watching_guests", Help: "Whether the agent can read the list of guests."}),
		Events:        counters("events_total", "Events published, by kind.", "kind"),
		Requests:      counters("requests_total", "Requests answered, by request and result.", "request", "result"),
		Rejections:    counters("rejections_total", "Times that a file was found unusable, by reason.", "reason"),
		Overflows:     with.NewCounter(prometheus.CounterOpts{Name: Prefix + "watch_overflows_total", Help: "Times that file events were lost, and made up for by a scan."}),
		HashSeconds:   with.NewHistogram(prometheus.HistogramOpts{Name: Prefix + "hash_duration_seconds", Help: "Time to read, check and hash one file.", Buckets: seconds}),
		HashedBytes:   with.NewCounter(prometheus.CounterOpts{Name: Prefix + "hashed_bytes_total", Help: "Bytes of the files that were read to learn their digest."}),
		JobsRunning:   with.NewGaugeVec(prometheus.GaugeOpts{Name: Prefix + "jobs_running", Help: "Jobs under way, by kind: prepare, copy, download or push."}, []string{"kind"}),
		Jobs:          counters("jobs_total", "Jobs ended, by kind and result.", "kind", "result"),
		JobSeconds:    with.NewHistogramVec(prometheus.HistogramOpts{Name: Prefix + "job_duration_seconds", Help: "Time that a successful job took, by kind.", Buckets: seconds}, []string{"kind"}),
		TransferBytes: counters("transfer_bytes_total", "Image bytes moved over the network, by direction.", "direction"),
	}
	// A series that starts at zero lets increase() see the first occurrence.
	for _, reason := range image.Reasons() {
		m.Rejections.WithLabelValues(string(reason))
	}
	for _, kind := range []bus.AgentEventKind{bus.ImageAdded, bus.ImageChanged, bus.ImageRemoved, bus.ImageRejected, bus.InventorySent, bus.GuestsChanged, bus.AgentJobEnded} {
		m.Events.WithLabelValues(string(kind))
	}
	for _, kind := range []bus.MadeBy{bus.MadeByPrepare, bus.MadeByCopy, bus.MadeByDownload, bus.MadeByPush, bus.MadeByFit} {
		m.JobsRunning.WithLabelValues(string(kind))
		m.Jobs.WithLabelValues(string(kind), OK)
		m.JobSeconds.WithLabelValues(string(kind))
	}
	m.TransferBytes.WithLabelValues(Sent)
	m.TransferBytes.WithLabelValues(Received)
	return m
}

// Result returns the label for an outcome: OK, or the refusal's code.
func Result(refusal *bus.AgentError) string {
	if refusal == nil {
		return OK
	}
	return string(refusal.Code)
}

// Bool returns a gauge's value for a yes or a no.
func Bool(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
