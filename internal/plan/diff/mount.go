package diff

import (
	"cmp"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/plan/caveat"
	"pve-operator/internal/plan/cloudinit"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
)

// How a change of a VM's mounts shows in a plan, and when it takes effect.

// MountsField stands for mp, fs and persist together, in a plan and in status.
const MountsField = "mounts"

// deferMounts leaves the vendor data as it is, where new mounts cannot take effect now.
func (p *builder) deferMounts(wanted map[string]option.Value) {
	if !p.Remounts() || (!p.Have.Running && p.RefusesMounts() == nil) {
		return
	}
	kept := p.VendorSnippet()
	if !p.ManagesVendor() && p.Want.Settings["cicustom"]["vendor"] == "" {
		kept = "" // What is not named stays anyway.
	}
	if wanted["cicustom"] = wanted["cicustom"].With("vendor", kept); len(wanted["cicustom"]) == 0 {
		delete(wanted, "cicustom")
	}
}

// compareMounts describes a change of the mounts, and keeps their records.
func (p *builder) compareMounts() {
	if p.Have.Mark.Operation != nil {
		p.State.Unchecked = false
	}
	p.hold(p.RefusesMounts())
	remounts := p.Remounts()
	if remounts {
		p.change(MountsField, cloudinit.DescribeMounts(p.State.Mounts), cmp.Or(cloudinit.DescribeMounts(p.Mounts()), "none"), p.cost(option.Restart), "")
		p.note(caveat.Formatting(&p.Guest))
		p.note(caveat.GivenUp(&p.Guest))
	} else if p.State.Mounts = (stored.Mounts{}); p.Next.Mounts == p.Mounting.ID() {
		p.State.Mounts = p.Mounts()
	}
	if remounts && p.Mounting.ID() == "" {
		p.notef("without our vendor data, its former mp paths stay mounted or locked until its next rebuild; to free them, drop mp alone first, and restart it")
	}
	for i, record := range p.Next.Volumes {
		at := slices.IndexFunc(p.Mounting.Mounts, func(m step.Mount) bool { return p.Wants(record, m.Slot) })
		switch {
		case at >= 0 && record.ID != "":
			p.Next.Volumes[i].Mount = true
			p.Next.Volumes[i].Persists = at == 0 && p.Mounting.KeepsState()
		case record.Persists && remounts && p.Mounting.KeepsState():
			p.notef("what persist has kept stays on the volume %s, and is not carried over to %s", record.Name, p.Mounting.Mounts[0].Slot)
		case !remounts:
			p.Next.Volumes[i].Mount, p.Next.Volumes[i].Persists = false, false
		}
	}
	if len(p.Mounting.Mounts) == 0 {
		p.Next.Mounts = ""
	}
}

// CannotMount waits while a start would not bring the mounts that the document names.
func (p *Diff) CannotMount() *step.Outcome {
	for _, m := range p.Mounting.Mounts {
		if d := p.DriveFor(m.Slot); (!d.IsDisk() || d.IsUnused()) && !slices.ContainsFunc(p.edits, func(e edit) bool { return e.key == m.Slot }) {
			return step.Wait(status.VolumeMissing, "pvectl describe "+p.Ref.String(), "%s is not started without the volume for %s", p.Have, m.Path)
		}
	}
	if p.Mounting.ID() == "" || !p.Remounts() {
		return nil
	}
	return cmp.Or(p.CannotWriteSnippets(), p.RefusesMounts())
}
