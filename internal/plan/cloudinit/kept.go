package cloudinit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/cloudconfig"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// AtRebuild says, for a guest that will be rebuilt, what is kept and what nobody sees to.
func (p *Guest) AtRebuild() []string {
	if p.Boot.Slot == "" || (!p.Boot.Follows && !p.AskedToRebuild()) || p.Intent.Request.Leaves() {
		return nil
	}
	kept, rest := listed(p.keptPaths()), "the rest of"
	if kept == "" {
		kept, rest = "no path", "all that is on"
	}
	fate := "discards %s its %s"
	if p.KeepsReplacedDisk() {
		fate = "sets %s its %s aside, until someone deletes that volume"
	}
	notes := []string{fmt.Sprintf("a rebuild keeps %s; it "+fate, kept, rest, p.Type.BootNoun())}
	notes = append(notes, p.LostWithRoot()...)
	if g := p.Have; g != nil && !g.Running && p.Next != nil && len(p.Mounting.Mounts) > 0 && p.Next.Mounts != p.Mounting.ID() && !p.IsUntried() {
		notes = append(notes, "its mounts have not been seen yet; start it first if its boot disk holds something at those paths")
	}
	if slots := p.unmountedSlots(); len(slots) > 0 {
		notes = append(notes, p.describeUnmounted(slots))
	}
	if health := p.Want.Health; health.TCP == nil && health.HTTP == nil && len(health.Exec) == 0 && p.Want.Hooks.AfterStart == "" {
		notes = append(notes, "nothing checks its service, so an image on which that fails would pass; name a check under health")
	}
	return notes
}

func listed(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}

func (p *Guest) keptPaths() (kept []string) {
	for _, slot := range option.Keys(p.Want.Volumes) {
		v := p.Want.Volumes[slot]
		if path := cmp.Or(v.Mount, v.Options["mp"]); path != "" {
			kept = append(kept, fmt.Sprintf("%s (%s)", path, slot))
		}
	}
	if p.Mounting.KeepsState() || p.KeepsHostKeys() {
		kept = slices.Concat(kept, p.Mounting.persist, []string{"its SSH host keys"})
	}
	return kept
}

// unmountedSlots returns a VM's data volumes that have no mp, those that its document does not name too.
func (p *Guest) unmountedSlots() (slots []string) {
	for _, slot := range option.Keys(p.Want.Volumes) {
		v := p.Want.Volumes[slot]
		o := p.Option(slot)
		if o.Role == option.Drive && v.Mount == "" && slices.Contains([]spec.VolumeSource{spec.Own, spec.FromDisk, spec.Existing}, v.Source) {
			slots = append(slots, slot)
		}
	}
	if p.Have == nil || p.Next == nil {
		return slots
	}
	for _, d := range p.Have.Drives() {
		if d.IsDisk() && d.Option.Role == option.Drive && !p.Names(d.Key) && !p.IsLeaving(d) {
			slots = append(slots, d.Key)
		}
	}
	return slots
}

func (p *Guest) describeUnmounted(slots []string) string {
	paths := slices.Concat(cloudconfig.MountPoints(p.Want.Snippets["user"]), cloudconfig.MountPoints(p.Want.Snippets["vendor"]))
	if len(paths) >= len(slots) {
		return fmt.Sprintf("a rebuild also keeps %s, which has no mp; its snippets mount %s, and nothing checks that they did", strings.Join(slots, ", "), strings.Join(paths, ", "))
	}
	return fmt.Sprintf("a rebuild also keeps %s, but nobody that we know of mounts that, so its service may write to the boot disk; give it mp", strings.Join(slots, ", "))
}
