// Package lifecycle says which guest a document means, and makes, adopts, releases and deletes it.
package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/spec"
)

// Twins waits when it is not clear which guest the document means.
func Twins(c *guest.Context) *step.Outcome {
	if c.Want.VMID != 0 && c.Want.VMID != c.Have.VMID && !c.Intent.Request.Leaves() {
		return step.Refuse("vmid", status.Unsupported, fmt.Sprintf("set vmid to %d, or use another name", c.Have.VMID),
			"%s is %s, and a guest cannot change its vmid", c.Ref, c.Have)
	}
	if c.Have.VMID == c.VMID() {
		return nil
	}
	return step.Each(c.Cluster.Marked(c.Ref), func(g *cluster.Guest) *step.Outcome {
		return step.Wait(status.NotOurs, "set vmid in the document to the one that it means", "both %s and %s bear its mark", c.Have, g).
			If(g.HasRole(mark.RoleGuest) && g != c.Have)
	})
}

// Seen returns the state with what must still be known should the guest or its mark go.
func Seen(c *guest.Context) stored.GuestState {
	s, g := c.State, c.Have
	s.VMID, s.Made, s.UUID, s.Original = g.VMID, true, g.UUID(), c.Boot.Slot != "" && g.Mark.Boot == nil
	if s.Boot, s.Open = g.Mark.Boot, nil; g.Mark.Operation != nil && !c.HasOldNotes() {
		s.Open = g.Mark
	}
	if g.Mark.Served.After(s.Served) {
		s.Served = g.Mark.Served // Older notes, or none, must not make a request count again.
	}
	if !c.MayAdopt() || !volume.OriginDiffers(c) {
		s.Adopted = c.Intent.Adopt
	}
	return s
}

// Absent decides for a document whose mark is on no guest. It returns the Diff that goes with its outcome.
func Absent(c guest.Context) (*diff.Diff, *step.Outcome) {
	vmid := c.VMID()
	there, none := c.Cluster.Guest(vmid), diff.None(c)
	switch {
	case c.Asked(stored.Release):
		return none, Leave(none)
	case there == nil && c.Cluster.Taken(vmid) && lostRace(&c):
		c.State.VMID = 0
	case there == nil && c.Cluster.Taken(vmid):
		return none, step.Unread(vmid)
	case there != nil && c.MayAdopt() && (c.Want.VMID != 0 || mayBeOurs(&c, there)):
		return adopt(c, there)
	case there != nil && mayBeOurs(&c, there):
		return none, guest.MarkLost(there, "if it is the same guest, apply its document with --adopt; if not, "+c.Command("release"))
	case c.Asked(stored.Delete):
		return none, Leave(none)
	case there != nil && (there.Config["lock"] == "create" || there.Config["lock"] == "clone"):
		return none, step.Locked(there) // A guest that is still being made shows nothing but its lock.
	case there != nil && c.Want.VMID != 0:
		return none, notOurs("vmid", there)
	case there != nil:
		c.State.VMID = 0 // Someone took the vmid that we had chosen.
	}
	none.State = c.State
	switch others := namesakes(&c); {
	case c.Hidden() != nil:
		return none, c.Hidden()
	case c.Want.Replica.Spare && !c.State.Made:
		return none, ScaledIn(&c)
	case len(others) > 0 && !c.MayAdopt():
		return none, notOurs("name", others[0])
	case len(others) > 1:
		return none, step.Refuse("vmid", status.NotOurs, "give the vmid of the one to adopt", "both %s and %s are named %s", others[0], others[1], c.Hostname())
	case len(others) == 1:
		return adopt(c, others[0])
	case lostData(&c):
		return none, step.Wait(status.GuestGone, "restore it from a backup, or make it anew with blank volumes: "+c.Command("rebuild")+" --recreate",
			"someone destroyed the guest, and its own volumes went with it")
	case c.Want.Replica.Spare:
		return none, ScaledIn(&c)
	}
	c.State.Adopted = c.Intent.Adopt // --adopt covers only a guest that existed when it was given.
	d := describeNew(c)
	return d, create(d).With(step.Report{Creates: true, Activity: status.Creating, Why: "the guest does not exist"})
}

// ScaledIn is how a spare replica stands once it does not run.
func ScaledIn(c *guest.Context) *step.Outcome {
	if c.Have == nil {
		return step.Wait(status.ScaledIn, "", "scaled in, and it has no guest")
	}
	return step.Wait(status.ScaledIn, "to free its volumes: "+c.Command("delete"), "stopped and kept, until %s has %d replicas again", c.Want.Fleet(), c.Want.Replica.Index)
}

// lostRace reports whether Proxmox said that the vmid we chose is someone else's.
func lostRace(c *guest.Context) bool {
	for _, attempt := range c.Attempts {
		if attempt.Taken == c.State.VMID && c.Want.VMID == 0 && !c.State.Made {
			return true
		}
	}
	return false
}

