package diff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// What a plan says beside its changes.

func describeVolume(v spec.Volume) string {
	size := "a volume"
	if v.Size != 0 {
		size = v.Size.String()
	}
	switch v.Source {
	case spec.FromImage:
		if v.Linked != nil && *v.Linked {
			size += " linked"
		}
		return fmt.Sprintf("%s on %s, from image %s", size, v.Storage, v.Image)
	case spec.FromDisk:
		return "disk " + v.Disk
	case spec.CDROM:
		return "CD-ROM " + cmp.Or(v.Image, v.ID)
	case spec.CloudInit:
		return "a cloud-init drive on " + v.Storage
	case spec.Existing:
		return v.ID
	default:
		return size + " on " + v.Storage
	}
}

// warnOfOvercommit is for a volume that its storage could not hold if it were filled.
func (p *builder) warnOfOvercommit(slot, node string, v spec.Volume) {
	if storage, _ := p.Cluster.Storage(node, v.Storage); v.Size > storage.Free && storage.Reserves(v.Size) <= storage.Free && storage.Available {
		p.notef("%s is larger than the free space on %s; a thin storage that fills up stops every guest on it", slot, v.Storage)
	}
}

func (p *builder) warnOfMemory(node string) {
	if note := preflight.MemoryNote(&p.Context, node); note != "" {
		p.notef("%s", note)
	}
}

// warnOfCloudInit says what cloud-init makes of the batch on a disk that has booted.
func (p *builder) warnOfCloudInit() {
	g := p.Have
	if p.IsCreating() || p.IsUntried() || !slices.ContainsFunc(g.Drives(), cluster.Drive.IsCloudInit) {
		return
	}
	if keys := p.batchKeys(p.changesInstance); len(keys) > 0 {
		p.notef("after the change of %s, cloud-init starts over at the next start: it runs its first-boot commands again and, unless a volume has mp, makes new SSH host keys", strings.Join(keys, ", "))
	} else if p.batch.Set["cicustom"] != "" && p.Want.Snippets["vendor"] != "" && !p.Remounts() {
		p.notef("most of a new vendor snippet runs only on a new boot disk: %s", p.Command("rebuild"))
	}
}

// warnOfOwners is for a container that is to map its users to other ids.
func (p *builder) warnOfOwners() {
	want, named := p.Want.Settings["unprivileged"]
	hasData := slices.ContainsFunc(p.Next.Volumes, func(record mark.Volume) bool { return record.Name != mark.BootRecord })
	if named && hasData && (want[option.Scalar] == "1") != (p.Have.Config["unprivileged"] == "1") {
		p.notef("changing unprivileged does not change the owners of the files on its mount points; shift them by 100000 yourself")
	}
}

// warnOfSharing points out a volume that someone has attached to two guests.
func (p *builder) warnOfSharing() {
	for _, record := range p.Next.Volumes {
		if user := volume.Attacher(&p.Context, p.Have, record.ID); user != nil && p.Have.InForce(record.Slot).Volume == record.ID {
			p.notef("%s is attached to %s too, which ruins it unless its file system is made for that", record.ID, user.Describe())
		}
	}
}

const notKept = "%s does not hold what was kept of an earlier volume %q; for that, "

func (p *builder) noteKept(slot, name, disk, id string) {
	if o, _ := option.For(option.VM).Lookup(slot); o.Role == option.Firmware { // It takes no Disk.
		p.notef(notKept+"run pvectl release disk %s, and write {volume: %s} there", slot, name, disk, id)
	} else {
		p.notef(notKept+"write {disk: %s} there", slot, name, disk)
	}
}

// warnOfKept points out idle data that a delete kept under an own volume's name.
func (p *builder) warnOfKept(slot string, v spec.Volume) {
	if (v.Source != spec.Own && v.Source != spec.FromImage) || (len(p.Set.Disks) == 0 && len(p.Holders) == 0) {
		return
	}
	name := cmp.Or(v.Name, slot)
	const gaps = 8 // Deleting a Disk leaves one among the names.
	for n, missing := 1, 0; p.Ref.Kind == spec.KindVM && missing <= gaps; n++ {
		disk := p.KeptDiskName(name, n)
		if holder := p.HolderOf(disk); holder == nil {
			missing++
		} else if held := holder.Mark.Held; held.Source != "" && held.Volume != "" && p.OtherUser(held.Volume, holder) == nil {
			p.noteKept(slot, name, disk, held.Volume)
		}
	}
	for _, holder := range p.Holders {
		for _, d := range volume.DetachedByMark(holder) {
			switch {
			case d.Name != name || p.OtherUser(d.Volume, holder) != nil:
			case slot == cluster.RootSlot:
				p.notef(notKept+"write {volume: %s, mp: PATH} in a mount point", slot, name, d.Volume)
			default:
				p.notef(notKept+"write {volume: %s, mp: %s} there", slot, name, d.Volume, v.Options["mp"])
			}
		}
	}
}
