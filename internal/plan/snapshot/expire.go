package snapshot

import (
	"cmp"
	"slices"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
)

// Until returns when a snapshot is deleted. It is zero while the guest may yet need it to come back.
func Until(c *guest.Context, s mark.Snapshot) time.Time {
	if m := c.Have.Mark; m.Boot.LacksCheck() || m.Soak != nil || m.Failure.Unproven() {
		return time.Time{}
	}
	return s.Taken.Add(c.Want.KeepPreviousFor())
}

// Expire deletes the snapshots whose time is up, and those that a later one has taken the place of.
func Expire(c *guest.Context) *step.Outcome {
	return drop(c, func(s mark.Snapshot) bool {
		until := Until(c, s)
		replaced := c.Next.LatestSnapshot().Name != s.Name && (c.Next.Previous == nil || c.Next.Previous.Volume != s.Disk)
		return !until.IsZero() && (replaced || !c.Now.Before(until))
	})
}

// DropAll deletes each snapshot of ours, for a guest that is to be deleted.
func DropAll(c *guest.Context) *step.Outcome {
	return cmp.Or(Free(c), drop(c, func(mark.Snapshot) bool { return true }))
}

func drop(c *guest.Context, isDue func(mark.Snapshot) bool) *step.Outcome {
	g, ours := c.Have, c.Next.Snapshots
	// A snapshot that is the guest's parent exists, which saves the query.
	if !slices.ContainsFunc(ours, func(s mark.Snapshot) bool { return s.Spent || s.Name != g.Config["parent"] || isDue(s) }) {
		return nil
	}
	snapshots, query := c.Snapshots(g)
	return cmp.Or(query, step.Each(ours, func(s mark.Snapshot) *step.Outcome {
		config, exists := snapshots[s.Name]
		forget := record(c, func(m *mark.Mark) {
			m.Snapshots = slices.DeleteFunc(m.Snapshots, func(other mark.Snapshot) bool { return other.Name == s.Name })
		}, "record that snapshot %s of %s is gone", s.Name, g)
		return cmp.Or(forget.If(!exists), remove(g, s.Name, config).If(s.Spent))
	}), step.Each(ours, func(s mark.Snapshot) *step.Outcome {
		if s.Spent || c.Next.Freeing != nil || !isDue(s) {
			return nil
		}
		return record(c, func(m *mark.Mark) {
			m.Spend(s.Name)
			if disk := c.Next.Record(mark.PreviousPrefix + s.Disk); disk != nil && !s.Kept && disk.ID == s.Disk {
				// The snapshot has kept that id from naming anything else until now.
				if _, pinned := snapshots.Guest(g.Type, s.Name).Find(s.Disk); pinned {
					m.Freeing = proof.Freeing(g, s.Disk)
				}
			}
		}, "record that snapshot %s of %s is no longer needed", s.Name, g).Noting("snapshot %s is deleted, so its data can no longer be rewound to that", s.Name)
	}))
}

// Free frees the boot disk that the notes give up. If anything speaks against that, it stays as a detached volume.
func Free(c *guest.Context) *step.Outcome {
	g, m := c.Have, c.Next
	if m.Freeing == nil || slices.ContainsFunc(m.Snapshots, func(s mark.Snapshot) bool { return s.Spent }) {
		return nil
	}
	id, proofs := m.Freeing.Volume, proof.GivenUp(g, m)
	snapshots, query := c.Snapshots(g)
	protected := g.IsProtected() && !m.Managed.Has("protection")
	if len(proofs) == 0 || protected || snapshots.Pinning(g.Type, id) != "" || c.OtherUser(id, g) != nil || c.Claimed(input.Is(id)) != nil {
		return record(c, func(m *mark.Mark) { m.Freeing = nil }, "record that nothing of %s is left to free", g)
	}
	d, _ := g.Find(id)
	return cmp.Or(query, step.WouldApplyAny(g), step.Unprotect(g), step.Remove(g, d.Key, "free the earlier boot disk %s", id).Freeing(proofs...))
}

func record(c *guest.Context, change func(*mark.Mark), format string, args ...any) *step.Outcome {
	m := c.Next.Clone()
	change(m)
	return cmp.Or(step.WouldApplyAny(c.Have), step.WriteMark(c.Have, m, format, args...))
}
