package prometheus_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/internal/agent/inventory"
	agent "pve-operator/internal/agent/metrics"
	orchestrator "pve-operator/internal/orchestrator/metrics"
)

// collectors is a Registerer that only keeps what it is given. A real registry
// would not show a vector that has no series yet.
type collectors struct {
	prometheus.Registerer
	all []prometheus.Collector
}

func (c *collectors) MustRegister(more ...prometheus.Collector) { c.all = append(c.all, more...) }

// declared returns each metric of both daemons, with its labels.
func declared(t *testing.T) map[string]string {
	t.Helper()
	registry := &collectors{all: []prometheus.Collector{new(inventory.Inventory)}}
	agent.New(registry)
	orchestrator.New(registry, orchestrator.Options{PerGuest: true})
	descriptions := make(chan *prometheus.Desc, 1000)
	for _, collector := range registry.all {
		collector.Describe(descriptions)
	}
	close(descriptions)

	const build = "version,revision,goversion"
	metrics := map[string]string{agent.Prefix + "build_info": build, orchestrator.Prefix + "build_info": build}
	parts := regexp.MustCompile(`fqName: "(\w+)".*variableLabels: \{(.*?)\}`)
	for description := range descriptions {
		match := parts.FindStringSubmatch(description.String())
		if match == nil {
			t.Fatalf("cannot read %s", description)
		}
		metrics[match[1]] = match[2]
	}
	return metrics
}

func TestManualListsEveryMetricWithItsLabels(t *testing.T) {
	prefixes := map[string]string{"## The orchestrator\n": orchestrator.Prefix, "## The agent\n": agent.Prefix}
	bare := strings.NewReplacer("`", "", " ", "")
	listed, prefix := map[string]string{}, ""
	for line := range strings.Lines(read(t, "../../docs/metrics.md")) {
		if strings.HasPrefix(line, "## ") {
			prefix = prefixes[line]
		}
		if prefix != "" && strings.HasPrefix(line, "| `") {
			cells := strings.Split(bare.Replace(line), "|")
			listed[prefix+cells[1]] = cells[2]
		}
	}
	if diff := cmp.Diff(declared(t), listed); diff != "" {
		t.Errorf("docs/metrics.md (-code +manual):\n%s", diff)
	}
}
