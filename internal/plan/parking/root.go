package parking

import (
	"cmp"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// The options that no token can give a guest again, and its node can.

func rootOnlyKeys(g *cluster.Guest) []string {
	return slices.DeleteFunc(option.Keys(g.Config), func(key string) bool {
		o, known := option.For(g.Type).Lookup(key)
		return !known || slices.Contains(madeAnew, key) || !o.NeedsRoot(nil, g.Value(key), g.Config)
	})
}

// rootObstacle refuses unless the node would give them all to the new guest, and to the old one again.
func rootObstacle(d *diff.Diff) *step.Outcome {
	g := d.Have
	return step.Each(rootOnlyKeys(g), func(key string) *step.Outcome {
		change := g.RootChange(key, g.Value(key))
		change.From, change.Privileged = nil, change.Privileged || d.Want.Settings["unprivileged"][option.Scalar] == "0"
		verdict, query := d.RootVerdict(g.Node, change)
		if query != nil || verdict.Allows() {
			return query
		}
		next := "remove it"
		if verdict.Next != "" {
			next = verdict.Next + "; or remove " + key
		}
		return operation.CannotRecreate(d, next, "only root@pam could set %s again, and %s", key, verdict.Cause).Polling()
	})
}

// restoreRootOnly waits if the node has changed its mind: a start without a bind mount may do harm.
func (p recreation) restoreRootOnly() *step.Outcome {
	g, old := p.Have, p.oldGuest()
	return step.Each(rootOnlyKeys(old), func(key string) *step.Outcome {
		value := old.Value(key)
		if g.Config[key] != "" && (key != "features" || p.Option(key).Equal(g.Coming(key), value)) {
			return nil
		}
		return cmp.Or(p.RootNeeded(g, key, value), step.AsRoot(g, key, value))
	})
}
