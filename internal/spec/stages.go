package spec

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/pve/option"
)

// The fields by which an Image holds a file back: test and from.

// Upstream is the Image from which another takes its files.
type Upstream struct {
	Image string
	// After is how long the guests there must have served a file. With zero, only a command promotes one.
	After time.Duration
}

func (r *reader) test(root *node) (profile string) {
	if root.shape == scalar {
		r.fail(root, "it must be a map; write test: {profile: NAME}")
		return ""
	}
	for _, n := range r.fields(root, "profile") {
		profile = r.name(n, documentName)
	}
	if root.shape != list {
		r.require(root, "profile", "name the Profile of the guest in which each new file is tried")
	}
	return profile
}

func (r *reader) upstream(root *node) (u Upstream) {
	for _, field := range []string{"match", "storage", "order", "pin", "verify", "key", "source", "keep"} {
		if n := root.parent.child(field); n != nil {
			r.failKey(n, "an Image with from chooses no file itself; give that in the Image that it takes from, or run pvectl promote --digest")
		}
	}
	if root.shape == scalar {
		return Upstream{Image: r.name(root, documentName)}
	}
	for field, n := range r.fields(root, "image", "after") {
		if field == "image" {
			u.Image = r.name(n, documentName)
		} else {
			u.After = r.positiveDuration(n)
		}
	}
	r.require(root, "image", "name the Image whose files this one takes")
	return u
}

func (i *Image) addStagesTo(root *node) {
	root.with("from", inlineMap().with("image", text(i.From.Image)).with("after", duration(i.From.After)).orNil())
	root.with("test", inlineMap().with("profile", text(i.TestProfile)).orNil())
}

// OtherFile says how a person gets an Image, which may be nil, off a bad file.
func (i *Image) OtherFile() string {
	if i != nil && i.From.Image != "" {
		return "promote another file by its digest"
	}
	return "add a newer image, pin another file"
}

// ChosenFile says how to give an Image a file of one's choice.
func (i *Image) ChosenFile() string {
	if i != nil && i.From.Image != "" {
		return "promote the file that you want by its digest"
	}
	return "pin the Image to the file that you want"
}

// Names returns the other documents that an Image needs.
func (i *Image) Names() (refs []Ref) {
	if i.From.Image != "" {
		refs = append(refs, Ref{Kind: KindImage, Name: i.From.Image})
	}
	if i.TestProfile != "" {
		refs = append(refs, Ref{Kind: KindProfile, Name: i.TestProfile})
	}
	return refs
}

func (c *combiner) checkStages(set *Set, d *Document) {
	for _, ref := range d.Image.Names() {
		if c.documents[ref] == nil {
			c.missing(d, map[Kind]string{KindImage: "from", KindProfile: "test.profile"}[ref.Kind], ref)
			return
		}
	}
	for i, steps := set.Images[d.Image.From.Image], 0; i != nil && steps <= len(set.Images); i, steps = set.Images[i.From.Image], steps+1 {
		if i == d.Image {
			c.fail(d, "from", "it takes its files from itself, by way of image %s; give one of them a match in place of from", d.Image.From.Image)
			return
		}
	}
	if d.Image.TestProfile == "" || c.extent == partOfSet {
		return
	}
	test, why := c.testGuest(set, d.Image, "")
	if why == "" {
		trial := combiner{extent: wholeSet, documents: c.documents, vmids: map[int]Ref{}, wipes: c.wipes}
		if trial.guest(test, test.Guest, true); len(trial.problems) > 0 {
			why = trial.problems[0].Field + ": " + trial.problems[0].Message
		}
	}
	if why != "" {
		c.fail(d, "test.profile", "no test guest can be made from profile %s: %s", d.Image.TestProfile, why)
	}
}

// testsField is in the store alone, on the document of a test guest.
const testsField = "tests"

// IsTest reports whether the document is that of a test guest, which we make and delete ourselves.
func (d *Document) IsTest() bool { return d != nil && d.Guest != nil && d.Guest.Tests != "" }

// TestedImage returns the Image of a test guest.
func (g *Guest) TestedImage() string { return g.Volumes[g.imageSlot()].Image }

// imageSlot is the boot disk's slot or, without one, that of the first CD drive with an Image.
func (g *Guest) imageSlot() string {
	slots := sortedKeys(g.Volumes)
	if i := slices.IndexFunc(slots, func(slot string) bool { return g.Volumes[slot].Image != "" }); i >= 0 {
		return cmp.Or(g.BootSlot(), slots[i])
	}
	return ""
}

// TestGuest returns the document of the guest in which a digest of an Image is tried.
// It is nil only for an Image that the set has a problem with.
func (s *Set) TestGuest(i *Image, digest image.Digest) *Document {
	d, _ := (&combiner{documents: s.Documents}).testGuest(s, i, digest)
	return d
}

