package plan

import (
	"cmp"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
)

// No container can be made without a template. So a recreation needs the file
// itself once the old container is gone, and so does its undoing.

func reconfirm(source mark.Source) Step {
	return stepf(Confirm{source}, "confirm that %s is as it was at its trial (%s)", source.Volume, source.Stamp)
}

// reconfirmTemplate comes just before the stop, which may be days after the trial.
func (p *guestPlanner) reconfirmTemplate() bool {
	if !p.once(reconfirm(p.keep.Mark.Staged.Source)) {
		return false
	}
	p.Turn = Turn{} // A silent agent must not hold up the guests of other nodes.
	return true
}

// addTemplate adds what makes a container's root.
func (p *guestPlanner) addTemplate(params map[string]string, op *mark.Operation, template string) bool {
	if !p.addRootParams(params) {
		return false
	}
	params["ostemplate"] = template
	options := readOption(option.Container, rootSlot, op.New.Options)
	size := cmp.Or(option.ReadSize(options["size"]), defaultRootSize)
	params[rootSlot] = driveLine(option.Container, rootSlot, p.parking.Mark.Staged.Storage+":"+size.GiBText(), with(options, "size", ""))
	return true
}

// standInTemplate returns a file to make the old container again from. Any of
// its Image will do, since the old root then takes the place of what it makes.
func (p *guestPlanner) standInTemplate(op *mark.Operation) string {
	need := func(digest image.Digest) supply.Need {
		return supply.Need{Digest: digest, Node: p.parking.Node, Use: image.UseTemplate}
	}
	staged := p.parking.Mark.Staged
	digests := []image.Digest{staged.Origin.Digest}
	if op.Old.Origin != nil {
		digests = append(digests, op.Old.Origin.Digest)
	}
	for _, candidate := range p.boot.choice.Candidates {
		if candidate.Usable {
			digests = append(digests, candidate.Digest)
		}
	}
	for _, digest := range digests {
		if delivery := p.Images.Locate(need(digest)); delivery.Wait == nil {
			return delivery.Volume
		}
	}
	if best := p.boot.best.Digest; best != "" {
		p.Needs = append(p.Needs, need(best))
	}
	return staged.Source.Volume // Its agent may only be silent.
}
