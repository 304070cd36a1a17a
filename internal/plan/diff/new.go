package diff

import (
	"cmp"
	"maps"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/base"
	"pve-operator/internal/plan/cloudinit"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/snapshot"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// OfNew returns the Diff of a guest that is yet to be made: all that its document names.
func OfNew(c guest.Context) *Diff {
	p := &builder{Diff{Guest: cloudinit.Of(c)}}
	for _, key := range option.Keys(p.Want.Settings) {
		p.change(key, "", show(p.Option(key), p.Want.Settings[key]), status.Live, "")
	}
	for _, slot := range option.Keys(p.Want.Volumes) {
		described := describeVolume(p.Want.Volumes[slot])
		if volume.IsBackedUp(slot, p.Want.Volumes[slot]) {
			described += ", in backups"
		}
		p.change(slot, "", described, status.Live, "")
		p.warnOfOvercommit(slot, p.Want.Node, p.Want.Volumes[slot])
		p.warnOfKept(slot, p.Want.Volumes[slot])
		if _, note := volume.DiskReach(&p.Context, p.newGuest(), slot, p.Want.Volumes[slot].Disk); note != "" {
			p.notef("%s", note)
		}
	}
	p.hold(p.CannotRunOCI())
	if note := p.UnownedMounts(); note != "" {
		p.notef("%s", note)
	}
	others := p.otherFields()
	for _, field := range option.Keys(others) {
		p.change(field, "", others[field], status.Live, "")
	}
	if p.noteMounts(); p.Want.Node == "" {
		return &p.Diff
	}
	p.warnOfMemory(p.Want.Node)
	p.noteNewRootChanges()
	if len(p.Want.Snippets)+len(p.Mounting.Mounts) > 0 {
		if wait := p.CannotWriteSnippets(); wait != nil {
			p.notef("it will stay stopped for now: %s; %s", wait.Message, wait.Next)
		}
	}
	return &p.Diff
}

func (p *Diff) otherFields() map[string]string {
	others := map[string]string{}
	if !p.IsCopy() {
		maps.Copy(others, p.ImageDefaults())
	}
	if maps.Copy(others, p.Want.Extra); p.Want.Pool != "" {
		others["pool"] = p.Want.Pool
	}
	if len(p.Mounting.Mounts) > 0 {
		others[mountsField] = cloudinit.DescribeMounts(p.Mounts())
	}
	if p.Want.HA != nil {
		others["ha"] = (&cluster.HA{State: p.wantedHAState(), Group: p.Want.HA.Group}).String()
	}
	if p.Want.Password != nil {
		others[cluster.PasswordKey] = hidden
	}
	for part := range p.Want.Snippets {
		others["cicustom."+part] = "a snippet"
	}
	return others
}

func (p *Diff) newGuest() *cluster.Guest {
	return &cluster.Guest{VMID: p.VMID(), Node: p.Want.Node, Type: p.Want.Type()}
}

// CannotCreate finds what stands in a new guest's way, before anything is allocated.
func (p *Diff) CannotCreate() *step.Outcome {
	g, want, needed := p.newGuest(), p.Want, map[string]option.Size{}
	eachVolume := func(check func(slot string, v spec.Volume) *step.Outcome) *step.Outcome {
		return step.Each(option.Keys(want.Volumes), func(slot string) *step.Outcome { return check(slot, want.Volumes[slot]) })
	}
	return cmp.Or(
		p.UnknownNode(g.Node),
		p.CannotCheck(),
		snapshot.Unsupported(&p.Context),
		base.Unsupported(&p.Context),
		preflight.Unstartable(&p.Context),
		preflight.Ignored(&p.Context),
		eachVolume(func(slot string, v spec.Volume) *step.Outcome {
			wait, _ := volume.DiskReach(&p.Context, g, slot, v.Disk)
			return wait
		}),
		p.Unreachable(g.Node),
		step.Each(option.Keys(want.Settings), func(key string) *step.Outcome { return p.unsupported(key, want.Settings[key]) }),
		eachVolume(func(slot string, v spec.Volume) *step.Outcome {
			return cmp.Or(p.unsupported(slot, v.Options), p.lacksBus(slot))
		}),
		cmp.Or(p.bootsFromNothing(), p.hasQuota("1")).If(!p.IsCopy()),
		eachVolume(func(slot string, v spec.Volume) *step.Outcome {
			needed[v.Storage] += v.Size
			return cmp.Or(p.Unusable(g.Type, g.Node, v.Storage, needed[v.Storage]).If(v.Storage != ""), p.lacksSize(slot, v).If(!p.IsCopy()))
		}),
		eachVolume(func(slot string, v spec.Volume) *step.Outcome {
			if v.Source != spec.Existing {
				return nil
			}
			return volume.Unattachable(&p.Context, g, slot, v.ID)
		}),
		preflight.ForNew(&p.Context))
}
