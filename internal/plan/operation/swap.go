package operation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/replication"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
)

// The stages that put another boot disk in its slot.
var (
	updateSnippets  = Stage{Name: "updateSnippets", Next: Context.updateSnippets}
	receiveBootDisk = Stage{Name: "receiveBootDisk", Next: Context.receiveBootDisk}.While(hasSlot)
	recordInbox     = Stage{Name: "recordInbox", Next: Context.recordInbox}.While(func(c Context) bool { return c.Op.New.Volume == "" })
	checkSlot       = Stage{Name: "checkSlot", Next: Context.checkSlot}.While(hasSlot)
	swapBootDisk    = Stage{Name: "swapBootDisk", Next: Context.swapBootDisk}.While(hasSlot)

	liftProtection = Stage{Name: "liftProtection", Next: func(c Context) *step.Outcome { return step.Unprotect(c.Have).If(c.Op.Protected) }}

	commit = Stage{Name: "commit", Next: func(c Context) *step.Outcome {
		if c.Op.Slot == "" {
			return c.Checked().Finish(nil)
		}
		return c.Checked().with(func(m *mark.Mark, op *mark.Operation) {
			op.Phase = mark.Commit
			c.Install(m, op.New, true)
		}).Record("record that %s runs %s", c.Have, c.Op.NewName())
	}}
)

// A replicated guest serves on until its new disk is on the other nodes, and is drained only then.
var (
	awaitReplicas = Stage{Name: "awaitReplicas", Next: func(c Context) *step.Outcome {
		o := replication.AwaitArrival(&c.Context)
		if o != nil && o.Reason == status.ReplicationFailing { // A job that fails must not keep the permit from other guests.
			return c.turnBack(status.StepFailed, o.Message)
		}
		return o
	}}
	beforeStop = Stage{Name: "beforeStop", Next: func(c Context) *step.Outcome {
		program := c.Want.Hooks.BeforeStop
		hook := step.Run(c.Hook("beforeStop", program, c.hookCause()), "run the beforeStop hook %s", program)
		return c.Once(hook).If(program != "" && (!c.Paused || c.Op.Type == mark.Rollback))
	}}
)

func isReplicated(c Context) bool { return c.Op.Replicated && c.Have.Running }

func hasSlot(c Context) bool { return c.Op.Slot != "" }

// direction returns the boot disk or medium that is to go into the slot, and the one that leaves it.
func (c Context) direction() (in, out mark.Boot) {
	if c.Op.Phase == mark.Undo {
		return c.Op.Old, c.Op.New
	}
	return c.Op.New, c.Op.Old
}

// updateSnippets keeps a new disk from starting on a snippet that formats, or on
// one that the document has replaced since the operation began.
func (c Context) updateSnippets() *step.Outcome {
	if c.Op.Type == mark.Rollback || (c.Have.Running && !mustStop(c)) {
		return nil
	}
	if wiping := c.Wiping("its rebuild"); wiping != nil {
		return c.turnBack(status.SnippetFormats, wiping.Message)
	}
	write, cause := c.UpdateSnippets()
	if cause != "" {
		return c.turnBack(status.StepFailed, lacksSnippets+cause)
	}
	return write
}

const lacksSnippets = "its snippets changed during the rebuild, and it could not be given them: "

func failSnippets(c Context, failed *step.Outcome) *step.Outcome {
	return c.turnBack(status.StepFailed, lacksSnippets+c.Cause(failed))
}

func (c Context) recordInbox() *step.Outcome {
	inbox := c.Have.InForce(c.Op.Inbox).Volume
	if inbox == "" || inbox == c.Op.New.Volume || c.Have.Has(c.Op.New.Volume) {
		return nil
	}
	return c.with(func(_ *mark.Mark, op *mark.Operation) { op.New.Volume = inbox }).Record("record that the new boot disk is %s", inbox)
}

// receiveBootDisk gets the new disk into an unused key of the guest, which may run.
func (c Context) receiveBootDisk() *step.Outcome {
	g, op, s := c.Have, c.Op, c.stagingGuest()
	var send *step.Outcome
	switch record := c.recordInbox(); {
	case record != nil || op.New.Volume != "":
		return record
	case c.Cluster.Guest(op.Staging) == nil && c.Cluster.Taken(op.Staging):
		return step.Unread(op.Staging)
	case s != nil && s.Node != g.Node:
		return c.turnBack(status.StepFailed, fmt.Sprintf("%s was migrated to %s before it got its boot disk, which is on %s", g, g.Node, s.Node))
	case s != nil && s.Has(s.Offered()):
		send = c.receipt(s).Next(c.Input)
	}
	return cmp.Or(send, c.settleReceipt(), c.turnBack(status.StepFailed,
		fmt.Sprintf("the boot disk in guest %d is gone; if Proxmox crashed, look for it with: %s rescan", op.Staging, g.Tool())))
}

func (c Context) receipt(s *cluster.Guest) volume.Transfer {
	storage := option.StorageOf(s.Offered())
	if storage == "" && s.Mark.Previous != nil {
		storage = s.Mark.Previous.Storage // It has left before its id was recorded.
	}
	return volume.Transfer{From: s, Source: s.Offered(), Storage: storage, To: c.Have, Key: c.Op.Inbox, Unlisted: c.Op.Unlisted}
}

