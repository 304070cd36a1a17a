package plan

import (
	"strings"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
)

// A container's root has no serial. It is the one that we made for as long as it
// has the id in the notes, or one that a step of ours gave it.

// KnownRoot is what the notes cannot say of a container's root, or of a VM's boot disk.
type KnownRoot struct {
	// Doubted is the origin whose root was once found replaced. A migration or a
	// restore may give another volume that id, so no later id ends the doubt.
	Doubted string `json:"doubted,omitempty"`
	// Move is stored before a step that may change the id, and lasts until the notes have the new one.
	Move RootMove `json:"move,omitzero"`
}

// RootMove takes the root with the id From to a node and a storage. To is the id first seen there.
type RootMove struct {
	From    string `json:"from"`
	Node    string `json:"node"`
	Storage string `json:"storage"`
	To      string `json:"to,omitempty"`
}

func originKey(origin *mark.Origin) string {
	return origin.Serial() + " " + origin.Since.UTC().Format(time.RFC3339Nano)
}

// asBase is how Proxmox renames the volumes of a template.
var asBase = strings.NewReplacer(":vm-", ":base-", "/vm-", "/base-", ":subvol-", ":basevol-", "/subvol-", "/basevol-")

func (p *guestPlanner) rootDiffers(origin *mark.Origin, root drive) bool {
	if p.Memory.Root.Doubted == originKey(origin) {
		return true
	}
	same := origin.Volume == "" || root.volume == origin.Volume || (p.have.isTemplate() && root.volume == asBase.Replace(origin.Volume))
	return !same && !p.movedByUs(origin, root)
}

func (p *guestPlanner) movedByUs(origin *mark.Origin, root drive) bool {
	move := p.Memory.Root.Move
	_, stayed := p.have.find(move.From) // Our move frees the source, and a rollback only detaches it.
	return move.From == origin.Volume && move.Node == p.have.Node && move.Storage == root.storage() &&
		(move.To == "" || move.To == root.volume) && (!stayed || origin.Node != p.have.Node)
}

// rememberRoot comes once the step is chosen, and so is stored before that is taken.
func (p *guestPlanner) rememberRoot() {
	g := p.have
	if g == nil || g.Mark.Boot == nil || !p.isWhole() {
		return
	}
	origin, root, known := g.Mark.Boot, g.inForce(rootSlot), &p.Known.Root
	if op := g.Mark.Operation; (op != nil && op.Slot != "") || root.isStub() {
		return
	}
	switch {
	case !g.isContainer() && g.hasEarlierBootDisk():
		known.Doubted = originKey(origin)
	case !root.isDisk():
	case p.rootDiffers(origin, root):
		*known = KnownRoot{Doubted: originKey(origin)}
	case root.volume == origin.Volume:
		known.Move = moveOf(p.Step, root.volume)
	case p.movedByUs(origin, root):
		known.Move.To = root.volume
	}
}

// moveOf returns what a step does to a root, or the zero RootMove.
func moveOf(step *Step, root string) RootMove {
	if step == nil {
		return RootMove{}
	}
	switch action := step.Action.(type) {
	case Move:
		if action.Slot == rootSlot {
			return RootMove{From: root, Node: action.Guest.Node, Storage: action.Storage}
		}
	case Migrate:
		return RootMove{From: root, Node: action.Node, Storage: option.StorageOf(root)}
	}
	return RootMove{}
}
