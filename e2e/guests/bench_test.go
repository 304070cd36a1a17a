package guests_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"pve-operator/e2e/guests"
	"pve-operator/internal/pvesim"
)

const rounds = 5

// BenchmarkReplace is the row "guest" of "make bench". Each round gives the VM of examples/disk.yaml
// a new image and then restarts it, so that a change in the machine's speed affects both alike.
func BenchmarkReplace(b *testing.B) {
	db := server(b)
	var replaces, restarts []outage
	var lags []time.Duration
	for round := 1; round <= rounds; round++ {
		version := fmt.Sprint("v", 1+round)
		replace, lag := db.timeReplace(version)
		b.Logf("round %d, replace: %s, healthy %.2f s later", round, replace, lag.Seconds())
		db.review(version, 1)
		restart := db.timeRestart()
		b.Logf("round %d, restart: %s", round, restart)
		db.review(version, 2)
		replaces, restarts, lags = append(replaces, replace), append(restarts, restart), append(lags, lag)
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

// timeReplace also returns how long after the database's answer the guest passed its check.
func (w *witness) timeReplace(version string) (o outage, lag time.Duration) {
	w.t.Helper()
	asked, isShutdown := make(chan time.Time, 1), pvesim.Matching("POST .*/status/shutdown")
	defer w.Cluster.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if isShutdown(request) && len(asked) == 0 {
			asked <- request.Time
		}
		return next()
	})()
	digest := w.publish(guests.Server, version, "postgres-17-"+version+".qcow2")
	o = w.timeOutage(w.vm, asked)
	w.pvectl("wait", "--digest", digest)
	// The orchestrator's clock starts just before its request, which can only lengthen the lag.
	return o, time.Duration(w.Get("VM", w.vm).Status.OutageSeconds*float64(time.Second)) - o.wall
}

// timeRestart drives the simulator itself. The pause keeps the orchestrator from starting or checking the guest.
func (w *witness) timeRestart() outage {
	w.t.Helper()
	w.pvectl("pause", "vm", w.vm)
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
	w.pvectl("resume", "vm", w.vm)
	return o
}

// awaitRest keeps what is left of one boot out of the next shutdown.
const awaitRest = "systemctl is-system-running --wait >/dev/null"

// profile prints when each stage of the latest boot ran, and cloud-init's slowest steps.
const profile = `
	systemd-analyze time | head -n 1
	systemd-analyze blame | head -n 8
	cloud-init analyze blame | sed '/^$/q' | sed -n 2,11p`

// review checks the rows and host keys and how often the boot disk has booted, and logs where that boot's time went.
func (w *witness) review(version string, boots int) {
	w.t.Helper()
	w.equal("rows, and boots of this disk", w.sees("server "+version, pgdata, awaitRest+"; "+readRows+
		`; grep -c "running 'init-local'" /var/log/cloud-init.log`), fmt.Sprintf("%s\n%d", allRows, boots))
	w.t.Log("\n" + w.ssh(w.vm, profile))
}

func medianSeconds[T any](all []T, measure func(T) time.Duration) float64 {
	var times []time.Duration
	for _, one := range all {
		times = append(times, measure(one))
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds()
}
