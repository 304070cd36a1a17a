// Package diff compares a guest with its document. The result is a list of edits,
// and the waits of the changes that cannot be made yet.
package diff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/base"
	"pve-operator/internal/plan/caveat"
	"pve-operator/internal/plan/cloudinit"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/replication"
	"pve-operator/internal/plan/snapshot"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
)

// Diff is how a guest differs from its document. Its methods only answer questions.
type Diff struct {
	cloudinit.Guest
	step.Report
	Refusals []step.Refusal
	// Holds are the waits that stop only the change that each is about, most telling first.
	Holds []status.Condition
	// Blocker is a query, or a wait that stops every write.
	Blocker *step.Outcome

	Outdated bool
	// NewMedium is the change of ISO that a restart is to make.
	NewMedium *mark.Operation
	// NeedsCreation is true when an option differs that Proxmox takes only at creation.
	NeedsCreation bool
	// Destroying says why an image takes a new container, once a rule has found that it does.
	Destroying string

	edits []edit
	// ours are the pending keys that we put there. incidental are those that Proxmox
	// added to a write of ours, which are worth no restart and stand in the way of none.
	ours, incidental []string
	// batch gathers the settings, which go in one write.
	batch step.Update
}

// builder makes a Diff. Its methods that return something change nothing.
type builder struct{ Diff }

// edit is one write that changes a guest in place.
type edit struct {
	rank rank
	key  string
	step *step.Outcome
	// offline needs the guest stopped, and unprotected its protection off.
	offline, unprotected bool
}

// rank orders the edits.
type rank int

const (
	rankUnprotect rank = iota
	rankDetach         // frees slots
	rankSnippets       // before cicustom names them
	rankSettings       // hotplug and scsihw, before new drives
	rankAttach
	rankResize // before options, whose pending text would bring the old size back
	rankOptions
	rankPending // after the edits that cancel or replace some
	rankBoot    // after the drives that it names
	rankMove
	rankPlacement
	rankProtect
)

// Compare returns the Diff of a guest that exists.
func Compare(c guest.Context) *Diff {
	tracked := volume.Track(c.WithNext())
	p := &builder{Diff{Guest: cloudinit.Of(tracked.Context)}}
	p.Next.UUID, p.Next.Managed, p.Notes = p.Have.UUID(), mark.Managed{}, tracked.Notes
	p.Next.Set = p.Intent.Set
	p.batch = step.Update{On: p.On(), Set: map[string]string{}}
	p.block(tracked.Blocker)
	p.State.Replicas = replication.Track(&p.Context)
	p.compareVolumes()
	p.compareMounts()
	if !tracked.Ambiguous && p.IsWhole() {
		p.State = volume.Remember(&p.Context)
	}
	p.trackOCI()
	p.compareSettings()
	p.compareIncidental()
	p.compareCloudInit()
	p.compareNode()
	p.comparePool()
	p.compareHA()
	p.comparePower()
	p.compareImage()
	p.compareWipes()
	p.warnOfCloudInit()
	p.queueBatch()
	p.queuePending()
	slices.SortStableFunc(p.edits, func(a, b edit) int { return cmp.Compare(a.rank, b.rank) })
	p.hold(p.protectionForbids())
	p.hold(p.CannotCheck())
	p.hold(snapshot.Unsupported(&p.Context).If(p.IsWhole()))
	p.hold(base.Unsupported(&p.Context))
	p.block(preflight.Unstartable(&p.Context))
	if p.Next.Operation == nil {
		p.hold(preflight.Ignored(&p.Context))
		p.hold(preflight.Hooks(&p.Context))
		p.hold(preflight.MaySnapshot(&p.Context))
		p.hold(preflight.TooManyCPUs(&p.Context, p.Have.Node))
	}
	p.note(caveat.Memory(&p.Context, p.Have.Node))
	return &p.Diff
}

// None returns the Diff of a guest that is not compared.
func None(c guest.Context) *Diff { return &Diff{Guest: cloudinit.Guest{Context: c}} }

// With returns a copy of the Diff with a changed Next.
func (p *Diff) With(change func(next *mark.Mark)) *Diff {
	changed := *p
	changed.Next = p.Next.Clone()
	change(changed.Next)
	return &changed
}

// Record writes Next to the guest's notes.
func (p *Diff) Record(format string, args ...any) *step.Outcome {
	return step.WriteMark(p.Have, p.Next, format, args...)
}

// Converge returns the next edit that the guest's power state allows.
func (p *Diff) Converge() *step.Outcome {
	if p.Next.Spare && !p.Have.Mark.Spare && p.Have.Running {
		return p.Record("record that %s is scaled in, and then stop it", p.Have)
	} else if !p.Next.Equal(p.Have.Mark) {
		return cmp.Or(p.WouldApplyForeign(), p.Record("bring the notes of %s up to date", p.Have))
	}
	edits := slices.DeleteFunc(p.possibleEdits(), p.isForbidden)
	if len(edits) == 0 {
		return nil
	}
	e := p.firstUnhindered(edits)
	return cmp.Or(p.WouldApplyForeign(), step.Unprotect(p.Have).If(e.unprotected), e.step)
}

