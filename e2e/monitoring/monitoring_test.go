// Package monitoring_test watches the built daemons with a real Prometheus.
package monitoring_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/testkit/shared"
)

const documents = `
kind: Image
name: os
match: os-*.raw
---
kind: Disk
name: data
node: pve1
storage: data
size: 8M
---
kind: Profile
name: small
config:
  cores: 2
  scsi0: {image: os, storage: data, size: 4M}
---
kind: VM
name: web-1
node: pve1
profile: small
onNewImage: replace
config:
  scsi1: {disk: data}
---
kind: VM
name: web-2
node: pve2
profile: small
onNewImage: replace
---
kind: VM
name: old
node: pve1
profile: small
`

// stages have an Image with a test, and one that waits for its file.
const stages = `
kind: Image
name: app
match: app-*.raw
test: {profile: small}
---
kind: Image
name: production
from: {image: app, after: 1h}
`

// figures are what some panels must show once the bad image is rolled back.
var figures = map[string]string{
	"Leaders": "1", "Left down": "0", "Halted rollouts": "1", "Silent agents": "0", "Pauses": "0",
	"Longest outage": "0", "Not scraped": "0", "Disconnected": "0", "Rejected files": "2", "Waiting for promotion": "1",
}

func TestDashboardsAndAlertsThroughAGoodAndABadRollout(t *testing.T) {
	t.Parallel()
	program, promtool := shared.Program(t, "prometheus"), shared.Program(t, "promtool")
	box := sandboxtest.Start(t, sandbox.Config{Cluster: pvesim.Options{Nodes: 2}, Env: []string{"PVE_ORCHESTRATOR_STAY_UP=2s"}})
	p := startPrometheus(t, program, must(url.Parse(box.MetricsURL))(t).Host)
	const allScraped = `sum(up) == 3` // the agents are found through discovery
	before := p.await(allScraped)

	box.AddImage("pve1", "local", "import/os-1.raw", sandboxtest.Disk("one"))
	box.Apply(documents, "--wait")
	if err := box.Cluster.Edit(box.Get("vm", "old").Status.VMID, map[string]string{"cores": "1"}); err != nil {
		t.Fatal(err)
	}
	p.await(`pveop_orchestrator_drift_total{kind="vm"} > 0`)

	box.AddImage("pve1", "local", "import/os-2.raw", sandboxtest.Disk("two"))
	sandboxtest.Eventually(t, "the good rollout", func() bool {
		s := box.Get("image", "os").Status
		return s.File == "os-2.raw" && s.Phase == status.Ready && s.Rollout.UpToDate == 2
	})

	box.AddImage("pve1", "local", "import/app-1.raw", sandboxtest.Disk("good"))
	box.Apply(stages)
	p.await(`pveop_orchestrator_image_newest_info{file="app-1.raw", test="passed", trust="none"}`)
	box.AddImage("pve1", "local", "import/app-2.raw", sandboxtest.Disk("bad "+pvesim.WordCrash))
	p.await(`pveop_orchestrator_image_newest_info{file="app-2.raw", test="failed"}`)

	box.AddImage("pve1", "local", "import/os-0.raw", []byte("<!DOCTYPE html><html>404 Not Found</html>"))
	box.AddImage("pve1", "local", "import/os-1.5.raw.sha256", []byte(strings.Repeat("0", 64)))
	box.AddImage("pve1", "local", "import/os-1.5.raw", sandboxtest.Disk("not what was published"))
	box.AddImage("pve1", "local", "import/os-3.raw", sandboxtest.Disk("three "+pvesim.WordCrash))
	after := p.await(strings.Join([]string{
		allScraped,
		`sum(pveop_orchestrator_rollbacks_total{result="ok"}) == 1`,
		`sum(pveop_orchestrator_resources{phase="Working"}) == 0`,
		`sum(pveop_orchestrator_operations_total{operation="replace", result="ok"}) == 2`,
		`sum(pveop_orchestrator_steps_total{action="health", result="unhealthy"}) == 2`,
		`sum(pveop_orchestrator_previous_disks) >= 1`,
		`sum(pveop_agent_rejected_files) == 2`,
		`pveop_orchestrator_image_rejected_files == 2`,
		`count(ALERTS{alertname=~"PveOperator(RolloutHalted|ImageRejected)", image="os"}) == 2`,
		`ALERTS{alertname="PveOperatorImageTestFailed", image="app"}`,
		`pveop_orchestrator_image_promotion_info{image="production", file="app-1.raw"}`,
		`pveop_orchestrator_image_promotion_held == 1`, // no guest serves it
		`absent(last_over_time(ALERTS{alertname="PveOperatorGuestFailed"}[1h]))`,
		`absent(ALERTS{severity="page"})`,
	}, " and on () "))

	window := fmt.Sprintf("%dms", after.Sub(before).Milliseconds())
	variables := strings.NewReplacer("$job", "pve-orchestrator", "$agents", "pve-agent", "$node", ".*", "$__interval", window, "$__rate_interval", window)
	queries := 0
	for _, panel := range panels(t) {
		for _, target := range panel.Targets {
			queries++
			result := p.query(variables.Replace(target.Expr), after)
			if len(result) == 0 || slices.ContainsFunc(result, func(s series) bool { return s.value() == "NaN" }) {
				t.Errorf("panel %q has no data: %s", panel.Title, target.Expr)
			} else if want, known := figures[panel.Title]; known && result[0].value() != want {
				t.Errorf("panel %q shows %s, want %s", panel.Title, result[0].value(), want)
			}
		}
	}
	t.Logf("evaluated %d queries", queries)

	for _, target := range p.query("up", after) {
		scrape := get(t, "http://"+target.Labels["instance"]+"/metrics")
		if result := sandboxtest.Run(t, nil, string(scrape), promtool, "check", "metrics"); result.Code != 0 {
			t.Errorf("promtool on %s: %s", target.Labels["job"], result)
		}
	}
}

