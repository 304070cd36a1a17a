package plan

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// Where the data of a guest goes that is deleted with --keep-data.

// keepAsDisks stores a Disk for each data volume. Each Disk then takes its
// volume, as any Disk that is made from an existing one does.
func (p *guestPlanner) keepAsDisks(data []drive) bool {
	for _, d := range data {
		if p.takerOf(d.volume) != "" {
			continue
		}
		disk := spec.Disk{Name: p.diskNameFor(d), Node: p.have.Node, Storage: d.storage(), Volume: d.volume}
		return p.do(stepf(StoreDisk{disk}, "keep %s as disk %s", d.volume, disk.Name))
	}
	p.wakeAt(p.Now.Add(lookAgain))
	name := p.takerOf(data[0].volume)
	return p.wait(status.Deleting, "pvectl describe disk "+name, "disk %s is taking over %s", name, data[0].volume)
}

// cannotKeepAsDisks finds, before the guest is stopped, what would keep a Disk from its volume.
func (p *guestPlanner) cannotKeepAsDisks(data []drive) bool {
	g := p.have
	for _, disk := range p.takers(g.owns) {
		if p.sourceInDoubt(disk.Name) {
			p.wakeAt(p.Now.Add(lookAgain))
			return p.refuse("", status.VolumeConflict, "settle that first; see: pvectl describe disk "+disk.Name,
				"disk %s is to take over a volume of %s, and it is not clear which", disk.Name, g)
		}
		if _, listed := g.find(disk.Volume); !listed {
			return p.promised(is(disk.Volume))
		}
	}
	if len(data) > 0 && g.isTemplate() {
		return p.refuse("", status.Unsupported, p.command("release"), "a template's volumes cannot become Disks")
	}
	return slices.ContainsFunc(data, func(d drive) bool { return p.cannotBecomeDisk("", g, d.volume) })
}

// describeKept says what becomes of each volume.
func (p *guestPlanner) describeKept(data []drive) {
	for _, d := range data {
		if p.have.isContainer() {
			p.notef("%s is kept; pvectl get volume lists it as %s", d.key, p.volumeName(d))
		} else {
			p.notef("%s becomes disk %s", d.key, cmp.Or(p.takerOf(d.volume), p.diskNameFor(d)))
		}
	}
}

func (p *guestPlanner) volumeName(d drive) string {
	return cmp.Or(nameIn(p.next, d), d.key)
}

// diskName returns the nth name, from 1, for Disks that are kept of a volume.
func (p *guestPlanner) diskName(volumeName string, n int) string {
	const room = 58
	name := p.Ref.Name + "-" + volumeName
	if name = strings.TrimRight(name[:min(len(name), room)], "-"); n > 1 {
		name += "-" + strconv.Itoa(n)
	}
	return name
}

// diskNameFor returns a name that no Disk has.
func (p *guestPlanner) diskNameFor(d drive) string {
	for n := 1; ; n++ {
		if name := p.diskName(p.volumeName(d), n); p.Set.Disks[name] == nil && p.holderOf(name) == nil {
			return name
		}
	}
}

