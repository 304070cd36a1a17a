package rig

import (
	"context"
	"errors"
	"strings"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/spec"
)

// Call sends any request to the orchestrator. A refusal is a *api.Error.
func Call[Reply, Request any](r *Rig, verb api.Verb, request Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(r.orchestrator.alive, r.Patience)
	defer cancel()
	return bus.Call[Reply](ctx, r.Conn, verb, request)
}

func applyRequest(documents string, adopt bool) api.ApplyRequest {
	return api.ApplyRequest{Sources: []spec.Source{{Name: "test.yaml", Text: documents}}, Adopt: adopt}
}

// TryApply offers documents, which may be refused.
func (r *Rig) TryApply(documents string, adopt bool) (api.ApplyReply, error) {
	return Call[api.ApplyReply](r, api.VerbApply, applyRequest(documents, adopt))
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
func (r *Rig) TryPlan(documents string, adopt bool) (api.PlanReply, error) {
	return Call[api.PlanReply](r, api.VerbPlan, applyRequest(documents, adopt))
}

// Plan returns what applying documents would do, by resource.
func (r *Rig) Plan(documents string) map[string]api.Planned {
	r.T.Helper()
	reply, err := r.TryPlan(documents, false)
	r.accepted(err)
	plans := map[string]api.Planned{}
	for _, planned := range reply.Resources {
		plans[planned.String()] = planned
	}
	return plans
}

// On returns the request for a command on one resource.
func On(ref string) api.ActionRequest {
	kind, name, _ := strings.Cut(ref, " ")
	return api.ActionRequest{Kind: kind, Name: name}
}

// TryDo gives a command such as api.VerbRebuild, which may be refused.
func (r *Rig) TryDo(verb api.Verb, request api.ActionRequest) (api.ActionReply, error) {
	r.Note("asked to %s %s %s", verb, request.Kind, request.Name)
	return Call[api.ActionReply](r, verb, request)
}

// Do gives a command, and does not wait for it to take effect.
func (r *Rig) Do(verb api.Verb, request api.ActionRequest) api.ActionReply {
	r.T.Helper()
	reply, err := r.TryDo(verb, request)
	r.accepted(err)
	return reply
}

// Get lists everything for "", a kind such as "vm", "file" or "volume", or one resource.
func (r *Rig) Get(ref string) api.GetReply {
	r.T.Helper()
	reply, err := r.get(ref)
	r.accepted(err)
	return reply
}

func (r *Rig) get(ref string) (api.GetReply, error) {
	kind, name, _ := strings.Cut(ref, " ")
	return Call[api.GetReply](r, api.VerbGet, api.GetRequest{Kind: kind, Name: name})
}

// Status returns how a resource stands.
func (r *Rig) Status(ref string) api.Status {
	r.T.Helper()
	return r.Get(ref).Resources[0].Status
}

// Has reports whether a resource is stored.
func (r *Rig) Has(ref string) bool {
	r.T.Helper()
	_, err := r.get(ref)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeNotFound {
		return false
	}
	r.accepted(err)
	return true
}

func (r *Rig) accepted(err error) {
	r.T.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		r.T.Fatalf("refused: %+v", *refusal)
	}
	r.Must(err)
}
