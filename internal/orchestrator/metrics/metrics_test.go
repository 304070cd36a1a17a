package metrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
	"pve-operator/internal/testkit/shared"
)

var (
	older = image.Digest("sha256:" + strings.Repeat("1", 64))
	newer = image.Digest("sha256:" + strings.Repeat("2", 64))
	noon  = time.Unix(43200, 0)
)

type subject struct {
	*metrics.Metrics
	tb       testing.TB
	handler  http.Handler
	snapshot metrics.Snapshot
}

func leading(tb testing.TB, options metrics.Options, snapshot metrics.Snapshot) *subject {
	registry := prometheus.NewRegistry()
	s := &subject{metrics.New(registry, options), tb, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), snapshot}
	s.Leading(func() metrics.Snapshot { return s.snapshot })
	return s
}

func (s *subject) get(handler http.Handler) string {
	s.tb.Helper()
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/", nil))
	if recorder.Code != http.StatusOK {
		s.tb.Fatalf("status %d: %s", recorder.Code, recorder.Body)
	}
	return recorder.Body.String()
}

// want takes one sample a line, without the prefix.
func (s *subject) want(samples string) {
	s.tb.Helper()
	scrape := s.get(s.handler)
	for sample := range strings.Lines(strings.TrimSpace(samples)) {
		if sample = strings.TrimSpace(sample); !strings.Contains(scrape, "\n"+metrics.Prefix+sample+"\n") {
			s.tb.Errorf("the scrape lacks %s", sample)
		}
	}
}

func (s *subject) wantNo(words ...string) {
	s.tb.Helper()
	for line := range strings.Lines(s.get(s.handler)) {
		for _, word := range words {
			if strings.Contains(line, word) && !strings.HasPrefix(line, "#") {
				s.tb.Errorf("the scrape has %s", line)
			}
		}
	}
}

func resource(kind spec.Kind, name string, reason status.Reason, s api.Status) api.Resource {
	s.Phase, s.Reason, s.Since, s.Message = reason.Phase(), reason, noon, "free text"
	return api.Resource{Ref: spec.Ref{Kind: kind, Name: name}, Status: s}
}

func halfwayThroughARollout() metrics.Snapshot {
	return metrics.Snapshot{
		Resources: []api.Resource{
			resource(spec.KindImage, "os", status.RollingOut, api.Status{
				File: "os-2\xff.raw", Digest: newer, Blocked: []image.Digest{older, newer}, // an abort blocks on one guest, and halts nothing
				Rollout: &api.Rollout{Guests: 3, UpToDate: 1, Behind: 1},
				Detail:  &api.ImageDetail{Candidates: []api.Candidate{{Rejected: true}, {Chosen: true}}},
			}),
			resource(spec.KindImage, "bad", status.RolloutHalted, api.Status{}),
			resource(spec.KindVM, "web-1", status.Converged, api.Status{
				VMID: 101, Node: "pve1", Image: "os", File: "os-2.raw", Digest: newer, Previous: &api.PreviousDisk{SizeBytes: 20},
			}),
			resource(spec.KindVM, "web-2", status.Rebuilding, api.Status{
				VMID: 102, Image: "os", Outdated: true, Down: true, Step: &api.StepStatus{Since: time.Now(), Task: "UPID:free text"},
			}),
			resource(spec.KindContainer, "web-2", status.Outdated, api.Status{VMID: 103, Image: "os", Outdated: true, Paused: true}),
			resource(spec.KindDisk, "web-data", status.Converged, api.Status{Volume: "a", SizeBytes: 100, UsedBy: "vm web-1"}),
			resource(spec.KindDisk, "web-spare", status.Converged, api.Status{Volume: "b", SizeBytes: 7}),
			resource(spec.KindDisk, "web-unmade", status.StorageUnusable, api.Status{SizeBytes: 1000}),
		},
		Volumes:    []api.DetachedVolume{{SizeBytes: 1}, {SizeBytes: 2}},
		Agents:     []catalog.Agent{{Node: "pve1", Alive: true, LastContact: noon, Refused: 4}, {Node: "pve2"}},
		QueueDepth: 5, PausedAll: true, TokenExpires: noon,
	}
}

