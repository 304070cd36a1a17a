// Package server answers requests. It judges documents and commands with a dry run of
// the planner, and stores them. The controller does the rest.
package server

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/pve"
)

// Server serves the API for one term of leadership.
type Server struct {
	controller *controller.Controller
	state      *state.State
	store      *store.Store
	observer   *observer.Observer
	catalog    *catalog.Catalog
	client     *pve.Client
	caller     func(nats.Header) bus.Caller
	// backlogged is true since a request last gave up waiting for the inbox.
	backlogged atomic.Bool
}

// New returns a server. Caller returns the credential behind a request.
func New(control *controller.Controller, documents *state.State, st *store.Store, client *pve.Client, caller func(nats.Header) bus.Caller) *Server {
	return &Server{controller: control, state: documents, store: st, observer: control.Observer(), catalog: control.Catalog(), client: client, caller: caller}
}

// Handlers returns the handler of each verb.
func (s *Server) Handlers() map[api.Verb]bus.Handler {
	handlers := map[api.Verb]bus.Handler{
		api.VerbGet:       bus.JSON(s.get),
		api.VerbApply:     s.onceObserved(s.serveApply),
		api.VerbPlan:      s.onceObserved(s.servePlan),
		api.VerbExport:    s.urgently(bus.JSON(s.export)),
		api.VerbSecret:    s.onceObserved(bus.JSON(s.secret)),
		api.VerbInventory: s.urgently(bus.JSON(s.inventory)),
		api.VerbDump:      bus.JSON(s.dump),
		api.VerbEvents: bus.JSON(func(ctx context.Context, request api.EventsRequest, _ nats.Header) (api.EventsReply, error) {
			brief, cancel := context.WithTimeout(ctx, urgentPatience)
			defer cancel()
			_ = s.store.History().Flush(brief) // What is not stored yet comes after the cursor.
			return s.store.History().Events(ctx, request)
		}),
		api.VerbPush: bus.JSON(func(ctx context.Context, request api.PushRequest, header nats.Header) (api.PushReply, error) {
			caller := s.caller(header)
			if why := s.cannotMakeFile(caller, request.Name); why != "" {
				return api.PushReply{}, api.Errorf(api.CodeForbidden, "%s, and %s", why, caller.Limit())
			}
			return s.catalog.Push(ctx, request)
		}),
	}
	for _, verb := range []api.Verb{api.VerbDrain, api.VerbUndrain} {
		handlers[verb] = s.onceObserved(bus.JSON(func(ctx context.Context, request api.NodeRequest, header nats.Header) (api.NodeReply, error) {
			return s.drain(ctx, verb, request, s.caller(header))
		}))
	}
	for verb := range commands {
		ordered := s.onceObserved
		if slices.Contains(urgentCommands, verb) {
			ordered = s.urgently
		}
		handlers[verb] = ordered(bus.JSON(func(ctx context.Context, request api.ActionRequest, header nats.Header) (api.ActionReply, error) {
			return s.command(ctx, verb, request, s.caller(header))
		}))
	}
	return handlers
}

// RunInbox applies published documents, from the first look at Proxmox until ctx ends.
func (s *Server) RunInbox(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-s.controller.Observed():
		return s.store.Inbox().Run(ctx, s.takeDesired)
	}
}

// How long a request waits for our first look at Proxmox, and for the inbox. One that
// only looks or holds back is urgent, and hardly waits for a backlog that is known.
const (
	startPatience   = 8 * time.Second
	inboxPatience   = 30 * time.Second
	urgentPatience  = 3 * time.Second
	backlogPatience = 100 * time.Millisecond
)

var urgentCommands = []api.Verb{api.VerbPause, api.VerbAbort, api.VerbRollback}

func (s *Server) awaitObserved(ctx context.Context) error {
	select {
	case <-s.controller.Observed():
		return nil
	case <-ctx.Done():
		return api.Errorf(api.CodeUnavailable, "the orchestrator is stopping; try again")
	case <-time.After(startPatience):
		return api.Errorf(api.CodeUnavailable, "the orchestrator has not finished its first look at Proxmox; try again, or see: pvectl doctor")
	}
}

// awaitInbox lets a request see all that was published before it.
func (s *Server) awaitInbox(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := s.store.Inbox().Drain(ctx)
	if s.backlogged.Store(err != nil); err != nil {
		return api.Errorf(api.CodeUnavailable, "%s (%v); try again", api.Backlog, err)
	}
	return nil
}

// awaitUrgently is the wait of an urgent request. It reports whether published documents are left behind.
func (s *Server) awaitUrgently(ctx context.Context) (backlog bool, err error) {
	if err := s.awaitObserved(ctx); err != nil {
		return false, err
	}
	patience := urgentPatience
	if s.backlogged.Load() && s.store.Inbox().IsBusy() {
		patience = backlogPatience
	}
	return s.awaitInbox(ctx, patience) != nil, nil
}

func (s *Server) urgently(handler bus.Handler) bus.Handler {
	return func(ctx context.Context, request bus.Request) ([]byte, error) {
		backlog, err := s.awaitUrgently(ctx)
		if err != nil {
			return nil, err
		}
		reply, err := handler(ctx, request)
		return reply, unlessBacklog(backlog, err)
	}
}

// unlessBacklog keeps a document that may be in the backlog from being called absent.
func unlessBacklog(backlog bool, err error) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok && backlog && refusal.Code == api.CodeNotFound {
		return api.Errorf(api.CodeUnavailable, "%s, and so far %s", api.Backlog, refusal.Message)
	}
	return err
}

func (s *Server) onceObserved(handler bus.Handler) bus.Handler {
	return func(ctx context.Context, request bus.Request) ([]byte, error) {
		if err := s.awaitObserved(ctx); err != nil {
			return nil, err
		}
		if err := s.awaitInbox(ctx, inboxPatience); err != nil {
			return nil, err
		}
		return handler(ctx, request)
	}
}

// lookAfresh lists the cluster and reads some guests, for a person who has just
// changed them. A guest that cannot be read stays as it was last seen.
func (s *Server) lookAfresh(ctx context.Context, vmids []int) error {
	if err := s.observer.CatchUp(ctx); err != nil {
		return controller.Unavailable(err)
	}
	var guests []pve.Address
	s.observer.View(func(view input.Cluster) {
		for _, vmid := range vmids {
			if g := view.Guest(vmid); g != nil && view.Online(g.Node) {
				guests = append(guests, pve.Address{VMID: vmid})
			}
		}
	})
	_ = s.observer.Refresh(ctx, observer.Wholes(guests...))
	return nil
}

// storeFailed words a failed write of the store, for the person who asked.
func (s *Server) storeFailed(err error) error {
	return api.Errorf(api.CodeUnavailable, "%v", s.controller.StoreFailed(err))
}
