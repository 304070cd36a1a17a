package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// compareVolumes compares the drives and mount points.
func (p *guestPlanner) compareVolumes() {
	p.block(func() bool { return p.hasQuota(p.have.Config["unprivileged"]) })
	p.keepClaims()
	for i, record := range p.next.Volumes {
		if d := p.have.drive(record.Slot); d.volume == record.ID && p.isLeaving(d) {
			p.detachVolume(&p.next.Volumes[i], d)
		}
	}
	p.dropMedia()
	for _, slot := range sortedKeys(p.want.Volumes) {
		if op := p.next.Operation; op != nil && op.Slot == slot {
			p.keepManaged(slot)
			continue
		}
		switch volume := p.want.Volumes[slot]; volume.Source {
		case spec.Own, spec.FromImage:
			p.compareOwn(slot, volume)
		case spec.FromDisk:
			p.compareDisk(slot, volume)
		case spec.Existing:
			p.compareExisting(slot, volume)
		case spec.CDROM:
			p.compareCDROM(slot, volume)
		case spec.CloudInit:
			p.compareCloudInitDrive(slot, volume)
		}
	}
	p.sortRecords()
	p.warnOfOwners()
	p.warnOfSharing()
}

func (p *guestPlanner) keepManaged(key string) {
	if subKeys, ok := p.have.Mark.Managed[key]; ok {
		p.next.Managed[key] = subKeys
	}
}

// compareOwn compares a volume that the guest owns, its boot disk included.
func (p *guestPlanner) compareOwn(slot string, volume spec.Volume) {
	g, record := p.have, p.record(recordName(slot, volume))
	p.warnOfKept(slot, volume)
	if record == nil && volume.Source == spec.Own {
		p.allocate(slot, volume)
		return
	}
	var d drive
	if record != nil {
		d, _ = g.find(record.ID)
	}
	switch {
	case d.volume == "" && volume.Source == spec.FromImage:
		if !p.asked(Rebuild, Recreate) || g.drive(slot).volume != "" {
			p.block(func() bool {
				return p.occupied(slot) || p.wait(status.VolumeMissing, "to give it a new one: "+p.command("rebuild"), "%s has no boot disk in %s", g, slot)
			})
		}
	case d.volume == "":
		p.block(func() bool { return p.volumeGone(slot, record.Name) })
	case d.key != slot:
		p.reattach(slot, volume, *record, d)
	default:
		p.compareSize(d, volume.Size)
		if pending := g.drive(slot); pending.volume == d.volume {
			d = pending
		}
		p.compareOptions(d, volume.Options)
		p.compareStorage(d, volume.Storage, record.MovedFrom)
	}
}

func (p *guestPlanner) volumeGone(slot, name string) bool {
	clauses := []string{fmt.Sprintf("the volume %s is gone from %s", name, p.have)}
	for _, d := range p.strays() {
		clauses = append(clauses, fmt.Sprintf("it may be %s in %s", d.volume, d.key))
	}
	return p.wait(status.VolumeMissing, "attach it to "+slot+" or restore it; for a blank one, give it another name in the document", "%s", strings.Join(clauses, "; "))
}

func (p *guestPlanner) lacksSize(slot string, volume spec.Volume) bool {
	o, _ := option.For(p.want.Type()).Lookup(slot)
	if volume.Source != spec.Own || (volume.Storage != "" && (volume.Size != 0 || o.Role == option.Firmware)) {
		return false
	}
	return p.refuse("config."+slot, status.Unsupported, "give it a storage and a size", "%s has to be made", slot)
}

func (p *guestPlanner) allocate(slot string, volume spec.Volume) {
	g := p.have
	o, _ := option.For(g.Type).Lookup(slot)
	p.change(slot, "", describeVolume(volume), p.cost(o.Effect(nil, with(volume.Options, o.VolumeKey(), "new"), g.Config)), "")
	p.warnOfBackup(slot, volume)
	for _, record := range p.next.Volumes {
		if record.Name == record.Slot && p.isLeaving(g.drive(record.Slot)) {
			p.notef("%s is blank, and the data of %s is detached; to move that instead, first give it a name where it is", slot, record.Slot)
		}
	}
	if p.check(func() bool {
		return p.lacksSize(slot, volume) || p.unusable(g.Type, g.Node, volume.Storage, volume.Size)
	}) {
		return
	}
	update := set(g, slot, allocation(g.Type, slot, volume))
	update.Storage = volume.Storage
	if p.isDataDrive(slot) && g.drive(slot).volume == "" {
		p.next.Allocating = append(p.next.Allocating, slot)
	}
	p.fill(slot, update, "make %s in %s of %s", describeVolume(volume), slot, g)
}

// allocation returns the text that makes a new volume in a slot. It must never
// be sent to a slot that holds one.
func allocation(guest option.GuestType, slot string, volume spec.Volume) string {
	if volume.Source == spec.CloudInit {
		return driveLine(guest, slot, volume.Storage+":cloudinit", volume.Options)
	}
	// An EFI disk or TPM has no size in its document, and Proxmox ignores this one.
	return driveLine(guest, slot, volume.Storage+":"+cmp.Or(volume.Size, option.GiB).GiBText(), volume.Options)
}