func TestScrapeSaysHowThingsStand(t *testing.T) {
	s := leading(t, metrics.Options{PerGuest: true}, halfwayThroughARollout())
	s.want(`
		leader 1
		paused 1
		queue_depth 5
		token_expiry_timestamp_seconds 43200
		resources{kind="disk",phase="Ready",reason="Converged"} 2
		resources{kind="vm",phase="Failed",reason="RollbackFailed"} 0
		resources_paused{kind="container"} 1
		guests_down{phase="Working"} 1
		guests_down{phase="Failed"} 0
		image_info{digest="sha256:222222222222",file="os-2` + "\uFFFD" + `.raw",image="os"} 1
		image_guests{image="os"} 3
		image_guests_up_to_date{image="os"} 1
		image_guests_behind{image="os"} 1
		image_guests_outdated{image="os"} 2
		image_rejected_files{image="os"} 1
		image_halted{image="os"} 0
		image_halted{image="bad"} 1
		disks{state="free"} 1
		disks_bytes{state="attached"} 100
		disks_bytes{state="free"} 7
		previous_disks_bytes 20
		detached_volumes 2
		detached_volumes_bytes 3
		agent_up{node="pve2"} 0
		agent_last_contact_timestamp_seconds{node="pve1"} 43200
		agent_refused_messages_total{node="pve1"} 4
		guest_info{digest="sha256:222222222222",file="os-2.raw",image="os",kind="vm",name="web-1",node="pve1",vmid="101"} 1
		guest_outdated{image="os",kind="vm",name="web-1"} 0
		guest_outdated{image="os",kind="container",name="web-2"} 1
		guest_down{kind="vm",name="web-2"} 1
		resource_unready_since_timestamp_seconds{kind="vm",name="web-2",phase="Working",reason="Rebuilding"} 43200`)
	s.wantNo("free text", `contact_timestamp_seconds{node="pve2"}`, `name="web-1",phase`)
}

func TestScrapeShowsTheWayOfTheNewestFile(t *testing.T) {
	signed := api.Trust{Basis: api.TrustSignature, UserID: "free text"}
	s := leading(t, metrics.Options{PerGuest: true}, metrics.Snapshot{Resources: []api.Resource{
		resource(spec.KindImage, "staging", status.TestFailed, api.Status{Detail: &api.ImageDetail{Candidates: []api.Candidate{
			{File: "os-4.raw", Rejected: true},
			{File: "os-3-arm.raw", Lost: "another kind"},
			{File: "os-2.raw", Digest: newer, Nodes: []string{"pve1", "pve2"}, Trust: signed, Test: "failed"},
			{File: "os-1.raw", Digest: older, Chosen: true, Test: "passed", Guests: 3},
		}}}),
		resource(spec.KindImage, "production", status.AwaitingPromotion, api.Status{Detail: &api.ImageDetail{
			Promotion: &api.Promotion{From: "staging", File: "os-1.raw", Digest: older, EarnedSeconds: 60, NeededSeconds: 3600, Held: "free text"},
		}}),
		resource(spec.KindImage, "current", status.Converged, api.Status{Detail: &api.ImageDetail{
			Candidates: []api.Candidate{{File: "os-1.raw", Digest: older, Chosen: true, Guests: 2}}, Promotion: &api.Promotion{From: "staging"},
		}}),
		resource(spec.KindVM, "db", status.AwaitingPromotion, api.Status{Image: "production", Follows: true}),
	}})
	s.want(`
		image_test_failed{image="staging"} 1
		image_test_failed{image="production"} 0
		image_newest_info{digest="sha256:222222222222",file="os-2.raw",image="staging",test="failed",trust="signature"} 1
		image_newest_nodes{image="staging"} 2
		image_newest_guests{image="staging"} 0
		image_newest_guests{image="current"} 2
		image_promotion_info{digest="sha256:111111111111",file="os-1.raw",from="staging",image="production"} 1
		image_promotion_earned_seconds{image="production"} 60
		image_promotion_needed_seconds{image="production"} 3600
		image_promotion_held{image="production"} 1
		image_guests_due{image="production"} 0`)
	s.wantNo("free text", "os-3", "os-4", `held{image="current"}`, `newest_guests{image="production"}`)
}

func TestATestGuestCountsOnlyForTroubleThatIsNoVerdict(t *testing.T) {
	test := api.Status{Test: true, VMID: 100, Image: "os", Down: true, Outdated: true}
	s := leading(t, metrics.Options{PerGuest: true}, metrics.Snapshot{Resources: []api.Resource{
		resource(spec.KindImage, "os", status.Testing, api.Status{Digest: older}),
		resource(spec.KindVM, "db", status.Converged, api.Status{Image: "os", Follows: true, Digest: older}),
		resource(spec.KindVM, "test-os-1", status.Unhealthy, test),
		resource(spec.KindVM, "test-os-2", status.StepFailed, test),
	}})
	s.want(`
		resources{kind="vm",phase="Failed",reason="Unhealthy"} 0
		resources{kind="vm",phase="Failed",reason="StepFailed"} 1
		guests_down{phase="Failed"} 0
		image_guests_outdated{image="os"} 0
		image_guests_due{image="os"} 1
		image_guests_stuck{image="os"} 0`)
	s.wantNo("test-os-1", "guest_down")
}

