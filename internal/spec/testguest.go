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

// testsField is in the store alone, on the document of a test guest.
const testsField = "tests"

// IsTest reports whether the document is that of a test guest, which we make and delete ourselves.
func (d *Document) IsTest() bool { return d != nil && d.Guest != nil && d.Guest.Tests != "" }

// TestedImage returns the Image of a test guest.
func (g *Guest) TestedImage() string { return g.Volumes[g.imageSlot()].Image }

// imageSlot is the boot disk's slot or, without one, that of the first CD drive with an Image.
func (g *Guest) imageSlot() string {
	slots := option.Keys(g.Volumes)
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