// reattach puts a volume that is detached, or in another slot, in its own.
func (p *guestPlanner) reattach(slot string, volume spec.Volume, record mark.Volume, d drive) {
	g := p.have
	if !d.isUnused() {
		effect := p.cost(p.moveEffect(d, slot))
		p.change(slot, "", record.ID, effect, "moved from "+d.key+", with its data")
		p.describeArrival(slot, volume, d, effect)
		p.block(func() bool { return p.oversized("config."+slot+".size", d.size, volume.Size) })
		return
	}
	o, _ := option.For(g.Type).Lookup(slot)
	effect := p.cost(o.Effect(nil, d.value, g.Config))
	p.change(slot, "", record.ID, effect, "attached again, with its data")
	d.size = g.sizeOf(d)
	p.describeArrival(slot, volume, d, effect)
	if p.check(func() bool { return p.attachedElsewhere(g, record.ID) }) {
		return
	}
	options := option.Value{}
	for part := range strings.SplitSeq(record.Options, ",") {
		subKey, text, _ := strings.Cut(part, "=")
		if _, fits := o.SubKey(subKey); fits {
			options[subKey] = text
		}
	}
	maps.Copy(options, with(volume.Options, "format", ""))
	if volume.Source == spec.FromImage && p.next.Boot != nil && !g.isContainer() {
		options = with(options, "serial", p.next.Boot.Serial())
	}
	update := set(g, slot, driveLine(g.Type, slot, record.ID, options))
	if _, named := p.want.Settings["boot"]; record.Boots && !named {
		update.Set["boot"] = bootLine(slices.Insert(g.bootOrder(), 0, slot))
	}
	p.fill(slot, update, "attach %s to %s of %s", record.ID, slot, g)
}

// fill queues a write to a slot, once that slot is empty.
func (p *guestPlanner) fill(slot string, update Update, format string, args ...any) {
	if p.have.drive(slot).volume != "" {
		p.block(func() bool { return p.occupied(slot) })
		return
	}
	if p.check(func() bool { return p.pathTaken(slot) }) {
		return
	}
	offline := p.wouldCover(slot)
	if i := slices.IndexFunc(p.Changes, func(change status.Change) bool { return change.Field == slot && change.To != "" }); offline && i >= 0 {
		p.Changes[i].Effect = p.cost(option.Restart)
	}
	update.Slow = true
	p.edits = append(p.edits, edit{rank: rankAttach, key: slot, step: stepf(update, format, args...), unprotected: p.have.isContainer(), offline: offline})
}

// pathTaken refuses to mount over a mount point that the document does not name.
func (p *guestPlanner) pathTaken(slot string) bool {
	path := strings.TrimSuffix(p.want.Volumes[slot].Options["mp"], "/")
	return path != "" && slices.ContainsFunc(sortedKeys(p.have.Config), func(key string) bool {
		_, named := p.want.Volumes[key]
		d := p.have.drive(key)
		return !named && !p.isLeaving(d) && !p.have.Mark.Managed.Has(key) && strings.TrimSuffix(d.value["mp"], "/") == path &&
			p.refuse("config."+slot+".mp", status.VolumeConflict, "describe that volume, as "+key+"; or detach it, or use another path",
				"%s has %s at %s already, and %s would hide it", key, d.volume, path, slot)
	})
}

// wouldCover reports whether a new mount point would hide one that is mounted at
// or below its path.
func (p *guestPlanner) wouldCover(slot string) bool {
	path := strings.TrimSuffix(p.want.Volumes[slot].Options["mp"], "/")
	return path != "" && slices.ContainsFunc(sortedKeys(p.have.Config), func(key string) bool {
		return strings.HasPrefix(p.have.inForce(key).value["mp"]+"/", path+"/")
	})
}

// occupied waits when a slot holds a volume that is not ours to take out.
// Anything else in it is on its way out already.
func (p *guestPlanner) occupied(slot string) bool {
	d := p.have.drive(slot)
	return d.isDisk() && !p.isLeaving(d) &&
		p.wait(status.VolumeConflict, "detach it in Proxmox, or use another slot", "%s holds %s, which the document does not mean", slot, d.volume)
}

func (p *guestPlanner) warnOfBackup(slot string, volume spec.Volume) {
	if _, named := volume.Options["backup"]; volume.Source == spec.Own && strings.HasPrefix(slot, "mp") && !named {
		p.notef("%s is left out of backups, as Proxmox does by default; add backup: true to include it", slot)
	}
}

// hasQuota refuses what Proxmox accepts, and then fails every start for. It takes
// what unprivileged is where the document does not say.
func (p *guestPlanner) hasQuota(unprivileged string) bool {
	if cmp.Or(p.want.Settings["unprivileged"][option.Scalar], unprivileged) != "1" {
		return false
	}
	return slices.ContainsFunc(sortedKeys(p.want.Volumes), func(slot string) bool {
		return p.want.Volumes[slot].Options["quota"] == "1" &&
			p.refuse("config."+slot+".quota", status.Unsupported, "leave quota out", "an unprivileged container cannot have quotas")
	})
}

// warnOfOwners is for a container that is to map its users to other ids.
func (p *guestPlanner) warnOfOwners() {
	want, named := p.want.Settings["unprivileged"]
	hasData := slices.ContainsFunc(p.next.Volumes, func(record mark.Volume) bool { return record.Name != bootRecord })
	if named && hasData && (want[option.Scalar] == "1") != (p.have.Config["unprivileged"] == "1") {
		p.notef("changing unprivileged does not change the owners of the files on its mount points; shift them by 100000 yourself")
	}
}

func describeVolume(volume spec.Volume) string {
	size := "a volume"
	if volume.Size != 0 {
		size = volume.Size.String()
	}
	switch volume.Source {
	case spec.FromImage:
		return fmt.Sprintf("%s on %s, from image %s", size, volume.Storage, volume.Image)
	case spec.FromDisk:
		return "disk " + volume.Disk
	case spec.CDROM:
		return "CD-ROM " + cmp.Or(volume.Image, volume.ID)
	case spec.CloudInit:
		return "a cloud-init drive on " + volume.Storage
	case spec.Existing:
		return volume.ID
	default:
		return size + " on " + volume.Storage
	}
}
