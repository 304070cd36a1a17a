package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// onPassive takes a command on an Image or a Profile.
func (o *order) onPassive(ctx context.Context, ref spec.Ref) error {
	users := state.UsersOf(o.state.Set(), ref)
	switch o.verb {
	case api.VerbPause, api.VerbResume:
		o.setPaused(ref)
	case api.VerbPromote:
		return o.promote(ctx, ref)
	case api.VerbRetry:
		o.change(ref, func(e *state.Entry) { e.Intent.Retried = o.now })
	case api.VerbDelete, api.VerbRelease:
		if users := state.NamersOf(o.state.Set(), ref); len(users) > 0 {
			return api.Errorf(api.CodeRefused, "%s is in use by %s; take it out of that document first", ref, users[0])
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
	guests = slices.DeleteFunc(guests, func(guest spec.Ref) bool { return o.state.Intent(guest).Request.Leaves() })
	choice := o.controller.Choose(ref.Name)
	digest, request := choice.Digest, o.planRequest()
	if o.verb != api.VerbRebuild {
		request.Digest, request.Halts = digest, o.verb == api.VerbRollback
	}
	var others []spec.Ref
	halts := false
	for _, guest := range guests {
		s := o.state.Status(guest)
		if (o.verb == api.VerbRollback && s.Digest == digest && digest != "") || (o.verb == api.VerbRebuild && o.canAdvance(s, choice)) {
			if err := o.ask(ctx, guest, request); err != nil {
				o.reply.Notes = append(o.reply.Notes, fmt.Sprintf("%s stays as it is: %v", guest, err))
			}
			continue
		}
		others = append(others, guest)
		awaits := s.Follows && o.state.HaltedBy(ref.Name, digest) == ""
		halts = halts || (o.verb != api.VerbRebuild && s.Outdated && (awaits || s.Reason == status.Rebuilding))
	}
	if len(o.changed) == 0 && !halts {
		return api.Errorf(api.CodeRefused, "%s", strings.Join(append([]string{o.nothingToDo(ref, choice)}, o.reply.Notes...), "; "))
	}
	if o.verb == api.VerbRebuild {
		o.reply.Message = fmt.Sprintf("%s: asked %d of its guests to rebuild", ref, len(o.changed))
		return nil
	}
	o.reply.Message = fmt.Sprintf("%s: the rollout is halted, and the guests that are getting %s turn back", ref, choice.File)
	if len(o.changed) > 0 {
		o.reply.Message += fmt.Sprintf(", as do those that have it (%d)", len(o.changed))
	}
	o.reply.Notes = append(o.reply.Notes, "the file is blocked until a newer one comes, or: pvectl retry "+ref.String())
	return o.halt(ctx, ref, request, others)
}

// canAdvance reports whether a file that is newer than a guest's is not blocked for it.
func (o *order) canAdvance(s api.Status, choice supply.Choice) bool {
	best, found := choice.Fallback(func(digest image.Digest) bool {
		return digest != s.Digest && (o.state.HaltedBy(s.Image, digest) != "" || slices.Contains(s.Blocked, digest))
	})
	return s.Outdated && found && best.Digest != s.Digest
}

func (o *order) nothingToDo(ref spec.Ref, choice supply.Choice) string {
	switch blocked := slices.Contains(o.state.Status(ref).Blocked, choice.Digest); {
	case o.verb == api.VerbAbort:
		return fmt.Sprintf("no guest of %s is getting a new file; to take back those that have one: pvectl rollback %[1]s", ref)
	case o.verb == api.VerbRollback:
		return fmt.Sprintf("no guest of %s has anything to roll back", ref)
	case blocked:
		return fmt.Sprintf("no guest of %s can get a newer file, since %s is blocked; to allow it again: pvectl retry %[1]s", ref, choice.File)
	}
	return fmt.Sprintf("no guest of %s can get a newer file", ref)
}

// halt blocks the request's digest, and then passes the request on to the guests
// that are under way. In that order, none slips through between the two.
func (o *order) halt(ctx context.Context, of spec.Ref, request stored.Request, guests []spec.Ref) error {
	if err := o.controller.Halt(ctx, of, request.Digest, o.now); err != nil {
		return o.storeFailed(err)
	}
	for _, guest := range guests {
		if o.controller.Input(guest, nil).Held != step.NoPermit || (request.Type == stored.Rollback && o.state.Status(guest).Digest == request.Digest) {
			o.change(guest, func(e *state.Entry) { e.Intent.Request = request })
		}
	}
	o.requeue(guests)
	return nil
}
