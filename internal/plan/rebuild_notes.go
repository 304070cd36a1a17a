package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/cloudconfig"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// atRebuild says, for a guest that will be rebuilt, what is kept and what nobody sees to.
func (p *guestPlanner) atRebuild() []string {
	if p.boot.slot == "" || (!p.Follows && !p.asked(Rebuild, Recreate)) || p.Intent.Request.Leaves() {
		return nil
	}
	disk := "boot disk"
	if p.want.Type() == option.Container {
		disk = "root"
	}
	notes := []string{fmt.Sprintf("a rebuild keeps no path, and discards all that is on its %s", disk)}
	if kept := p.keptPaths(); len(kept) > 0 {
		notes[0] = fmt.Sprintf("a rebuild keeps %s, and discards the rest of its %s", strings.Join(kept, ", "), disk)
	}
	if g := p.have; g != nil && !g.Running && p.next != nil && p.next.Mounts != p.mounting.id() && !p.isUntried() {
		notes = append(notes, "its mounts have not been seen yet; start it first if its boot disk holds something at those paths")
	}
	if slots := p.unmountedSlots(); len(slots) > 0 {
		notes = append(notes, p.describeUnmounted(slots))
	}
	if health := p.want.Health; health.TCP == nil && health.HTTP == nil && len(health.Exec) == 0 && p.want.Hooks.AfterStart == "" {
		notes = append(notes, "nothing checks its service, so an image on which that fails would pass; name a check under health")
	}
	return notes
}

func (p *guestPlanner) keptPaths() (kept []string) {
	for _, slot := range sortedKeys(p.want.Volumes) {
		volume := p.want.Volumes[slot]
		if path := cmp.Or(volume.Mount, volume.Options["mp"]); path != "" {
			kept = append(kept, fmt.Sprintf("%s (%s)", path, slot))
		}
	}
	if p.mounting.keepsState() {
		kept = slices.Concat(kept, p.mounting.persist, []string{"its SSH host keys"})
	}
	return kept
}

// unmountedSlots returns a VM's data volumes that have no mp, those that its document does not name too.
func (p *guestPlanner) unmountedSlots() (slots []string) {
	for _, slot := range sortedKeys(p.want.Volumes) {
		volume := p.want.Volumes[slot]
		o, _ := option.For(p.want.Type()).Lookup(slot)
		if o.Role == option.Drive && volume.Mount == "" && slices.Contains([]spec.VolumeSource{spec.Own, spec.FromDisk, spec.Existing}, volume.Source) {
			slots = append(slots, slot)
		}
	}
	if p.have == nil || p.next == nil {
		return slots
	}
	for _, d := range p.have.drives() {
		if d.isDisk() && d.option.Role == option.Drive && !p.names(d.key) && !p.isLeaving(d) {
			slots = append(slots, d.key)
		}
	}
	return slots
}

func (p *guestPlanner) describeUnmounted(slots []string) string {
	paths := slices.Concat(cloudconfig.MountPoints(p.want.Snippets["user"]), cloudconfig.MountPoints(p.want.Snippets["vendor"]))
	if len(paths) >= len(slots) {
		return fmt.Sprintf("a rebuild also keeps %s, which has no mp; its snippets mount %s, and nothing checks that they did", strings.Join(slots, ", "), strings.Join(paths, ", "))
	}
	return fmt.Sprintf("a rebuild also keeps %s, but nobody that we know of mounts that, so its service may write to the boot disk; give it mp", strings.Join(slots, ", "))
}