func (c *combiner) testGuest(set *Set, i *Image, digest image.Digest) (_ *Document, why string) {
	const room = 49
	ref := Ref{Kind: KindVM, Name: strings.TrimRight(fmt.Sprintf("test-%.*s-%s", room, i.Name, digest.Prefix(8)), "-")}
	own := &Guest{Profile: i.TestProfile}
	for _, profile := range chainOf(own, c.documents) {
		if d := c.documents[profile]; d != nil && d.Guest.ContainerProfile {
			ref.Kind = KindContainer
		}
	}
	own.Ref = ref
	fitted := c.fit(&Document{Ref: ref, Guest: own})
	if fitted.guest == nil {
		return nil, cmp.Or(fitted.misfit, "a Profile that it builds on is missing")
	}
	g := Resolve(own, fitted.guest)
	if g.imageSlot() == "" {
		return nil, "it has no boot disk from an Image; add one, such as scsi0: {image: " + i.Name + ", storage: local-lvm}"
	}
	test := &Guest{
		Ref: ref, Tests: digest, Node: g.Node, Among: g.Among, Pool: g.Pool, Health: g.Health, Hooks: g.Hooks, Persist: g.Persist,
		Shutdown: Shutdown{Timeout: 5 * time.Second, Force: new(true)}, Password: g.Password, Snippets: g.Snippets, Vars: g.Vars, Extra: g.Extra,
		Create:   Create{Password: g.Create.Password, SSHPublicKeys: g.Create.SSHPublicKeys, IgnoreUnpackErrors: g.Create.IgnoreUnpackErrors},
		Settings: set.testSettings(g), Volumes: set.testVolumes(g, i.Name),
	}
	test.Among.Any = test.Among.Any || (test.Node == "" && test.Among.IsZero())
	for _, e := range []*Endpoint{g.Health.TCP, g.Health.httpEndpoint()} {
		if e != nil && e.Host != "" && !slices.ContainsFunc(test.staticAddresses(), func(a Address) bool { return a.IP == e.Host }) {
			return nil, "its check goes to " + e.Host + ", where another guest could answer; leave the host out"
		}
	}
	test.checkAtOwnAddress()
	return &Document{Ref: ref, Guest: test}, ""
}

func (h Health) httpEndpoint() *Endpoint {
	if h.HTTP == nil {
		return nil
	}
	return &h.HTTP.Endpoint
}

// testSettings leaves out what would make a test guest pass for a real one, take its devices, or outlast its test.
func (s *Set) testSettings(g *Guest) map[string]option.Value {
	settings := map[string]option.Value{}
	for key, value := range g.Settings {
		family, _, _ := option.SplitKey(key)
		if !slices.Contains([]string{"name", "hostname", "smbios", "vmgenid", "protection", "onboot", "startup", "hostpci", "usb", "dev", "virtiofs", "hookscript"}, cmp.Or(family, key)) {
			settings[key] = value.With("macaddr", "").With("hwaddr", "")
		}
	}
	for _, field := range addressFields(g.Type(), settings) {
		if strings.Contains(field.text, "/") && !s.isFree(field) {
			settings[field.key] = settings[field.key].With(field.subKey, "dhcp")
		}
	}
	for key, value := range settings {
		for address, gateway := range map[string]string{"ip": "gw", "ip6": "gw6"} {
			if value[gateway] != "" && !strings.Contains(value[address], "/") {
				settings[key] = settings[key].With(gateway, "").With(address, cmp.Or(value[address], "dhcp"))
			}
		}
	}
	return settings
}

// isFree reports whether a field holds one address, which no real guest has or may get.
func (s *Set) isFree(field addressField) bool {
	prefix, err := netip.ParsePrefix(field.text)
	if err != nil {
		return false
	}
	for _, fleet := range s.Fleets {
		if slices.ContainsFunc(fleet.Ranges, func(r Range) bool { return r.spans(prefix.Addr()) }) {
			return false
		}
	}
	for _, g := range s.Guests {
		if g.Tests == "" && slices.ContainsFunc(g.staticAddresses(), func(a Address) bool { return a.IP == prefix.Addr().String() }) {
			return false
		}
	}
	return true
}

// testVolumes has a blank volume for each Disk, and none that exists.
func (s *Set) testVolumes(g *Guest, name string) map[string]Volume {
	volumes := map[string]Volume{}
	for slot, v := range g.Volumes {
		switch disk := s.Disks[v.Disk]; {
		case v.Source == Existing, v.Source == FromDisk && disk == nil:
			continue
		case v.Source == FromDisk:
			v.Source, v.Disk, v.Storage, v.Size = Own, "", disk.Storage, cmp.Or(disk.Size, option.GiB)
		case slot == g.imageSlot():
			v.Image = name
		}
		if o, known := option.For(g.Type()).Lookup(slot); known && (v.Source == Own || v.Source == FromImage) {
			if _, has := o.SubKey("backup"); has {
				v.Options = v.Options.With("backup", "0")
			}
		}
		volumes[slot] = v
	}
	return volumes
}
