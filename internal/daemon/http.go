package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"pve-operator/internal/buildinfo"
)

// Address returns the host and port that /metrics is served on, once Main has
// called run. It is empty when HTTP is off.
func (d *Daemon) Address() string { return d.address }

func newRegistry(program string) *prometheus.Registry {
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "pveop_" + strings.TrimPrefix(program, "pve-") + "_build_info",
		Help: "Always 1; the labels name the running build.",
		ConstLabels: prometheus.Labels{
			"version":   buildinfo.Version(),
			"revision":  buildinfo.Revision(),
			"goversion": runtime.Version(),
		},
	})
	build.Set(1)
	registry := prometheus.NewRegistry()
	registry.MustRegister(build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

func (d *Daemon) serveHTTP() (stop func(), err error) {
	if d.listen == "" || strings.EqualFold(d.listen, "off") {
		return func() {}, nil
	}
	listener, err := Listen("metrics-listen", d.listen)
	if err != nil {
		return nil, err
	}
	d.address = listener.Addr().String()

	errorLog := slog.NewLogLogger(d.Log.Handler(), slog.LevelWarn)
	d.Mux.Handle("GET /metrics", promhttp.HandlerFor(d.Metrics, promhttp.HandlerOpts{ErrorLog: errorLog, MaxRequestsInFlight: 8}))
	d.Mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := d.health.check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: d.Mux, ErrorLog: errorLog, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			d.Log.Error("the HTTP endpoint stopped", "error", err)
		}
	}()
	return func() { _ = server.Close() }, nil
}

// Listen opens the TCP address that a flag names. A malformed address is a
// wrong setting; a busy one is not, since it may be free on the next start.
func Listen(flag, address string) (net.Listener, error) {
	if _, err := net.ResolveTCPAddr("tcp", address); err != nil {
		return nil, Settingf(flag, "%q is not HOST:PORT: %w", address, err)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	return listener, nil
}
