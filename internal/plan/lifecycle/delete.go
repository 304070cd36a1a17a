package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/rollout"
	"pve-operator/internal/plan/snapshot"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/plan/volume"
)

// leaving is a guest, which may be gone, that is being deleted or released.
type leaving struct{ *diff.Diff }

// Leave serves a delete or a release.
func Leave(d *diff.Diff) *step.Outcome {
	switch p := (leaving{d}); {
	case d.Asked(stored.Release):
		return p.release().Because(status.Releasing, "someone asked for a release").EvenIfPaused()
	case d.Asked(stored.Delete) && d.Have == nil:
		return p.deleteStagings().Because(status.Deleting, "someone asked for a delete")
	case d.Asked(stored.Delete):
		return p.delete().Because(status.Deleting, "someone asked for a delete")
	}
	return nil
}

// release leaves the guest as if we had never known it. Its previous boot disk
// stays where it is, since nobody asked for it to be freed.
func (p leaving) release() *step.Outcome {
	if o := cmp.Or(rollout.DiscardStaged(&p.Context), step.Each(p.Stagings, step.LeaveHA)); o != nil {
		return o
	}
	o := p.Forget()
	if p.Have != nil {
		o = cmp.Or(p.WouldApplyForeign(), step.Unmark(p.Have))
		for _, s := range p.Have.Mark.Snapshots {
			o = o.Noting("snapshot %s of %s stays; delete it when you no longer need it", s.Name, p.Have)
		}
	}
	for _, s := range p.Stagings {
		switch kept := s.Mark.Previous; {
		case s.PreviousDrive().Volume == "":
		case kept.Origin == nil:
			o = o.Noting("%s holds the original boot disk of %s, which no image can make again; keep it for as long as you may need that", s, p.Ref)
		default:
			o = o.Noting("%s holds the boot disk that %s had from %s; destroy it when you no longer need that", s, p.Ref, kept.Origin.File)
		}
	}
	return o
}

// bootDisk proves the boot disk that we made, if the guest has it.
func (p leaving) bootDisk() []proof.Disposable {
	if volume.OriginDiffers(&p.Context) {
		return nil
	}
	return proof.BootDisk(p.Have, p.Next)
}

// disposable proves what a request frees with the guest. Its boot disk is among
// that only if its document has given that up.
func (p leaving) disposable(request stored.Request) []proof.Disposable {
	proofs := slices.Concat(proof.Placeholders(p.Have), proof.Requested(p.Have, request))
	if p.OptsIn() {
		return append(proofs, p.bootDisk()...)
	}
	return proofs
}

// data returns the volumes that a delete with no flag would not free.
func (p leaving) data() []cluster.Drive {
	return proof.Data(p.Have, p.disposable(stored.Request{Type: stored.Delete}))
}

// kept returns the own volumes that outlive a delete: the data if that was asked
// for, and in any case what a Disk is yet to take over.
func (p leaving) kept() []cluster.Drive {
	data := p.data()
	return slices.DeleteFunc(p.Have.OwnDisks(), func(d cluster.Drive) bool {
		asked := p.Intent.Request.KeepData && slices.ContainsFunc(data, func(other cluster.Drive) bool { return other.Key == d.Key })
		return !asked && (p.Have.IsContainer() || p.ClaimantOf(d.Volume) == "")
	})
}

func (p leaving) delete() *step.Outcome {
	g, kept, keeper := p.Have, p.kept(), p.keeper()
	if o := cmp.Or(p.Unreachable(g.Node), p.cannotDelete(), snapshot.DropAll(&p.Context), keeper.cannotKeep(kept)); o != nil {
		return o
	}
	var o *step.Outcome
	switch {
	case g.HA != nil:
		o = step.LeaveHA(g).Noting("it is taken out of HA")
	case g.Running:
		// A power cut can harm only data that outlives the guest.
		lasting := len(kept) > 0 || slices.ContainsFunc(g.Drives(), func(d cluster.Drive) bool { return d.IsDisk() && !g.Owns(d.Volume) })
		shutDown := step.Shutdown{On: p.On(), Timeout: p.Want.ShutdownTimeout(), Force: p.Want.MayForce() || !lasting}
		o = rollout.InTurn(p.Diff, cmp.Or(rollout.Drain(p.Diff, step.ForDelete), step.Run(shutDown, "shut down %s", g)))
	case len(kept) > 0:
		o = keeper.keep(kept)
	default:
		o = p.Destroy(g, p.disposable(p.Intent.Request), "as was asked")
	}
	return o.With(step.Report{Notes: p.consequences(kept)})
}

