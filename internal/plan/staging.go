package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// A staging guest is where an image is copied while the real guest serves. It
// later holds the disk that was replaced.

// A stub is a container volume that only fills a key for a moment.
const (
	stubSize = 16 * option.MiB
	stubSlot = "mp255"
	stubPath = "/pve-operator-stub"
	// stubFlag tells a stub in rootfs from a small root: no container could start with it.
	stubFlag = "noexec"
)

// stagingSlot is where a staging guest holds a boot disk that is free to go.
func stagingSlot(guest option.GuestType) string {
	if guest == option.Container {
		return "unused0"
	}
	return "scsi0"
}

// findStaged returns the staging guest that has, or is getting, the disk that
// the guest needs now.
func (p *guestPlanner) findStaged() *Guest {
	volume := p.want.Volumes[p.boot.slot]
	for _, s := range p.stagings {
		staged := s.Mark.Staged
		if staged == nil || staged.Origin.Digest != p.boot.best.Digest || staged.Storage != volume.Storage || s.Node != p.have.Node {
			continue
		}
		_, holds := s.find(staged.Volume)
		if staged.Volume == "" {
			holds = !p.Attempts[confirm(staged.Source).Summary].Final && s.firstVolume().isDisk()
		}
		outdated := p.Attempts[reconfirm(staged.Source).Summary].Final
		if holds && !outdated && (volume.Size == 0 || staged.SizeBytes == int64(volume.Size)) {
			return s
		}
	}
	return nil
}

// firstVolume is the volume that a staging guest was made with.
func (g *Guest) firstVolume() drive {
	if g.isContainer() {
		return g.inForce(rootSlot)
	}
	return g.inForce(stagingSlot(g.Type))
}

// stage gets the next boot disk ready to be handed over.
func (p *guestPlanner) stage(asked bool) bool {
	s := p.keep
	if s == nil {
		return (p.boot.best.Digest != "" && p.discardStaged()) || p.createStaging(asked)
	}
	staged := *s.Mark.Staged
	if staged.Volume == "" {
		if p.once(confirm(staged.Source)) {
			return true
		}
		staged.Volume = s.firstVolume().volume
		m := s.Mark.Clone()
		m.Staged = &staged
		return p.writeMark(s, m, "record that %s holds %s", s, staged.Origin.File)
	}
	if s.isContainer() {
		return p.freeRoot(s, staged.Volume, stagingSlot(s.Type))
	}
	d, size := s.firstVolume(), p.want.Volumes[p.boot.slot].Size
	return d.size < size && p.do(stepf(Resize{On: On{s}, Slot: d.key, Size: size}, "grow the new boot disk to %s", size))
}

func (p *guestPlanner) createStaging(asked bool) bool {
	g := p.have
	file, ready := p.bootFile(g.Node)
	if !ready || p.awaitTurn(Prepare, asked) {
		return true
	}
	volume := p.want.Volumes[p.boot.slot]
	m := p.newMark(mark.RoleStaging, 0)
	m.Staged = &mark.Staged{Origin: *p.boot.origin(p.Now), Source: sourceOf(file), Storage: volume.Storage, SizeBytes: int64(volume.Size)}

	params, slot := map[string]string{}, stagingSlot(g.Type)
	if g.isContainer() {
		slot = rootSlot
		params["hostname"], params["unprivileged"] = cmp.Or(g.Name(), p.hostname()), cmp.Or(g.Config["unprivileged"], "0")
		if g.Config["ostype"] == "unmanaged" {
			params["ostype"] = "unmanaged"
		}
		if !p.addRootParams(params) {
			return true
		}
	}
	p.addBootDisk(params, slot, with(nil, "format", volume.Options["format"]), file, &m.Staged.Origin)
	return p.createHelper(m, g.Node, params, volume.Storage, "copy "+p.boot.best.File+" into")
}

