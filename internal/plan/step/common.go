package step

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
)

// The small steps that many packages share.

// Setting returns the write of one option.
func Setting(g *cluster.Guest, key, text string) Update {
	return Update{On: On{g}, Set: map[string]string{key: text}}
}

// Writing returns the write that sets some options, and deletes the empty ones.
func Writing(g *cluster.Guest, options map[string]string) Update {
	update := Update{On: On{g}, Set: map[string]string{}}
	for _, key := range option.Keys(options) {
		if options[key] == "" {
			update.Delete = append(update.Delete, key)
		} else {
			update.Set[key] = options[key]
		}
	}
	return update
}

// Set writes one option.
func Set(g *cluster.Guest, key, text, format string, args ...any) *Outcome {
	return Run(Setting(g, key, text), format, args...)
}

// AsRoot has a guest's node write one option.
func AsRoot(g *cluster.Guest, key string, to option.Value) *Outcome {
	return Run(SetAsRoot{On: On{g}, Key: key, To: to}, "set %s on %s, as root on %s", key, g, g.Node)
}

// Revert cancels the pending change of an option.
func Revert(g *cluster.Guest, key string) *Outcome {
	return Run(Update{On: On{g}, Revert: []string{key}}, "cancel the pending change of %s on %s", key, g)
}

// Remove deletes a drive's key. For an unusedN that frees its volume, which takes a proof.
func Remove(g *cluster.Guest, key, format string, args ...any) *Outcome {
	return Run(Update{On: On{g}, Delete: []string{key}, Slow: true}, format, args...)
}

// Detach takes a volume out of its slot.
func Detach(g *cluster.Guest, d cluster.Drive) *Outcome {
	return Remove(g, d.Key, "detach %s from %s of %s", d.Volume, d.Key, g)
}

// List puts a volume that a guest owns, and does not list, in its config.
func List(g *cluster.Guest, key, volume string, options option.Value) *Outcome {
	return Set(g, key, cluster.DriveLine(g.Type, key, volume, options), "list %s in %s of %s", volume, key, g)
}

// Protect protects a guest that is not protected.
func Protect(g *cluster.Guest) *Outcome {
	if g.IsProtected() {
		return nil
	}
	return Set(g, "protection", "1", "protect %s", g)
}

// Unprotect lifts a guest's protection, if it has any.
func Unprotect(g *cluster.Guest) *Outcome {
	if !g.IsProtected() {
		return nil
	}
	return Set(g, "protection", "0", "lift the protection of %s", g)
}

// LeaveHA takes a guest out of HA, if it is in.
func LeaveHA(g *cluster.Guest) *Outcome {
	return Run(RemoveHA{On: On{g}}, "take %s out of HA", g).If(g.HA != nil)
}

// WriteMark puts a mark in a guest's notes, beside the user's text.
func WriteMark(g *cluster.Guest, m *mark.Mark, format string, args ...any) *Outcome {
	notes := mark.Join(g.Notes, m.Revised(g.Mark))
	return cmp.Or(TooLong(notes), Set(g, "description", notes, format, args...)).With(Report{Mark: m})
}

// ChangeMark is WriteMark for a changed copy of the mark that the guest has.
func ChangeMark(g *cluster.Guest, change func(*mark.Mark), format string, args ...any) *Outcome {
	m := g.Mark.Clone()
	change(m)
	return WriteMark(g, m, format, args...)
}

// Unmark takes our block out of a guest's notes.
func Unmark(g *cluster.Guest) *Outcome {
	update := Setting(g, "description", mark.Join(g.Notes, nil))
	if g.Notes == "" {
		update = Update{On: On{g}, Delete: []string{"description"}}
	}
	return Run(update, "take our block out of the notes of %s", g)
}

// TooLong waits for notes that Proxmox would not store.
func TooLong(notes string) *Outcome {
	length := utf8.RuneCountInString(notes)
	if length <= mark.MaxNotes {
		return nil
	}
	return Wait(status.Unsupported, "shorten the guest's notes",
		"the notes would be %d characters long with our block, and Proxmox stores %d", length, mark.MaxNotes)
}

// ConfirmCopy makes sure that an image file did not change while it was copied.
func ConfirmCopy(source mark.Source) *Outcome {
	return Run(Confirm{source}, "confirm that %s did not change during the copy (%s)", source.Volume, source.Stamp)
}

// Locked waits while Proxmox has locked a guest.
func Locked(g *cluster.Guest) *Outcome {
	lock := g.Config["lock"]
	if lock == "" {
		return nil
	}
	return Wait(status.Locked, fmt.Sprintf("wait for the task to end; if none is running, run on %s: %s unlock %d", g.Node, g.Tool(), g.VMID),
		"%s is locked (%s)", g, lock).Polling()
}

// Unread waits for a guest whose config cannot be read.
func Unread(vmid int) *Outcome {
	return Wait(status.Unreachable, "check its node, and that the token has VM.Audit on it", "guest %d exists, but its config cannot be read", vmid).Polling()
}

// Oversized refuses to shrink a volume.
func Oversized(field string, have, want option.Size) *Outcome {
	if want == 0 || have < want+cluster.Rounding {
		return nil
	}
	what := "the volume"
	if slot, inGuest := strings.CutPrefix(field, "config."); inGuest {
		what = strings.TrimSuffix(slot, ".size")
	}
	return Refuse(field, status.SizeMismatch, "set size to "+have.String()+" or more",
		"%s has %s and the document says %s, but a volume never shrinks", what, have, want)
}

// WouldApplyAny waits for a stopped guest with pending changes.
func WouldApplyAny(g *cluster.Guest) *Outcome {
	return Wait(status.PendingChanges, "start the guest, or revert them in Proxmox", "%s has pending changes, which any write would apply", g).
		If(!g.Running && len(g.PendingKeys()) > 0)
}

// WriteHeld writes what a holder owns.
func WriteHeld(holder *cluster.Guest, held mark.Held, format string, args ...any) *Outcome {
	return ChangeMark(holder, func(m *mark.Mark) { m.Held = &held }, format, args...)
}

// DetachRoot gets a stopped container's root into an unused key, by putting a placeholder in rootfs.
func DetachRoot(g *cluster.Guest, volume, key string) *Outcome {
	const slot = cluster.PlaceholderSlot
	root, placeholder := g.InForce(cluster.RootSlot), g.InForce(slot)
	switch {
	case root.Volume != volume:
		return nil
	case placeholder.Volume == "":
		line := cluster.DriveLine(g.Type, slot, root.Storage()+":"+cluster.PlaceholderSize.GiBText(), option.Value{"mp": "/" + cluster.PlaceholderName})
		update := Setting(g, slot, line)
		update.Storage = root.Storage()
		return Run(update, "give %s a placeholder for its root", g)
	case !placeholder.IsPlaceholder():
		return Wait(status.VolumeConflict, "move it to another slot", "%s of %s is needed for a moment, and holds %s", slot, g, placeholder.Volume)
	}
	line := cluster.DriveLine(g.Type, cluster.RootSlot, placeholder.Volume, option.Value{"size": cluster.PlaceholderSize.String(), "mountoptions": cluster.PlaceholderFlag})
	update := Update{On: On{Guest: g}, Delete: []string{slot}, Set: map[string]string{cluster.RootSlot: line, key: volume}}
	return Run(update, "take the root %s out of %s", volume, g)
}