// firstUnhindered lets edits of other keys pass one that keeps failing, while that waits for its next try.
func (p *Diff) firstUnhindered(edits []edit) edit {
	var stuck []string
	for _, e := range edits {
		attempt := p.Attempt(e.step)
		switch waits := p.Now.Before(attempt.RetryAt) && (attempt.GaveUp() || attempt.Condition.Reason == status.DetachPending); {
		case slices.Contains(stuck, e.key):
		case waits && e.rank != rankUnprotect && e.rank != rankSnippets:
			stuck = append(stuck, e.key)
		case e.rank != rankProtect || !edits[0].unprotected:
			return e
		}
	}
	return edits[0]
}

func (p *Diff) possibleEdits() []edit {
	op := p.Next.Operation
	downByUs := op != nil && op.Type != mark.Create && op.Running && !p.Have.Running
	// A change that fails must not keep the guest down.
	return slices.DeleteFunc(slices.Clone(p.edits), func(e edit) bool {
		return (e.offline && p.Have.Running) || (downByUs && p.Attempt(e.step).GaveUp())
	})
}

// AwaitsRetry reports whether the Blocker is only the pause before a failed query's next try.
func (p *Diff) AwaitsRetry() bool { return p.Blocker != nil && p.Blocker.Reason == status.Retrying }

// FailedEdit returns why an edit has failed for good, or "".
func (p *Diff) FailedEdit() string {
	for _, e := range p.edits {
		if attempt := p.Attempt(e.step); attempt.GaveUp() {
			return attempt.Condition.Message
		}
	}
	return ""
}

// isForbidden reports whether a protection that is not ours to lift stands in an edit's way.
func (p *Diff) isForbidden(e edit) bool {
	return e.unprotected && p.Have.IsProtected() && !p.Next.Managed.Has("protection")
}

func (p *Diff) protectionForbids() *step.Outcome {
	return step.Each(p.possibleEdits(), func(e edit) *step.Outcome {
		return step.Wait(status.Unsupported, "lift it, or name protection in the document so that we may lift it for a moment",
			"%s is protected, which forbids changing %s", p.Have, e.key).If(p.isForbidden(e))
	})
}

// cost returns what an effect means for the guest as it is: nothing restarts a
// guest that does not run.
func (p *Diff) cost(effect option.Effect) status.Effect {
	switch {
	case effect == option.CreateOnly:
		return status.Recreate
	case effect == option.Restart && p.Have.Running:
		return status.Restart
	}
	return status.Live
}

// hold adds a wait that stops only one change. A query has to be answered before any, until
// it has failed a few times: an operation would otherwise end without a change for one lost read.
func (p *builder) hold(o *step.Outcome) {
	admitted := p.Admit(o)
	switch {
	case admitted == nil:
		return
	case admitted.Runs() || (o.Runs() && !p.Attempt(o).KeepsFailing()):
		p.Blocker = cmp.Or(p.Blocker, admitted)
	default:
		p.Holds = append(p.Holds, admitted.Condition)
	}
	p.report(admitted)
}

// block adds a wait that stops every write.
func (p *builder) block(o *step.Outcome) {
	if o = p.Admit(o); o != nil {
		p.Blocker = cmp.Or(p.Blocker, o)
		p.report(o)
	}
}

func (p *builder) report(o *step.Outcome) {
	p.Needs, p.Wake, p.Polls = append(p.Needs, o.Needs...), step.Earlier(p.Wake, o.Wake), p.Polls || o.Polls
	if o.Refusal != nil {
		p.Refusals = append(p.Refusals, *o.Refusal)
	}
	for _, remember := range o.Remember {
		remember(&p.State)
	}
}

// queue adds an edit, unless something stands in its way.
func (p *builder) queue(obstacle *step.Outcome, e edit) {
	if p.hold(obstacle); obstacle == nil {
		p.edits = append(p.edits, e)
	}
}

func (p *builder) change(field, from, to string, effect status.Effect, note string) {
	p.Changes = append(p.Changes, status.Change{Field: field, From: from, To: to, Effect: effect, Note: note})
}

func (p *builder) note(notes []string) { p.Notes = append(p.Notes, notes...) }

func (p *builder) notef(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// queueBatch makes one edit of the settings that differ.
func (p *builder) queueBatch() {
	keys := slices.Concat(option.Keys(p.batch.Set), p.batch.Delete, p.batch.Revert)
	if len(keys) == 0 {
		return
	}
	slices.SortFunc(keys, option.CompareKeys)
	p.queue(nil, edit{rank: rankSettings, key: keys[0], step: step.Run(p.batch, "set %s on %s", strings.Join(keys, ", "), p.Have).Then(p.afterBatch(keys))})
}
