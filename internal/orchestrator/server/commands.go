package server

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// A command only changes what is stored beside a document. The planner does the rest.

// commands says which kinds each verb takes, and what it is called once accepted.
var commands = map[api.Verb]struct {
	kinds []spec.Kind
	done  string
}{
	api.VerbDelete:   {state.Kinds, "is being deleted"},
	api.VerbRelease:  {state.Kinds, "is being released"},
	api.VerbRebuild:  {guestsAndImages, "will be rebuilt"},
	api.VerbRollback: {guestsAndImages, "will be rolled back"},
	api.VerbRestart:  {guestKinds, "will be restarted"},
	api.VerbAbort:    {allButProfiles, "has its work aborted"},
	api.VerbPromote:  {[]spec.Kind{spec.KindImage}, "is promoted to"},
	api.VerbRetry:    {allButProfiles, "is tried again"},
	api.VerbPause:    {allButProfiles, "is paused"},
	api.VerbResume:   {allButProfiles, "is resumed"},
}

var (
	guestKinds      = []spec.Kind{spec.KindVM, spec.KindContainer}
	guestsAndImages = []spec.Kind{spec.KindVM, spec.KindContainer, spec.KindImage}
	allButProfiles  = []spec.Kind{spec.KindVM, spec.KindContainer, spec.KindImage, spec.KindDisk}
)

// order is one command as it is being worked out.
type order struct {
	*Server
	verb    api.Verb
	request api.ActionRequest
	// now is its place in the sequence of commands.
	now     time.Time
	changed map[spec.Ref]state.Entry
	removed []spec.Ref
	reply   api.ActionReply
}

func (s *Server) command(ctx context.Context, verb api.Verb, request api.ActionRequest, caller bus.Caller) (api.ActionReply, error) {
	o := &order{Server: s, verb: verb, request: request, changed: map[spec.Ref]state.Entry{}}
	ref, err := o.target()
	if err != nil {
		return o.reply, err
	}
	audit := api.Audit{Type: api.AuditAccepted, Kind: ref.Kind, Name: ref.Name, By: caller.Name, Message: o.String()}
	if ref.Kind == "" && !request.All {
		accepted := sync.OnceFunc(func() { s.store.History().Record(audit) })
		if strings.EqualFold(request.Kind, api.KindFile) {
			return s.deleteFile(ctx, caller, request.Name, accepted)
		}
		return s.deleteVolume(ctx, caller, request.Name, accepted)
	}

	s.state.Intake.Lock()
	defer s.state.Intake.Unlock()
	if err := s.mayCommand(caller, ref); err != nil {
		return o.reply, err
	}
	if err := s.noteLimited(ctx, caller); err != nil {
		return o.reply, err
	}
	if o.now = s.controller.Stamp(ref); request.All {
		o.now = s.controller.Stamp(s.state.Refs()...)
	}
	switch o.reply.Message = fmt.Sprintf("%s %s", ref, commands[verb].done); {
	case request.All:
		o.reply.Message = "everything " + commands[verb].done
		err = o.onAll(ctx)
	case s.state.Resource(ref) == nil:
		err = notFound(ref)
	case request.Data && (s.state.IsFleet(ref) || !ref.Kind.IsGuest()):
		err = api.Errorf(api.CodeRefused, "data is rewound for one guest at a time; name one of the guests of %s", ref)
	case s.state.IsFleet(ref):
		err = o.onFleet(ctx, ref)
	case state.IsPlanned(ref):
		err = o.onGuest(ctx, ref)
	default:
		err = o.onPassive(ctx, ref)
	}
	if err == nil {
		o.noteSuccessors(ref)
		err = o.commit(ctx)
	}
	if err == nil {
		s.store.History().Record(audit)
	}
	return o.reply, err
}

