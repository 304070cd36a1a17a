package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// difference is how a guest differs from its document, in place.
type difference struct {
	edits []edit
	// blocker is a doubt about the guest's volumes, which stops every write.
	blocker *Plan
	// ours are the pending keys that we put there.
	ours []string
	// incidental are those that Proxmox added to a write of ours. They are worth
	// no restart, and stand in the way of none.
	incidental []string
	// mountsRefused is true for a VM that would not run the script that mounts its volumes.
	mountsRefused bool
	// batch gathers the settings, which go in one write.
	batch Update
}

// edit is one write that changes a guest in place.
type edit struct {
	rank rank
	key  string
	step Step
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

// compare fills in the difference, the changes to show, and the next mark.
func (p *guestPlanner) compare() {
	p.next = p.have.Mark.Clone()
	p.next.UUID, p.next.Managed = p.have.UUID(), mark.Managed{}
	p.batch = Update{On: On{p.have}, Set: map[string]string{}}
	p.forgive()
	p.trackOperation()
	tracked := p.trackVolumes()
	if tracked && p.isWhole() {
		p.trackMade()
	}
	p.checkOrigin()
	p.trackUntried()
	p.resolveMounts()
	p.compareVolumes()
	p.compareMounts()
	if tracked && p.isWhole() {
		p.rememberVolumes()
	}
	p.compareSettings()
	p.compareIncidental()
	p.compareCloudInit()
	p.comparePlacement()
	p.comparePower()
	p.compareImage()
	p.compareWipes()
	p.queueBatch()
	p.queuePending()
	slices.SortStableFunc(p.edits, func(a, b edit) int { return cmp.Compare(a.rank, b.rank) })
}

// check runs a test that may wait or look, and makes that a hold. It reports
// whether the change that the test guards has to stay undone.
func (p *guestPlanner) check(test func() bool) bool {
	if !test() {
		return false
	}
	if p.Step != nil {
		return p.block(func() bool { return true })
	}
	p.holds = append(p.holds, p.Condition)
	return true
}

// block is check for a test whose wait stops every write.
func (p *guestPlanner) block(test func() bool) bool {
	if !test() {
		return false
	}
	if p.blocker == nil {
		p.blocker = &Plan{Step: p.Step, Condition: p.Condition}
	}
	p.Step = nil
	return true
}

func (p *guestPlanner) blocked() bool {
	if p.blocker != nil {
		p.Step, p.Condition = p.blocker.Step, p.blocker.Condition
	}
	return p.blocker != nil
}

func (p *guestPlanner) change(field, from, to string, effect status.Effect, note string) {
	p.Changes = append(p.Changes, status.Change{Field: field, From: from, To: to, Effect: effect, Note: note})
}

// cost returns what an effect means for the guest as it is: nothing restarts a
// guest that does not run.
func (p *guestPlanner) cost(effect option.Effect) status.Effect {
	switch {
	case effect == option.CreateOnly:
		return status.Recreate
	case effect == option.Restart && p.have.Running:
		return status.Restart
	}
	return status.Live
}

// converge takes the next edit that the guest's power state allows.
func (p *guestPlanner) converge() bool {
	if p.why == "" {
		p.why = "the guest differs from its document"
	}
	g := p.have
	edits := slices.DeleteFunc(slices.Clone(p.edits), func(e edit) bool { return e.offline && g.Running })
	if p.isDownByUs() {
		// A change that fails must not keep the guest down.
		edits = slices.DeleteFunc(edits, func(e edit) bool { return p.Attempts[e.step.Summary].GaveUp() })
	}
	stale := !p.next.Equal(g.Mark)
	if !g.Running && (stale || len(edits) > 0) && p.foreignPending("writing to the stopped guest") {
		return true
	}
	if stale {
		return p.writeMark(g, p.next, "bring the notes of %s up to date", g)
	}
	switch {
	case len(edits) == 0:
		return false
	case !edits[0].unprotected || !g.isProtected():
		return p.do(edits[0].step)
	case p.next.Managed.Has("protection"):
		return p.unprotect(g)
	}
	p.hold(status.Unsupported, "lift it, or name protection in the document so that we may lift it for a moment",
		"%s is protected, which forbids changing %s", g, edits[0].key)
	return false
}

func (p *guestPlanner) isDownByUs() bool {
	op := p.next.Operation
	return op != nil && op.Type != mark.Create && op.Running && !p.have.Running
}

// queueBatch makes one edit of the settings that differ.
func (p *guestPlanner) queueBatch() {
	keys := slices.Concat(sortedKeys(p.batch.Set), p.batch.Delete, p.batch.Revert)
	if len(keys) == 0 {
		return
	}
	slices.SortFunc(keys, option.CompareKeys)
	step := Step{Summary: fmt.Sprintf("set %s on %s", strings.Join(keys, ", "), p.have), Action: p.batch, Then: p.afterBatch(keys)}
	p.edits = append(p.edits, edit{rank: rankSettings, key: keys[0], step: step})
}
