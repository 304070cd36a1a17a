package guests_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/e2e/guests"
	"pve-operator/internal/pvesim"
)

const rounds = 5

// BenchmarkReplace is the row "guest" of "make bench". In each round one VM of examples/disk.yaml gets a
// new image while its twin restarts, so that a change in the machine's speed affects both alike.
func BenchmarkReplace(b *testing.B) {
	var db, twin *witness
	sideBySide(b, func() { db = server(b) }, func() { twin = server(b) })
	// The pause keeps the orchestrator from starting or checking the twin.
	twin.pvectl("pause", "vm", twin.vm)

	var replaces, restarts []outage
	var lags []time.Duration
	for round := 1; round <= rounds; round++ {
		copied := make(chan struct{})
		release := sync.OnceFunc(func() { close(copied) })
		sideBySide(b, func() {
			defer release()
			version := fmt.Sprint("v", 1+round)
			o, lag := db.timeReplace(version, release)
			replaces, lags = append(replaces, o), append(lags, lag)
			b.Logf("round %d, replace: %s, healthy %.2f s later", round, o, lag.Seconds())
			b.Logf("round %d, first boot:\n%s", round, db.review(version, 1))
		}, func() {
			<-copied
			o := twin.timeRestart()
			restarts = append(restarts, o)
			b.Logf("round %d, restart: %s", round, o)
			b.Logf("round %d, later boot:\n%s", round, twin.review("v1", 1+round))
		})
	}
	b.ReportMetric(0, "ns/op")
	for suffix, measure := range map[string]func(outage) time.Duration{
		"":     func(o outage) time.Duration { return o.wall },
		"-cpu": func(o outage) time.Duration { return o.cpu },
	} {
		down, bare := medianSeconds(replaces, measure), medianSeconds(restarts, measure)
		b.ReportMetric(down, "s-down"+suffix)
		b.ReportMetric(bare, "s-bare"+suffix)
		b.ReportMetric(down/bare, "x-bare"+suffix)
	}
	b.ReportMetric(medianSeconds(lags, func(lag time.Duration) time.Duration { return lag }), "s-to-healthy")
}

// sideBySide runs both to their end. A fatal error ends only its own goroutine, so the benchmark stops here.
func sideBySide(b *testing.B, one, other func()) {
	var both sync.WaitGroup
	both.Go(one)
	both.Go(other)
	if both.Wait(); b.Failed() {
		b.FailNow()
	}
}

// server starts examples/disk.yaml without its window, and writes the rows.
func server(tb testing.TB) *witness {
	tb.Helper()
	b := start(tb, 1)
	db := &witness{box: b, vm: "db-1"}
	b.publish(guests.Server, "v1", "postgres-17-v1.qcow2")
	b.apply(b.edit(b.edit(b.sample("examples/disk.yaml"), "--quiet]}", "--quiet], "+slowCheck+"}"), window, ""))
	b.pvectl("wait")
	db.sees("server v1", pgdata, writeRows+"; "+awaitRest)
	return db
}

// timeReplace calls atShutdown when the outage begins. It also returns how long after the database's answer the guest passed its check.
func (w *witness) timeReplace(version string, atShutdown func()) (o outage, lag time.Duration) {
	w.t.Helper()
	asked, isShutdown := make(chan time.Time, 1), pvesim.Matching("POST .*/status/shutdown")
	defer w.Cluster.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if isShutdown(request) && len(asked) == 0 {
			asked <- request.Time
			atShutdown()
		}
		return next()
	})()
	digest := w.publish(guests.Server, version, "postgres-17-"+version+".qcow2")
	o = w.timeOutage(w.vm, asked)
	w.pvectl("wait", "--digest", digest)
	// The orchestrator's clock starts just before its request, which can only lengthen the lag.
	return o, time.Duration(w.Get("VM", w.vm).Status.OutageSeconds*float64(time.Second)) - o.wall
}

// timeRestart drives the simulator itself.
func (w *witness) timeRestart() outage {
	w.t.Helper()
	shutdown, start := w.statusPath(w.vm, "shutdown"), w.statusPath(w.vm, "start")
	asked, done := make(chan time.Time), make(chan error, 1)
	go func() {
		asked <- time.Now()
		_, err := w.Cluster.Do(http.MethodPost, shutdown, "timeout", fmt.Sprint(patience.Seconds()))
		if err == nil {
			_, err = w.Cluster.Do(http.MethodPost, start)
		}
		done <- err
	}()
	o := w.timeOutage(w.vm, asked)
	w.check(<-done)
	return o
}

// awaitRest keeps what is left of one boot out of the next shutdown.
const awaitRest = "systemctl is-system-running --wait >/dev/null"

// profile prints the latest boot's slowest units, and the stages and programs of cloud-init that took a second.
// It reads the log, since "cloud-init analyze" names only modules and is slow to start under emulation.
const profile = `
	systemd-analyze time | head -n 1
	systemd-analyze blame | head -n 8
	tac /var/log/cloud-init.log | sed "/running 'init-local'/q" | tac | grep -Eo '(Running|stage:) .* took [1-9].*'`

// review checks the rows, the host keys and how often the boot disk has booted. It returns the profile.
func (w *witness) review(version string, boots int) string {
	w.t.Helper()
	const countBoots = `grep -c "running 'init-local'" /var/log/cloud-init.log`
	out := strings.SplitN(w.sees("server "+version, pgdata, awaitRest+"; "+readRows+"; "+countBoots+profile), "\n", 3)
	w.equal("rows", out[0], allRows)
	w.equal("boots of this disk", out[1], fmt.Sprint(boots))
	return out[2]
}

func medianSeconds[T any](all []T, measure func(T) time.Duration) float64 {
	var times []time.Duration
	for _, one := range all {
		times = append(times, measure(one))
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds()
}
