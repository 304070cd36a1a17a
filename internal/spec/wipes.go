package spec

import (
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/cloudconfig"
	"pve-operator/internal/pve/option"
)

// Snippets that would format a volume which a rebuild keeps.

// Wipe is something in a VM's snippets that would destroy what a kept volume holds.
type Wipe struct {
	cloudconfig.Wipe
	// Slots are the kept volumes that it may destroy.
	Slots []string
}

// Message says where the wipe is, what it does and what it puts at risk.
func (w Wipe) Message() string {
	return fmt.Sprintf("the %s snippet, %s: %s, so a new boot disk can cost the data in %s", w.Snippet, w.Place, w.Cause, strings.Join(w.Slots, " or "))
}

// KeptSlots returns the slots of the volumes that outlast the boot disk, and that a snippet can write to.
func (g *Guest) KeptSlots() (slots []string) {
	for _, slot := range option.Keys(g.Volumes) {
		if v := g.Volumes[slot]; (v.Source == Own || v.Source == FromDisk || v.Source == Existing) && IsWritableDrive(slot, v.Options) {
			slots = append(slots, slot)
		}
	}
	return slots
}

// IsWritableDrive reports whether a VM sees the volume in a slot as a disk, and can change it.
func IsWritableDrive(slot string, options option.Value) bool {
	bus, _, _ := option.SplitKey(slot)
	return slices.Contains([]string{"ide", "sata", "scsi", "virtio"}, bus) && options["ro"] != "1" && options["snapshot"] != "1"
}

// Wipes returns what the guest's snippets would do to the volumes in some slots.
func (g *Guest) Wipes(kept []string) []Wipe {
	if len(kept) == 0 || len(g.Snippets) == 0 {
		return nil
	}
	return wipesOf(cloudconfig.Wipes(g.Snippets["user"], g.Snippets["vendor"]), kept)
}

func wipesOf(all []cloudconfig.Wipe, kept []string) (wipes []Wipe) {
	for _, wipe := range all {
		// A volume that is named as swap space, and beyond doubt, has nothing to lose.
		if slot := wipe.Slot(); slot == "" {
			wipes = append(wipes, Wipe{wipe, kept})
		} else if slices.Contains(kept, slot) && !wipe.Swap {
			wipes = append(wipes, Wipe{wipe, []string{slot}})
		}
	}
	return wipes
}

// mostWipes is how many wipes are listed for one guest.
const mostWipes = 10

// refuseWipes checks g, which is d's guest with its Profile. It judges only what
// is being offered: a stored guest waits instead, and holds up no other document.
func (c *combiner) refuseWipes(d *Document, g *Guest, whole bool) {
	if len(g.Snippets) == 0 || !c.isOffered(d) {
		return
	}
	kept := slices.DeleteFunc(g.KeptSlots(), func(slot string) bool {
		// The rest of the guest may yet make this one its boot disk.
		return !whole && g.Volumes[slot].Source == Own && g.Volumes[slot].Name == ""
	})
	if len(kept) == 0 {
		return
	}
	texts := [2]string{g.Snippets["user"], g.Snippets["vendor"]}
	if _, judged := c.wipes[texts]; !judged {
		c.wipes[texts] = cloudconfig.Wipes(texts[0], texts[1])
	}
	wipes := wipesOf(c.wipes[texts], kept)
	for _, wipe := range wipes[:min(len(wipes), mostWipes)] {
		field := "config.cicustom." + wipe.Snippet
		switch profile := c.holderOf(d, g, wipe.Snippet); {
		case profile == d && d.origin != nil:
			c.fail(d, field, "%s; %s", wipe.Message(), wipe.Change)
		case profile == d:
		case profile.origin != nil:
			c.fail(profile, field, "%s of %s; %s", wipe.Message(), d.Ref, wipe.Change)
		default:
			c.fail(d, "profile", "in %s, %s; there, %s", profile.Ref, wipe.Message(), wipe.Change)
		}
	}
}

// holderOf returns the document that has the text of a guest's snippet: d, or one of its Profiles.
func (c *combiner) holderOf(d *Document, g *Guest, part string) *Document {
	has := func(g *Guest) bool { return g != nil && g.Snippets[part] != "" }
	if has(d.Guest) || has(d.Guest.Each[g.Replica.Index]) {
		return d
	}
	for _, ref := range chainOf(d.Guest, c.documents) {
		if profile := c.documents[ref]; profile != nil && has(profile.Guest) {
			return profile
		}
	}
	return d
}
