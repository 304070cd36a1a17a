package volume

import (
	"cmp"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// A restore makes a container's mount point anew, empty, if the backup left it out. Its key,
// id and options may all be as they were, so only the node's list of tasks tells.

// unsaved returns the slots of a container's own volumes that are in no backup.
func (p *Tracked) unsaved() (slots []string) {
	for _, record := range p.Next.Volumes {
		if d := p.Have.InForce(record.Slot); mark.IsOwnData(record.Name) && strings.HasPrefix(d.Key, "mp") && d.Value["backup"] != "1" {
			slots = append(slots, d.Key)
		}
	}
	return slots
}

// checkRestore returns what to store, and a wait if such a restore has happened.
func (p *Tracked) checkRestore() (stored.Restore, *step.Outcome) {
	g, r, slots := p.Have, p.State.Restore, p.unsaved()
	sameRun := g.Running && (g.Started.IsZero() || g.Started.Sub(r.Started).Abs() < 3*time.Second)
	switch {
	case r.Blank && p.MayAdopt():
		return stored.Restore{Since: p.Now, Started: g.Started}, nil
	case r.Blank:
	case p.Next.Operation != nil || !p.IsWhole():
		return r, nil
	case len(slots) == 0:
		return stored.Restore{}, nil
	case r.Since.IsZero():
		r = stored.Restore{Since: p.Now, Started: g.Started, Blank: p.HasOldNotes() && !p.MayAdopt()}
	case !sameRun || p.HasOldNotes():
		history, query := p.RequirePowerHistory(g)
		if query != nil {
			return r, query
		}
		r.Started, r.Blank = g.Started, history.Restored.After(r.Since)
	}
	return r, step.Wait(status.VolumeMissing, "put the data back from elsewhere; to go on with what it holds now, apply its document with --adopt",
		"%s was restored from a backup that leaves out %s, which Proxmox has made anew, empty", g, cmp.Or(strings.Join(slots, ", "), "a mount point")).If(r.Blank)
}
