package plan

import (
	"slices"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// Previous is the boot disk that a rollback would put back.
type Previous struct {
	Digest image.Digest
	File   string
	Volume string
	Size   int64
	// Until is when it is freed; zero when it stays until someone deletes it.
	Until time.Time

	holder *Guest
	boot   mark.Boot
	since  time.Time
}

// previous returns the latest boot disk that was replaced and is still kept.
func (p *guestPlanner) previous() *Previous {
	var latest *Previous
	for _, g := range append([]*Guest{p.have}, p.stagings...) {
		kept, d := g.Mark.Previous, g.previousDrive()
		if d.volume == "" || kept.Discarded || (g == p.have && !d.isUnused()) || (latest != nil && latest.since.After(kept.Since)) {
			continue
		}
		latest = &Previous{Volume: d.volume, Size: int64(max(d.size, readBootSize(g, kept.Boot))), holder: g, boot: kept.Boot, since: kept.Since}
		if origin := kept.Origin; origin != nil {
			latest.Digest, latest.File = origin.Digest, origin.File
			if g != p.have && !kept.IsData() {
				latest.Until = kept.Since.Add(p.want.KeepPreviousFor())
			}
		}
	}
	return latest
}

// wayBack is previous, if the guest can have that disk where it is now.
func (p *guestPlanner) wayBack() *Previous {
	if previous := p.previous(); previous != nil && previous.holder.Node == p.have.Node && p.boot.slot != "" {
		return previous
	}
	return nil
}

// keepsReplaced reports whether the present boot disk is data once it is replaced.
// A document gives it up by onNewImage or by keepPrevious, and a new guest has never run.
func (p *guestPlanner) keepsReplaced() bool {
	op := p.next.Operation
	return !p.follows() && p.want.KeepPrevious == nil && (op == nil || op.Type != mark.Create)
}

// retire gets a boot disk that is out of its slot off the guest. Left there as
// an unusedN, it could not be told from a data disk later.
func (p *guestPlanner) retire(op *mark.Operation, boot mark.Boot, discarded bool) bool {
	g, s := p.have, p.Cluster.Guest(op.Staging)
	d, found := g.find(boot.Volume)
	if !found || !d.isUnused() || !g.owns(d.volume) || slices.Contains(op.Unused, d.key) {
		return false
	}
	slot := stagingSlot(g.Type)
	ours := s != nil && s.hasRole(mark.RoleStaging) && s.Mark.Ref() == p.Ref
	if ours && s.Mark.Previous != nil && s.Mark.Previous.Since.Equal(op.Started) && s.Config[slot] != "" {
		return false // It has left, and another volume has its id.
	}
	kept := &mark.Previous{Boot: boot, Since: op.Started, Discarded: discarded && boot.Origin != nil}
	snapshots, known := p.snapshots(g)
	if !known {
		return true
	}
	if ours && !boot.Inferred && s.Node == g.Node && s.Config[slot] == "" &&
		snapshots.pinning(g.Type, d.volume) == "" && p.otherUser(d.volume, g) == nil {
		m := s.Mark.Clone()
		m.Staged, m.Previous = nil, new(*kept)
		m.Previous.Volume, m.Previous.Storage = "", d.storage() // Its id changes on the way.
		if !m.Equal(s.Mark) {
			return p.writeMark(s, m, "prepare %s for the boot disk that was taken out", s)
		}
		if step := reassign(g, d, s, slot); !p.Attempts[step.Summary].GaveUp() {
			return p.do(step)
		}
		if p.halfRenamed(g, d, s, slot) {
			return true
		}
	}

	p.keepOnGuest(kept)
	return false
}

// keepOnGuest leaves a boot disk that cannot go as a detached volume, until someone deletes it.
func (p *guestPlanner) keepOnGuest(kept *mark.Previous) {
	if nameIn(p.next, drive{volume: kept.Volume}) != "" {
		return // The id is that of a data volume by now.
	}
	name := previousPrefix + kept.Volume
	p.next.Volumes = slices.DeleteFunc(p.next.Volumes, func(record mark.Volume) bool { return record.Name == name })
	p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: name, ID: kept.Volume, Inferred: kept.Inferred})
	p.sortRecords()
	if !kept.Discarded {
		p.next.Previous = kept
	}
}

// tidy frees the boot disks whose time is up. Trouble here is only a note: it
// does not keep the guest from being ready.
func (p *guestPlanner) tidy() bool {
	p.activity, p.why, p.unpausable = status.Updating, "tidying up after a rebuild", false
	latest := p.previous()
	for _, s := range p.stagings {
		if s == p.keep || !p.tidyStaging(s, latest) {
			continue
		}
		if p.Step != nil {
			return true
		}
		if p.Reason != status.Paused {
			p.notef("%s is not tidied up yet: %s", s, p.Message)
		}
	}
	for _, record := range p.next.Volumes {
		switch {
		case record.Name != previousPrefix+record.ID:
		case record.Inferred:
			p.notef("%s is probably an earlier boot disk, but someone migrated the guest or changed its volumes while that was detached; "+
				"look at what it holds before: pvectl delete volume %[1]s", record.ID)
		default:
			p.notef("the earlier boot disk %s could not leave the guest, as when a snapshot pins it or after an abort; once no rollback needs it: pvectl delete volume %[1]s", record.ID)
		}
	}
	return false
}

func (p *guestPlanner) tidyStaging(s *Guest, latest *Previous) bool {
	kept, d := s.Mark.Previous, s.previousDrive()
	switch {
	case p.mayYetBeNeeded(s.Mark.Staged):
		p.notef("%s keeps the disk made from %s, until an agent reports that file or a newer one", s, s.Mark.Staged.Origin.File)
		return false
	case kept == nil:
		return p.destroyStaging(s, "a boot disk that is not needed")
	case d.volume == "":
		return p.findPrevious(s) || p.destroyStaging(s, "nothing")
	case kept.Volume == "":
		m := s.Mark.Clone()
		m.Previous = new(*kept)
		m.Previous.Volume, m.Previous.Storage = d.volume, ""
		return p.writeMark(s, m, "record that %s holds %s", s, d.volume)
	case kept.Origin == nil:
		p.notef("its original boot disk is kept until: pvectl delete volume %s", d.volume)
		return p.protect(s)
	case kept.IsData():
		p.notef("its earlier boot disk, made from %s, may hold data, and is kept until: pvectl delete volume %s", kept.Origin.File, d.volume)
		return p.protect(s)
	case latest != nil && latest.holder == s && (p.Now.Before(latest.Until) || p.have.Mark.Soak != nil):
		p.wakeAt(latest.Until)
		return false
	}
	return p.destroyStaging(s, "the boot disk made from "+kept.Origin.File)
}

// findPrevious lists the boot disk that a broken handover left in no config. A
// staging guest's vmid owned nothing when we chose it, so the disk is not another's.
func (p *guestPlanner) findPrevious(s *Guest) bool {
	storage, slot := s.Mark.Previous.Storage, stagingSlot(s.Type)
	if storage == "" {
		return false
	}
	volumes, known := p.unlisted(s, storage)
	return !known || (len(volumes) == 1 && p.do(stepf(set(s, slot, volumes[0].ID), "list %s in %s of %s", volumes[0].ID, slot, s)))
}
