package rollout

import (
	"cmp"
	"maps"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/base"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/parking"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
)

// A staging guest is where an image is copied while the real guest serves. It
// later holds the disk that was replaced.

// findStaged returns the staging guest that has, or is getting, the disk that
// the guest needs now.
func findStaged(d *diff.Diff) *cluster.Guest {
	want := d.BootVolume()
	for _, s := range d.Stagings {
		staged := s.Mark.Staged
		if staged == nil || staged.Origin.Digest != d.Boot.Best.Digest || staged.Storage != want.Storage || s.Node != d.Have.Node {
			continue
		}
		holds := s.Has(staged.Volume)
		if staged.Volume == "" {
			holds = !d.Attempt(step.ConfirmCopy(staged.Source)).Final && s.FirstVolume().IsDisk()
		}
		outdated := d.Attempt(parking.Reconfirm(staged.Source)).Final
		if holds && !outdated && (want.Size == 0 || staged.SizeBytes == int64(want.Size)) {
			return s
		}
	}
	return nil
}

// stage gets the next boot disk ready to be reassigned.
func (w work) stage() *step.Outcome {
	if w.Boot.Slot == "" {
		return nil
	}
	o := w.Admit(w.report(w.nextStaging()))
	if o == nil {
		return nil
	}
	if o.Step == nil && o.Asks.Level == step.NoPermit {
		o.Permit = &step.Permit{} // A copy that keeps failing must not take the place of one that would not.
	}
	if o.Reason == status.StepFailed {
		o.FailedDigest = w.Boot.Best.Digest
	}
	return o
}

func (w work) nextStaging() *step.Outcome {
	s := w.staging
	switch {
	case s == nil:
		create := w.createStaging
		if base.Clones(w.Cluster, w.Want, w.Have.Node) {
			create = w.cloneStaging
		}
		return cmp.Or(DiscardStaged(&w.Context).If(w.Boot.Best.Digest != ""), create())
	case s.Mark.Staged.Volume != "":
		return w.Type.FinishStaging(s, w.BootVolume().Size)
	}
	staged := *s.Mark.Staged
	staged.Volume = s.FirstVolume().Volume
	return cmp.Or(w.Once(step.ConfirmCopy(staged.Source)).If(staged.Source != mark.Source{}),
		step.ChangeMark(s, func(m *mark.Mark) { m.Staged = &staged }, "record that %s holds %s", s, staged.Origin.File))
}

func (w work) createStaging() *step.Outcome {
	source, wait := w.BootFile(w.Have.Node)
	if wait != nil {
		return wait
	}
	return w.withPermit(step.Prepare, func() *step.Outcome {
		want, m := w.BootVolume(), w.stagingMark()
		m.Staged.Source = source
		want.Options = w.Type.StagedOptions(want.Options)
		slot, params := w.Type.StagingParams(w.Have, w.Hostname())
		root, lacksSecret := w.RootParams()
		maps.Copy(params, root)
		maps.Copy(params, w.Type.BootDiskParams(slot, want, source.Volume, &m.Staged.Origin))
		return cmp.Or(lacksSecret, w.CreateHelper(*m, w.Have.Node, params, want.Storage, "copy "+w.Boot.Best.File+" into").Fitting(w.Fit(w.Have.VMID, false)))
	})
}

func (w work) cloneStaging() *step.Outcome {
	from, o := base.For(&w.Context, w.Have.Node, "")
	if from != nil && o == nil {
		m := w.stagingMark()
		m.Staged.Slot = from.Mark.Staged.Slot
		o = w.CloneHelper(*m, from, "clone "+w.Boot.Best.File+" into")
	}
	if !o.Runs() {
		return o
	}
	return w.withPermit(step.Prepare, func() *step.Outcome { return o })
}

func (w work) stagingMark() *mark.Mark {
	want, m := w.BootVolume(), w.NewMark(mark.RoleStaging, 0)
	m.Staged = &mark.Staged{Origin: *w.BootOrigin(), Storage: want.Storage, SizeBytes: int64(want.Size)}
	return m
}

// DiscardStaged destroys the disks that were staged, and that no rebuild counts on.
func DiscardStaged(c *guest.Context) *step.Outcome {
	return step.Each(c.Stagings, func(s *cluster.Guest) *step.Outcome {
		if s.Mark.Staged == nil || !c.Cluster.Online(s.Node) {
			return nil
		}
		o := DestroyStaging(c, s, "a boot disk that is not needed")
		return o.If(o.Decides())
	})
}

// DestroyStaging destroys a staging guest, or passes with a note if it holds data.
func DestroyStaging(c *guest.Context, s *cluster.Guest, what string) *step.Outcome {
	proofs := proof.Staged(s)
	if data := proof.Data(s, proofs); len(data) > 0 {
		return step.Pass().Noting("%s is kept, since it holds %s; see: pvectl get volume", s, data[0].Volume)
	}
	if s.Running {
		return step.Pass().Noting("%s is kept, since someone started it", s)
	}
	if kept := s.Mark.Previous; kept != nil && s.PreviousDrive().Volume == "" {
		// Its disk may have been cut off on the way. Its vmid owned nothing when we chose it.
		if settle := (volume.Transfer{Storage: kept.Storage, To: s, Key: s.StagingSlot()}).Settle(c.Input); settle != nil {
			return settle
		}
	}
	return c.Destroy(s, proofs, "which holds "+what)
}

