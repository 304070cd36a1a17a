package volume

import (
	"slices"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
)

// On another node a local volume gets another id if its own is taken, and may then take that
// of the next. A guest that is back on its node shows this in its config, unless
// that has been changed since, and in the node's list of tasks.

// knownIDs returns the ids that name what they named at the last look.
func (p *Tracked) knownIDs() (ids []string) {
	if p.lastSeen() == nil || p.Stored.Keys == nil {
		for _, record := range recordsOf(p.Next, false) {
			ids = append(ids, record.ID)
		}
		return ids
	}
	renamed := slices.ContainsFunc(p.Stored.Keys, func(v stored.Volume) bool { return cluster.IsUnusedKey(v.Name) && p.Have.Config[v.Name] != v.ID })
	for _, v := range p.Stored.Keys {
		if !p.migrated || p.IsShared(v.ID) || (cluster.IsUnusedKey(v.Name) && !renamed) {
			ids = append(ids, v.ID)
		}
	}
	return ids
}

// ReadMigrations returns the query that has to be answered before Track, if there is one.
func ReadMigrations(c guest.Context) *step.Outcome {
	_, query := (&Tracked{Context: c}).wasMigrated()
	return query
}

// wasMigrated reports whether a migration since the last look may have changed the ids.
func (p *Tracked) wasMigrated() (bool, *step.Outcome) {
	switch {
	case p.lastSeen() == nil:
		return false, nil
	case p.Stored.Seen.Node != p.Have.Node:
		return true, nil
	case !p.mayHaveExchangedIDs():
		return false, nil
	case p.looksRenamed(): // The node may have dropped the task by now.
		return true, nil
	}
	history, query := p.RequirePowerHistory(p.Have)
	return history.Migrated.After(p.Stored.SeenAt.Add(-time.Second)), query // A task's time is in whole seconds.
}

// looksRenamed reports whether every key still holds a volume, and an unusedN another one of its local storage.
func (p *Tracked) looksRenamed() (renamed bool) {
	for _, v := range p.Stored.Keys {
		now := p.Have.Drive(v.Name).Volume
		if now == "" {
			return false
		}
		renamed = renamed || (cluster.IsUnusedKey(v.Name) && now != v.ID && option.StorageOf(now) == option.StorageOf(v.ID) && !p.IsShared(now))
	}
	return renamed
}

// mayHaveExchangedIDs reports whether a local data volume and another have both left their keys.
func (p *Tracked) mayHaveExchangedIDs() bool {
	left := slices.DeleteFunc(slices.Clone(p.Stored.Keys), func(v stored.Volume) bool { return p.Have.Drive(v.Name).Volume == v.ID || p.IsShared(v.ID) })
	return len(left) > 1 && slices.ContainsFunc(p.Stored.Volumes, func(named stored.Volume) bool {
		return mark.IsOwnData(named.Name) && slices.ContainsFunc(left, func(v stored.Volume) bool { return v.ID == named.ID })
	})
}
