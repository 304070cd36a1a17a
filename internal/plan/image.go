package plan

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// bootImage is the Image that a guest follows: that of its boot disk, or else
// that of its first CD drive with one.
type bootImage struct {
	name string
	// slot is the boot disk's, and medium the CD drive's. At most one is set.
	slot, medium string
	choice       supply.Choice
	// newest is what the Image resolves to, and best the newest that is not blocked.
	newest, best supply.Candidate
	// newMedium is the change of ISO that a restart is to make.
	newMedium *mark.Operation
}

func (b bootImage) origin(now time.Time) *mark.Origin {
	return &mark.Origin{Image: b.name, File: b.best.File, Digest: b.best.Digest, Since: now}
}

// running returns the digest that a guest runs, or "".
func (b bootImage) running(m *mark.Mark) image.Digest {
	if m.Boot != nil {
		return m.Boot.Digest
	}
	return m.Media[b.medium].Digest
}

// tainted reports whether the boot disk was copied from a file that changed meanwhile.
func (b bootImage) tainted(m *mark.Mark) bool {
	return b.slot != "" && m.Boot != nil && m.Boot.Digest == ""
}

func isTainted(boot mark.Boot) bool { return boot.Origin != nil && boot.Origin.Digest == "" }

func (p *guestPlanner) chooseImage() {
	b := &p.boot
	if b.slot = p.want.BootSlot(); b.slot == "" {
		for _, slot := range sortedKeys(p.want.Volumes) {
			if p.want.Volumes[slot].Image != "" {
				b.medium = slot
				break
			}
		}
	}
	if b.name = p.want.Volumes[b.slot+b.medium].Image; b.name == "" {
		return
	}
	b.choice = p.Images.Choose(b.name)
	b.newest = b.choice.Candidate
	b.best, _ = b.choice.Fallback(func(digest image.Digest) bool { return p.isBlocked(b.name, digest) })
	p.Image = b.name
	p.Follows = b.medium != "" || (p.follows() && (p.have == nil || p.have.Mark.Boot != nil) && p.want.State != spec.Template)
}

func (p *guestPlanner) follows() bool {
	return p.want.OnNewImage == spec.Replace || p.want.OnNewImage == spec.Recreate
}

func (p *guestPlanner) isBlocked(name string, digest image.Digest) bool {
	if p.Images.HaltedBy(name, digest) != "" {
		return true
	}
	return p.have != nil && slices.ContainsFunc(p.have.Mark.Blocked, func(block mark.Block) bool {
		return block.Digest == digest && !p.Intent.Retried.After(block.At) && !p.Images.Intent(name).Retried.After(block.At)
	})
}

// noImage says why an Image gives the guest nothing to use.
func (p *guestPlanner) noImage(name string, choice supply.Choice) bool {
	switch {
	case p.Set.Images[name] == nil:
		return p.wait(status.ImageMissing, "apply an Image document of that name", "there is no image %s", name)
	case choice.Wait != nil:
		return p.waitFor(*choice.Wait)
	}
	return p.halted(name, choice.Candidate)
}

// ByRequest stands for the guest in a halt that someone asked for.
const ByRequest = "request"

// HaltCause says what happened to a file, given the guest that halted it.
func HaltCause(guest string) string {
	switch guest {
	case "":
		return "was rolled back"
	case ByRequest:
		return "was aborted or rolled back on request"
	}
	return "was rolled back on " + guest
}

func (p *guestPlanner) halted(name string, blocked supply.Candidate) bool {
	cause := HaltCause(p.Images.HaltedBy(name, blocked.Digest))
	return p.wait(status.RolloutHalted, "add a newer image, or: pvectl retry image "+name, "%s is blocked, since it %s", blocked.File, cause)
}

// locate returns where a node has an image, or false once it has chosen to wait.
func (p *guestPlanner) locate(candidate supply.Candidate, node string, use image.Use) (supply.Location, bool) {
	if candidate.Use != "" && candidate.Use != use {
		return supply.Location{}, !p.wait(status.ImageRejected, "narrow the Image's match, or name another Image",
			"%s is %s, and the guest needs %s", candidate.File, candidate.Use.Noun(), use.Noun())
	}
	need := supply.Need{Digest: candidate.Digest, Node: node, Use: use}
	delivery := p.Images.Locate(need)
	if delivery.Wait != nil {
		p.Needs = append(p.Needs, need)
		p.wakeAt(p.Now.Add(lookAgain))
		return supply.Location{}, !p.waitFor(*delivery.Wait)
	}
	return delivery.Location, true
}

// bootFile returns the file to make a boot disk from, or false once it has
// chosen to wait.
func (p *guestPlanner) bootFile(node string) (supply.Location, bool) {
	b := p.boot
	if b.best.Digest == "" {
		return supply.Location{}, !p.noImage(b.name, b.choice)
	}
	use := image.UseDisk
	if p.want.Type() == option.Container {
		use = image.UseTemplate
	}
	file, ready := p.locate(b.best, node, use)
	volume := p.want.Volumes[b.slot]
	needs := option.Size(file.VirtualSize)
	if ready && volume.Size != 0 && needs > volume.Size {
		return file, !p.wait(status.SizeMismatch, "set size to "+needs.String()+" or more", "%s is %s, and %s needs %s", b.slot, volume.Size, b.best.File, needs)
	}
	return file, ready && !p.unusable(p.want.Type(), node, volume.Storage, cmp.Or(volume.Size, needs))
}