func TestSeriesGoWithWhatTheyDescribe(t *testing.T) {
	s := leading(t, metrics.Options{PerGuest: true}, halfwayThroughARollout())
	s.ImageConverged("os", time.Minute)
	s.want(`image_last_rollout_seconds{image="os"} 60`)
	s.snapshot = metrics.Snapshot{}
	s.wantNo("web-", `"os"`, "pve1", "token_expiry")
	s.Leading(nil)
	s.want("leader 0")
	s.wantNo("resources", "queue_depth")
}

func TestPerGuestSeriesCanBeTurnedOff(t *testing.T) {
	s := leading(t, metrics.Options{}, halfwayThroughARollout())
	s.wantNo("web-")
	s.want(`image_guests_outdated{image="os"} 2`)
}

func TestOutageIsThatOfOneGuest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := leading(t, metrics.Options{}, halfwayThroughARollout())
		s.want("longest_outage_seconds 0")
		time.Sleep(time.Minute)
		s.want("longest_outage_seconds 60\nlongest_step_seconds 60")
		s.snapshot.Resources[2].Status.Down, s.snapshot.Resources[3].Status.Down = true, false
		s.want("longest_outage_seconds 0")
	})
}

func (s *subject) work() {
	s.Request(pve.Call{Method: http.MethodGet, Endpoint: "/version", Result: metrics.OK, Duration: time.Second})
	s.Step("start", metrics.OK, 2*time.Second)
	s.Operation(spec.KindVM, "replace", metrics.OK, time.Second)
	s.Operation(spec.KindVM, "replace", string(status.RolledBack), 2*time.Second)
	s.Operation(spec.KindVM, "rollback", metrics.OK, time.Second)
	s.Operation(spec.KindContainer, "replace", string(status.RollbackFailed), time.Second)
	s.Downtime(spec.KindVM, "replace", 4*time.Second)
	s.ImageConverged("os", time.Minute)
	s.Drift(spec.KindVM)
}

func TestWorkIsCounted(t *testing.T) {
	s := leading(t, metrics.Options{}, metrics.Snapshot{})
	s.work()
	s.want(`
		api_requests_total{endpoint="/version",method="GET",result="ok"} 1
		api_request_duration_seconds_sum{endpoint="/version",method="GET"} 1
		steps_total{action="start",result="ok"} 1
		step_duration_seconds_sum{action="start"} 2
		operations_total{kind="vm",operation="replace",result="RolledBack"} 1
		operation_duration_seconds_sum{kind="vm",operation="replace"} 3
		rollbacks_total{kind="vm",result="ok"} 2
		rollbacks_total{kind="vm",result="failed"} 0
		rollbacks_total{kind="container",result="failed"} 1
		downtime_seconds_sum{kind="vm",operation="replace"} 4
		rollout_duration_seconds_sum 60
		drift_total{kind="vm"} 1`)
}

func TestPromtoolFindsNothingWrong(t *testing.T) {
	s := leading(t, metrics.Options{PerGuest: true}, halfwayThroughARollout())
	s.work()
	check := exec.CommandContext(t.Context(), shared.Program(t, "promtool"), "check", "metrics")
	check.Stdin = strings.NewReader(s.get(s.handler))
	if output, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestDiscovery(t *testing.T) {
	s := leading(t, metrics.Options{}, metrics.Snapshot{})
	for i, address := range []string{"[2001:db8::1]:9731", "pve1:9731", "", "pve3/x:9731", "127.0.0.1:9731", "127.0.0.1:9731"} {
		s.snapshot.Agents = append(s.snapshot.Agents, catalog.Agent{Node: fmt.Sprint("pve", i), MetricsAddress: address})
	}
	const want = `[{"targets":["[2001:db8::1]:9731"],"labels":{"node":"pve0"}},{"targets":["pve1:9731"],"labels":{"node":"pve1"}}]` + "\n"
	if got := s.get(s.Discovery()); got != want {
		t.Errorf("got %swant %s", got, want)
	}
	if s.Leading(nil); s.get(s.Discovery()) != "[]\n" {
		t.Errorf("a standby lists %s", s.get(s.Discovery()))
	}
}

func BenchmarkScrapeOf10000Guests(b *testing.B) {
	snapshot := halfwayThroughARollout()
	for i := range 10_000 {
		guest := api.Status{VMID: 1000 + i, Node: "pve1", Image: "os", File: "debian-13-genericcloud-amd64-20260301.qcow2", Digest: newer}
		snapshot.Resources = append(snapshot.Resources, resource(spec.KindVM, fmt.Sprint("guest-", i), status.Converged, guest))
	}
	for _, perGuest := range []bool{true, false} {
		b.Run(fmt.Sprint("perGuest=", perGuest), func(b *testing.B) {
			s, scrape := leading(b, metrics.Options{PerGuest: perGuest}, snapshot), ""
			for b.Loop() {
				scrape = s.get(s.handler)
			}
			b.ReportMetric(float64(strings.Count(scrape, "\n"+metrics.Prefix)), "series")
			b.ReportMetric(float64(len(scrape)), "bytes")
		})
	}
}
