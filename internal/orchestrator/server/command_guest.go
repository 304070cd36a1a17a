package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// onGuest takes a command on one guest or Disk. A replica that its fleet still counts is
// made anew after a delete, as if its document had been applied again.
func (o *order) onGuest(ctx context.Context, ref spec.Ref) error {
	want := o.state.Set().Guests[ref]
	counted := want != nil && want.Replica.Of != "" && !want.Replica.Spare && !o.state.Intent(want.Fleet()).Request.Leaves()
	if counted && o.verb == api.VerbRelease {
		return api.Errorf(api.CodeRefused, "%s counts among the replicas of %s; lower their count first, or release them all: pvectl release %[2]s", ref, want.Fleet())
	}
	if err := o.lookAt(ctx, ref); err != nil {
		return err
	}
	if err := o.onOne(ctx, ref); err != nil {
		return err
	}
	if counted && o.verb == api.VerbDelete {
		o.change(ref, func(e *state.Entry) { e.Again = true })
		o.reply.Message += ", and then made anew with blank volumes, since " + want.Fleet().String() + " counts it"
	}
	return nil
}

// onOne is the part of onGuest that a command on a fleet repeats for each replica.
func (o *order) onOne(ctx context.Context, ref spec.Ref) error {
	leaving := o.state.Intent(ref).Request
	switch o.verb {
	case api.VerbPause, api.VerbResume:
		o.setPaused(ref)
	case api.VerbRetry:
		o.change(ref, func(e *state.Entry) { e.Intent.Retried = o.now })
		o.liftHaltOf(ref)
	case api.VerbAbort:
		if !leaving.Leaves() && !o.isBusy(ref) {
			return api.Errorf(api.CodeRefused, "%s has no rebuild, restart or delete to abort", ref)
		}
		o.change(ref, func(e *state.Entry) {
			if e.Intent.Request, e.Again = (stored.Request{Type: stored.Abort, At: o.now}), false; leaving.Leaves() {
				e.Intent.Request = stored.Request{}
			}
		})
		o.keepFleetOf(ref)
	default:
		if leaving.Leaves() && o.verb != api.VerbDelete && o.verb != api.VerbRelease {
			return api.Errorf(api.CodeRefused, "%s is on its way out; to cancel that: pvectl abort %[1]s", ref)
		}
		request := o.planRequest()
		if o.request.Data {
			return o.rewind(ctx, ref, request)
		} else if request.Type == stored.Rollback {
			request.Digest = o.unwanted(ref)
		}
		return o.ask(ctx, ref, request)
	}
	return nil
}

// rewind ties a rollback to the snapshot that it was asked about.
func (o *order) rewind(ctx context.Context, ref spec.Ref, request stored.Request) error {
	switch p := o.controller.Plan(o.controller.Input(ref, nil)); {
	case p.Operating:
		return api.Errorf(api.CodeRefused, "%s is in the middle of a %s; wait for its end, or first: pvectl abort %[1]s", ref, p.Operation)
	case p.Snapshot == nil:
		return api.Errorf(api.CodeRefused, "%s has no snapshot to rewind to; a rebuild takes one if its document says snapshot: true, and keeps it for keepPrevious", ref)
	default:
		request.Snapshot = cmp.Or(o.request.Snapshot, p.Snapshot.Name)
	}
	return o.ask(ctx, ref, request)
}

// liftHaltOf retries the Image of a guest whose failure halts it, unless a
// command halts it too or the guest is still broken: only a retry of the Image lifts those.
func (o *order) liftHaltOf(ref spec.Ref) {
	s := o.state.Status(ref)
	var byGuest, byRequest bool
	for _, digest := range o.state.Status(state.ImageRef(s.Image)).Blocked {
		byRequest = byRequest || o.state.HaltedBy(s.Image, digest) == guest.ByRequest
	}
	for _, digest := range s.Blocked {
		by := o.state.HaltedBy(s.Image, digest)
		byRequest = byRequest || by == guest.ByRequest
		byGuest = byGuest || by == ref.String() || (by != "" && digest == s.FailedDigest)
	}
	switch image := state.ImageRef(s.Image); {
	case byRequest:
		o.reply.Notes = append(o.reply.Notes, fmt.Sprintf("what a command on %s blocked stays so; to lift that: pvectl retry %[1]s", image))
	case byGuest && (s.Down || s.Reason == status.RollbackFailed || slices.Contains(s.Blocked, s.Digest)):
		// This retry is about the guest, and must not send the image on to the next.
		o.reply.Notes = append(o.reply.Notes, fmt.Sprintf("%s stays halted; to try its file again: pvectl retry %[1]s", image))
	case byGuest:
		o.change(image, func(e *state.Entry) { e.Intent.Retried = o.now })
		o.reply.Notes = append(o.reply.Notes, fmt.Sprintf("this guest had halted %s, whose rollout now goes on", image))
	}
}

