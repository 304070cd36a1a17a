package prometheus_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"pve-operator/api/status"
	"pve-operator/internal/testkit/shared"
)

var ruleTests = []string{"alerts_test.yml", "alerts_slow_test.yml"}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func decode[T any](t *testing.T, path string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(read(t, path)), &value); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return value
}

// queryFiles returns the rules and the dashboards.
func queryFiles(t *testing.T) []string {
	t.Helper()
	dashboards, _ := filepath.Glob("../grafana/*.json")
	if len(dashboards) == 0 {
		t.Fatal("found no dashboards")
	}
	return append(dashboards, "alerts.yml")
}

type rule struct {
	Alert       string
	Annotations struct{ Runbook string }
}

func rules(t *testing.T) (all []rule) {
	t.Helper()
	for _, group := range decode[struct{ Groups []struct{ Rules []rule } }](t, "alerts.yml").Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatal("found no rules")
	}
	return all
}

func TestPromtoolAgrees(t *testing.T) {
	promtool := shared.Program(t, "promtool")
	for _, args := range [][]string{{"check", "config", "prometheus.yml"}, append([]string{"test", "rules"}, ruleTests...)} {
		if output, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}
}

func TestEachAlertIsShownFiringAndQuiet(t *testing.T) {
	type check struct {
		Alertname string
		Alerts    []struct{} `yaml:"exp_alerts"`
	}
	type file struct {
		Tests []struct {
			Checks []check `yaml:"alert_rule_test"`
		}
	}
	firing, quiet := map[string]bool{}, map[string]bool{}
	for _, path := range ruleTests {
		for _, test := range decode[file](t, path).Tests {
			for _, c := range test.Checks {
				if len(c.Alerts) > 0 {
					firing[c.Alertname] = true
				} else {
					quiet[c.Alertname] = true
				}
			}
		}
	}
	for _, r := range rules(t) {
		if !firing[r.Alert] || !quiet[r.Alert] {
			t.Errorf("%s: tested firing: %t, tested quiet: %t", r.Alert, firing[r.Alert], quiet[r.Alert])
		}
	}
}

func TestEachAlertHasItsRunbookEntry(t *testing.T) {
	var alerts, entries []string
	for _, r := range rules(t) {
		alerts = append(alerts, r.Alert)
		if want := "docs/alerts.md#" + strings.ToLower(r.Alert); r.Annotations.Runbook != want {
			t.Errorf("%s: the runbook is %q, want %q", r.Alert, r.Annotations.Runbook, want)
		}
	}
	for line := range strings.Lines(read(t, "../../docs/alerts.md")) {
		if name, ok := strings.CutPrefix(line, "### "); ok {
			entries = append(entries, strings.TrimSpace(name))
		}
	}
	if !slices.Equal(alerts, entries) {
		t.Errorf("the rules are\n%v, but docs/alerts.md has\n%v", alerts, entries)
	}
}

// A query with a name that is misspelt or renamed matches nothing, and says nothing.
func TestQueriesNameWhatExists(t *testing.T) {
	metrics := declared(t)
	reasons := regexp.MustCompile(`reason[=!]~?\\?"([\w|]+)`)
	for _, path := range queryFiles(t) {
		text := read(t, path)
		for _, name := range regexp.MustCompile(`pveop_\w+`).FindAllString(text, -1) {
			if _, ok := metrics[regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(name, "")]; !ok {
				t.Errorf("%s: there is no metric %s", path, name)
			}
		}
		for _, match := range reasons.FindAllStringSubmatch(text, -1) {
			for reason := range strings.SplitSeq(match[1], "|") {
				if !slices.ContainsFunc(status.Table(), func(e status.Entry) bool { return string(e.Reason) == reason }) {
					t.Errorf("%s: there is no reason %s", path, reason)
				}
			}
		}
	}
}
