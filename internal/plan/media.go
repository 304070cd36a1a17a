package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// CD-ROMs and the cloud-init drive. Neither holds data, so they have no
// records, and are added and removed as settings are.

func mediumLine(slot, volume string, options option.Value) string {
	return driveLine(option.VM, slot, volume, with(options, "media", "cdrom"))
}

// lacksBus refuses a new drive that would keep the VM from starting. On pc and
// q35 every slot works.
func (p *guestPlanner) lacksBus(slot string) bool {
	return p.isARM() && strings.HasPrefix(slot, "ide") &&
		p.refuse("config."+slot, status.Unsupported, "use a scsi slot", "the machine type virt has no IDE bus")
}

// dropMedia removes the CD-ROMs and cloud-init drives that are no longer wanted,
// or are in the way.
func (p *guestPlanner) dropMedia() {
	g := p.have
	wantsCloudInit := slices.ContainsFunc(sortedKeys(p.want.Volumes), func(slot string) bool { return p.want.Volumes[slot].Source == spec.CloudInit })
	for _, d := range g.drives() {
		want, named := p.want.Volumes[d.key]
		switch {
		case d.isCDROM() && want.Source == spec.CDROM, d.isCloudInit() && want.Source == spec.CloudInit && d.storage() == want.Storage:
			continue
		case !d.isCDROM() && !d.isCloudInit():
			continue
		case !named && !g.Mark.Managed.Has(d.key) && (!d.isCloudInit() || !wantsCloudInit):
			continue
		}
		p.next.Managed[d.key] = nil
		effect := d.option.Effect(d.value, nil, g.Config)
		p.change(d.key, d.volume, "", p.cost(effect), "")
		switch {
		case g.Config[d.key] == "":
			p.queueRevert(d.key)
		case slices.Contains(g.Deleted, d.key):
			p.ours = append(p.ours, d.key)
		default:
			// What takes its place must be there after the same restart.
			replaced := named || (d.isCloudInit() && wantsCloudInit)
			p.edits = append(p.edits, edit{rank: rankDetach, key: d.key, unprotected: true, offline: replaced && effect == option.Restart,
				step: stepf(Update{On: On{g}, Delete: []string{d.key}, Slow: true}, "remove the drive %s from %s", d.key, g)})
		}
	}
	for slot := range p.next.Media {
		if p.want.Volumes[slot].Source != spec.CDROM || p.want.Volumes[slot].Image == "" {
			delete(p.next.Media, slot)
		}
	}
}

func (p *guestPlanner) compareCloudInitDrive(slot string, volume spec.Volume) {
	g := p.have
	if d := g.drive(slot); d.isCloudInit() && d.storage() == volume.Storage {
		p.compareOptions(d, volume.Options)
		return
	}
	o, _ := option.For(g.Type).Lookup(slot)
	p.change(slot, "", describeVolume(volume), p.cost(o.Effect(nil, option.Value{"media": "cdrom"}, g.Config)), "")
	if slices.ContainsFunc(g.drives(), drive.isCloudInit) || p.check(func() bool { return p.lacksBus(slot) || p.unusable(g.Type, g.Node, volume.Storage, 0) }) {
		return // A VM has only one, so the old one goes first.
	}
	p.fill(slot, set(g, slot, allocation(g.Type, slot, volume)), "add a cloud-init drive in %s of %s", slot, g)
}

func (p *guestPlanner) compareCDROM(slot string, volume spec.Volume) {
	g, d := p.have, p.have.drive(slot)
	medium := volume.ID
	if volume.Image != "" {
		medium = p.chooseMedium(d, slot, volume.Image)
	}
	o, _ := option.For(g.Type).Lookup(slot)
	switch {
	case !d.isCDROM():
		p.change(slot, "", describeVolume(volume), p.cost(o.Effect(nil, option.Value{"media": "cdrom"}, g.Config)), "")
		if !p.check(func() bool { return p.lacksBus(slot) }) {
			p.fill(slot, set(g, slot, mediumLine(slot, medium, volume.Options)), "add a CD drive in %s of %s", slot, g)
		}
	case d.volume == medium:
		p.compareOptions(d, volume.Options)
	default:
		p.manage(slot, o, g.inForce(slot).value, volume.Options)
		p.change(slot, d.volume, medium, status.Live, "")
		if g.Config[slot] == "" {
			p.ours = append(p.ours, slot)
		}
		p.edits = append(p.edits, edit{rank: rankOptions, key: slot,
			step: stepf(set(g, slot, mediumLine(slot, medium, with(d.options(), "size", ""))), "put %s in %s of %s", medium, slot, g)})
	}
}

// chooseMedium returns the volume that a CD drive should hold now. A guest that
// is to be restarted for a new ISO keeps the old one until then, so that a bad
// ISO can be taken back.
func (p *guestPlanner) chooseMedium(d drive, slot, name string) string {
	g := p.have
	present := "none"
	if d.isCDROM() {
		present = d.volume
	}
	if present == "none" {
		delete(p.next.Media, slot)
	}
	recorded, known := p.next.Media[slot]
	choice := p.Images.Choose(name)
	best, found := choice.Fallback(func(digest image.Digest) bool { return p.isBlocked(name, digest) })
	if !found || (known && best.Digest != choice.Digest && present != "none") {
		switch {
		case present == "none":
			p.check(func() bool { return p.noImage(name, choice) })
		case known && choice.Digest != "" && choice.Digest != recorded.Digest && slot == p.boot.medium:
			p.Outdated = true
			p.check(func() bool { return p.Images.HaltedBy(name, choice.Digest) != "" && p.halted(name, choice.Candidate) })
		}
		return present
	}

	origin := mark.Origin{Image: name, File: best.File, Digest: best.Digest, Since: p.Now}
	inDrive, _ := p.Images.Identify(g.Node, present)
	upToDate := known && recorded.Digest == best.Digest
	if upToDate && (inDrive == best.Digest || recorded.Volume == present) {
		return present
	}
	medium := present
	if inDrive != best.Digest {
		var file supply.Location
		if p.check(func() (waits bool) {
			var ready bool
			file, ready = p.locate(best, g.Node, image.UseISO)
			return !ready
		}) {
			return present
		}
		medium = file.Volume
	}
	origin.Volume = medium

	order := g.bootOrder()
	if known && !upToDate && g.Running && p.follows() && len(order) > 0 && order[0] == slot && p.next.Operation == nil {
		p.change(slot, recorded.File, best.File, status.Restart, "it boots from this ISO")
		p.Outdated = true
		p.boot.newMedium = &mark.Operation{Slot: slot, Old: mark.Boot{Volume: present, Origin: &recorded}, New: mark.Boot{Volume: medium, Origin: &origin}}
		return present
	}
	if medium == present && recorded.Volume == present && !upToDate && g.Running {
		return "none" // The file has new bytes, and the guest has the old ones open until it is ejected.
	}
	if medium == present {
		if p.next.Media == nil {
			p.next.Media = map[string]mark.Origin{}
		}
		p.next.Media[slot] = origin
	}
	return medium
}
