// Package volume says which of a guest's volumes is which, and moves volumes between guests.
package volume

import (
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/pve/option"
)

// Volume is a record, with what its guest's config shows of it.
type Volume struct {
	mark.Volume
	State State
	// Drive holds a volume that is Found. Candidates could each be one that is Ambiguous.
	Drive      cluster.Drive
	Candidates []cluster.Drive
}

// State says whether a config shows a record's volume.
type State int

// The states.
const (
	Missing State = iota
	Found
	Ambiguous
)

// Resolve finds each record's volume in a config. Known are the ids that the guest's
// own volumes had when the records were last true, as far as those hold on its present node.
//
// Proxmox gives a freed id to the next volume, and people and snapshots put volumes under
// other keys. So only a serial, or a key and an id that do not contradict each other, is
// taken as evidence. What happened to the guest is never asked.
func Resolve(records []mark.Volume, g *cluster.Guest, known []string) []Volume {
	r := resolver{guest: g, known: known, drives: slices.DeleteFunc(g.Drives(), func(d cluster.Drive) bool { return !d.IsDisk() })}
	for _, record := range records {
		r.volumes = append(r.volumes, Volume{Volume: record})
	}
	// Each rule sees only the records and drives that those before it have left.
	for _, rule := range []func(resolver, mark.Volume) []cluster.Drive{resolver.byLabel, resolver.byKeyAndID, resolver.byKey, resolver.byID} {
		next := slices.Clone(r.volumes)
		for i, v := range r.volumes {
			if v.State == Missing {
				next[i] = v.matching(rule(r, v.Volume))
			}
		}
		r.volumes = withoutTwins(next)
		r.drives = slices.DeleteFunc(r.drives, func(d cluster.Drive) bool {
			return slices.ContainsFunc(r.volumes, func(v Volume) bool { return v.Drive.Volume == d.Volume })
		})
	}
	for i, v := range r.volumes {
		if candidates := r.contradictions(v); len(candidates) > 0 {
			r.volumes[i].State, r.volumes[i].Candidates = Ambiguous, candidates
		}
	}
	return r.volumes
}

type resolver struct {
	guest   *cluster.Guest
	known   []string
	volumes []Volume
	// drives are those that no record has been matched with.
	drives []cluster.Drive
}

func (v Volume) matching(drives []cluster.Drive) Volume {
	if len(drives) == 1 {
		v.State, v.Drive = Found, drives[0]
	} else if len(drives) > 1 {
		v.State, v.Candidates = Ambiguous, drives
	}
	return v
}

// withoutTwins makes two records Ambiguous that were matched with one volume.
func withoutTwins(volumes []Volume) []Volume {
	result := slices.Clone(volumes)
	for i, v := range volumes {
		if v.State == Found && slices.ContainsFunc(volumes, func(other Volume) bool { return other.Name != v.Name && other.Drive.Volume == v.Drive.Volume }) {
			result[i] = Volume{Volume: v.Volume, State: Ambiguous, Candidates: []cluster.Drive{v.Drive}}
		}
	}
	return result
}

func (r resolver) those(holds func(cluster.Drive) bool) []cluster.Drive {
	return slices.DeleteFunc(slices.Clone(r.drives), func(d cluster.Drive) bool { return !holds(d) })
}

// under returns the drive that a key holds or is about to, if that is unmatched.
func (r resolver) under(key string) []cluster.Drive {
	i := slices.IndexFunc(r.drives, func(d cluster.Drive) bool { return d.Key == key })
	if i >= 0 && r.guest.IsPending(key) {
		return r.those(func(d cluster.Drive) bool { return d.Key == key && d.Volume == r.guest.Drive(key).Volume })
	}
	return r.drives[max(i, 0) : i+1]
}

// withID returns the first unmatched drive that holds a volume.
func (r resolver) withID(id string) []cluster.Drive {
	i := slices.IndexFunc(r.drives, func(d cluster.Drive) bool { return d.Volume == id })
	return r.drives[max(i, 0) : i+1]
}

