// Package proof lists every ground on which a volume may be freed. A step that
// would free one without a proof from here is never taken.
package proof

import (
	"cmp"
	"regexp"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Disposable proves that one volume may be freed. Only this package can make one.
type Disposable struct{ volume string }

// Covers reports whether one of some proofs is for a volume.
func Covers(proofs []Disposable, volume string) bool {
	return slices.Contains(proofs, Disposable{volume})
}

func those(g *cluster.Guest, holds func(cluster.Drive) bool) (proofs []Disposable) {
	for _, d := range g.OwnDisks() {
		if holds(d) {
			proofs = append(proofs, Disposable{d.Volume})
		}
	}
	return proofs
}

// Data returns the guest's own volumes that none of some proofs is for.
func Data(g *cluster.Guest, proofs []Disposable) []cluster.Drive {
	return slices.DeleteFunc(g.OwnDisks(), func(d cluster.Drive) bool { return Covers(proofs, d.Volume) })
}

// Named is for the volume that "pvectl delete volume" names.
func Named(volume string) Disposable { return Disposable{volume} }

// Requested is for what a delete names: a Disk's volume; with --delete-data, a
// guest's volumes and its previous boot disk; and in any case its EFI disk.
func Requested(g *cluster.Guest, request stored.Request) []Disposable {
	if request.Type != stored.Delete {
		return nil
	}
	return those(g, func(d cluster.Drive) bool {
		switch g.Mark.Role {
		case mark.RoleHolder:
			return g.Mark.Kind == spec.KindDisk && d.Volume == g.Mark.Held.Volume
		case mark.RoleGuest:
			return request.DeleteData || d.Key == cluster.EFISlot
		default:
			return request.DeleteData && d.Volume == g.PreviousDrive().Volume
		}
	})
}

// Copied is for the source of a move, which Proxmox frees only once the copy is whole.
func Copied(d cluster.Drive) Disposable { return Disposable{d.Volume} }

// Absent is for an entry whose volume its storage does not have, so that deleting it frees nothing.
func Absent(d cluster.Drive, owned []cluster.StoredVolume) []Disposable {
	if cluster.HasVolume(owned, d.Volume) {
		return nil
	}
	return []Disposable{{d.Volume}}
}

// Placeholders is for the empty volumes that we made to fill a key.
func Placeholders(g *cluster.Guest) []Disposable {
	return those(g, func(d cluster.Drive) bool {
		inHolder := g.HasRole(mark.RoleHolder) && (cluster.IsPlaceholderID(d.Volume) || (d.Key == cluster.RootSlot && g.Mark.Held.PlaceholderRoot))
		return inHolder || d.IsPlaceholder()
	})
}

// imageSerial matches the serial of any boot disk that we made.
var imageSerial = regexp.MustCompile(`^[0-9a-f]{20}$`)

// HasImageSerial reports whether a VM's drive is labelled as made from some image.
func HasImageSerial(d cluster.Drive) bool { return imageSerial.MatchString(d.Value["serial"]) }

// HasSerialOf reports whether a VM's drive is labelled as made from an image. If the
// file changed during the copy, the notes have lost the digest that the serial came from.
func HasSerialOf(d cluster.Drive, origin *mark.Origin) bool {
	return HasImageSerial(d) && (origin.Digest == "" || d.Value["serial"] == origin.Serial())
}

// BootDisk is for the boot disk that a mark says we made, while the guest shows
// that very disk: a VM by its serial, a container by its id.
func BootDisk(g *cluster.Guest, m *mark.Mark) []Disposable {
	return those(g, func(d cluster.Drive) bool {
		switch record := m.RecordOf(d.Volume); {
		case m.Boot == nil || record == nil || record.Name != mark.BootRecord:
			return false
		case g.IsContainer():
			return d.Key == cluster.RootSlot && d.Volume == m.Boot.Volume
		}
		return HasSerialOf(d, m.Boot)
	})
}

// Staged is for what a staging guest holds of ours: a boot disk that no guest has
// run yet, or one that its guest gave up and that we have followed without inference.
func Staged(s *cluster.Guest) []Disposable {
	return append(Placeholders(s), those(s, func(d cluster.Drive) bool {
		if staged := s.Mark.Staged; staged != nil {
			return d.Volume == cmp.Or(staged.Volume, s.FirstVolume().Volume)
		}
		return !s.Mark.Previous.IsData() && d.Volume == s.PreviousDrive().Volume
	})...)
}

// Base is for the image in a base, which no guest has run.
func Base(b *cluster.Guest) []Disposable {
	return those(b, func(d cluster.Drive) bool {
		return b.HasRole(mark.RoleBase) && d.Key == b.Mark.Staged.Slot && HasSerialOf(d, &b.Mark.Staged.Origin)
	})
}

// Remade is for the boot disk of a guest that a recreation made, and now undoes. In a
// rollback that is the stand-in, and only while the previous root is on record as another volume.
func Remade(g *cluster.Guest, r *mark.Recreation) []Disposable {
	op := r.Guest.Operation
	return those(g, func(d cluster.Drive) bool {
		elsewhere := slices.ContainsFunc(r.Parked, func(v mark.Parked) bool { return v.Incoming && v.Volume != d.Volume })
		isStandIn := elsewhere && (r.StandIn == "" || r.StandIn == d.Volume)
		return (op.Type != mark.Rollback || isStandIn) && r.Phase == mark.Repark && d.Key == op.Slot && d.Volume == g.InForce(op.Slot).Volume &&
			(g.IsContainer() || d.Value["serial"] == op.New.Origin.Serial())
	})
}

// StandInKey returns the key that holds, for one step, the root that a restored
// container had to be made with. No volume of the guest's own is ever there.
func StandInKey(r *mark.Recreation) string {
	taken := option.Keys(r.Config)
	for _, v := range r.Parked {
		taken = append(taken, v.Key, v.At)
	}
	return (&cluster.Guest{}).FreeUnused(taken...)
}

// StandIn is for what that key holds.
func StandIn(g *cluster.Guest, r *mark.Recreation) []Disposable {
	return those(g, func(d cluster.Drive) bool {
		rollsBack := r.Phase == mark.Build && r.Guest.Operation.Type == mark.Rollback && d.Volume == r.StandIn
		return (r.Phase == mark.Restore || rollsBack) && d.Key == StandInKey(r)
	})
}

// Freeing returns the record that lets a detached boot disk be freed, while the guest's volumes stay as they are now.
func Freeing(g *cluster.Guest, volume string) *mark.Freeing {
	parts := []string{g.Node, g.Config["vmgenid"]}
	for _, d := range g.OwnDisks() {
		parts = append(parts, d.Key, d.Volume)
	}
	return &mark.Freeing{Volume: volume, Layout: stored.Fingerprint(parts...)[:16]}
}

// GivenUp is for the boot disk of such a record.
func GivenUp(g *cluster.Guest, m *mark.Mark) []Disposable {
	return those(g, func(d cluster.Drive) bool {
		record := m.RecordOf(d.Volume)
		return m.Freeing != nil && *m.Freeing == *Freeing(g, d.Volume) && d.IsUnused() && record != nil && mark.IsPrevious(record.Name) && !record.Inferred
	})
}
