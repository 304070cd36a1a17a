package input

import (
	"cmp"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// Admit stands before every step. It returns the step, or why that has to wait.
func (in *Input) Admit(o *step.Outcome) *step.Outcome {
	if !o.Runs() {
		return o
	}
	if wait := in.obstacle(o); wait != nil {
		return wait.With(o.Report)
	}
	admitted := *o
	admitted.Step = new(*o.Step)
	admitted.Step.Why = o.Why
	admitted.Condition = status.Condition{Reason: cmp.Or(o.Activity, status.Updating), Message: o.Step.Summary}
	if attempt := in.Attempt(o); attempt.GaveUp() {
		admitted.Condition = attempt.Condition
	}
	return &admitted
}

func (in *Input) obstacle(o *step.Outcome) *step.Outcome {
	if write, ok := o.Step.Action.(step.Write); ok {
		if wait := step.Each(write.Touches(), func(g *cluster.Guest) *step.Outcome { return cmp.Or(in.Unreachable(g.Node), step.Locked(g)) }); wait != nil {
			return wait
		}
	}
	if _, reads := o.Step.Action.(step.Query); !reads && in.Paused && !o.Unpausable {
		return step.Wait(status.Paused, in.ResumeCommand(), "paused; next it would %s", o.Step.Summary)
	}
	attempt := in.Attempt(o)
	return cmp.Or(in.unproven(o.Step), step.WaitFor(attempt.Condition).Until(attempt.RetryAt).If(in.Now.Before(attempt.RetryAt)))
}

// unproven is the one gate before freeing. It goes by the read whose digest the
// write carries, and wants a proof for each volume that Proxmox would free.
func (in *Input) unproven(s *step.Step) *step.Outcome {
	g, freed, wait := in.wouldFree(s.Action)
	return cmp.Or(wait, step.Each(freed, func(d cluster.Drive) *step.Outcome {
		if !proof.Covers(s.Frees, d.Volume) {
			return step.Wait(status.VolumeConflict, "look at what it holds, and move it to another guest or free it in Proxmox",
				"nothing shows that %s in %s of %s may be freed, so we do not %s", d.Volume, d.Key, g, s.Summary)
		}
		return in.InUse(d.Volume, g) // Proxmox does not ask who else has it.
	}))
}

// wouldFree returns the volumes that an action frees, or a wait if that cannot be told.
func (in *Input) wouldFree(action step.Action) (g *cluster.Guest, freed []cluster.Drive, wait *step.Outcome) {
	switch a := action.(type) {
	case step.Destroy:
		return a.Guest, a.Guest.OwnDisks(), nil
	case step.Move:
		return a.Guest, []cluster.Drive{a.Guest.InForce(a.Slot)}, nil
	case step.SetAsRoot: // A volume would lose its slot, and nothing proves that it may.
		for _, d := range []cluster.Drive{a.Guest.InForce(a.Key), a.Guest.Drive(a.Key)} {
			if d.Storage() != "" {
				return a.Guest, []cluster.Drive{d}, nil
			}
		}
	case step.Update:
		g = a.Guest
		for _, key := range a.Delete {
			// On a running guest, an entry that was overwritten still frees the old volume.
			switch d := g.InForce(key); {
			case !cluster.IsUnusedKey(key):
			case g.IsPending(key):
				return g, nil, step.Wait(status.PendingChanges, "revert that change in Proxmox, or stop and start the guest",
					"a change of %s is pending on %s, so deleting that entry would free %s", key, g, d.Volume)
			case !g.IsContainer() && !g.Owns(d.Volume) && in.IsDiskVolume(d.Volume): // Its holder owns it, so only the entry goes.
			default:
				freed = append(freed, d)
			}
		}
	}
	return g, freed, nil
}

// Destroy destroys a guest, given a proof for each of its volumes. Its protection
// stays until the gate would let that pass.
func (in *Input) Destroy(g *cluster.Guest, proofs []proof.Disposable, what string) *step.Outcome {
	o := step.Run(step.Destroy{On: step.On{Guest: g}}, "destroy %s, %s", g, what).Freeing(proofs...)
	return cmp.Or(in.unproven(o.Step), step.LeaveHA(g), step.Unprotect(g), o)
}

// HiddenData refuses to destroy a guest that has a volume in an option of a later Proxmox.
func HiddenData(field string, g *cluster.Guest, next string) *step.Outcome {
	for _, options := range []map[string]string{g.Config, g.Pending} {
		for _, key := range option.Keys(options) {
			if id := HiddenVolume(g, key, options[key]); id != "" {
				return step.Refuse(field, status.VolumeConflict, "detach it in Proxmox"+next, "%s has %s in %s, an option that this release does not know", g, id, key)
			}
		}
	}
	return nil
}

// HiddenVolume returns a volume of the guest's in an option that the table does not know, or "".
func HiddenVolume(g *cluster.Guest, key, text string) string {
	if _, known := option.For(g.Type).Lookup(key); known {
		return ""
	}
	for part := range strings.SplitSeq(text, ",") {
		id := part[strings.Index(part, "=")+1:]
		if owner, _ := option.OwnerOf(id); owner == g.VMID {
			return id
		}
	}
	return ""
}
