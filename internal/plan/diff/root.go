package diff

import (
	"slices"

	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rootonly"
	"pve-operator/internal/spec"
)

// Changes that no token may make, and that a node makes if its root has allowed them.

// noteRoot says in the plan who makes a change.
func (p *builder) noteRoot(key string) {
	for i, change := range slices.Backward(p.Changes) {
		if change.Field == key {
			p.Changes[i].Note = "as root, which the node allows"
			return
		}
	}
}

// newRootChanges returns those that a new guest needs before its first start.
func (p *Diff) newRootChanges() (changes []rootonly.Change) {
	g := p.newGuest()
	g.Config = p.CreationParams()
	add := func(key string, value option.Value) {
		if len(value) > 0 && p.Option(key).NeedsRoot(nil, value, g.Config) {
			changes = append(changes, g.RootChange(key, value))
		}
	}
	for _, key := range option.Keys(p.Want.Settings) {
		add(key, p.Want.Settings[key])
	}
	for _, slot := range option.Keys(p.Want.Volumes) {
		if v := p.Want.Volumes[slot]; v.Source == spec.Existing {
			add(slot, v.Options.With(p.Option(slot).VolumeKey(), v.ID))
		}
	}
	return changes
}

// AskRoot asks a new guest's node about them, so that its plan can say whether it will start.
func (p *Diff) AskRoot() *step.Outcome {
	return step.Each(p.newRootChanges(), func(change rootonly.Change) *step.Outcome {
		_, query := p.RootVerdict(p.Want.Node, change)
		return query
	})
}

func (p *builder) noteNewRootChanges() {
	for _, change := range p.newRootChanges() {
		switch verdict, query := p.RootVerdict(p.Want.Node, change); {
		case query != nil:
		case verdict.Allows():
			p.noteRoot(change.Key)
		case verdict.Next == "":
			p.notef("it will stay stopped until root sets %s, with the line that its status gives", change.Key)
		default:
			p.notef("it will stay stopped for now: only root@pam may set %s, and %s; %s", change.Key, verdict.Cause, verdict.Next)
		}
	}
}
