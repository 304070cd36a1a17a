package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// Which guest a document means, and what to do when there is none.

func (p *guestPlanner) findGuests() {
	for _, g := range p.Cluster.Marked(p.Ref) {
		switch g.Mark.Role {
		case mark.RoleGuest:
			if p.have == nil || g.VMID == cmp.Or(p.want.VMID, p.Known.VMID) {
				p.have = g
			}
		case mark.RoleStaging:
			p.stagings = append(p.stagings, g)
		case mark.RoleParking:
			p.parking = g
		case mark.RoleHolder:
			p.holders = append(p.holders, g)
		}
	}
}

// twins waits when it is not clear which guest the document means.
func (p *guestPlanner) twins() bool {
	if p.want.VMID != 0 && p.want.VMID != p.have.VMID && !p.Intent.Request.Leaves() {
		return p.refuse("vmid", status.Unsupported, fmt.Sprintf("set vmid to %d, or use another name", p.have.VMID),
			"%s is %s, and a guest cannot change its vmid", p.Ref, p.have)
	}
	for _, g := range p.Cluster.Marked(p.Ref) {
		if g.hasRole(mark.RoleGuest) && g != p.have && p.have.VMID != cmp.Or(p.want.VMID, p.Known.VMID) {
			return p.wait(status.NotOurs, "set vmid in the document to the one that it means", "both %s and %s bear its mark", p.have, g)
		}
	}
	return false
}

// remember keeps what must still be known should the guest or its mark go.
func (p *guestPlanner) remember() {
	p.Known.VMID, p.Known.Made, p.Known.UUID = p.have.VMID, true, p.have.UUID()
	p.Known.Original = p.want.BootSlot() != "" && p.have.Mark.Boot == nil
	if served := p.have.Mark.Served; served.After(p.Known.Served) {
		p.Known.Served = served // Older notes, or none, must not make a request count again.
	}
	if !p.mayAdopt() || !p.originDiffers() {
		p.Known.Adopted = p.Intent.Adopt
	}
}

func (p *planner) mayAdopt() bool { return p.Intent.Adopt.After(p.Memory.Adopted) }

// absent decides for a document whose mark is on no guest.
func (p *guestPlanner) absent() bool {
	if p.asked(Release) {
		return p.release()
	}
	vmid := cmp.Or(p.want.VMID, p.Known.VMID)
	there := p.Cluster.Guest(vmid)
	switch {
	case there == nil && p.Cluster.Taken(vmid) && p.lostRace():
		p.Known.VMID = 0
	case there == nil && p.Cluster.Taken(vmid):
		return p.unread(vmid)
	case there != nil && p.mayAdopt() && (p.want.VMID != 0 || p.mayBeOurs(there)):
		return p.adopt(there)
	case there != nil && p.mayBeOurs(there):
		return p.markLost(there, "if it is the same guest, apply its document with --adopt; if not, "+p.command("release"))
	case p.asked(Delete):
		return p.delete()
	case there != nil && (there.Config["lock"] == "create" || there.Config["lock"] == "clone"):
		// A guest that is still being made shows nothing but its lock.
		return p.locked(there)
	case there != nil && p.want.VMID != 0:
		return p.notOurs("vmid", there)
	case there != nil:
		p.Known.VMID = 0 // Someone took the vmid that we had chosen.
	}
	return p.hidden() || p.namesake() || p.gone() || p.create()
}

// lostRace reports whether Proxmox said that the vmid we chose is someone else's.
func (p *guestPlanner) lostRace() bool {
	for _, attempt := range p.Attempts {
		if attempt.Taken == p.Known.VMID && p.want.VMID == 0 && !p.Known.Made {
			return true
		}
	}
	return false
}

func (p *planner) unread(vmid int) bool {
	p.wakeAt(p.Now.Add(lookAgain))
	return p.wait(status.Unreachable, "check its node, and that the token has VM.Audit on it", "guest %d exists, but its config cannot be read", vmid)
}

// hidden waits while a guest that we could not read might be this one.
func (p *planner) hidden() bool {
	node := p.Cluster.Hiding(p.Ref)
	return node != "" && p.wait(status.Unreachable, "bring the node back", "it may exist already on %s, whose guests have not been read", node)
}