// createHelper makes a guest of ours that never starts.
func (p *planner) createHelper(m *mark.Mark, node string, params map[string]string, storage, doing string) bool {
	if m.VMID == 0 {
		if m.VMID = p.reserve(m.Role, node); m.VMID == 0 {
			return true
		}
	}
	g := &Guest{VMID: m.VMID, Node: node, Type: guestType(m)}
	prefix, purpose := "staging-", "Holds volumes of "+p.Ref.String()+" while they are not in use. Never start it."
	if m.Role == mark.RoleHolder {
		prefix, purpose = "disk-", "Owns the data of "+p.Ref.String()+". Never start or destroy it."
	}
	if key := nameKey(g.Type); params[key] == "" {
		const maxLabel = 63
		name := prefix + p.Ref.Name
		params[key] = strings.TrimRight(name[:min(len(name), maxLabel)], "-")
	}
	params["description"] = mark.Join(purpose, m)
	setUnlessEmpty(params, "pool", p.Site.Pool)
	return p.tooLong(params["description"]) ||
		p.do(Step{Summary: fmt.Sprintf("%s a %s guest on %s", doing, m.Role, node), Action: Create{On: On{g}, Params: params, Storage: storage}})
}

// freeRoot gets a stopped container's root out of rootfs, which no call can
// hand over, by putting a stub there.
func (p *planner) freeRoot(g *Guest, volume, key string) bool {
	root := g.inForce(rootSlot)
	if root.volume != volume {
		return false
	}
	stub := g.inForce(stubSlot)
	if stub.volume == "" {
		update := set(g, stubSlot, driveLine(g.Type, stubSlot, root.storage()+":"+stubSize.GiBText(), option.Value{"mp": stubPath}))
		update.Storage = root.storage()
		return p.do(stepf(update, "give %s a stub to stand in for its root", g))
	}
	if stub.value["mp"] != stubPath {
		return p.wait(status.VolumeConflict, "move it to another slot", "%s of %s is needed for a moment, and holds %s", stubSlot, g, stub.volume)
	}
	update := Update{On: On{g}, Delete: []string{stubSlot}, Set: map[string]string{
		rootSlot: driveLine(g.Type, rootSlot, stub.volume, option.Value{"size": stubSize.String(), "mountoptions": stubFlag}), key: volume,
	}}
	return p.do(stepf(update, "take the root %s out of %s", volume, g))
}

// isStub reports whether a drive is one that freeRoot made.
func (d drive) isStub() bool {
	return d.value["mp"] == stubPath || (d.key == rootSlot && d.size == stubSize && d.value["mountoptions"] == stubFlag)
}

// mayYetBeNeeded reports whether a staged disk is unwanted only because its file
// is not heard of, as when an agent is silent and the store has lost the choice.
func (p *guestPlanner) mayYetBeNeeded(staged *mark.Staged) bool {
	b, doc := p.boot, p.Set.Images[p.boot.name]
	wanted := b.slot != "" && (p.follows() || p.asked(Rebuild, Recreate))
	if !wanted || doc == nil || staged == nil || staged.Origin.Image != b.name || p.isBlocked(b.name, staged.Origin.Digest) {
		return false
	}
	return (b.newest.Digest == "" && image.Matches(doc.Match, staged.Origin.File)) || p.wouldDowngrade(&staged.Origin)
}

// discardStaged destroys the staged disks that no rebuild counts on.
func (p *guestPlanner) discardStaged() bool {
	return slices.ContainsFunc(p.stagings, func(s *Guest) bool {
		return s.Mark.Staged != nil && s != p.keep && p.Cluster.Online(s.Node) && p.destroyStaging(s, "a boot disk that is not needed")
	})
}

// destroyStaging destroys a staging guest, but only if it holds nothing except
// a boot disk that we made.
func (p *planner) destroyStaging(s *Guest, what string) bool {
	if strangers := s.undisposable(); len(strangers) > 0 {
		p.notef("%s is kept, since it holds %s; see: pvectl get volume", s, strangers[0].volume)
		return false
	}
	if s.Running {
		p.notef("%s is kept, since someone started it", s)
		return false
	}
	return p.destroy(s, "which holds "+what)
}

// undisposable returns the volumes of a staging guest that count as data.
func (g *Guest) undisposable() []drive {
	return slices.DeleteFunc(g.ownDisks(), func(d drive) bool {
		if d.isStub() {
			return true
		}
		if staged := g.Mark.Staged; staged != nil {
			return d.volume == staged.Volume || (staged.Volume == "" && d.volume == g.firstVolume().volume)
		}
		previous := g.Mark.Previous
		return !previous.IsData() && d.volume == g.previousDrive().volume
	})
}

// previousDrive returns the drive in which a guest holds its mark's Previous.
func (g *Guest) previousDrive() drive {
	previous := g.Mark.Previous
	switch {
	case previous == nil:
		return drive{}
	case previous.Volume == "":
		return g.inForce(stagingSlot(g.Type))
	}
	d, _ := g.find(previous.Volume)
	return d
}
