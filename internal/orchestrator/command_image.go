package orchestrator

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/bus"
	"pve-operator/internal/plan"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// onPassive takes a command on an Image or a Profile.
func (o *order) onPassive(ctx context.Context, ref spec.Ref) error {
	users := usersOf(o.state.documentSet(), ref)
	switch o.verb {
	case bus.VerbPause, bus.VerbResume:
		o.setPaused(ref)
	case bus.VerbRetry:
		o.change(ref, func(e *entry) { e.intent.Retried = o.now })
	case bus.VerbDelete, bus.VerbRelease:
		if len(users) > 0 {
			return bus.Errorf(bus.CodeRefused, "%s is in use by %s; take it out of that document first", ref, users[0])
		}
		o.removed, o.reply.Message = []spec.Ref{ref}, ref.String()+" is removed"
		if ref.Kind == spec.KindImage {
			o.reply.Notes = []string{"its files stay where they are"}
		}
	default:
		return o.onGuestsOf(ctx, ref, users)
	}
	return nil
}

// onGuestsOf passes a rebuild, rollback or abort on to an Image's guests.
func (o *order) onGuestsOf(ctx context.Context, ref spec.Ref, guests []spec.Ref) error {
	digest := o.catalog.Choose(ref.Name).Digest
	request := o.planRequest()
	request.Halts = o.verb == bus.VerbRollback
	for _, guest := range guests {
		s := o.state.statusOf(guest)
		underWay := s.Reason == status.Rebuilding && s.Digest != digest
		switch {
		case o.state.intent(guest).Request.Leaves():
		case o.verb != bus.VerbRebuild && underWay:
			o.change(guest, func(e *entry) { e.intent.Request = plan.Request{Type: plan.Abort, At: o.now} })
		case o.verb == bus.VerbRollback && s.Digest == digest, o.verb == bus.VerbRebuild && s.Outdated:
			if err := o.ask(ctx, guest, request); err != nil {
				o.reply.Notes = append(o.reply.Notes, fmt.Sprintf("%s stays as it is: %v", guest, err))
			}
		}
	}
	behind := slices.ContainsFunc(guests, func(guest spec.Ref) bool { s := o.state.statusOf(guest); return s.Follows && s.Outdated })
	if len(o.changed) == 0 && (o.verb != bus.VerbAbort || !behind) {
		return bus.Errorf(bus.CodeRefused, "%s", strings.Join(append([]string{fmt.Sprintf("no guest of %s has anything to %s", ref, o.verb)}, o.reply.Notes...), "; "))
	}
	o.reply.Message = fmt.Sprintf("%s: asked %d of its guests to %s", ref, len(o.changed), o.verb)
	if o.verb != bus.VerbRebuild {
		o.state.noteHalt(digest, halt{Guest: "request", At: o.now})
		o.stirs.halts()
	}
	return nil
}
