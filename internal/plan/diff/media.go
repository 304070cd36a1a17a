package diff

import (
	"cmp"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// CD-ROMs and the cloud-init drive. Neither holds data, so they have no
// records, and are added and removed as settings are.

// dropMedia removes the CD-ROMs and cloud-init drives that are no longer wanted,
// or are in the way.
func (p *builder) dropMedia() {
	g := p.Have
	wantsCloudInit := p.Want.HasCloudInit()
	for _, d := range g.Drives() {
		want, named := p.Want.Volumes[d.Key]
		switch {
		case d.IsCDROM() && want.Source == spec.CDROM, d.IsCloudInit() && want.Source == spec.CloudInit && d.Storage() == want.Storage:
			continue
		case !d.IsCDROM() && !d.IsCloudInit():
			continue
		case !named && !g.Mark.Managed.Has(d.Key) && (!d.IsCloudInit() || !wantsCloudInit):
			continue
		}
		p.Next.Managed[d.Key] = nil
		effect := d.Option.Effect(d.Value, nil, g.Config)
		p.change(d.Key, d.Volume, "", p.cost(effect), "")
		switch {
		case g.Config[d.Key] == "":
			p.queueRevert(d.Key)
		case slices.Contains(g.Deleted, d.Key):
			p.ours = append(p.ours, d.Key)
		default:
			// What takes its place must be there after the same restart.
			replaced := named || (d.IsCloudInit() && wantsCloudInit)
			p.edits = append(p.edits, edit{rank: rankDetach, key: d.Key, unprotected: true, offline: replaced && effect == option.Restart,
				step: step.Remove(g, d.Key, "remove the drive %s from %s", d.Key, g)})
		}
	}
	for slot := range p.Next.Media {
		if p.Want.Volumes[slot].Source != spec.CDROM || p.Want.Volumes[slot].Image == "" {
			delete(p.Next.Media, slot)
		}
	}
}

func (p *builder) describeNewDrive(slot string, v spec.Volume) {
	p.change(slot, "", ShowVolume(v), p.cost(p.Option(slot).Effect(nil, option.Value{"media": "cdrom"}, p.Have.Config)), "")
}

func (p *builder) compareCloudInitDrive(slot string, v spec.Volume) {
	g := p.Have
	if d := g.Drive(slot); d.IsCloudInit() && d.Storage() == v.Storage {
		p.compareOptions(d, v.Options)
		return
	}
	// A VM has only one, so the old one goes first.
	if p.describeNewDrive(slot, v); !g.HasCloudInit() {
		p.fill(cmp.Or(preflight.LacksBus(&p.Context, slot), p.Unusable(g.Type, g.Node, v.Storage, 0)), slot,
			step.Setting(g, slot, volume.Allocation(&p.Context, slot)), "add a cloud-init drive in %s of %s", slot, g)
	}
}

func (p *builder) compareCDROM(slot string, v spec.Volume) {
	g, d, medium := p.Have, p.Have.Drive(slot), v.ID
	if v.Image != "" {
		choice := p.chooseMedium(d, slot, v.Image)
		p.takeMedium(slot, choice)
		medium = choice.medium
	}
	switch {
	case !d.IsCDROM():
		p.describeNewDrive(slot, v)
		p.fill(preflight.LacksBus(&p.Context, slot), slot, step.Setting(g, slot, guest.MediumLine(slot, medium, v.Options)), "add a CD drive in %s of %s", slot, g)
	case d.Volume == medium:
		p.compareOptions(d, v.Options)
	default:
		p.manage(slot, d.Option, g.InForce(slot).Value, v.Options)
		p.change(slot, d.Volume, medium, status.Live, "")
		if g.Config[slot] == "" {
			p.ours = append(p.ours, slot)
		}
		p.queue(nil, edit{rank: rankOptions, key: slot, step: p.ChangeMedium(d, medium)})
	}
}

// mediumChoice is what becomes of a CD drive that follows an Image.
type mediumChoice struct {
	// medium is what it should hold now, and origin, if it has a digest, what it holds.
	medium string
	origin mark.Origin
	wait   *step.Outcome
	// restart is the operation that is to change it.
	restart  *mark.Operation
	outdated bool
}

// chooseMedium leaves the old ISO to a guest that is to be restarted for a new
// one, so that a bad ISO can be taken back.
func (p *Diff) chooseMedium(d cluster.Drive, slot, name string) mediumChoice {
	g, stay := p.Have, mediumChoice{medium: "none"}
	if d.IsCDROM() && d.Volume != "none" {
		stay = mediumChoice{medium: d.Volume, origin: p.Next.Media[slot]}
	}
	present, recorded, known := stay.medium, stay.origin, stay.origin != mark.Origin{}
	choice := p.Images.Choose(name)
	best, found := choice.Fallback(func(digest image.Digest) bool { return p.IsBlocked(name, digest) })
	if !found || (known && best.Digest != choice.Digest) {
		if present == "none" {
			stay.wait = p.NoImage(name, choice)
		} else if known && choice.Digest != "" && choice.Digest != recorded.Digest && slot == p.Boot.Medium {
			stay.outdated, stay.wait = true, p.Halted(name, choice.Candidate)
		}
		return stay
	}

	origin := mark.Origin{Image: name, File: best.File, Digest: best.Digest, Since: p.Now, Volume: present}
	inDrive, _ := p.Images.Identify(g.Node, present)
	upToDate := known && recorded.Digest == best.Digest
	if upToDate && (inDrive == best.Digest || recorded.Volume == present) {
		return stay
	}
	if inDrive != best.Digest {
		var file supply.Location
		if file, stay.wait = p.Locate(best, g.Node, image.UseISO); stay.wait != nil {
			return stay
		}
		origin.Volume = file.Volume
	}
	switch order := g.BootOrder(); {
	case known && !upToDate && g.Running && p.OptsIn() && len(order) > 0 && order[0] == slot && p.Next.Operation == nil:
		stay.outdated = true
		stay.restart = &mark.Operation{Slot: slot, Old: mark.Boot{Volume: present, Origin: &recorded}, New: mark.Boot{Volume: origin.Volume, Origin: &origin}}
	case origin.Volume != present:
		stay.medium = origin.Volume
	case recorded.Volume == present && !upToDate && g.Running:
		stay.medium = "none" // The file has new bytes, and the guest has the old ones open until it is ejected.
	default:
		stay.origin = origin
	}
	return stay
}

func (p *builder) takeMedium(slot string, choice mediumChoice) {
	p.hold(choice.wait)
	p.Outdated = p.Outdated || choice.outdated
	if op := choice.restart; op != nil {
		p.NewMedium = op
		p.change(slot, op.Old.Origin.File, op.New.Origin.File, status.Restart, "it boots from this ISO, "+digests(*op.Old.Origin, op.New.Origin.Digest))
	}
	if delete(p.Next.Media, slot); choice.origin != (mark.Origin{}) {
		if p.Next.Media == nil {
			p.Next.Media = map[string]mark.Origin{}
		}
		p.Next.Media[slot] = choice.origin
	}
}
