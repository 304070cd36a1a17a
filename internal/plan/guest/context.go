// Package guest ties a document to its guest, its helper guests and its Image.
package guest

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guesttype"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Context is a VM or Container document with all that belongs to it. Its methods
// only answer questions.
type Context struct {
	*input.Input
	Type guesttype.Type
	// Want has the node that the guest is to be on, and its snippets have their secrets unless LacksSecret says why not.
	Want        *spec.Guest
	LacksSecret error
	// Have is the guest that bears the document's mark, or nil.
	Have     *cluster.Guest
	Stagings []*cluster.Guest
	Parking  *cluster.Guest
	// Holders have the data that deletes of a container of this name kept.
	Holders []*cluster.Guest
	Boot    BootImage
	// Inherited are the blocks that a replica which is still to be made takes from its fleet.
	Inherited []mark.Block
	// State is Stored, and Next the guest's mark, as this plan has brought them up to
	// date so far. Next is nil until the guest is compared.
	State stored.GuestState
	Next  *mark.Mark
}

// Find returns the context of the document that in.Ref names.
func Find(in *input.Input) Context {
	c := Context{Input: in, Want: in.Set.Guests[in.Ref], State: in.Stored}
	c.Type = guesttype.Of(c.Want.Type())
	for _, g := range in.Cluster.Marked(in.Ref) {
		switch g.Mark.Role {
		case mark.RoleGuest:
			if c.Have == nil || g.VMID == c.VMID() {
				c.Have = g
			}
		case mark.RoleStaging:
			c.Stagings = append(c.Stagings, g)
		case mark.RoleParking:
			c.Parking = g
		case mark.RoleHolder:
			c.Holders = append(c.Holders, g)
		case mark.RoleBase: // It is an Image's.
		}
	}
	c.Want, c.LacksSecret = c.wanted()
	c.Inherited = c.fleetBlocks()
	c.Boot = c.chooseImage()
	// An id stays missed until the document drops it, or --adopt confirms it.
	c.State.Missed = nil
	for _, id := range in.Stored.Missed {
		if c.WantedSlot(mark.ExistingPrefix+id) != "" && !c.MayAdopt() {
			c.State.Missed = append(c.State.Missed, id)
		}
	}
	return c
}

// VMID is the one that the guest should have, or zero.
func (c *Context) VMID() int { return cmp.Or(c.Want.VMID, c.State.VMID) }

// Node is where the guest is, or where it is to be made.
func (c *Context) Node() string {
	if c.Have != nil {
		return c.Have.Node
	}
	return c.Want.Node
}

// On is the guest, as what a write changes.
func (c *Context) On() step.On { return step.On{Guest: c.Have} }

// Asked reports whether a request of one of these types is still to be served.
func (c *Context) Asked(types ...stored.RequestType) bool {
	request := c.Intent.Request
	return slices.Contains(types, request.Type) && request.At.After(c.State.Served) &&
		(c.Have == nil || request.At.After(c.Have.Mark.Served))
}

// AskedToRebuild reports whether a rebuild or a recreation is still to be served.
func (c *Context) AskedToRebuild() bool { return c.Asked(stored.Rebuild, stored.Recreate) }

// Decline ends a request that cannot be served. The API plans before it stores a
// request, so this is rare.
func (c *Context) Decline(next, format string, args ...any) *step.Outcome {
	return c.Served(step.Refuse("", status.Unsupported, next, format, args...))
}

// Served has an outcome end the request, with no write to the guest.
func (c *Context) Served(o *step.Outcome) *step.Outcome {
	at := c.Intent.Request.At
	return o.Remembering(func(s *stored.GuestState) { s.Served = at })
}

// OptsIn reports whether the document gives up its boot disk to a new image.
func (c *Context) OptsIn() bool {
	return c.Want.OnNewImage == spec.Replace || c.Want.OnNewImage == spec.Recreate
}

// KeepsReplacedDisk reports whether a boot disk is data once a rebuild has replaced it.
// A document gives it up by onNewImage or by keepPrevious.
func (c *Context) KeepsReplacedDisk() bool { return !c.OptsIn() && c.Want.KeepPrevious == nil }

// MayRun reports whether the document lets the guest run.
func (c *Context) MayRun() bool { return c.Want.State == "" || c.Want.State == spec.Running }

// IsCopy reports whether the guest's volumes come from another guest or a backup.
func (c *Context) IsCopy() bool { return c.Want.Create.Clone != 0 || c.Want.Create.Restore != "" }

// IsWhole is false while the guest's volumes are away, or not all there yet.
func (c *Context) IsWhole() bool { return c.Parking == nil && c.Have.Config["lock"] == "" }