// checkOrigin makes sure that the boot disk is the one that the notes describe,
// since only that one may ever be discarded.
func (p *guestPlanner) checkOrigin() {
	origin, record := p.next.Boot, p.record(bootRecord)
	if op := p.next.Operation; origin == nil || (op != nil && op.Slot != "") {
		return
	}
	if record == nil || p.boot.slot == "" {
		p.next.Boot = nil // The document has made it a data volume.
		return
	}
	switch {
	case !p.originDiffers():
		if root := p.have.inForce(rootSlot); root.isDisk() {
			followed := *origin
			followed.Volume, followed.Node = root.volume, p.have.Node
			p.next.Boot = &followed
		}
	case p.mayAdopt() || p.asked(Rebuild, Recreate):
		p.next.Boot = nil
	default:
		p.block(func() bool {
			next := "to keep it as data, which no new image replaces, apply its document with --adopt; for a new one, with this one kept: " + p.command("rebuild")
			if p.have.isContainer() {
				return p.wait(status.OriginMismatch, next, "the root has had another id than the one made from %s, as after a restore, a move by hand or a rollback to a snapshot", origin.File)
			}
			return p.wait(status.OriginMismatch, next, "the boot disk is not the one made from %s, as after a rollback to a snapshot", origin.File)
		})
	}
}

func (p *guestPlanner) originDiffers() bool {
	g, origin := p.have, p.have.Mark.Boot
	record := findRecord(g.Mark, func(record mark.Volume) bool { return record.Name == bootRecord })
	if origin == nil || record == nil {
		return false
	}
	d := g.inForce(record.Slot)
	switch {
	case !d.isDisk():
		return false
	case g.isContainer():
		return p.rootDiffers(origin, d)
	}
	return !hasSerialOf(d, origin) || p.Memory.Root.Doubted == originKey(origin) || g.hasEarlierBootDisk()
}

// hasEarlierBootDisk reports whether a VM may boot from a disk that a snapshot has
// brought back. Its serial does not tell if both were made from one file.
func (g *Guest) hasEarlierBootDisk() bool {
	ours := findRecord(g.Mark, func(record mark.Volume) bool { return record.Name == bootRecord })
	if ours == nil {
		return false
	}
	present := g.inForce(ours.Slot).volume
	displaced, _ := g.find(ours.ID)
	return present != "" && present != ours.ID && slices.ContainsFunc(g.Mark.Volumes, func(record mark.Volume) bool {
		return strings.HasPrefix(record.Name, previousPrefix) && (record.ID == present || displaced.isUnused())
	})
}

// imageSerial matches the serial of any boot disk that we made.
var imageSerial = regexp.MustCompile(`^[0-9a-f]{20}$`)

// hasSerialOf allows for a disk whose file changed during the copy: the notes
// have lost the digest that its serial came from.
func hasSerialOf(d drive, origin *mark.Origin) bool {
	if origin.Digest == "" {
		return imageSerial.MatchString(d.value["serial"])
	}
	return d.value["serial"] == origin.Serial()
}

// compareImage only describes: rebuild takes the steps.
func (p *guestPlanner) compareImage() {
	b, origin := p.boot, p.next.Boot
	switch {
	case b.slot == "":
	case origin == nil:
		if !p.asked(Rebuild, Recreate) {
			p.notef("its boot disk is not on record as made from image %s, so it counts as data and stays until: %s", b.name, p.command("rebuild"))
		}
	case p.wouldDowngrade(origin):
		p.Follows = false
		p.notef("it stays on %s, which is newer than any file that the agents report", origin.File)
	case b.newest.Digest != "" && b.newest.Digest != origin.Digest:
		p.Outdated = true
		if p.isDue() {
			p.change(b.slot, origin.File, b.best.File, p.rebuildEffect(), "a new boot disk; data volumes are kept")
		}
	}
}

// wouldDowngrade guards against a deleted file or a silent node when the
// catalog, having lost its store, no longer knows that there was a newer one.
func (p *guestPlanner) wouldDowngrade(origin *mark.Origin) bool {
	b, doc := p.boot, p.Set.Images[p.boot.name]
	if doc == nil || doc.PinFile != "" || doc.PinDigest != "" || doc.Order == spec.OrderArrival || origin.Image != b.name || b.newest.Digest == "" {
		return false
	}
	reported := slices.ContainsFunc(b.choice.Candidates, func(c supply.Candidate) bool { return c.Digest == origin.Digest })
	return image.Matches(doc.Match, origin.File) && !reported && image.VersionOf(b.newest.File).Compare(image.VersionOf(origin.File)) < 0
}

// isDue reports whether the guest is to get the newest image without being asked.
func (p *guestPlanner) isDue() bool {
	b := p.boot
	return b.slot != "" && p.Outdated && p.Follows && b.best.Digest == b.newest.Digest && !p.have.isTemplate()
}

func (p *guestPlanner) rebuildEffect() status.Effect {
	if p.want.OnNewImage == spec.Recreate {
		return status.Recreate
	}
	return status.Rebuild
}

func (p *guestPlanner) updateCommand() string {
	const blocked = "that image is blocked; to allow it again: "
	switch digest := p.boot.newest.Digest; {
	case p.Images.HaltedBy(p.boot.name, digest) != "":
		return blocked + "pvectl retry image " + p.boot.name
	case p.isBlocked(p.boot.name, digest):
		return blocked + p.command("retry")
	}
	return p.command("rebuild")
}