func (p leaving) consequences(kept []cluster.Drive) (notes []string) {
	g := p.Have
	if g.Pool != "" {
		notes = append(notes, "it leaves pool "+g.Pool)
	}
	// Purging it from a job would silently leave the vmid's next guest without backups.
	notes = append(notes, fmt.Sprintf("its permissions and firewall rules go with it; its backups stay, and so does %d in any backup job that lists it", g.VMID))
	for _, d := range kept {
		notes = append(notes, p.keeper().describe(d))
	}
	for _, s := range p.Stagings {
		if p.outlivesDelete(s) {
			notes = append(notes, fmt.Sprintf("%s stays in %s; pvectl get volume lists it", s.Mark.Previous.Noun(), s))
		}
	}
	return notes
}

func (p leaving) cannotDelete() *step.Outcome {
	g, request := p.Have, p.Intent.Request
	var names []string
	why := ""
	for _, d := range p.data() {
		if names = append(names, fmt.Sprintf("%s (%s)", d.Key, d.Volume)); proof.Covers(p.bootDisk(), d.Volume) {
			why = fmt.Sprintf("; %s counts, since onNewImage is neither replace nor recreate", p.Boot.Slot)
		}
	}
	for _, s := range p.Stagings {
		for _, d := range proof.Data(s, proof.Staged(s)) {
			names = append(names, "the kept boot disk "+d.Volume)
		}
	}
	switch {
	case g.VMID == p.Site.Self:
		return step.Refuse("", status.Unsupported, p.Command("release"), "the orchestrator runs in %s", g)
	case g.IsProtected():
		return step.Refuse("", status.Unsupported, "set protection: false in its document first", "%s is protected", g)
	case p.IsReplicated(g.VMID):
		return step.Refuse("", status.Unsupported, "remove the job in Proxmox first", "%s has a replication job", g)
	case len(names) > 0 && !request.KeepData && !request.DeleteData:
		return step.Refuse("", status.VolumeConflict, "add --keep-data or --delete-data", "%s has data of its own: %s%s", p.Ref, strings.Join(names, ", "), why)
	}
	return cmp.Or(input.HiddenData("", g, " first, or free that volume too with --delete-data").If(!request.DeleteData),
		step.Each(g.OwnDisks(), func(d cluster.Drive) *step.Outcome {
			if wait := p.InUse(d.Volume, g); wait != nil {
				return step.Refuse("", wait.Reason, wait.Next, "%s", wait.Message)
			}
			return nil
		}))
}

// outlivesDelete reports whether a staging guest has a boot disk that is data, and is to stay.
func (p leaving) outlivesDelete(s *cluster.Guest) bool {
	kept := s.Mark.Previous
	return !p.Intent.Request.DeleteData && s.PreviousDrive().Volume != "" && (kept.IsData() || (!p.OptsIn() && !kept.Discarded))
}

// deleteStagings frees the guest's other boot disks, but for those that outlive it,
// and then forgets its document.
func (p leaving) deleteStagings() *step.Outcome {
	return cmp.Or(step.Each(p.Stagings, func(s *cluster.Guest) *step.Outcome {
		requested := proof.Requested(s, p.Intent.Request)
		switch data := proof.Data(s, proof.Staged(s)); {
		case p.outlivesDelete(s) && s.Mark.Previous.IsData():
			return step.Protect(s).If(p.Cluster.Online(s.Node))
		case p.outlivesDelete(s): // The notes must say that it is data, since no document will.
			return step.ChangeMark(s, func(m *mark.Mark) {
				m.Previous = new(*m.Previous)
				m.Previous.Kept = true
			}, "record that the boot disk in %s is kept", s)
		case len(data) == 1 && proof.Covers(requested, data[0].Volume):
			return p.Destroy(s, append(requested, proof.Staged(s)...), "which holds "+s.Mark.Previous.Noun())
		}
		o := rollout.DestroyStaging(&p.Context, s, "a boot disk of the deleted guest")
		return o.If(o.Decides())
	}), p.Forget())
}
