package volume

import (
	"slices"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
)

// Only the boot disk that the notes describe may ever be discarded. A VM's has a
// serial. A container's root is ours for as long as it has the id in the notes, or
// one that a step of ours gave it.

func (p *Tracked) describesBootDisk() bool {
	op := p.Next.Operation
	return p.Next.Boot != nil && (op == nil || op.Slot == "")
}

// followOrigin drops the origin of a boot disk that has become data.
func (p *Tracked) followOrigin() {
	if !p.describesBootDisk() {
		return
	}
	switch root := p.Have.InForce(cluster.RootSlot); {
	case p.Next.Record(mark.BootRecord) == nil || p.Boot.Slot == "":
		p.Next.Boot = nil
	case !OriginDiffers(&p.Context):
		if root.IsDisk() {
			p.Next.ChangeBoot(func(origin *mark.Origin) { origin.Volume, origin.Node = root.Volume, p.Have.Node })
		}
	case p.MayAdopt() || p.AskedToRebuild():
		p.Next.Boot = nil
	}
}

func (p *Tracked) originMismatch() *step.Outcome {
	if !p.describesBootDisk() || !OriginDiffers(&p.Context) {
		return nil
	}
	next := "to keep it as data, which no new image replaces, apply its document with --adopt; for a new one, with this one kept: " + p.Command("rebuild")
	if p.Have.IsContainer() {
		return step.Wait(status.OriginMismatch, next, "the root has had another id than the one made from %s, as after a restore, a move by hand or a rollback to a snapshot", p.Next.Boot.File)
	}
	return step.Wait(status.OriginMismatch, next, "the boot disk is not the one made from %s, as after a rollback to a snapshot", p.Next.Boot.File)
}

// OriginDiffers reports whether the guest has another boot disk than its notes describe.
func OriginDiffers(c *guest.Context) bool {
	g, origin, record := c.Have, c.Have.Mark.Boot, c.Have.Mark.Record(mark.BootRecord)
	if origin == nil || record == nil {
		return false
	}
	switch d := g.InForce(record.Slot); {
	case !d.IsDisk():
		return false
	case g.IsContainer():
		return rootDiffers(c, origin, d)
	default:
		return !proof.HasSerialOf(d, origin) || c.Stored.Root.Replaced == originKey(origin) || hasEarlierBootDisk(g)
	}
}

// hasEarlierBootDisk reports whether a VM may boot from a disk that a snapshot has
// brought back. Its serial does not tell if both were made from one file.
func hasEarlierBootDisk(g *cluster.Guest) bool {
	ours := g.Mark.Record(mark.BootRecord)
	if ours == nil {
		return false
	}
	present := g.InForce(ours.Slot).Volume
	displaced, _ := g.Find(ours.ID)
	return present != "" && present != ours.ID && slices.ContainsFunc(g.Mark.Volumes, func(record mark.Volume) bool {
		return mark.IsPrevious(record.Name) && (record.ID == present || displaced.IsUnused())
	})
}

func originKey(origin *mark.Origin) string {
	return origin.Serial() + " " + origin.Since.UTC().Format(time.RFC3339Nano)
}

// asBase is how Proxmox renames the volumes of a template.
var asBase = strings.NewReplacer(":vm-", ":base-", "/vm-", "/base-", ":subvol-", ":basevol-", "/subvol-", "/basevol-")

func rootDiffers(c *guest.Context, origin *mark.Origin, root cluster.Drive) bool {
	if c.Stored.Root.Replaced == originKey(origin) {
		return true
	}
	same := origin.Volume == "" || root.Volume == origin.Volume || (c.Have.IsTemplate() && root.Volume == asBase.Replace(origin.Volume))
	return !same && !movedByUs(c, origin, root)
}

func movedByUs(c *guest.Context, origin *mark.Origin, root cluster.Drive) bool {
	move := c.Stored.Root.Move
	stayed := c.Have.Has(move.From) // Our move frees the source, and a rollback only detaches it.
	return move.From == origin.Volume && move.Node == c.Have.Node && move.Storage == root.Storage() &&
		(move.To == "" || move.To == root.Volume) && (!stayed || origin.Node != c.Have.Node)
}

// RememberRoot returns what to store of a container's root before a step, which may be nil.
func RememberRoot(c *guest.Context, next *step.Step) stored.Root {
	g, state := c.Have, c.State.Root
	if g == nil || g.Mark.Boot == nil || !c.IsWhole() {
		return state
	}
	switch origin, root, op := g.Mark.Boot, g.InForce(cluster.RootSlot), g.Mark.Operation; {
	case (op != nil && op.Slot != "") || root.IsPlaceholder():
	case !g.IsContainer() && hasEarlierBootDisk(g):
		state.Replaced = originKey(origin)
	case !root.IsDisk():
	case rootDiffers(c, origin, root):
		state = stored.Root{Replaced: originKey(origin)}
	case root.Volume == origin.Volume:
		state.Move = moveOf(next, root.Volume)
	case movedByUs(c, origin, root):
		state.Move.To = root.Volume
	}
	return state
}

// moveOf returns what a step does to a root, or the zero RootMove.
func moveOf(s *step.Step, root string) stored.RootMove {
	if s == nil {
		return stored.RootMove{}
	}
	switch action := s.Action.(type) {
	case step.Move:
		if action.Slot == cluster.RootSlot {
			return stored.RootMove{From: root, Node: action.Guest.Node, Storage: action.Storage}
		}
	case step.Migrate:
		return stored.RootMove{From: root, Node: action.Node, Storage: option.StorageOf(root)}
	}
	return stored.RootMove{}
}