// IsShared reports whether a volume, if there is one, keeps its id when the guest migrates.
func (c *Context) IsShared(volume string) bool { return c.Input.IsShared(c.Have.Node, volume) }

// Hostname is the name that the guest has in Proxmox.
func (c *Context) Hostname() string {
	return cmp.Or(c.Want.Settings[cluster.NameKey(c.Want.Type())][option.Scalar], c.Ref.Name)
}

// Names reports whether the document names an option.
func (c *Context) Names(key string) bool {
	_, volume := c.Want.Volumes[key]
	_, setting := c.Want.Settings[key]
	return volume || setting
}

// Setting returns an option as the document names it, or else as the guest has it.
func (c *Context) Setting(key string) option.Value {
	if value, named := c.Want.Settings[key]; named || c.Have == nil {
		return value
	}
	return c.Have.Coming(key)
}

// WantedSlot returns where the document wants a record's volume, or "".
func (c *Context) WantedSlot(name string) (first string) {
	for slot, volume := range c.Want.Volumes {
		if mark.RecordName(slot, volume) == name && (first == "" || slot < first) {
			first = slot
		}
	}
	return first
}

// Wants reports whether the document has a record's volume in a slot. An existing
// volume can be wanted in several.
func (c *Context) Wants(record mark.Volume, slot string) bool {
	volume, named := c.Want.Volumes[slot]
	return named && mark.RecordName(slot, volume) == record.Name
}

// PermitAt returns the guest's permit at a level.
func (c *Context) PermitAt(level step.Level) step.Permit {
	return step.Permit{Level: level, Image: c.Boot.Name, Group: c.Want.Group}
}

// MarkLost waits for a guest that may be ours, and does not say so.
func MarkLost(g *cluster.Guest, next string) *step.Outcome {
	if errors.Is(g.Foreign, mark.ErrNewer) {
		next = "run the newer release again"
	}
	cause := cmp.Or(g.Foreign, errors.New("our block is gone from its notes"))
	return cmp.Or(step.Locked(g), step.Wait(status.MarkLost, next, "%s is left alone, since %v", g, cause))
}

// retried returns when someone last asked for a retry of the guest or of an Image.
func (c *Context) retried(image string) time.Time {
	return stored.Latest(c.Intent.Retried, c.Images.Intent(image).Retried)
}

// Stamp returns the time for a failure or a block. No earlier retry or apply can then
// pass for an answer to it, even if the clock has been set back since.
func (c *Context) Stamp() time.Time {
	return stored.Latest(c.Now, c.Intent.Changed, c.retried(c.Boot.Name))
}

// RecordFor returns the record of the volume that the document has in a slot, or nil.
func (c *Context) RecordFor(slot string) *mark.Volume {
	if c.Next == nil {
		return nil
	}
	return c.Next.Record(mark.RecordName(slot, c.Want.Volumes[slot]))
}

// DriveFor returns the drive that holds that volume, wherever it is.
func (c *Context) DriveFor(slot string) cluster.Drive {
	record := c.RecordFor(slot)
	if record == nil {
		return cluster.Drive{}
	}
	d, _ := c.Have.Find(record.ID)
	return c.Have.Drive(d.Key)
}

// Option returns the table's row for a key.
func (c *Context) Option(key string) *option.Option {
	o, _ := option.For(c.Want.Type()).Lookup(key)
	return o
}

// IsLeaving reports whether a slot holds a volume that we put there, and that the
// document no longer wants there.
func (c *Context) IsLeaving(d cluster.Drive) bool {
	record := c.Next.RecordOf(d.Volume)
	return d.IsDisk() && d.Key != cluster.RootSlot && record != nil && record.Slot == d.Key && !record.Left && !c.Wants(*record, d.Key)
}

// CannotCheck refuses a health check that no image could pass, since each would be rolled back.
func (c *Context) CannotCheck() *step.Outcome {
	if c.Want.Type() != option.VM || c.Setting("agent")["enabled"] == "1" || (c.Have == nil && c.IsCopy()) {
		return nil
	}
	const turnOn = "write agent: true in config, and have the guest agent in the image"
	switch health := c.Want.Health; {
	case health.NeedsAgent():
		return step.Refuse("health", status.Unsupported, turnOn, "the check needs the guest agent, and the VM has none")
	case (health.TCP != nil && health.TCP.Host == "") || (health.HTTP != nil && health.HTTP.Host == ""):
		return step.Refuse("health", status.Unsupported, "give the check a host, or "+turnOn, "the check has no host, and the VM no guest agent to tell its address")
	}
	return nil
}

// Hook returns the action that runs one of the guest's hooks.
func (c *Context) Hook(name, program string, cause step.Cause) step.RunHook {
	return step.RunHook{Guest: c.Have, Hook: name, Program: program, Cause: cause}
}
