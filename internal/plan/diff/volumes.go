package diff

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/caveat"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/replication"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// compareVolumes compares the drives and mount points.
func (p *builder) compareVolumes() {
	p.block(preflight.HasQuota(&p.Context, p.Have.Config["unprivileged"]))
	p.keepClaims()
	for i, record := range p.Next.Volumes {
		if d := p.Have.Drive(record.Slot); d.Volume == record.ID && p.IsLeaving(d) {
			p.detachVolume(&p.Next.Volumes[i], d)
		}
	}
	p.dropMedia()
	p.unlistDisks()
	op := p.Next.Operation
	if op != nil && op.Type != mark.Restart && p.Have.IsPending(op.Slot) {
		p.ours = append(p.ours, op.Slot) // The swap leaves nothing of it.
	}
	for _, slot := range option.Keys(p.Want.Volumes) {
		switch v := p.Want.Volumes[slot]; {
		case op != nil && op.Slot == slot:
			p.keepManaged(slot)
		case v.Source == spec.FromDisk:
			p.compareDisk(slot, v)
		case v.Source == spec.Existing:
			p.compareExisting(slot, v)
		case v.Source == spec.CDROM:
			p.compareCDROM(slot, v)
		case v.Source == spec.CloudInit:
			p.compareCloudInitDrive(slot, v)
		default:
			p.compareOwn(slot, v)
		}
	}
	p.Next.SortRecords()
	p.note(caveat.Owners(&p.Context))
	p.note(caveat.Sharing(&p.Context))
}

func (p *builder) keepManaged(key string) {
	if subKeys, ok := p.Have.Mark.Managed[key]; ok {
		p.Next.Managed[key] = subKeys
	}
}

// compareOwn compares a volume that the guest owns, its boot disk included.
func (p *builder) compareOwn(slot string, v spec.Volume) {
	g, record := p.Have, p.RecordFor(slot)
	p.note(caveat.KeptData(&p.Context, slot, v))
	if record == nil && v.Source == spec.Own {
		p.allocate(slot, v)
		return
	}
	var d cluster.Drive
	if record != nil {
		d, _ = g.Find(record.ID)
	}
	switch {
	case d.Volume == "" && v.Source == spec.FromImage:
		if !p.AskedToRebuild() || g.Drive(slot).Volume != "" {
			p.block(cmp.Or(preflight.Occupied(&p.Context, slot), step.Wait(status.VolumeMissing, "to give it a new one: "+p.Command("rebuild"), "%s has no boot disk in %s", g, slot)))
		}
	case d.Volume == "":
		p.block(p.volumeGone(slot, record.Name))
	case d.Key != slot:
		p.reattach(slot, v, *record, d)
	default:
		if p.compareSize(d, v.Size); volume.IsBackedUp(slot, v) && g.Coming(slot)["backup"] == "" {
			p.notef("%s is left out of backups, as Proxmox does by default; add backup: true to include it", slot)
		}
		if pending := g.Drive(slot); pending.Volume == d.Volume {
			d = pending
		}
		options := v.Options
		if p.awaitsOwner(*record, d, options) {
			options = options.With(keepAttrs, "1")
			p.Next.Record(record.Name).Mounted = record.Mounted || (g.Running && !p.isForNextImage(options["mp"]))
		}
		p.compareOptions(d, options)
		p.compareStorage(d, v.Storage, record.MovedFrom)
	}
}

func (p *Diff) volumeGone(slot, name string) *step.Outcome {
	clauses := []string{fmt.Sprintf("the volume %s is gone from %s", name, p.Have)}
	for _, d := range volume.Unrecorded(p.Have, p.Next) {
		clauses = append(clauses, fmt.Sprintf("it may be %s in %s", d.Volume, d.Key))
	}
	return step.Wait(status.VolumeMissing, "attach it to "+slot+" or restore it; for a blank one, give it another name in the document", "%s", strings.Join(clauses, "; "))
}