func TestGuestThatNoDiskBringsBackRaisesBothPages(t *testing.T) {
	const guest = `
kind: Image
name: os
match: os-*.raw
---
kind: VM
name: db
node: pve1
onNewImage: replace
health: {exec: [%q], timeout: 1s}
config:
  agent: true
  scsi0: {image: os, storage: data, size: 4M}
`
	t.Parallel()
	program := shared.Program(t, "prometheus")
	box := sandboxtest.Start(t, sandbox.Config{Env: []string{"PVE_ORCHESTRATOR_GUEST_METRICS=false"}})
	p := startPrometheus(t, program, must(url.Parse(box.MetricsURL))(t).Host)
	box.AddImage("pve1", "local", "import/os-1.raw", sandboxtest.Disk("one"))
	box.Apply(fmt.Sprintf(guest, "true"), "--wait")
	box.Apply(fmt.Sprintf(guest, "false"), "--wait")
	box.AddImage("pve1", "local", "import/os-2.raw", sandboxtest.Disk("two"))
	p.await(`count(ALERTS{alertname=~"PveOperator(GuestLeftDown|RollbackFailed)"}) == 2 and on () absent({job="pve-orchestrator", name="db"})`)

	// The runbook's way out.
	box.Apply(fmt.Sprintf(guest, "true"))
	box.Pvectl("retry", "vm", "db")
	p.await(`sum(pveop_orchestrator_guests_down) == 0 and on () absent(ALERTS{severity="page"})`)
}

type panel struct {
	Title   string
	Targets []struct{ Expr string }
}

func panels(t *testing.T) (all []panel) {
	t.Helper()
	for _, path := range must(filepath.Glob(deployed(t, "grafana", "*.json")))(t) {
		var dashboard struct{ Panels []panel }
		if err := json.Unmarshal(must(os.ReadFile(path))(t), &dashboard); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		all = append(all, dashboard.Panels...)
	}
	for title := range figures {
		if !slices.ContainsFunc(all, func(p panel) bool { return p.Title == title }) {
			t.Fatalf("no dashboard has a panel %q", title)
		}
	}
	return all
}