// String returns the command as a person would have typed it.
func (o *order) String() string {
	words := []string{string(o.verb), strings.ToLower(o.request.Kind), o.request.Name, o.request.Digest}
	for i, given := range []bool{o.request.All, o.request.Recreate, o.request.KeepData, o.request.DeleteData, o.request.Data} {
		if given {
			words = append(words, []string{"--all", "--recreate", "--keep-data", "--delete-data", "--data"}[i])
		}
	}
	return "asked: " + strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// target returns the zero Ref for everything, and for a volume or a file.
func (o *order) target() (spec.Ref, error) {
	request, verb := o.request, o.verb
	invalid := func(format string, args ...any) (spec.Ref, error) {
		return spec.Ref{}, api.Errorf(api.CodeInvalid, format, args...)
	}
	switch {
	case request.KeepData && request.DeleteData:
		return invalid("keepData and deleteData exclude each other")
	case (request.KeepData || request.DeleteData) && verb != api.VerbDelete, request.Recreate && verb != api.VerbRebuild, request.Digest != "" && verb != api.VerbPromote,
		request.Data && verb != api.VerbRollback, request.Snapshot != "" && !request.Data:
		return invalid("%s does not take that flag", verb)
	case request.All && (request.Kind != "" || request.Name != ""):
		return invalid("give a kind and a name, or all, but not both")
	case request.All && verb != api.VerbPause && verb != api.VerbResume && verb != api.VerbRelease:
		return invalid("%s takes one resource, not all", verb)
	case request.All:
		return spec.Ref{}, nil
	case request.Kind == "" || request.Name == "":
		return invalid("%s needs a kind and a name", verb)
	case verb == api.VerbDelete && strings.EqualFold(request.Kind, api.KindVolume) && !request.KeepData:
		return spec.Ref{}, nil
	case verb == api.VerbDelete && strings.EqualFold(request.Kind, api.KindFile):
		if request.KeepData || request.DeleteData {
			return invalid("a file has no data to keep or delete; leave that flag out")
		}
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

func (o *order) change(ref spec.Ref, change func(*state.Entry)) {
	e, ok := o.changed[ref]
	if !ok {
		if e, ok = o.state.Entry(ref); !ok {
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
		err = o.state.Commit(ctx, o.changed, nil, nil)
	}
	if len(o.removed) > 0 && err == nil {
		err = o.controller.Remove(ctx, o.removed)
	}
	if err != nil {
		return o.storeFailed(err)
	}
	for ref, e := range o.changed {
		if request := e.Intent.Request; request.At.Equal(o.now) && (request.Type == stored.Abort || request.Type == stored.Rollback || request.Leaves()) {
			o.state.Interrupt(ref)
		}
		o.controller.Wake(ref)
		if ref.Kind == spec.KindImage {
			o.requeue(state.UsersOf(o.state.Set(), ref))
		}
	}
	o.controller.Wake()
	return nil
}

func (s *Server) requeue(refs []spec.Ref) {
	s.state.Requeue(refs)
	s.controller.Wake(refs...)
}

func (o *order) onAll(ctx context.Context) error {
	refs := o.state.Refs()
	if o.verb == api.VerbRelease {
		o.releaseAll(refs)
		return nil
	}
	if err := o.state.SetPaused(ctx, o.verb == api.VerbPause); err != nil {
		return o.storeFailed(err)
	}
	for _, ref := range refs {
		if o.verb == api.VerbResume && o.state.Intent(ref).Paused {
			o.reply.Notes = append(o.reply.Notes, fmt.Sprintf("%s stays paused; to resume it: pvectl resume %[1]s", ref))
		}
	}
	o.requeue(refs)
	return nil
}

func (o *order) releaseAll(refs []spec.Ref) {
	isPlanned := func(ref spec.Ref) bool { return state.IsPlanned(ref) && !o.state.IsFleet(ref) }
	if !slices.ContainsFunc(refs, isPlanned) {
		o.removed = refs
		return
	}
	for _, ref := range refs {
		o.change(ref, func(e *state.Entry) {
			e.Intent.Request, e.Again = stored.Request{Type: stored.Release, At: o.now}, false
		})
		if isPlanned(ref) {
			in := o.controller.Input(ref, nil)
			in.Intent = o.changed[ref].Intent
			o.reply.Notes = append(o.reply.Notes, o.controller.Plan(in).Notes...)
		}
	}
}
