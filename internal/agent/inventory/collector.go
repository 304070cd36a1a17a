package inventory

import (
	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/bus"
)

func storageMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(metrics.Prefix+name, help, append([]string{"storage"}, labels...), nil)
}

var (
	stateMetric    = storageMetric("storage_state", "1 for the state that a storage is in: online, standby or unknown.", "state")
	imagesMetric   = storageMetric("images", "Usable image files on a storage that this agent reads.")
	bytesMetric    = storageMetric("image_bytes", "Size of those files.")
	rejectedMetric = storageMetric("rejected_files", "Files that are unusable, or do not match their checksum.")
	pendingMetric  = storageMetric("pending_files", "Files that are being written, or wait to be read.")
	scanMetric     = storageMetric("last_scan_timestamp_seconds", "When the last full scan of a storage ended.")
)

// Describe implements prometheus.Collector.
func (inv *Inventory) Describe(descriptions chan<- *prometheus.Desc) {
	for _, metric := range []*prometheus.Desc{stateMetric, imagesMetric, bytesMetric, rejectedMetric, pendingMetric, scanMetric} {
		descriptions <- metric
	}
}

// Collect implements prometheus.Collector.
func (inv *Inventory) Collect(samples chan<- prometheus.Metric) {
	for _, s := range inv.all() {
		current := s.state().State
		for _, state := range []bus.StorageState{bus.StorageOnline, bus.StorageStandby, bus.StorageUnknown} {
			samples <- prometheus.MustNewConstMetric(stateMetric, prometheus.GaugeValue, metrics.Bool(state == current), s.config.ID, string(state))
		}
		for metric, value := range s.tally() {
			samples <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value, s.config.ID)
		}
	}
}

// tally is empty on standby, so that a sum over agents counts a shared storage once.
func (s *storage) tally() map[*prometheus.Desc]float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastScan.IsZero() || s.config.Shared && !s.assigned.Load() {
		return nil
	}
	values := map[*prometheus.Desc]float64{
		imagesMetric: 0, bytesMetric: 0, rejectedMetric: 0, pendingMetric: 0,
		scanMetric: float64(s.lastScan.UnixMilli()) / 1000,
	}
	for _, e := range s.entries {
		switch {
		case e.pending:
			values[pendingMetric]++
		case faultOf(e.announced) != nil:
			values[rejectedMetric]++
		default:
			values[imagesMetric]++
			values[bytesMetric] += float64(e.announced.Size)
		}
	}
	return values
}
