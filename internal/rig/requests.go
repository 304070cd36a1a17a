package rig

import (
	"context"
	"errors"
	"strings"

	"pve-operator/internal/bus"
	"pve-operator/internal/spec"
)

// Call sends any request to the orchestrator. A refusal is a *bus.APIError.
func Call[Reply, Request any](r *Rig, verb bus.Verb, request Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(r.orchestrator.alive, r.Patience)
	defer cancel()
	return bus.Call[Reply](ctx, r.Conn, verb, request)
}

func applyRequest(documents string, adopt bool) bus.ApplyRequest {
	return bus.ApplyRequest{Sources: []spec.Source{{Name: "test.yaml", Text: documents}}, Adopt: adopt}
}

// TryApply offers documents, which may be refused.
func (r *Rig) TryApply(documents string, adopt bool) (bus.ApplyReply, error) {
	return Call[bus.ApplyReply](r, bus.VerbApply, applyRequest(documents, adopt))
}

// Apply stores documents, and does not wait for them to take effect.
func (r *Rig) Apply(documents string) {
	r.T.Helper()
	_, err := r.TryApply(documents, false)
	r.accepted(err)
}

// Adopt is Apply with leave to take over guests that exist.
func (r *Rig) Adopt(documents string) {
	r.T.Helper()
	_, err := r.TryApply(documents, true)
	r.accepted(err)
}

// TryPlan asks what an apply would do, which may be refused.
func (r *Rig) TryPlan(documents string, adopt bool) (bus.PlanReply, error) {
	return Call[bus.PlanReply](r, bus.VerbPlan, applyRequest(documents, adopt))
}

// Plan returns what applying documents would do, by resource.
func (r *Rig) Plan(documents string) map[string]bus.Planned {
	r.T.Helper()
	reply, err := r.TryPlan(documents, false)
	r.accepted(err)
	plans := map[string]bus.Planned{}
	for _, planned := range reply.Resources {
		plans[planned.String()] = planned
	}
	return plans
}

// On returns the request for a command on one resource.
func On(ref string) bus.ActionRequest {
	kind, name, _ := strings.Cut(ref, " ")
	return bus.ActionRequest{Kind: kind, Name: name}
}

// TryDo gives a command such as bus.VerbRebuild, which may be refused.
func (r *Rig) TryDo(verb bus.Verb, request bus.ActionRequest) (bus.ActionReply, error) {
	r.Note("asked to %s %s %s", verb, request.Kind, request.Name)
	return Call[bus.ActionReply](r, verb, request)
}

// Do gives a command, and does not wait for it to take effect.
func (r *Rig) Do(verb bus.Verb, request bus.ActionRequest) bus.ActionReply {
	r.T.Helper()
	reply, err := r.TryDo(verb, request)
	r.accepted(err)
	return reply
}

// Get lists everything for "", a kind such as "vm", "file" or "volume", or one resource.
func (r *Rig) Get(ref string) bus.GetReply {
	r.T.Helper()
	reply, err := r.get(ref)
	r.accepted(err)
	return reply
}

func (r *Rig) get(ref string) (bus.GetReply, error) {
	kind, name, _ := strings.Cut(ref, " ")
	return Call[bus.GetReply](r, bus.VerbGet, bus.GetRequest{Kind: kind, Name: name})
}

// Status returns how a resource stands.
func (r *Rig) Status(ref string) bus.Status {
	r.T.Helper()
	return r.Get(ref).Resources[0].Status
}

// Has reports whether a resource is stored.
func (r *Rig) Has(ref string) bool {
	r.T.Helper()
	_, err := r.get(ref)
	if refusal, ok := errors.AsType[*bus.APIError](err); ok && refusal.Code == bus.CodeNotFound {
		return false
	}
	r.accepted(err)
	return true
}

func (r *Rig) accepted(err error) {
	r.T.Helper()
	if refusal, ok := errors.AsType[*bus.APIError](err); ok {
		r.T.Fatalf("refused: %+v", *refusal)
	}
	r.Must(err)
}
