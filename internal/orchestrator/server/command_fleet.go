package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// onFleet passes a command on to a fleet's replicas. One that only a guest which serves
// can take leaves out the spare ones, and goes on past a replica that refuses.
func (o *order) onFleet(ctx context.Context, ref spec.Ref) error {
	members, leaves := o.state.Members(ref), o.verb == api.VerbDelete || o.verb == api.VerbRelease
	if err := o.lookAt(ctx, members...); err != nil {
		return err
	}
	var refusals []string
	for _, member := range members {
		if want := o.state.Set().Guests[member]; want != nil && want.Replica.Spare && slices.Contains(commandsOnServing, o.verb) {
			continue
		}
		if err := o.onOne(ctx, member); err != nil && (leaves || !isRefusal(err)) {
			return err
		} else if err != nil {
			refusals = append(refusals, fmt.Sprintf("%s stays as it is: %v", member, err))
		}
	}
	switch {
	case leaves && len(members) == 0:
		o.removed = []spec.Ref{ref}
	case leaves:
		o.change(ref, func(e *state.Entry) { e.Intent.Request = o.planRequest() })
	case o.verb == api.VerbPause || o.verb == api.VerbResume:
		o.setPaused(ref)
	case len(o.changed) == 0:
		return api.Errorf(api.CodeRefused, "no replica of %s can take a %s; %s", ref, o.verb, cmp.Or(strings.Join(refusals[:min(len(refusals), 1)], ""), "it has none that serves"))
	case o.verb != api.VerbAbort:
		o.reply.Notes = append(o.reply.Notes, refusals...)
	}
	o.reply.Notes = distinct(o.reply.Notes)
	return nil
}

var commandsOnServing = []api.Verb{api.VerbRebuild, api.VerbRollback, api.VerbRestart}

func distinct(notes []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(notes, func(note string) bool {
		repeated := seen[note]
		seen[note] = true
		return repeated
	})
}

// keepFleetOf calls off the leaving of a fleet, one of whose replicas is to stay.
func (o *order) keepFleetOf(ref spec.Ref) {
	if e, _ := o.state.Entry(ref); e.Document.IsReplica() && o.state.Intent(e.Document.Guest.Fleet()).Request.Leaves() {
		o.change(e.Document.Guest.Fleet(), func(e *state.Entry) { e.Intent.Request = stored.Request{} })
	}
}
