package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
)

// taskTime is how long a shutdown, a start or an import takes, where it is set.
const taskTime = time.Second

// site is a sandbox whose daemons have the intervals of a real installation.
type site struct {
	*sandboxtest.Box
	tb testing.TB
}

func startSite(tb testing.TB, nodes int, storages ...pvesim.Storage) site {
	return site{tb: tb, Box: sandboxtest.Start(tb, sandbox.Config{
		Cluster: pvesim.Options{Nodes: nodes, Speed: 1, Storages: storages},
		Env:     []string{"PVE_ORCHESTRATOR_SURVEY_INTERVAL=5s", "PVE_AGENT_SETTLE=5s"},
	})}
}

func (s site) in(tb testing.TB) site { return site{s.In(tb), tb} }

func (s site) check(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
}

func (s site) slowDown(taskTypes ...string) {
	for _, taskType := range taskTypes {
		s.Cluster.SetTaskTime(taskType, taskTime)
	}
}

// pvectl must succeed, and may take as long as a large fleet does on a busy machine.
func (s site) pvectl(stdin string, args ...string) {
	s.tb.Helper()
	command := sandboxtest.Command(s.tb.Context(), s.tb, s.Env(), filepath.Join(sandboxtest.Programs(s.tb), "pvectl"), args...)
	command.Stdin = strings.NewReader(stdin)
	if output, err := command.CombinedOutput(); err != nil {
		s.tb.Fatalf("pvectl %s: %v\n%s", args[0], err, output[max(len(output)-2000, 0):])
	}
}

func (s site) apply(documents string) { s.pvectl(documents, "apply", "-f", "-") }
func (s site) await()                 { s.pvectl("", "wait", "--timeout=30m") }

// listen returns a function that ends the listening, and gives the requests that
// the orchestrator has made since.
func (s site) listen() (heard func() []pvesim.Request) {
	var mu sync.Mutex
	var requests []pvesim.Request
	remove := s.Cluster.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if strings.HasPrefix(request.User, "pve-operator@") {
			mu.Lock()
			requests = append(requests, request)
			mu.Unlock()
		}
		return next()
	})
	return func() []pvesim.Request {
		remove()
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(requests)
	}
}

// first returns the earliest of some requests whose "METHOD PATH" matches.
func (s site) first(requests []pvesim.Request, pattern string) pvesim.Request {
	s.tb.Helper()
	i := slices.IndexFunc(requests, pvesim.Matching(pattern))
	if i < 0 {
		s.tb.Fatalf("none of %d requests matches %s", len(requests), pattern)
	}
	return requests[i]
}

func (s site) procFile(daemon, name string) string {
	pid, err := os.ReadFile(s.PIDFile(daemon))
	s.check(err)
	return filepath.Join("/proc", strings.TrimSpace(string(pid)), name)
}

// number returns the number that follows a label in a file.
func (s site) number(path, label string) (number float64) {
	text, err := os.ReadFile(path)
	s.check(err)
	_, rest, _ := strings.Cut(string(text), label)
	_, err = fmt.Sscan(rest, &number)
	s.check(err)
	return number
}

func (s site) peakMiB(daemon string) float64 {
	return s.number(s.procFile(daemon, "status"), "VmHWM:") / 1024
}

// cpu is exact to the nanosecond, where /proc/PID/stat counts in hundredths of a second.
func (s site) cpu(daemon string) (used time.Duration) {
	threads, err := filepath.Glob(s.procFile(daemon, "task/*/schedstat"))
	s.check(err)
	for _, thread := range threads {
		used += time.Duration(s.number(thread, ""))
	}
	return used
}

// awaitQuiet returns once the orchestrator has finished what it does in the background.
func (s site) awaitQuiet() {
	const window = 300 * time.Millisecond
	sandboxtest.Eventually(s.tb, "the orchestrator is quiet", func() bool {
		before := s.cpu("orchestrator")
		time.Sleep(window)
		return s.cpu("orchestrator")-before < window/50
	})
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// once is a benchmark that does its own repeating and reports its own units.
func once(b *testing.B, name string, measure func(*testing.B)) {
	b.Run(name, func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		measure(b)
	})
}