func (p *builder) allocate(slot string, v spec.Volume) {
	g, o := p.Have, p.Option(slot)
	p.change(slot, "", ShowVolume(v), p.cost(o.Effect(nil, v.Options.With(o.VolumeKey(), "new"), g.Config)), "")
	p.note(caveat.Overcommit(&p.Context, slot, g.Node, v))
	for _, record := range p.Next.Volumes {
		switch leaves := p.IsLeaving(g.Drive(record.Slot)); {
		case leaves && record.Name == record.Slot:
			p.notef("%s is blank, and the data of %s is detached; to move that instead, first give it a name where it is", slot, record.Slot)
		case leaves && record.Slot == slot && mark.IsOwnData(record.Name) && p.WantedSlot(record.Name) == "":
			p.notef("%s is blank, and the data of %s is detached; to rename that instead, first apply it without a name", slot, record.Name)
		}
	}
	name := mark.RecordName(slot, v)
	obstacle := cmp.Or(preflight.LacksSize(&p.Context, slot, v), p.volumeGone(slot, name).If(volume.MayBeBack(&p.Context, name)), p.Unusable(g.Type, g.Node, v.Storage, v.Size), replication.AwaitRemoval(&p.Context))
	update := step.Setting(g, slot, volume.Allocation(&p.Context, slot))
	takesOwner, notes := p.takesOwner(slot, v)
	if p.note(notes); takesOwner {
		update.Set[slot] += "," + keepAttrs + "=1"
	}
	if obstacle == nil && (takesOwner || p.IsDataDrive(slot)) && g.Drive(slot).Volume == "" {
		p.Next.Allocating = append(p.Next.Allocating, slot)
	}
	update.Storage = v.Storage
	p.fill(obstacle, slot, update, "make %s in %s of %s", ShowVolume(v), slot, g)
}

// reattach puts a volume that is detached, or in another slot, in its own.
func (p *builder) reattach(slot string, v spec.Volume, record mark.Volume, d cluster.Drive) {
	g, o := p.Have, p.Option(slot)
	if !d.IsUnused() {
		effect := p.cost(p.moveEffect(d, slot))
		p.change(slot, "", record.ID, effect, "moved from "+d.Key+", with its data")
		p.describeArrival(slot, v, d, effect)
		p.block(step.Oversized("config."+slot+".size", d.Size, v.Size))
		return
	}
	effect := p.cost(o.Effect(nil, d.Value, g.Config))
	p.change(slot, "", record.ID, effect, "attached again, with its data")
	d.Size = g.SizeOf(d)
	p.describeArrival(slot, v, d, effect)
	options := option.Value{}
	for part := range strings.SplitSeq(record.Options, ",") {
		subKey, text, _ := strings.Cut(part, "=")
		if _, fits := o.SubKey(subKey); fits {
			options[subKey] = text
		}
	}
	if options["backup"] == "" && volume.IsBackedUp(slot, v) {
		options["backup"] = "1"
	}
	if record.Serial != "" && p.IsDataDrive(slot) {
		options["serial"] = volume.SerialFor(&p.Context, slot)
	}
	maps.Copy(options, v.Options.With("format", ""))
	if v.Source == spec.FromImage && p.Next.Boot != nil && !g.IsContainer() {
		options = options.With("serial", p.Next.Boot.Serial())
	}
	update := step.Setting(g, slot, cluster.DriveLine(g.Type, slot, record.ID, options))
	if record.Boots && !p.Names("boot") {
		update.Set["boot"] = cluster.BootLine(slices.Insert(g.BootOrder(), 0, slot))
	}
	p.fill(volume.AttachedElsewhere(&p.Context, g, record.ID), slot, update, "attach %s to %s of %s", record.ID, slot, g)
}

// fill queues a write to a slot, once that slot is empty and nothing stands in the way.
func (p *builder) fill(obstacle *step.Outcome, slot string, update step.Update, format string, args ...any) {
	p.fillBy(obstacle, slot, step.Run(slowly(update), format, args...))
}

func slowly(update step.Update) step.Update {
	update.Slow = true
	return update
}

// fillBy is fill for any kind of write.
func (p *builder) fillBy(obstacle *step.Outcome, slot string, write *step.Outcome) {
	if obstacle == nil && p.Have.Drive(slot).Volume != "" {
		p.block(preflight.Occupied(&p.Context, slot))
		return
	}
	offline := preflight.WouldCover(&p.Context, slot)
	if i := slices.IndexFunc(p.Changes, func(change status.Change) bool { return change.Field == slot && change.To != "" }); offline && i >= 0 {
		p.Changes[i].Effect = p.cost(option.Restart)
	}
	p.queue(cmp.Or(obstacle, preflight.PathTaken(&p.Context, slot)),
		edit{rank: rankAttach, key: slot, step: write, unprotected: p.Have.IsContainer(), offline: offline})
}
