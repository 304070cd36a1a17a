package cloudinit

import (
	"fmt"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/spec"
)

// A snippet runs again on each new boot disk, and on the old one when the instance
// id has changed. One that would then format a kept volume holds up both. An apply
// refuses such a snippet, but it may be stored already, or meet a drive that its
// document does not name.

// Wipes returns what the document's snippets would do to the guest's kept volumes.
func (p *Guest) Wipes() []spec.Wipe {
	if len(p.Want.Snippets) == 0 {
		return nil
	}
	kept := p.Want.KeptSlots()
	if p.Have != nil {
		for _, d := range p.Have.Drives() {
			if d.IsDisk() && d.Key != p.Boot.Slot && spec.IsWritableDrive(d.Key, d.Value) && !slices.Contains(kept, d.Key) {
				kept = append(kept, d.Key)
			}
		}
	}
	return p.Want.Wipes(kept)
}

// WipeCondition says that something waits for the first of some wipes to be mended.
func WipeCondition(what string, wipes []spec.Wipe) status.Condition {
	w := wipes[0]
	next := fmt.Sprintf("in the %s snippet, %s; then apply the document again", w.Snippet, w.Change)
	if len(wipes) > 1 {
		next += fmt.Sprintf("; pvectl validate lists all %d such places", len(wipes))
	}
	return status.Condition{Reason: status.SnippetFormats, Message: what + " waits: " + w.Message(), Next: next}
}

// HasOnlyBlankVolumes reports whether a guest that is being created has no data that a snippet could format.
func (p *Guest) HasOnlyBlankVolumes() bool {
	return p.Next.Operations <= 1 && !p.IsCopy() &&
		!slices.ContainsFunc(p.Want.KeptSlots(), func(slot string) bool { return p.Want.Volumes[slot].Source != spec.Own })
}

// Wiping waits while a snippet of the document would format a kept volume.
func (p *Guest) Wiping(what string) *step.Outcome {
	if wipes := p.Wipes(); len(wipes) > 0 {
		return step.WaitFor(WipeCondition(what, wipes))
	}
	return nil
}