func (p *guestPlanner) mayBeOurs(g *Guest) bool {
	return p.Known.Made && g.VMID == p.Known.VMID && g.Type == p.want.Type() && g.Mark == nil &&
		(g.UUID() == p.Known.UUID || g.Config["lock"] != "" || g.Foreign != nil)
}

func (p *guestPlanner) markLost(g *Guest, next string) bool {
	if errors.Is(g.Foreign, mark.ErrNewer) {
		next = "run the newer release again"
	}
	cause := cmp.Or(g.Foreign, errors.New("our block is gone from its notes"))
	return p.locked(g) || p.wait(status.MarkLost, next, "%s is left alone, since %v", g, cause)
}

func (p *guestPlanner) notOurs(field string, g *Guest) bool {
	if g.Mark != nil {
		return p.refuse(field, status.NotOurs, "choose another "+field, "%s belongs to %s", g, g.Mark.Ref())
	}
	next := "to take it over, apply with --adopt; else choose another " + field
	if field == "name" {
		next += ", or give a vmid"
	}
	return p.refuse(field, status.NotOurs, next, "%s (%q) on %s exists already, and we do not manage it", g, g.Name(), g.Node)
}

// namesake stops us from making a second guest where the first lost its mark, or
// was restored under another vmid. It is also how a guest is adopted by name.
func (p *guestPlanner) namesake() bool {
	if p.want.VMID != 0 {
		return false
	}
	namesakes := slices.DeleteFunc(slices.Clone(p.Cluster.Named(p.hostname())), func(g *Guest) bool {
		return g.Mark != nil || g.Type != p.want.Type() || errors.Is(g.Foreign, ErrOtherInstallation)
	})
	switch {
	case len(namesakes) == 0:
		return false
	case !p.mayAdopt():
		return p.notOurs("name", namesakes[0])
	case len(namesakes) > 1:
		return p.refuse("vmid", status.NotOurs, "give the vmid of the one to adopt", "both %s and %s are named %s", namesakes[0], namesakes[1], p.hostname())
	}
	return p.adopt(namesakes[0])
}

// gone waits rather than give a destroyed guest blank volumes for its data.
func (p *guestPlanner) gone() bool {
	if !p.Known.Made || (p.asked(Recreate) && p.Intent.Request.Blank) {
		return false
	}
	lost := p.Known.Original || (p.boot.slot != "" && !p.follows()) || p.want.Create.Clone != 0 || p.want.Create.Restore != ""
	for slot, volume := range p.want.Volumes {
		lost = lost || (volume.Source == spec.Own && slot != efiSlot)
	}
	for _, v := range p.Known.Volumes { // The detached ones too.
		lost = lost || (v.ID != "" && v.Name != bootRecord && v.Name != efiSlot)
	}
	return lost && p.wait(status.GuestGone, "restore it from a backup, or make it anew with blank volumes: "+p.command("rebuild")+" --recreate",
		"someone destroyed the guest, and its own volumes went with it")
}

// adopt writes the mark, and nothing else.
func (p *guestPlanner) adopt(g *Guest) bool {
	switch {
	case g.Type != p.want.Type():
		return p.refuse("kind", status.NotOurs, "correct kind or vmid", "the document is a %s, but the guest is %s", p.Ref.Kind, g)
	case g.Mark != nil:
		return p.notOurs("vmid", g)
	case errors.Is(g.Foreign, ErrOtherInstallation), errors.Is(g.Foreign, mark.ErrNewer):
		return p.refuse("vmid", status.NotOurs, "release it there first", "%s cannot be adopted: %v", g, g.Foreign)
	}
	p.Adopts, p.why = true, "adoption"
	marked := *g
	marked.Mark = p.newMark(mark.RoleGuest, g.VMID)
	marked.Mark.Home = p.want.Node
	p.have = &marked
	p.compare()

	if pending := g.pendingKeys(); len(pending) > 0 {
		return p.wait(status.PendingChanges, "restart the guest, or revert them in Proxmox",
			"%s is not adopted while changes of %s are pending", g, strings.Join(pending, ", "))
	}
	if len(p.Refusals) > 0 {
		return p.blocked()
	}
	return p.writeMark(g, p.next, "adopt %s", g)
}
