package diff

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// A container whose root is from an OCI image.

// RawLXC returns a container's lxc.* lines.
func (p *Diff) RawLXC(g *cluster.Guest) ([]string, *step.Outcome) {
	belongings, query := p.Belongings(step.ReadBelongings{Guest: g, RawLXCOnly: true})
	return belongings.RawLXC, query
}

// trackOCI records the raw lines of a new container, before anyone has added to them.
func (p *builder) trackOCI() {
	m := p.Next
	if !p.Have.IsContainer() || !p.IsWhole() || (m.Operation != nil && m.Operation.Slot != "") {
		return
	}
	p.hold(p.CannotRunOCI().If(p.Boot.Follows && m.Boot != nil && m.Boot.Image != p.Boot.Name))
	if m.OCI == nil && m.Boot != nil {
		m.OCI = mark.NewOCI(p.Images.OCI(m.Boot.Digest), nil)
	}
	if m.OCI == nil {
		return
	}
	if m.OCI.RawLXC == nil {
		lines, query := p.RawLXC(p.Have)
		m.OCI = mark.NewOCI(m.OCI.Image(), guest.ImageLines(lines))
		p.block(query)
	}
	p.hold(p.DataOnRoot().If(p.OptsIn() && m.Operation == nil))
	if m.Boot != nil && m.Boot.Image == p.Boot.Name {
		p.hold(p.CannotAutoconfigure(m.Boot.File, m.OCI.Image()))
	}
	if previous := p.Previous(); previous != nil && m.Operation == nil {
		p.noteOwners(previous.OCI)
	}
}

// DataOnRoot refuses a document that leaves a volume of the running image on the root.
func (p *Diff) DataOnRoot() *step.Outcome {
	if p.Next.Boot == nil {
		return nil // Such a root is kept.
	}
	return p.LacksMounts(p.Next.Boot.File, p.Next.OCI.Image(), "copy out what the root holds there, if anything, and ")
}

// compareOverlay compares the options that the image brings, and takes them out of wanted.
func (p *builder) compareOverlay(wanted map[string]option.Value) {
	if p.Next.OCI == nil {
		return
	}
	earlier := p.Next.Overridden
	p.Next.Overridden = nil
	for _, key := range guest.ImageKeys {
		p.compareItems(key, earlier, guest.Items(key, wanted[key]))
		delete(wanted, key)
	}
	for _, key := range option.KeysOfFamily(wanted, "net") {
		// Proxmox does this only for the NICs that a container is made with.
		if nic := wanted[key]; p.Next.OCI.HasEntrypoint() && cmp.Or(nic[guest.HostManaged], p.Have.Coming(key)[guest.HostManaged], "1") == "1" &&
			cmp.Or(nic["ip6"], p.Have.Coming(key)["ip6"]) != "auto" {
			wanted[key] = nic.With(guest.HostManaged, "1")
		}
	}
}

// compareItems keeps the image's value of each item that the document names, until that value is back.
func (p *builder) compareItems(key string, earlier, named map[string]string) {
	g, o := p.Have, p.Option(key)
	inForce, coming := guest.Items(key, g.Value(key)), guest.Items(key, g.Coming(key))
	beneath := maps.Clone(earlier)
	maps.DeleteFunc(beneath, func(name, text string) bool {
		return strings.Split(name, ".")[0] != key || (named[name] == "" && inForce[name] == text && coming[name] == text)
	})
	if beneath == nil {
		beneath = map[string]string{}
	}
	for name := range named {
		if _, known := beneath[name]; !known && g.Mark.OCI == nil && g.Mark.Managed.Has(key) {
			beneath[name] = "" // The document has replaced the whole option.
		} else if !known {
			beneath[name] = inForce[name]
		}
	}
	if len(beneath) == 0 {
		return
	}
	if p.Next.Overridden == nil {
		p.Next.Overridden = map[string]string{}
	}
	maps.Copy(p.Next.Overridden, beneath)
	maps.Copy(beneath, named)
	target := guest.Overlay(key, g.Coming(key), beneath)
	writable, leftOut := guest.Writable(key, target)
	ours, _ := guest.Writable(key, guest.Overlay(key, g.Value(key), beneath))
	changes := !o.Equal(target, g.Coming(key)) && !o.Equal(writable, g.Coming(key))
	switch {
	case !maps.Equal(guest.Items(key, writable), guest.Items(key, ours)):
		p.hold(wouldApply("changing "+key, key).If(changes))
		return
	case !changes:
		writable = g.Coming(key)
	case len(leftOut) > 0:
		p.notef("%s", UnwritableNote(leftOut))
	}
	p.compareSetting(key, o, writable, len(writable) > 0)
	delete(p.Next.Managed, key)
}

// UnwritableNote names the variables that a write of env leaves out.
func UnwritableNote(names []string) string {
	return "the container does without the image's " + strings.Join(names, ", ") + ", since Proxmox's API takes no variable with such a name"
}

// isOverlaid reports whether compareOverlay sees to an option.
func (p *Diff) isOverlaid(key string) bool {
	return p.Next.OCI != nil && slices.Contains(guest.ImageKeys, key)
}

// ForeseenDestroy says why the next image will take a new container, as far as its file tells, or is "".
func (p *Diff) ForeseenDestroy() string {
	if change := guest.FixedChange(p.Next.OCI.Image(), p.NextOCI()); change != "" && p.Boot.Best.Digest != "" && (p.Next.OCI != nil || p.Next.Boot != nil) {
		return p.NameOf(p.Boot.Best) + " " + change
	}
	return ""
}
