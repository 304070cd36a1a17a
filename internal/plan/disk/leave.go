package disk

import (
	"cmp"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// named keeps a Disk for as long as a guest's document has it in a slot.
func (p *Disk) named() *step.Outcome {
	switch ref, slot := p.UserOfDisk(p.Ref.Name); {
	case slot == "":
		return nil
	case p.Leaving(ref):
		return step.Wait(p.LeavingReason(), "pvectl describe "+ref.String(), "%s goes first", ref)
	default:
		return step.Refuse("", status.DiskUnavailable, "take it out of that document first", "disk %s is in use: %s has it in %s", p.Ref.Name, ref, slot)
	}
}

func (p *Disk) leave() *step.Outcome {
	switch p.Intent.Request.Type {
	case stored.Release:
		o := cmp.Or(p.named(), step.Unmark(p.Holder)).Because(status.Releasing, "someone asked for a release").EvenIfPaused()
		if p.Held.Volume == "" {
			return o.Noting("its holder, %s, stays, although the Disk has no volume yet; applying it with --adopt takes that back", p.Holder)
		}
		return o.Noting("%s still owns %s, and must stay for as long as that is needed", p.Holder, p.Held.Volume)
	case stored.Delete:
		return cmp.Or(p.named(), p.delete()).Because(status.Deleting, "someone asked for a delete")
	default:
		return nil
	}
}

func (p *Disk) delete() *step.Outcome {
	h := p.Holder
	if p.User != nil {
		return step.Refuse("", status.DiskUnavailable, "detach it there first", "disk %s is attached to %s", p.Ref.Name, p.User.Describe())
	}
	volumes, query := p.volumes(h.Node, h.VMID)
	if o := cmp.Or(p.UnseenUser(p.Ref.Name), p.holderRuns(), p.recallHolder(), query); o != nil {
		return o
	}
	if p.Held.Volume == "" && len(p.candidates(volumes)) == 1 {
		return p.obtain()
	}
	proofs := append(proof.Requested(h, p.Intent.Request), proof.Placeholders(h)...)
	if others := proof.Data(h, proofs); len(others) > 0 {
		return step.Refuse("", status.VolumeConflict, "hand it to another guest first", "its holder, %s, also has %s", h, others[0].Volume)
	}
	for _, v := range volumes {
		if !h.Has(v.ID) && (v.ID == p.Held.Volume || cluster.IsPlaceholderID(v.ID)) {
			return step.Set(h, h.FreeUnused(), v.ID, "list %s in its holder", v.ID)
		}
	}
	return p.Destroy(h, proofs, "with the Disk")
}