// isRecorded reports whether another record, which is yet to be matched, has a drive's id or slot.
func (r resolver) isRecorded(name string, has func(mark.Volume) bool) bool {
	return slices.ContainsFunc(r.volumes, func(v Volume) bool {
		return v.State != Found && v.Name != name && v.ID != "" && !mark.IsPrevious(v.Name) && has(v.Volume)
	})
}

// byLabel goes by what stays with a drive under any id: its serial, or a slot that takes
// no other volume. Which image a boot disk is of is for its origin to say.
func (r resolver) byLabel(record mark.Volume) []cluster.Drive {
	if d := r.under(record.Slot); len(d) > 0 && !mark.IsBorrowed(record.Name) &&
		(d[0].Option.Role == option.Firmware || (record.Name == mark.BootRecord && proof.HasImageSerial(d[0]))) {
		return d
	}
	return r.those(func(d cluster.Drive) bool {
		return record.Serial != "" && d.Value["serial"] == record.Serial && (d.Volume == record.ID || r.guest.Owns(d.Volume))
	})
}

func (r resolver) byKeyAndID(record mark.Volume) []cluster.Drive {
	for _, d := range slices.Concat(r.under(record.Unused), r.under(record.Slot)) {
		if d.Volume == record.ID && (!d.IsUnused() || slices.Contains(r.known, d.Volume)) {
			return []cluster.Drive{d}
		}
	}
	return nil
}

// byKey takes a new id in the recorded slot, if the recorded id is nowhere. An unusedN
// is not enough, since Proxmox fills those with whatever is detached next.
func (r resolver) byKey(record mark.Volume) []cluster.Drive {
	d := r.under(record.Slot)
	if len(d) == 0 || record.ID == "" || mark.IsBorrowed(record.Name) || !r.guest.Owns(d[0].Volume) ||
		(len(r.withID(record.ID)) > 0 && record.Name != mark.BootRecord) ||
		r.isRecorded(record.Name, func(other mark.Volume) bool { return other.ID == d[0].Volume }) {
		return nil
	}
	return d
}

// byID takes the recorded id under another key, unless the ids may have been given out anew.
func (r resolver) byID(record mark.Volume) []cluster.Drive {
	d := r.withID(record.ID)
	if len(d) == 0 || mark.IsBorrowed(record.Name) || !r.guest.Owns(record.ID) {
		return d
	}
	unknown := r.those(func(other cluster.Drive) bool {
		return other.Volume != record.ID && other.Storage() == d[0].Storage() && r.guest.Owns(other.Volume) &&
			other.Option.Role != option.Firmware && !slices.Contains(r.known, other.Volume)
	})
	// A slot is where a restore puts another volume under the id of one that it freed.
	freed := len(r.known) == 0 || slices.ContainsFunc(r.known, func(id string) bool { return !r.guest.Has(id) })
	if len(unknown) > 0 || (freed && !d[0].IsUnused()) || len(r.contradictions(Volume{Volume: record})) > 0 {
		return nil
	}
	return d
}

// contradictions returns the drives that could each be an unmatched volume, if its slot
// holds another volume of the guest's, or its id is in the slot of another record.
func (r resolver) contradictions(v Volume) []cluster.Drive {
	bySlot, byID := r.under(v.Slot), r.withID(v.ID)
	if v.State != Missing || v.ID == "" || mark.IsBorrowed(v.Name) || mark.IsPrevious(v.Name) {
		return nil
	}
	displaces := len(byID) > 0 && r.isRecorded(v.Name, func(other mark.Volume) bool { return other.Slot == byID[0].Key && !mark.IsBorrowed(other.Name) })
	if displaces || (len(byID) > 0 && len(bySlot) > 0 && r.guest.Owns(bySlot[0].Volume)) {
		return slices.Concat(bySlot, byID)
	}
	return nil
}
