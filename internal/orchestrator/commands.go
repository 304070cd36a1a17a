package orchestrator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// A command only changes what is stored beside a document. The planner does the rest.

// commands says which kinds each verb takes, and what it is called once accepted.
var commands = map[bus.Verb]struct {
	kinds []spec.Kind
	done  string
}{
	bus.VerbDelete:   {kindOrder, "is being deleted"},
	bus.VerbRelease:  {kindOrder, "is being released"},
	bus.VerbRebuild:  {guestsAndImages, "will be rebuilt"},
	bus.VerbRollback: {guestsAndImages, "will be rolled back"},
	bus.VerbRestart:  {guestKinds, "will be restarted"},
	bus.VerbAbort:    {allButProfiles, "has its work aborted"},
	bus.VerbRetry:    {allButProfiles, "is tried again"},
	bus.VerbPause:    {allButProfiles, "is paused"},
	bus.VerbResume:   {allButProfiles, "is resumed"},
}

var (
	guestKinds      = []spec.Kind{spec.KindVM, spec.KindContainer}
	guestsAndImages = []spec.Kind{spec.KindVM, spec.KindContainer, spec.KindImage}
	allButProfiles  = []spec.Kind{spec.KindVM, spec.KindContainer, spec.KindImage, spec.KindDisk}
)

// order is one command as it is being worked out.
type order struct {
	*leader
	verb    bus.Verb
	request bus.ActionRequest
	now     time.Time
	changed map[spec.Ref]entry
	removed []spec.Ref
	reply   bus.ActionReply
}

func (l *leader) command(ctx context.Context, verb bus.Verb, request bus.ActionRequest, by string) (bus.ActionReply, error) {
	o := &order{leader: l, verb: verb, request: request, now: time.Now(), changed: map[spec.Ref]entry{}}
	ref, err := o.target()
	if err != nil {
		return o.reply, err
	}
	audit := bus.Audit{Type: bus.AuditAccepted, Kind: ref.Kind, Name: ref.Name, By: by, Message: o.String()}
	if ref.Kind == "" && !request.All {
		l.store.History().Record(audit)
		return l.deleteVolume(ctx, request.Name)
	}

	l.state.intake.Lock()
	defer l.state.intake.Unlock()
	switch o.reply.Message = fmt.Sprintf("%s %s", ref, commands[verb].done); {
	case request.All:
		o.reply.Message = "everything " + commands[verb].done
		err = o.onAll(ctx)
	case l.state.resource(ref) == nil:
		err = notFound(ref)
	case isPlanned(ref):
		err = o.onOne(ctx, ref)
	default:
		err = o.onPassive(ctx, ref)
	}
	if err == nil {
		err = o.commit(ctx)
	}
	if err == nil {
		l.store.History().Record(audit)
	}
	return o.reply, err
}