// Tidy frees the boot disks whose time is up. Trouble here is only a note: it
// does not keep the guest from being ready.
func Tidy(d *diff.Diff) *step.Outcome {
	report := step.Pass()
	for _, s := range d.Stagings {
		if s == d.Staging {
			continue
		}
		o := d.Admit(tidyStaging(d, s).Because(status.Updating, "tidying up after a rebuild"))
		switch {
		case o.Runs():
			return o.With(report.Report)
		case o.Decides() && o.Reason != status.Paused:
			o = o.Noting("%s is not tidied up yet: %s; %s", s, o.Message, o.Next)
		}
		if o != nil {
			report = (&step.Outcome{Report: o.Report}).With(report.Report)
		}
	}
	for _, record := range d.Next.Volumes {
		switch {
		case record.Name != mark.PreviousPrefix+record.ID:
		case slices.ContainsFunc(d.Next.Snapshots, func(s mark.Snapshot) bool { return s.Disk == record.ID && !s.Kept }) && !record.Inferred:
		case record.Inferred:
			report = report.Noting("%s is probably an earlier boot disk, but someone migrated the guest or changed its volumes while that was detached; "+
				"look at what it holds before: pvectl delete volume %[1]s", record.ID)
		default:
			report = report.Noting("the earlier boot disk %s could not leave the guest, as when a snapshot pins it or after an abort; "+
				"once no rollback needs it: pvectl delete volume %[1]s", record.ID)
		}
	}
	return report
}

func tidyStaging(d *diff.Diff, s *cluster.Guest) *step.Outcome {
	kept, id, latest := s.Mark.Previous, s.PreviousDrive().Volume, d.Previous()
	isLatest := latest != nil && latest.Holder == s
	protect := cmp.Or(step.Protect(s), follow(d, s).If(isLatest), step.Pass())
	switch {
	case mayYetBeNeeded(d, s.Mark.Staged):
		return step.Pass().Noting("%s keeps the disk made from %s, until an agent reports that file or a newer one", s, s.Mark.Staged.Origin.File)
	case kept == nil:
		return DestroyStaging(&d.Context, s, "a boot disk that is not needed")
	case id == "":
		return DestroyStaging(&d.Context, s, "nothing")
	case kept.Volume == "":
		record := step.ChangeMark(s, func(m *mark.Mark) {
			m.Previous = new(*kept)
			m.Previous.Volume, m.Previous.Storage = id, ""
		}, "record that %s holds %s", s, id)
		if d := s.PreviousDrive(); !d.IsUnused() && !kept.IsData() {
			return record.Setting(map[string]string{d.Key: d.Option.Format(d.Value.With("backup", "0"))})
		}
		return record
	case kept.Origin == nil:
		return protect.Noting("its original boot disk is kept until: pvectl delete volume %s", id)
	case kept.IsData():
		return protect.Noting("its earlier boot disk, made from %s, may hold data, and is kept until: pvectl delete volume %s", kept.Origin.File, id)
	case isLatest && (latest.Until.IsZero() || d.Now.Before(latest.Until) || d.Have.Mark.Soak != nil):
		return cmp.Or(follow(d, s), step.Pass().Until(latest.Until))
	}
	return DestroyStaging(&d.Context, s, "the boot disk made from "+kept.Origin.File)
}

// follow takes a staging guest to the node of a guest that has migrated, so that a rollback works there.
func follow(d *diff.Diff, s *cluster.Guest) *step.Outcome {
	node, name := d.Have.Node, s.PreviousDrive().Storage()
	if s.Running || name == "" || len(proof.Data(s, proof.Placeholders(s))) != 1 {
		return nil
	}
	storage, _ := d.Cluster.Storage(node, name)
	if s.Node == node {
		// Only HA can take a config off a node that has failed.
		return step.Run(step.SetHA{On: step.On{Guest: s}, HA: cluster.HA{State: cluster.HAStopped}}, "put %s in HA, stopped, so that the previous boot disk fails over too", s).
			If(storage.Shared && s.HA == nil && d.Have.HA != nil && d.Have.HA.State != cluster.HAIgnored)
	}
	noRoom := step.Wait(status.StorageUnusable, "free some space there", "storage %s on %s has no room for the previous boot disk", name, node)
	return cmp.Or(d.Unusable(s.Type, node, name, 0), noRoom.If(!storage.Shared && s.BootSize(s.Mark.Previous.Boot) > storage.Free),
		step.Run(step.Migrate{On: step.On{Guest: s}, Node: node}, "migrate %s, with the previous boot disk, to %s", s, node))
}

// mayYetBeNeeded reports whether a staged disk is unwanted only because its file
// is not heard of, as when an agent is silent and the store has lost the choice.
func mayYetBeNeeded(d *diff.Diff, staged *mark.Staged) bool {
	b, doc := d.Boot, d.Set.Images[d.Boot.Name]
	wanted := b.Slot != "" && (d.OptsIn() || d.AskedToRebuild())
	if !wanted || doc == nil || staged == nil || staged.Origin.Image != b.Name || d.IsBlocked(b.Name, staged.Origin.Digest) {
		return false
	}
	return (b.Newest.Digest == "" && doc.Matches(staged.Origin.File)) || d.WouldDowngrade(&staged.Origin)
}

// ReportOrphans names each orphaned boot disk for as long as it is there. It comes
// before any operation, which could give the id of a freed one to data.
func ReportOrphans(d *diff.Diff) (o *step.Outcome) {
	g := d.Have
	for i, id := range d.Next.Orphans {
		unlisted, query := d.Unlisted(g, option.StorageOf(id))
		if query == nil && !slices.Contains(unlisted, id) {
			return cmp.Or(d.WouldApplyForeign(), d.With(func(m *mark.Mark) { m.Orphans = slices.Delete(m.Orphans, i, i+1) }).Record("forget the orphaned volume %s", id))
		}
		if o = cmp.Or(query, o, step.Pass()).Noting("a reassignment was cut, and left a boot disk in no config; to free it, run on %s: pvesm free %s", g.Node, id); query != nil {
			break
		}
	}
	return o
}