// settleReceipt sees to a reassignment of the new disk that was cut.
func (c Context) settleReceipt() *step.Outcome {
	s := c.stagingGuest()
	if c.Op.New.Volume != "" || s == nil || s.Node != c.Have.Node || (c.Op.Unlisted == nil && !s.Has(s.Offered())) {
		return nil
	}
	if id, _ := c.receipt(s).Arrival(c.Input); id != "" && c.Have.Running && !s.Running {
		return offerAgain(s, id)
	}
	return c.receipt(s).Settle(c.Input)
}

// offerAgain lists a renamed boot disk in its staging guest, and in the same write in that guest's notes.
func offerAgain(s *cluster.Guest, id string) *step.Outcome {
	return step.ChangeMark(s, func(m *mark.Mark) {
		if m.Staged != nil {
			m.Staged = new(*m.Staged)
			m.Staged.Volume = id
		} else {
			m.Previous = new(*m.Previous)
			m.Previous.Volume = id
		}
	}, "list %s in %s again, since its reassignment was cut", id, s).Setting(map[string]string{s.FreeUnused(): id})
}

// failReceipt does not turn back while the new disk is between its two guests.
func failReceipt(c Context, failed *step.Outcome) *step.Outcome {
	return cmp.Or(c.settleReceipt(), failUnstarted(c, failed))
}

// isSpare reports whether a volume lies where an operation's boot disk can.
func (c Context) isSpare(volume string) bool {
	d, found := c.Have.Find(volume)
	return found && (d.Key == c.Op.Slot || (d.IsUnused() && !slices.Contains(c.Op.Unused, d.Key)))
}

// checkSlot makes sure that both boot disks are where the operation left them.
func (c Context) checkSlot() *step.Outcome {
	g, slot := c.Have, c.Op.Slot
	switch in, out := c.direction(); {
	case g.InForce(slot).Volume == in.Volume:
		return step.Revert(g, slot).If(g.Drive(slot).Volume != in.Volume)
	case g.InForce(slot).Volume != out.Volume || (g.Owns(in.Volume) && !c.isSpare(in.Volume)):
		return step.Wait(status.OriginMismatch, "to leave every volume where it is: "+c.Command("abort"), "someone changed the boot disk of %s during its %s", g, c.Op.Type)
	}
	return nil
}

// swapBootDisk puts one boot disk in the place of the other, in one write.
func (c Context) swapBootDisk() *step.Outcome {
	g, slot := c.Have, c.Op.Slot
	in, out := c.direction()
	if g.InForce(slot).Volume == in.Volume {
		return nil
	}
	options := map[string]string{slot: ""}
	if in.Volume != "" {
		options[slot] = strings.TrimSuffix(in.Volume+","+in.Options, ",")
	}
	if maps.Copy(options, in.Settings); c.Op.InvolvesOCI() {
		maps.DeleteFunc(options, func(key, _ string) bool { return slices.Contains(guest.ImageKeys, key) })
		maps.Copy(options, c.OptionsWith(in))
		maps.Copy(options, c.NICsWith(in, out))
	}
	maps.Copy(options, c.Type.SwapOptions(g, c.Op, in, out))
	if key := guest.UpgradeKey; c.Names(key) || options[key] == g.Config[key] {
		delete(options, key)
	}
	return step.Run(step.Writing(g, options), "put %s in %s of %s", cmp.Or(in.Volume, "nothing"), slot, g)
}

// Install makes a mark say which boot disk or medium the guest has.
func (c Context) Install(m *mark.Mark, boot mark.Boot, isNew bool) {
	g, op := c.Have, c.Op
	if op.Type == mark.Restart {
		m.Media = map[string]mark.Origin{}
		maps.Copy(m.Media, g.Mark.Media)
		m.Media[op.Slot] = *boot.Origin
		return
	}
	m.OCI, m.Overridden = boot.OCI, c.Overridden(boot)
	if m.Boot = boot.Origin; boot.Inferred {
		m.Boot = nil
	}
	if m.Boot != nil {
		m.ChangeBoot(func(origin *mark.Origin) {
			if isNew {
				origin.Since = c.Now
				origin.Untried = !op.Running && (op.Type != mark.Rollback || origin.Untried)
				origin.Unchecked = !op.Running && origin.Unchecked
			}
			if g.IsContainer() {
				origin.Volume, origin.Node = boot.Volume, g.Node
			}
		})
	}
	m.Volumes = slices.DeleteFunc(m.Volumes, func(record mark.Volume) bool { return record.Name == mark.BootRecord || record.ID == boot.Volume })
	if boot.Volume != "" {
		m.Volumes = append(m.Volumes, mark.Volume{Name: mark.BootRecord, Slot: op.Slot, ID: boot.Volume, Boots: slices.Contains(g.BootOrder(), op.Slot)})
		m.SortRecords()
	}
	if m.Previous != nil && m.Previous.Volume == boot.Volume {
		m.Previous = nil
	}
}