// unwanted returns the image that a rollback of a guest is about: the one that
// it is being given, or else the one that it runs.
func (o *order) unwanted(ref spec.Ref) image.Digest {
	in := o.controller.Input(ref, nil)
	p := o.controller.Plan(in)
	if !p.Operating && p.Outdated && p.Follows && o.state.Status(ref).Reason == status.Rebuilding {
		return o.controller.Choose(p.Image).Digest
	}
	return cmp.Or(p.Target, p.Origin.Digest)
}

func (o *order) setPaused(ref spec.Ref) {
	o.change(ref, func(e *state.Entry) { e.Intent.Paused = o.verb == api.VerbPause })
	if o.verb == api.VerbResume && o.state.AllPaused() {
		o.reply.Notes = append(o.reply.Notes, "everything is still paused; to end that: pvectl resume --all")
	}
}

func (o *order) isBusy(ref spec.Ref) bool {
	in := o.controller.Input(ref, nil)
	p := o.controller.Plan(in)
	unserved := in.Intent.Request.At.After(in.Stored.Served) && p.Guest != nil && in.Intent.Request.At.After(p.Guest.Mark.Served)
	return ref.Kind.IsGuest() && (p.Operating || unserved || (p.Outdated && p.Follows && p.Reason.Phase() != status.Failed))
}

// lookAt reads the guests that a command is judged by. One that only holds back or lets
// go must work even while Proxmox does not.
func (o *order) lookAt(ctx context.Context, refs ...spec.Ref) error {
	if o.verb != api.VerbDelete && !slices.Contains(commandsOnServing, o.verb) {
		return nil
	}
	var vmids []int
	for _, ref := range refs {
		for _, g := range o.observer.Marked(ref) {
			vmids = append(vmids, g.VMID)
		}
	}
	if err := o.observer.ReadReplication(ctx); err != nil {
		return controller.Unavailable(err)
	}
	return o.lookAfresh(ctx, vmids)
}

func (o *order) planRequest() stored.Request {
	request := stored.Request{Type: stored.RequestType(o.verb), At: o.now, KeepData: o.request.KeepData, DeleteData: o.request.DeleteData}
	if o.request.Recreate {
		request.Type = stored.Recreate
	}
	return request
}

// ask adds a request to the order, unless a dry run shows that it cannot be served.
func (o *order) ask(ctx context.Context, ref spec.Ref, request stored.Request) error {
	in := o.controller.Input(ref, nil)
	request.Blank = request.Type == stored.Recreate
	in.Intent.Request, in.Paused = request, false
	p, err := o.controller.DryRun(ctx, &in)
	if err != nil {
		return err
	}
	request.Blank = request.Blank && p.Guest == nil
	refused := slices.IndexFunc(p.Refusals, func(refusal step.Refusal) bool { return refusal.Field == "" || refusal.Field == "onNewImage" })
	switch {
	case refused >= 0 && (request.Type != stored.Release || ref.Kind == spec.KindDisk):
		return api.Errorf(api.CodeRefused, "%s", p.Refusals[refused].Message)
	case request.Type == stored.Release:
	case p.Reason == status.MarkLost, p.Reason == status.GuestGone:
		return api.Errorf(api.CodeRefused, "%s; %s", p.Message, p.Next)
	case p.Guest == nil && request.Digest == "" && !request.Leaves() && (request.Type != stored.Recreate || !in.Stored.Made):
		return api.Errorf(api.CodeRefused, "%s has no guest yet; see: pvectl describe %[1]s", ref)
	}
	o.reply.Notes = append(o.reply.Notes, p.Notes...)
	if request.Type == stored.Rebuild || request.Type == stored.Recreate {
		o.reply.Notes = append(o.reply.Notes, p.AtRebuild...)
	}
	if p.Reason.Phase() == status.Waiting && p.Reason != status.AwaitingTurn {
		o.reply.Notes = append(o.reply.Notes, fmt.Sprintf("%s waits first: %s; %s", ref, p.Message, p.Next))
	}
	o.change(ref, func(e *state.Entry) { e.Intent.Request, e.Again = request, false })
	return nil
}

// noteSuccessors says which document will name, under after, a guest that is no more.
func (o *order) noteSuccessors(ref spec.Ref) {
	if e := o.changed[ref]; !ref.Kind.IsGuest() || !e.Intent.Request.Leaves() || e.Again {
		return
	}
	documents := o.state.Documents()
	for _, other := range slices.SortedFunc(maps.Keys(documents), state.CompareRefs) {
		if g := documents[other].Guest; g != nil && slices.Contains(g.After, ref) {
			o.reply.Notes = append(o.reply.Notes, fmt.Sprintf("%s names it under after; take that out of its file, or apply %s again", other, ref))
		}
	}
}
