package guest

import (
	"cmp"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// BootImage is the Image that a guest follows: that of its boot disk, or else
// that of its first CD drive with one.
type BootImage struct {
	Name string
	// Slot is the boot disk's, and Medium the CD drive's. At most one is set.
	Slot, Medium string
	Choice       supply.Choice
	// Newest is what the Image resolves to, and Best the newest that is not blocked.
	Newest, Best supply.Candidate
	// Follows is true when a new image is put in place without being asked for.
	Follows bool
}

// Origin is that of a boot disk that is made now.
func (b BootImage) Origin(now time.Time) *mark.Origin {
	return &mark.Origin{Image: b.Name, File: b.Best.File, Digest: b.Best.Digest, Since: now}
}

// Running returns the digest that a guest runs, or "".
func (b BootImage) Running(m *mark.Mark) image.Digest {
	if m.Boot != nil {
		return m.Boot.Digest
	}
	return m.Media[b.Medium].Digest
}

func (c *Context) chooseImage() (b BootImage) {
	if b.Slot = c.Want.BootSlot(); b.Slot == "" {
		slots := option.Keys(c.Want.Volumes)
		if i := slices.IndexFunc(slots, func(slot string) bool { return c.Want.Volumes[slot].Image != "" }); i >= 0 {
			b.Medium = slots[i]
		}
	}
	if b.Name = c.Want.Volumes[b.Slot+b.Medium].Image; b.Name == "" {
		return b
	}
	b.Choice = c.Images.Choose(b.Name)
	b.Newest = b.Choice.Candidate
	b.Best, _ = b.Choice.Fallback(func(digest image.Digest) bool { return c.IsBlocked(b.Name, digest) })
	b.Follows = b.Medium != "" || (c.OptsIn() && (c.Have == nil || c.Have.Mark.Boot != nil) && c.Want.State != spec.Template)
	return b
}

// NameOf is what a message calls a file beside the one that the guest runs. Under a moving tag they have one name.
func (c *Context) NameOf(file supply.Candidate) string {
	if c.Have == nil {
		return file.File
	}
	return mark.Boot{Origin: &mark.Origin{File: file.File, Digest: file.Digest}}.NameBeside(c.Have.Mark.Boot)
}

// IsBlocked reports whether the guest must not get a digest of an Image.
func (c *Context) IsBlocked(name string, digest image.Digest) bool {
	if c.Images.HaltedBy(name, digest) != "" {
		return true
	}
	blocks := c.Inherited
	if c.Have != nil {
		blocks = c.Have.Mark.Blocked
	}
	return slices.ContainsFunc(blocks, func(block mark.Block) bool { return block.Digest == digest && !c.retried(name).After(block.At) })
}

// fleetBlocks returns what each replica that serves has been rolled back from, so that a scale-out does not bring that back.
func (c *Context) fleetBlocks() (blocks []mark.Block) {
	if c.Have != nil || c.Want.Replica.Of == "" || c.Set.Fleets[c.Want.Fleet()] == nil {
		return nil
	}
	for _, member := range c.Set.Fleets[c.Want.Fleet()].Members {
		for _, g := range c.Cluster.Marked(member) {
			if !g.HasRole(mark.RoleGuest) || g.Mark.Spare {
				continue
			}
			if blocks == nil {
				blocks = slices.Clone(g.Mark.Blocked)
			}
			if blocks = slices.DeleteFunc(blocks, func(block mark.Block) bool { return block.Halts || !g.Mark.Blocks(block.Digest) }); len(blocks) == 0 {
				return nil
			}
		}
	}
	return blocks
}

// NoImage says why an Image gives the guest nothing to use.
func (c *Context) NoImage(name string, choice supply.Choice) *step.Outcome {
	switch {
	case c.Set.Images[name] == nil:
		return step.Wait(status.ImageMissing, "apply an Image document of that name", "there is no image %s", name)
	case choice.Wait != nil && choice.Digest == "":
		return step.WaitFor(*choice.Wait)
	}
	return c.blocked(name, choice.Candidate)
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

// Halted waits for a file that has failed on some guest of its Image.
func (c *Context) Halted(name string, file supply.Candidate) *step.Outcome {
	if c.Images.HaltedBy(name, file.Digest) == "" {
		return nil
	}
	return c.blocked(name, file)
}

func (c *Context) blocked(name string, file supply.Candidate) *step.Outcome {
	cause := HaltCause(c.Images.HaltedBy(name, file.Digest))
	return step.Wait(status.RolloutHalted, c.Set.Images[name].OtherFile()+", or: pvectl retry image "+name, "%s is blocked, since it %s", c.NameOf(file), cause)
}

// Locate returns where a node has an image.
func (c *Context) Locate(candidate supply.Candidate, node string, use image.Use) (supply.Location, *step.Outcome) {
	if candidate.Use != "" && candidate.Use != use {
		return supply.Location{}, step.Wait(status.ImageRejected, "narrow the Image's match, or name another Image",
			"%s is %s, and the guest needs %s", candidate.File, candidate.Use.Noun(), use.Noun())
	}
	need := supply.Need{Digest: candidate.Digest, Node: node, Use: use}
	delivery := c.Images.Locate(need)
	if delivery.Wait != nil {
		return supply.Location{}, step.WaitFor(*delivery.Wait).With(step.Report{Needs: []supply.Need{need}, Polls: true})
	}
	return delivery.Location, nil
}

// BootFile returns the file to make a boot disk from.
func (c *Context) BootFile(node string) (mark.Source, *step.Outcome) {
	b := c.Boot
	if b.Best.Digest == "" {
		return mark.Source{}, c.NoImage(b.Name, b.Choice)
	}
	if refusal := c.CannotRunOCI(); refusal != nil {
		return mark.Source{}, refusal
	}
	file, wait := c.Locate(b.Best, node, c.Type.ImageUse())
	volume, needs := c.Want.Volumes[b.Slot], option.Size(file.VirtualSize)
	storage, _ := c.Cluster.Storage(node, volume.Storage)
	noRoom := step.Wait(status.StorageUnusable, "free some space, or name another storage", "storage %s on %s has too little free space for the %s of %s", volume.Storage, node, needs, b.Best.File)
	return mark.Source{Volume: file.Volume, Stamp: file.Stamp, Witness: file.Witness},
		cmp.Or(wait, c.TooSmall(needs), c.Unusable(c.Want.Type(), node, volume.Storage, cmp.Or(volume.Size, needs)), noRoom.If(needs > storage.Free))
}

// TooSmall waits while the document's boot disk has less than its image needs.
func (c *Context) TooSmall(needs option.Size) *step.Outcome {
	b, size := c.Boot, c.Want.Volumes[c.Boot.Slot].Size
	return step.Wait(status.SizeMismatch, "set size to "+needs.String()+" or more", "%s is %s, and %s needs %s", b.Slot, size, b.Best.File, needs).If(size != 0 && needs > size)
}

// WouldDowngrade guards against a deleted file or a silent node when the
// catalog, having lost its store, no longer knows that there was a newer one.
func (c *Context) WouldDowngrade(origin *mark.Origin) bool {
	b, doc := c.Boot, c.Set.Images[c.Boot.Name]
	if doc == nil || doc.PinFile != "" || doc.PinDigest != "" || doc.Order == spec.OrderArrival || origin.Image != b.Name || b.Newest.Digest == "" {
		return false
	}
	reported := slices.ContainsFunc(b.Choice.Candidates, func(c supply.Candidate) bool { return c.Digest == origin.Digest })
	return !reported && image.Matches(doc.Match, origin.File) && image.VersionOf(b.Newest.File).Compare(image.VersionOf(origin.File)) < 0
}

// SoakTime is how long a guest must serve before its second check.
func (c *Context) SoakTime() time.Duration {
	if doc := c.Set.Images[c.Boot.Name]; doc != nil {
		return doc.Rollout.Soak
	}
	return 0
}

// Previous is the boot disk that a rollback would put back.
type Previous struct {
	mark.Previous
	Holder *cluster.Guest `json:"-"`
	// ID and Size are those of the volume as it is now.
	ID   string
	Size int64
	// Digest and File are empty for a disk that we did not make.
	Digest image.Digest
	File   string
	// Until is when it is freed; zero while it is data, or the disk after it has yet to pass a check.
	Until time.Time
}

// Previous returns the latest boot disk that was replaced and is still kept, or nil.
func (c *Context) Previous() (latest *Previous) {
	for _, g := range append([]*cluster.Guest{c.Have}, c.Stagings...) {
		kept, d := g.Mark.Previous, g.PreviousDrive()
		if d.Volume == "" || kept.Discarded || (g == c.Have && !d.IsUnused()) || (latest != nil && latest.Since.After(kept.Since)) {
			continue
		}
		latest = &Previous{Previous: *kept, Holder: g, ID: d.Volume, Size: int64(max(d.Size, g.BootSize(kept.Boot)))}
		if origin := kept.Origin; origin != nil {
			latest.Digest, latest.File = origin.Digest, origin.File
		}
		goes := g != c.Have || slices.ContainsFunc(g.Mark.Snapshots, func(s mark.Snapshot) bool { return s.Disk == d.Volume && !s.Kept })
		if goes && !kept.IsData() && !c.Have.Mark.Boot.LacksCheck() {
			latest.Until = kept.Since.Add(c.Want.KeepPreviousFor())
		}
	}
	return latest
}

// WayBack is Previous, if the guest can have that disk where it is now.
func (c *Context) WayBack() *Previous {
	if previous := c.Previous(); previous != nil && previous.Holder.Node == c.Have.Node && c.Boot.Slot != "" && previous.Fits(c.Have) {
		return previous
	}
	return nil
}

// YieldsToPrevious reports whether the disk that an operation replaced is freed at
// once, so that an earlier one stays the disk to go back to.
func (c *Context) YieldsToPrevious(old mark.Boot) bool {
	return old.Origin.LacksCheck() && c.Previous() != nil
}

// Fits is false for a root whose files have the owners of another unprivileged than a container has.
func (p *Previous) Fits(g *cluster.Guest) bool {
	return p.Holder.IsUnprivileged() == g.IsUnprivileged()
}
