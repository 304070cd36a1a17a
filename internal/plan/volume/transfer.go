package volume

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// Transfer is a volume on its way to another guest. Its caller has it in some guest's
// notes before the first request.
//
// Proxmox reassigns a volume in three writes with no transaction: it renames the volume,
// writes the source's config, and writes the target's. A cut after the first leaves an id
// in the source that the next volume there would get, and one after the second leaves the
// volume in no config. So nothing may go on, or turn back, until Settle has nothing to do.
//
// A running guest takes a new unusedN only by a reassignment. So a caller may list a renamed
// volume in the source again, and make that the Source: Proxmox does not ask who owns it.
type Transfer struct {
	// From has the volume as Source, on Storage. It is nil once it is gone.
	From            *cluster.Guest
	Source, Storage string
	// To gets it under Key, with Options if that is a slot.
	To      *cluster.Guest
	Key     string
	Options option.Value
	// Unlisted are the volumes that To owned beforehand, outside its config.
	Unlisted []string
}

// Next returns the transfer's next step. It is nil once To lists the volume, or if no guest has it.
func (t Transfer) Next(in *input.Input) *step.Outcome {
	d, listed := t.source()
	if !listed {
		return t.Settle(in)
	}
	send := t.send(d)
	switch {
	case t.To.Config[t.Key] != "":
		return nil
	case d.Key == cluster.RootSlot && t.From.Config[t.Key] != "":
		return step.DetachRoot(t.From, d.Volume, t.From.FreeUnused())
	case d.Key == cluster.RootSlot:
		return step.DetachRoot(t.From, d.Volume, t.Key)
	case t.From.IsContainer() && !d.IsUnused(): // Its volumes go only as unusedN.
		return step.Detach(t.From, d)
	}
	// A request that was cut can only fail when it is sent again.
	return cmp.Or(t.Settle(in).If(in.Attempt(send).Failures > 0), send)
}

func (t Transfer) send(d cluster.Drive) *step.Outcome {
	return step.Run(step.Reassign{On: step.On{Guest: t.From}, Slot: d.Key, To: t.To, ToSlot: t.Key}, "reassign %s from %s to %s", d.Volume, t.From, t.To)
}

// Settle completes a reassignment that was cut, and never begins one.
func (t Transfer) Settle(in *input.Input) *step.Outcome {
	id, o := t.Arrival(in)
	switch d, _ := t.source(); {
	case id == "" && o == nil && t.isRelisted():
		return t.send(d)
	case id == "":
		return o
	case t.To.Running: // The entry would stay pending.
		return step.Wait(status.VolumeMissing, "shut it down, and the work goes on", "%s runs, and %s cannot be put in its config meanwhile", t.To, id)
	case cluster.IsUnusedKey(t.Key):
		return step.List(t.To, t.Key, id, nil)
	}
	return step.List(t.To, t.Key, id, t.Options)
}

// Arrival returns the new id of a volume that a cut left in no config, or "". Its outcome comes first.
func (t Transfer) Arrival(in *input.Input) (string, *step.Outcome) {
	if t.To.Config[t.Key] != "" || t.Storage == "" {
		return "", nil
	}
	d, listed := t.source()
	var owned []cluster.StoredVolume
	if listed {
		var query *step.Outcome
		if owned, query = in.VolumesOf(t.owner(), t.Storage); query != nil || cluster.HasVolume(owned, d.Volume) {
			return "", query
		}
	}
	arrived, query := in.Unlisted(t.To, t.Storage)
	arrived = slices.DeleteFunc(arrived, func(id string) bool { return slices.Contains(t.Unlisted, id) })
	switch {
	case query != nil || (len(arrived) == 0 && !listed):
		return "", query
	case len(arrived) != 1:
		return "", step.Wait(status.VolumeMissing, fmt.Sprintf("find it, and put it in %s of %s; if it is gone, take its entry out of the config", t.Key, t.To),
			"%s was being reassigned, and %s has %d new volumes that it could be", cmp.Or(t.Source, "a volume"), t.To, len(arrived)).Polling()
	case listed:
		return "", t.dropStale(d, proof.Absent(d, owned))
	}
	return arrived[0], nil
}

func (t Transfer) source() (d cluster.Drive, listed bool) {
	if t.From != nil {
		d, listed = t.From.Find(t.Source)
	}
	// A placeholder, or a volume that someone gives the target, gets the id which a volume has just left.
	return d, listed && !d.IsPlaceholder() && (t.owner() != t.To || !t.To.Has(t.Source))
}

func (t Transfer) owner() *cluster.Guest {
	if vmid, _ := option.OwnerOf(t.Source); vmid == t.To.VMID {
		return t.To
	}
	return t.From
}

// isRelisted reports whether the source lists a volume that a cut has left with the target's name.
// Neither guest's destroy would free that, so it must arrive.
func (t Transfer) isRelisted() bool {
	_, listed := t.source()
	return listed && t.owner() == t.To && t.To.Config[t.Key] == ""
}

// dropStale deletes the entry of a volume that has been renamed. Overwriting it would
// not do: on a running guest that stays pending.
func (t Transfer) dropStale(d cluster.Drive, absent []proof.Disposable) *step.Outcome {
	g := t.From
	if g.HasRole(mark.RoleGuest) && g.IsProtected() {
		return step.Wait(status.VolumeConflict, "lift the protection of "+g.String()+" for a moment",
			"%s is protected, and still lists %s, which Proxmox has renamed for %s", g, d.Volume, t.To)
	}
	drop := step.Remove(g, d.Key, "take %s out of %s of %s, since Proxmox has renamed it for %s", d.Volume, d.Key, g, t.To)
	return cmp.Or(step.WouldApplyAny(g), step.Unprotect(g), drop).Freeing(absent...)
}
