package disk

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// How a Disk takes over an existing volume, its source. The document gives only
// an id, and Proxmox gives a freed id to the next volume. So while a Disk waits,
// we do nothing that changes the owner's ids, and the Disk notices when others do.

// source remembers how the owner stood when the Disk first named its volume. The id
// is ambiguous after any event that hands out new ones.
func (p *Disk) source(owner *cluster.Guest) stored.Source {
	id, source := p.Want.Volume, p.State.Disk.Source
	if source.ID != id || (source.Ambiguity != "" && p.MayAdopt()) {
		source = stored.Source{ID: id}
	}
	if p.parked != (spec.Ref{}) {
		source.Ambiguity = p.parked.String() + " was recreated"
	}
	if owner == nil || owner.Mark == nil || owner.Config["lock"] != "" || !owner.Has(id) {
		return source
	}
	if name := owner.Mark.NameOf(id); source.Owner == (stored.Sighting{}) {
		source.Owner, source.Name = stored.Sight(owner), name
	} else if source.Owner != stored.Sight(owner) || source.Name != name {
		source.Ambiguity = cmp.Or(source.Ambiguity, fmt.Sprintf("%s was migrated, restored or rolled back, or has another name for it", owner))
	}
	return source
}

// unusableSource is what keeps a Disk of an existing volume from getting a holder.
func (p *Disk) unusableSource() *step.Outcome {
	id := p.Want.Volume
	owner, owned := option.OwnerOf(id)
	if !owned {
		return cmp.Or(input.UnknownOwner("volume", id), step.Refuse("volume", status.Unsupported, "name it in the guest as {volume: ...} instead", "%s is not a guest's disk", id))
	}
	if other := p.ClaimantOf(id); other != "" {
		return step.Refuse("volume", status.VolumeConflict, "keep one of the two", "disk %s takes over the same volume", other)
	}
	return cmp.Or(input.Renumbered("volume", p.parked), p.sourceMissing(owner), p.cannotTake(owner).If(p.Cluster.Taken(owner)))
}

// describeSource says whose data the id names today.
func (p *Disk) describeSource() (notes []string) {
	vmid, _ := option.OwnerOf(p.Want.Volume)
	owner := p.Cluster.Guest(vmid)
	if owner == nil || owner.Mark == nil {
		return nil
	}
	if d, listed := owner.Find(p.Want.Volume); listed {
		notes = append(notes, fmt.Sprintf("it takes the volume %s away from %s", cmp.Or(owner.Mark.NameOf(d.Volume), d.Key), owner.Describe()))
	}
	if wait := p.stillWanted(owner); wait != nil && p.Holder == nil {
		notes = append(notes, fmt.Sprintf("it will wait, since %s; %s", wait.Message, wait.Next))
	}
	return notes
}

func (p *Disk) sourceMissing(owner int) *step.Outcome {
	volumes, query := p.volumes(p.Want.Node, owner)
	if i := slices.IndexFunc(volumes, func(v cluster.StoredVolume) bool { return v.ID == p.Want.Volume }); i >= 0 {
		return cmp.Or(query, step.Oversized("size", volumes[i].Size, p.Want.Size))
	}
	return cmp.Or(query, step.Wait(status.VolumeMissing, "correct volume in the document; a token that is limited to pools sees only the volumes of their guests",
		"there is no volume %s on %s", p.Want.Volume, p.Want.Node).Polling().
		Remembering(func(s *stored.GuestState) {
			s.Disk.Source.Ambiguity = cmp.Or(s.Disk.Source.Ambiguity, "it was missing")
		}))
}

// cannotTake waits while the guest that owns the source volume cannot give it up.
func (p *Disk) cannotTake(owner int) *step.Outcome {
	switch g, id, ambiguity := p.Cluster.Guest(owner), p.Want.Volume, p.State.Disk.Source.Ambiguity; {
	case g == nil:
		return step.Unread(owner)
	case g.Mark == nil:
		return step.Wait(status.NotOurs, "adopt that guest first", "%s owns %s, and we do not manage it", g, id)
	case g.IsContainer() || g.IsTemplate() || g.Node != p.Want.Node || p.IsDiskVolume(id):
		return step.Refuse("volume", status.Unsupported, "name a volume of a VM on "+p.Want.Node, "%s on %s cannot give %s to a Disk", g, g.Node, id)
	case ambiguity != "":
		return step.Wait(status.VolumeConflict, fmt.Sprintf("see which is meant with: qm config %d; then correct volume, or if it is right, apply the Disk with --adopt", owner),
			"%s may be other data than when the Disk was applied, since %s", id, ambiguity)
	default:
		return p.CannotBecomeDisk("volume", g, id)
	}
}

func (p *Disk) isBeingDeleted(g *cluster.Guest) bool {
	return g.HasRole(mark.RoleGuest) && !g.Running && p.Leaving(g.Mark.Ref())
}

// stillWanted waits while a document has the source in a slot.
func (p *Disk) stillWanted(owner *cluster.Guest) *step.Outcome {
	referrer, slot := p.Referrer(owner, p.Want.Volume, spec.Ref{})
	return step.Wait(status.DiskUnavailable, "take it out of that document, or name the Disk in its place", "%s has %s in %s", referrer, p.Want.Volume, slot).
		If(slot != "" && (!p.isBeingDeleted(owner) || referrer != owner.Mark.Ref()))
}

// takeOver has the source volume renamed to be the holder's.
func (p *Disk) takeOver() *step.Outcome {
	id := p.Want.Volume
	owner, _ := option.OwnerOf(id)
	gone := step.Wait(status.VolumeMissing, "restore it; or, if the volume outlived it, delete the Disk and apply it again", "guest %d, which owned %s, is gone", owner, id)
	o := cmp.Or(input.Renumbered("volume", p.parked), gone.Polling().If(!p.Cluster.Taken(owner)), p.cannotTake(owner))
	if o == nil {
		o = p.takeFrom(p.Cluster.Guest(owner))
	}
	return o.With(step.Report{Notes: p.describeSource()})
}

func (p *Disk) takeFrom(g *cluster.Guest) *step.Outcome {
	id := p.Want.Volume
	d, listed := g.Find(id)
	if missing := p.sourceMissing(g.VMID); !listed && missing != nil {
		return missing
	}
	switch user, wanted := p.OtherUser(id, g), p.stillWanted(g); {
	case user != nil:
		return step.Wait(status.DiskUnavailable, "detach it there first", "%s is attached to %s", id, user.Describe())
	case volume.IsBusy(p.Cluster, g):
		return step.Wait(status.DiskUnavailable, "it follows by itself", "%s is busy with an operation", g.Describe())
	case wanted != nil:
		return wanted
	case !listed:
		return cmp.Or(step.WouldApplyAny(g), step.Set(g, g.FreeUnused(), id, "list %s in %s", id, g))
	case !d.IsUnused() && !p.isBeingDeleted(g) && !volume.IsDetached(g, id):
		return step.Wait(status.DiskUnavailable, "it follows once that guest has let go of it", "%s is attached to %s", id, g.Describe())
	case p.Holder.Node != g.Node:
		return step.Run(step.Migrate{On: step.On{Guest: p.Holder}, Node: g.Node}, "migrate the holder %s to %s", p.Holder, g.Node)
	}
	return volume.Transfer{From: g, Source: id, Storage: d.Storage(), To: p.Holder, Key: "unused0"}.Next(p.Input)
}
