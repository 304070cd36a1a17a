// Package orchestrator wires the parts of pve-orchestrator together, for as long as it
// holds the lease.
package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/orchestrator/lease"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/pve"
)

const (
	beatEvery  = 2 * time.Second
	probeEvery = 5 * time.Second
)

// Run works, or stands by for another orchestrator, until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	cfg = cfg.withDefaults()
	cfg.Ready = sync.OnceFunc(cfg.Ready)
	measures := metrics.New(cfg.Metrics, metrics.Options{PerGuest: !cfg.NoGuestMetrics})
	if cfg.Mux != nil {
		cfg.Mux.Handle("GET /discovery/agents", measures.Discovery())
	}
	cfg.Proxmox.Observe = measures.Request
	var health store.Health
	cfg.Check("store", health.Err)

	// A leader beats from its own loop, so that the watchdog sees it stuck.
	var leading sync.Mutex
	ctx, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() {
		every(ctx, beatEvery, func() {
			if leading.TryLock() {
				cfg.Beat()
				leading.Unlock()
			}
		})
	})

	options := lease.Options{Sole: cfg.Sole, StateDir: cfg.StateDir, Replicas: cfg.Replicas, TTL: cfg.LeaseTTL, Log: cfg.Log, OnStandby: func(string) {
		health.Reset()
		cfg.Ready()
	}}
	for {
		err := lease.Lead(ctx, cfg.Conn, options, func(ctx context.Context) error {
			client, err := pve.New(cfg.Proxmox)
			if err != nil {
				return fmt.Errorf("set up the Proxmox client: %w", err)
			}
			defer client.Close()
			err = lead(ctx, cfg, client, measures, &health, &leading)
			if ctx.Err() != nil {
				return nil // Whatever was under way was cut short, as asked.
			}
			return err
		})
		if !errors.Is(err, store.ErrUnavailable) && !errors.Is(err, store.ErrSuperseded) {
			return err
		}
		cfg.Log.Warn("starting over", "error", err)
		if !clock.Sleep(ctx, cfg.Timing.Retry) {
			return nil
		}
	}
}

func every(ctx context.Context, interval time.Duration, do func()) {
	for clock.Sleep(ctx, interval) {
		do()
	}
}
