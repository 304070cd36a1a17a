package operation

import (
	"cmp"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
)

// A boot disk that is out of its slot goes to the staging guest. Left on the guest
// as an unusedN, it could not be told from a data disk later.
var (
	retireOldDisk = Stage{Name: "retireOldDisk", Next: func(c Context) *step.Outcome { return c.retire(c.Op.Old, c.discardsOld()) }}
	retireNewDisk = Stage{Name: "retireNewDisk", Next: func(c Context) *step.Outcome { return c.retire(c.Op.New, c.Op.Type != mark.Rollback) }}
)

func (c Context) discardsOld() bool {
	return c.Op.Type == mark.Rollback || c.Op.Old.Origin.IsTainted() || c.YieldsToPrevious(c.Op.Old)
}

func (c Context) stagingGuest() *cluster.Guest {
	if s := c.Cluster.Guest(c.Op.Staging); s != nil && s.HasRole(mark.RoleStaging) && s.Mark.Ref() == c.Ref {
		return s
	}
	return nil
}

// leftover returns a boot disk that the guest still has, out of its slot, or nil.
func (c Context) leftover(boot mark.Boot, discarded bool) *mark.Previous {
	d, _ := c.Have.Find(boot.Volume)
	if !d.IsUnused() || !c.Have.Owns(d.Volume) || !c.isSpare(d.Volume) {
		return nil
	}
	if s := c.stagingGuest(); s != nil && s.Mark.Previous != nil && s.Mark.Previous.Since.Equal(c.Op.Started) && s.Config[s.StagingSlot()] != "" {
		return nil // It has left, and another volume has its id.
	}
	return &mark.Previous{Boot: boot, Since: c.Op.Started, Discarded: discarded && boot.Origin != nil}
}

func (c Context) retire(boot mark.Boot, discarded bool) *step.Outcome {
	g, s, kept := c.Have, c.stagingGuest(), c.leftover(boot, discarded)
	if kept == nil || s == nil || boot.Inferred || s.Node != g.Node || s.Config[s.StagingSlot()] != "" || c.OtherUser(boot.Volume, g) != nil {
		return nil
	}
	if snapshots, query := c.Snapshots(g); query != nil || snapshots.Pinning(g.Type, boot.Volume) != "" {
		return query
	}
	m := s.Mark.Clone()
	m.Staged, m.Previous = nil, kept
	kept.Volume, kept.Storage = "", option.StorageOf(boot.Volume) // Its id changes on the way.
	if !m.Equal(s.Mark) {
		return step.WriteMark(s, m, "prepare %s for the boot disk that was taken out", s)
	}
	transfer := volume.Transfer{From: g, Source: boot.Volume, Storage: kept.Storage, To: s, Key: s.StagingSlot()}
	o := transfer.Next(c.Input)
	return cmp.Or(o.If(!c.Attempt(o).GaveUp()), transfer.Settle(c.Input))
}

// keepingIfLeft records a boot disk that could not leave as a detached volume, until someone deletes it.
func (c Context) keepingIfLeft(boot mark.Boot, discarded bool) Context {
	if kept := c.leftover(boot, discarded); kept != nil {
		return c.with(func(m *mark.Mark, op *mark.Operation) {
			// A snapshot has kept the disk before it on the guest, so there is no staging guest to take this one.
			if keepOnGuest(m, kept); op.Staging == 0 && op.Phase == mark.Commit && len(m.Snapshots) > 0 && kept.Discarded && !boot.IsData() {
				m.Freeing = proof.Freeing(c.Have, boot.Volume)
			}
		})
	}
	return c
}

func keepOnGuest(m *mark.Mark, kept *mark.Previous) {
	if m.NameOf(kept.Volume) != "" {
		return // The id is that of a data volume by now.
	}
	name := mark.PreviousPrefix + kept.Volume
	m.Volumes = slices.DeleteFunc(m.Volumes, func(record mark.Volume) bool { return record.Name == name })
	m.Volumes = append(m.Volumes, mark.Volume{Name: name, ID: kept.Volume, Inferred: kept.Inferred})
	if m.SortRecords(); !kept.Discarded {
		m.Previous = kept
	}
}
