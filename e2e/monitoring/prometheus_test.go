package monitoring_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/testkit/shared"
)

// prometheus is a real server that runs the example config and the alert rules.
type prometheus struct {
	t   *testing.T
	url string
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func deployed(t *testing.T, elem ...string) string {
	return filepath.Join(append([]string{shared.ModuleRoot(t), "deploy"}, elem...)...)
}

func startPrometheus(t *testing.T, program, orchestrator string) prometheus {
	t.Helper()
	const placeholder = "orchestrator.example.org:9730"
	example := string(must(os.ReadFile(deployed(t, "prometheus", "prometheus.yml")))(t))
	if strings.Count(example, placeholder) != 2 {
		t.Fatalf("the example should name %s as its target and its discovery", placeholder)
	}
	config := strings.NewReplacer(placeholder, orchestrator, "alerts.yml", deployed(t, "prometheus", "alerts.yml")).Replace(example)
	config = regexp.MustCompile(`_interval: \w+`).ReplaceAllString(config, "_interval: 1s")

	dir := t.TempDir()
	configFile, logFile := filepath.Join(dir, "prometheus.yml"), filepath.Join(dir, "prometheus.log")
	if err := os.WriteFile(configFile, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	log := must(os.Create(logFile))(t)
	defer log.Close()
	server := sandboxtest.Command(t.Context(), t, nil, program,
		"--config.file", configFile, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", "127.0.0.1:0")
	server.Stdout, server.Stderr = log, log
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Wait() // the test's context has killed it
		sandboxtest.ShowLogs(t, dir)
	})

	var address [][]byte
	sandboxtest.Eventually(t, "Prometheus to be ready", func() bool {
		text := must(os.ReadFile(logFile))(t)
		address = regexp.MustCompile(`msg="Listening on".* address=(\S+)`).FindSubmatch(text)
		return address != nil && strings.Contains(string(text), "Server is ready")
	})
	return prometheus{t, "http://" + string(address[1])}
}

func get(t *testing.T, address string) []byte {
	t.Helper()
	response, err := http.Get(address)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body := must(io.ReadAll(response.Body))(t)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s\n%s", must(url.QueryUnescape(address))(t), response.Status, body)
	}
	return body
}

type series struct {
	Labels map[string]string `json:"metric"`
	// Sample is a time and a value.
	Sample [2]json.RawMessage `json:"value"`
}

func (s series) value() string { return strings.Trim(string(s.Sample[1]), `"`) }

// query fails the test if expr does not parse, or cannot be evaluated.
func (p prometheus) query(expr string, at time.Time) []series {
	p.t.Helper()
	form := url.Values{"query": {expr}, "time": {strconv.FormatFloat(float64(at.UnixMilli())/1000, 'f', 3, 64)}}
	var reply struct{ Data struct{ Result []series } }
	if err := json.Unmarshal(get(p.t, p.url+"/api/v1/query?"+form.Encode()), &reply); err != nil {
		p.t.Fatalf("%s: %v", expr, err)
	}
	return reply.Data.Result
}

// await returns a moment at which expr has a result, and will still have it when
// asked later: a scrape that was under way then has ended.
func (p prometheus) await(expr string) (at time.Time) {
	p.t.Helper()
	sandboxtest.Eventually(p.t, expr, func() bool {
		at = time.Now().Add(-2 * time.Second).Truncate(time.Millisecond)
		return len(p.query(expr, at)) > 0
	})
	return at
}