func mayBeOurs(c *guest.Context, g *cluster.Guest) bool {
	return c.State.Made && g.VMID == c.State.VMID && g.Type == c.Want.Type() && g.Mark == nil &&
		(g.UUID() == c.State.UUID || g.Config["lock"] != "" || g.Foreign != nil)
}

func notOurs(field string, g *cluster.Guest) *step.Outcome {
	if g.Mark != nil {
		return step.Refuse(field, status.NotOurs, "choose another "+field, "%s belongs to %s", g, g.Mark.Ref())
	}
	next := "to take it over, apply with --adopt; else choose another " + field
	if field == "name" {
		next += ", or give a vmid"
	}
	return step.Refuse(field, status.NotOurs, next, "%s (%q) on %s exists already, and we do not manage it", g, g.Name(), g.Node)
}

// namesakes stop us from making a second guest where the first lost its mark, or
// was restored under another vmid. They are also how a guest is adopted by name.
func namesakes(c *guest.Context) []*cluster.Guest {
	return slices.DeleteFunc(slices.Clone(c.Cluster.Named(c.Hostname())), func(g *cluster.Guest) bool {
		return c.Want.VMID != 0 || g.Mark != nil || g.Type != c.Want.Type() || errors.Is(g.Foreign, cluster.ErrOtherInstallation)
	})
}

// lostData reports whether making a destroyed guest again would give it blank volumes for its data.
func lostData(c *guest.Context) bool {
	if !c.State.Made || (c.Asked(stored.Recreate) && c.Intent.Request.Blank) {
		return false
	}
	lost := c.State.Original || (c.Boot.Slot != "" && !c.OptsIn()) || c.IsCopy()
	for slot, v := range c.Want.Volumes {
		lost = lost || (v.Source == spec.Own && slot != cluster.EFISlot)
	}
	for _, v := range c.State.Volumes { // The detached ones too.
		lost = lost || (v.ID != "" && mark.IsOwnData(v.Name) && v.Name != cluster.EFISlot)
	}
	return lost
}

// adopt writes the mark, and nothing else.
func adopt(c guest.Context, g *cluster.Guest) (*diff.Diff, *step.Outcome) {
	switch none := diff.None(c); {
	case g.Type != c.Want.Type():
		return none, step.Refuse("kind", status.NotOurs, "correct kind or vmid", "the document is a %s, but the guest is %s", c.Ref.Kind, g)
	case g.Mark != nil:
		return none, notOurs("vmid", g)
	case errors.Is(g.Foreign, cluster.ErrOtherInstallation), errors.Is(g.Foreign, mark.ErrNewer):
		return none, step.Refuse("vmid", status.NotOurs, "release it there first", "%s cannot be adopted: %v", g, g.Foreign)
	}
	m := c.NewMark(mark.RoleGuest, g.VMID)
	if m.Home = c.Want.Node; mayBeOurs(&c, g) && g.UUID() == c.State.UUID {
		if open := c.State.Open; open != nil {
			return diff.None(c), step.WriteMark(g, resumed(open), "put our block back in the notes of %s, to finish its %s", g, open.Operation.Type).
				With(step.Report{Adopts: true, Why: "adoption"})
		}
		m.Boot = provenOrigin(&c, g)
	}
	c.Have = new(*g)
	c.Have.Mark = m
	d := diff.Compare(c)
	o := step.WriteMark(g, d.Next, "adopt %s", g)
	if pending := g.PendingKeys(); len(pending) > 0 {
		o = step.Wait(status.PendingChanges, "restart the guest, or revert them in Proxmox", "%s is not adopted while changes of %s are pending", g, strings.Join(pending, ", "))
	} else if len(d.Refusals) > 0 {
		if o = d.Blocker; o == nil {
			o = step.WaitFor(d.Holds[0])
		}
	}
	return d, o.With(step.Report{Adopts: true, Why: "adoption"})
}

// provenOrigin returns the origin that the lost notes had, if a VM's boot disk still shows it.
// A container's root has only its id, which the restore of an older backup gives to other data.
func provenOrigin(c *guest.Context, g *cluster.Guest) *mark.Origin {
	origin, d := c.State.Boot, g.InForce(c.Boot.Slot)
	if boot, _ := c.State.Volumes.Named(mark.BootRecord); origin == nil || boot.ID != d.Volume || !proof.HasSerialOf(d, origin) {
		return nil
	}
	return origin
}

// resumed returns the notes of an operation, in which for the same reason a container's roots are data.
func resumed(open *mark.Mark) *mark.Mark {
	m := open.Clone()
	if m.Kind == spec.KindContainer {
		m.Boot, m.Operation.Old.Inferred, m.Operation.New.Inferred = nil, true, true
	}
	return m
}