// keepInHolder moves a container's data to a protected container that never
// starts. Where that cannot be done, the container itself becomes the holder.
func (p *guestPlanner) keepInHolder() bool {
	g, data := p.have, p.data()
	snapshots, known := p.snapshots(g)
	if !known {
		return true
	}
	m := p.newMark(mark.RoleHolder, 0)
	m.Held = &mark.Held{From: p.Ref, Since: p.Intent.Request.At, Names: map[string]string{}}

	holder := p.dataHolder()
	template := p.Images.Locate(supply.Need{Digest: cmp.Or(p.boot.running(p.next), p.boot.best.Digest), Node: g.Node, Use: image.UseTemplate})
	if template.Wait != nil {
		template = p.Images.Locate(supply.Need{Digest: p.boot.best.Digest, Node: g.Node, Use: image.UseTemplate})
	}
	fixed := slices.ContainsFunc(data, func(d drive) bool { return strings.HasSuffix(d.volume, ".subvol") || option.OwnerIsUnknown(d.volume) })
	if holder == nil && (p.boot.slot == "" || template.Wait != nil || len(snapshots) > 0 || fixed || g.isTemplate()) {
		m.VMID = g.VMID
		for _, d := range data {
			m.Held.Names[d.key] = p.volumeName(d)
		}
		p.notef("%s stays, stopped and protected, as the holder of its data", g)
		update := Update{On: On{g}, Set: map[string]string{"description": mark.Join(g.Notes, m), "onboot": "0", "protection": "1"}}
		return p.do(stepf(update, "make %s the holder of its own data", g))
	}
	if holder == nil {
		params := map[string]string{"unprivileged": cmp.Or(g.Config["unprivileged"], "0"), "protection": "1"}
		p.addBootDisk(params, rootSlot, nil, template.Location, nil)
		m.Held.StubRoot = true
		return p.createHelper(m, g.Node, params, p.want.Volumes[rootSlot].Storage, "make")
	}

	// A handover begins with a detach, so this goes on with the volume that was begun.
	d, key := data[max(0, slices.IndexFunc(data, drive.isUnused))], holder.freeUnused()
	held, name := *holder.Mark.Held, p.volumeName(d)
	if held.Source == d.volume && held.Key == key {
		name = cmp.Or(held.Names[key], name) // A volume that is known by its slot has left that by now.
	}
	if held.Names[key] != name || held.Source != d.volume || held.Key != key {
		held.Source, held.Key = d.volume, key
		held.Names = with(held.Names, key, name)
		held.Sizes = map[string]int64{}
		maps.Copy(held.Sizes, holder.Mark.Held.Sizes)
		held.Sizes[key] = int64(g.sizeOf(d))
		return p.writeHeld(holder, held, "record that %s of %s is %s", key, holder, name)
	}
	return p.handOver(g, d, holder, key)
}

// dataHolder returns the holder that this delete made.
func (p *guestPlanner) dataHolder() *Guest {
	for _, g := range p.holders {
		if g.Node == p.have.Node && g.Mark.Held.Since.Equal(p.Intent.Request.At) {
			return g
		}
	}
	return nil
}

const notKept = "%s does not hold the data that was kept of an earlier %s; for that, "

func (p *guestPlanner) noteKept(slot, name, disk, id string) {
	if o, _ := option.For(option.VM).Lookup(slot); o.Role == option.Firmware { // It takes no Disk.
		p.notef(notKept+"run pvectl release disk %s, and write {volume: %s} there", slot, name, disk, id)
	} else {
		p.notef(notKept+"write {disk: %s} there", slot, name, disk)
	}
}

// warnOfKept points out idle data that a delete kept under an own volume's name.
func (p *guestPlanner) warnOfKept(slot string, volume spec.Volume) {
	if (volume.Source != spec.Own && volume.Source != spec.FromImage) || (len(p.Set.Disks) == 0 && len(p.holders) == 0) {
		return
	}
	name := cmp.Or(volume.Name, slot)
	const gaps = 8 // Deleting a Disk leaves one among the names.
	for n, missing := 1, 0; p.Ref.Kind == spec.KindVM && missing <= gaps; n++ {
		disk := p.diskName(name, n)
		if holder := p.holderOf(disk); holder == nil {
			missing++
		} else if held := holder.Mark.Held; held.Source != "" && held.Volume != "" && p.otherUser(held.Volume, holder) == nil {
			p.noteKept(slot, name, disk, held.Volume)
		}
	}
	for _, holder := range p.holders {
		for _, d := range holder.detached() {
			switch {
			case d.Name != name || p.otherUser(d.Volume, holder) != nil:
			case slot == rootSlot:
				p.notef(notKept+"write {volume: %s, mp: PATH} in a mount point", slot, name, d.Volume)
			default:
				p.notef(notKept+"write {volume: %s, mp: %s} there", slot, name, d.Volume, volume.Options["mp"])
			}
		}
	}
}