// String returns the command as a person would have typed it.
func (o *order) String() string {
	words := []string{string(o.verb), strings.ToLower(o.request.Kind), o.request.Name}
	for i, given := range []bool{o.request.All, o.request.Recreate, o.request.KeepData, o.request.DeleteData} {
		if given {
			words = append(words, []string{"--all", "--recreate", "--keep-data", "--delete-data"}[i])
		}
	}
	return "asked: " + strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// target returns the zero Ref for everything, and for a volume.
func (o *order) target() (spec.Ref, error) {
	request, verb := o.request, o.verb
	invalid := func(format string, args ...any) (spec.Ref, error) {
		return spec.Ref{}, bus.Errorf(bus.CodeInvalid, format, args...)
	}
	switch {
	case request.KeepData && request.DeleteData:
		return invalid("keepData and deleteData exclude each other")
	case (request.KeepData || request.DeleteData) && verb != bus.VerbDelete, request.Recreate && verb != bus.VerbRebuild:
		return invalid("%s does not take that flag", verb)
	case request.All && (request.Kind != "" || request.Name != ""):
		return invalid("give a kind and a name, or all, but not both")
	case request.All && verb != bus.VerbPause && verb != bus.VerbResume && verb != bus.VerbRelease:
		return invalid("%s takes one resource, not all", verb)
	case request.All:
		return spec.Ref{}, nil
	case request.Kind == "" || request.Name == "":
		return invalid("%s needs a kind and a name", verb)
	case verb == bus.VerbDelete && strings.EqualFold(request.Kind, bus.KindVolume) && !request.KeepData:
		return spec.Ref{}, nil
	}
	kind, err := parseKind(request.Kind)
	switch {
	case err != nil:
		return spec.Ref{}, err
	case !slices.Contains(commands[verb].kinds, kind):
		return invalid("%s does not apply to a %s", verb, kind.Word())
	case kind == spec.KindDisk && request.KeepData:
		return invalid("deleting a Disk frees its data; to keep that: pvectl release disk %s", request.Name)
	}
	return spec.Ref{Kind: kind, Name: strings.ToLower(request.Name)}, nil
}

func (o *order) change(ref spec.Ref, change func(*entry)) {
	e, ok := o.changed[ref]
	if !ok {
		if e, ok = o.state.entry(ref); !ok {
			return
		}
	}
	change(&e)
	o.changed[ref] = e
}

// commit stores the order, and wakes whatever it concerns.
func (o *order) commit(ctx context.Context) error {
	var err error
	if len(o.changed) > 0 {
		err = o.state.commit(ctx, o.changed, nil, nil)
	}
	if len(o.removed) > 0 && err == nil {
		err = o.remove(ctx, o.removed)
	}
	if err != nil {
		return bus.Errorf(bus.CodeUnavailable, "%v", o.storeFailed(err))
	}
	for ref, e := range o.changed {
		if request := e.intent.Request; request.At.Equal(o.now) && (request.Type == stored.Abort || request.Type == stored.Rollback || request.Leaves()) {
			o.state.interrupt(ref)
		}
		o.queue.wake(ref)
		if ref.Kind == spec.KindImage {
			o.requeue(usersOf(o.state.documentSet(), ref))
		}
	}
	o.stirs.rollouts()
	return nil
}

func (l *leader) requeue(refs []spec.Ref) {
	l.state.mu.Lock()
	for _, ref := range refs {
		if r := l.state.resources[ref]; r != nil {
			l.state.requeue(r)
		}
	}
	l.state.mu.Unlock()
	for _, ref := range refs {
		l.queue.wake(ref)
	}
}

func (s *state) interrupt(ref spec.Ref) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.resources[ref]; r != nil && r.interrupt != nil {
		r.interrupt()
	}
}

func (o *order) onAll(ctx context.Context) error {
	refs := o.state.refs()
	if o.verb == bus.VerbRelease {
		o.releaseAll(refs)
		return nil
	}
	if err := o.state.changeSettings(ctx, func(s *settings) { s.Paused = o.verb == bus.VerbPause }); err != nil {
		return bus.Errorf(bus.CodeUnavailable, "%v", o.storeFailed(err))
	}
	for _, ref := range refs {
		if o.verb == bus.VerbResume && o.state.intent(ref).Paused {
			o.reply.Notes = append(o.reply.Notes, fmt.Sprintf("%s stays paused; to resume it: pvectl resume %[1]s", ref))
		}
	}
	o.requeue(refs)
	return nil
}

func (o *order) releaseAll(refs []spec.Ref) {
	if !slices.ContainsFunc(refs, isPlanned) {
		o.removed = refs
		return
	}
	for _, ref := range refs {
		o.change(ref, func(e *entry) { e.intent.Request, e.again = stored.Request{Type: stored.Release, At: o.now}, false })
		if isPlanned(ref) {
			in, _ := o.input(o.state.resource(ref))
			in.Intent = o.changed[ref].intent
			o.reply.Notes = append(o.reply.Notes, o.plan(in).Notes...)
		}
	}
}
