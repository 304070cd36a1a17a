package orchestrator

import (
	"context"
	"maps"
	"sync"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/orchestrator/notify"
	"pve-operator/internal/orchestrator/server"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/pve"
)

// lead runs one term of leadership, and returns why it ended. It holds leading from
// when it beats by itself.
func lead(term context.Context, cfg Config, client *pve.Client, measures *metrics.Metrics, health *store.Health, leading sync.Locker) error {
	ctx, resign := context.WithCancelCause(term)
	defer resign(nil)
	st, err := store.Open(ctx, cfg.Conn, store.Options{Replicas: cfg.Replicas, Log: cfg.Log, Health: health})
	if err != nil {
		return err
	}
	defer closeHistory(ctx, st)
	if err := cfg.Prepare(ctx, st); err != nil {
		return err
	}
	documents, err := state.Load(ctx, st)
	if err != nil {
		return err
	}
	control, err := controller.New(ctx, cfg.controller(resign), client, st, documents, measures)
	if err != nil {
		return err
	}
	defer control.Close()
	notifiers := notify.New(notify.Config{
		State: documents, Store: st, Installation: cfg.Installation, Transport: cfg.Webhooks,
		Secret: control.Secrets().Value, Announce: control.Announce, Metrics: measures, Log: cfg.Log,
	})
	api := server.New(control, documents, st, client, cfg.Caller)
	handlers := api.Handlers()
	if cfg.Handlers != nil {
		maps.Copy(handlers, cfg.Handlers(client, control.Catalog(), api.Undocumented))
	}

	leading.Lock()
	defer leading.Unlock()
	service, err := bus.Serve(ctx, cfg.Conn, handlers)
	if err != nil {
		return err
	}
	measures.Leading(api.Snapshot)
	cfg.Leading(exportOf(st, documents))
	defer cfg.Leading(nil)
	var wg sync.WaitGroup
	for _, run := range []func(context.Context) error{control.Catalog().Run, control.Run, api.RunInbox, notifiers.Run} {
		wg.Go(func() {
			if err := run(ctx); err != nil {
				resign(err)
			}
		})
	}
	wg.Go(func() { every(ctx, probeEvery, func() { st.Probe(ctx) }) })
	// A beat takes each lock that all work needs, so that a deadlock starves the watchdog.
	every(ctx, beatEvery, func() {
		_, _, _ = documents.AllPaused(), control.QueueDepth(), control.Observer().Taken(0)
		cfg.Beat()
	})
	measures.Leading(nil)
	_ = service.Stop() // Only a closed connection fails here.
	wg.Wait()
	return context.Cause(ctx)
}

// closeHistory gives the last audit events a moment past the end of the term.
func closeHistory(term context.Context, st *store.Store) {
	const grace = 2 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(term), grace)
	defer cancel()
	st.History().Close(ctx)
}
