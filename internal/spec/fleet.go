package spec

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/pve/option"
)

// A document with replicas is a fleet. Each replica has a document of its own in the store,
// which only names the fleet, and so outlasts a scale-in. NewSet makes an ordinary guest of it.

// Replica says which fleet a guest is of. It is zero for any other guest.
type Replica struct {
	Of    string
	Index int
	// Spare is true above the fleet's count, where a replica is kept stopped.
	Spare bool
}

// Fleet is a document with replicas, as a Set has it.
type Fleet struct {
	// Guest is the document with its Profile.
	*Guest
	// Members are its replicas, spare ones too, in order.
	Members []Ref
	Ranges  []Range
}

// IsFleet reports whether the document has replicas, and so no guest of its own.
func (d *Document) IsFleet() bool { return d != nil && d.Guest != nil && d.Guest.Replicas != nil }

// IsAbsent reports whether the document asks for its guest to be deleted.
func (d *Document) IsAbsent() bool { return d.Kind.IsGuest() && d.Guest.State == Absent }

// IsSpare reports whether the guest, which may be nil, is a replica above its fleet's count.
func (g *Guest) IsSpare() bool { return g != nil && g.Replica.Spare }

// IsReplica reports whether the document only names its fleet.
func (d *Document) IsReplica() bool { return d != nil && d.Guest != nil && d.Guest.Replica.Of != "" }

// Fleet returns the fleet that a replica is of.
func (g *Guest) Fleet() Ref { return Ref{Kind: g.Kind, Name: g.Replica.Of} }

// NewReplica returns the document of one of a fleet's replicas.
func NewReplica(fleet Ref, index int) *Document {
	ref := Ref{Kind: fleet.Kind, Name: fleet.Name + "-" + strconv.Itoa(index)}
	return &Document{Ref: ref, Guest: &Guest{Ref: ref, Replica: Replica{Of: fleet.Name, Index: index}}}
}

// AsReplica returns the document that a guest would have as a replica, or nil if its name is not one's.
func AsReplica(ref Ref) *Document {
	hyphen := max(strings.LastIndexByte(ref.Name, '-'), 0)
	index, _ := strconv.Atoi(strings.TrimPrefix(ref.Name[hyphen:], "-"))
	if d := NewReplica(Ref{Kind: ref.Kind, Name: ref.Name[:hyphen]}, index); ref.Kind.IsGuest() && index > 0 && index <= MaxReplicas && d.Ref == ref {
		return d
	}
	return nil
}

// addReplicas adds the documents that offered fleets lack. A stored one may be
// on its way out, and gets none back.
func (c *combiner) addReplicas(documents []*Document) []*Document {
	all, added := documents, 0
	for _, d := range documents {
		if !d.IsFleet() || d.origin == nil || d.IsAbsent() {
			continue
		}
		if added += *d.Guest.Replicas; added > MaxDocuments {
			c.fail(d, "replicas", "the documents have more than %d replicas together; apply them in parts", MaxDocuments)
			break
		}
		if last := NewReplica(d.Ref, max(*d.Guest.Replicas, 1)); !documentName.pattern.MatchString(last.Name) {
			c.fail(d, "name", "%s would have more than the 63 characters of a host name; choose a shorter name", last.Name)
			continue
		}
		for index := 1; index <= *d.Guest.Replicas; index++ {
			switch replica := NewReplica(d.Ref, index); {
			case c.documents[replica.Ref] == nil:
				c.documents[replica.Ref], all = replica, append(all, replica)
			case !c.documents[replica.Ref].IsReplica():
				c.fail(d, "name", "replica %d would be %s, which has a document of its own; put what is particular to it under each, or rename one",
					index, c.documents[replica.Ref].mention("name"))
			}
		}
	}
	return all
}

// authorOf returns the document in which a guest is written, which for a replica is its fleet's.
func (c *combiner) authorOf(d *Document) *Document {
	if d.IsReplica() {
		return cmp.Or(c.documents[d.Guest.Fleet()], d)
	}
	return d
}

// expand adds a fleet and its replicas to the set.
func (c *combiner) expand(set *Set, d *Document, replicas []*Document) {
	g, whole := c.resolve(d)
	fleet := &Fleet{Guest: g, Ranges: g.ranges()}
	put(&set.Fleets, d.Ref, fleet)
	slices.SortFunc(replicas, func(a, b *Document) int { return a.Guest.Replica.Index - b.Guest.Replica.Index })
	for _, replica := range replicas {
		fleet.Members = append(fleet.Members, replica.Ref)
	}
	before := len(c.problems)
	c.checkFleet(d, fleet)
	if len(replicas) == 0 {
		c.problems = append(c.problems, checkGuest(d, g, whole)...)
	}
	var identities claims
	snippetBytes := 0
	for _, replica := range replicas {
		if len(c.problems) > before {
			return // The others would repeat it.
		}
		one, err := g.replica(replica.Guest.Replica)
		if err != nil {
			c.problems = append(c.problems, d.Problem(err.Field, err.Message))
			continue
		}
		one = c.guest(d, one, whole)
		c.checkIdentity(d, one, &identities)
		for part, text := range one.Snippets {
			if text != g.Snippets[part] {
				snippetBytes += len(text)
			}
		}
		if snippetBytes > MaxInputBytes {
			c.fail(d, "config.cicustom", "with their vars, the replicas' snippets are larger than %d MiB together; move what they share to a part without vars", MaxInputBytes>>20)
		}
		for i := before; i < len(c.problems); i++ {
			c.problems[i] = d.InEach(one.Replica.Index, c.problems[i])
		}
		if len(c.problems) == before {
			set.add(one)
		}
	}
}

// InEach moves one replica's problem to its entry under each, if that has the field.
func (d *Document) InEach(index int, p Problem) Problem {
	own := d.Guest.Each[index]
	if own == nil || p.Kind != d.Kind || p.Name != d.Name {
		return p
	}
	for field := range (&Document{Ref: d.Ref, Guest: own}).fields() {
		if strings.HasPrefix(field+".", p.Field+".") {
			return d.Problem(fmt.Sprintf("each.%d.%s", index, p.Field), p.Message)
		}
	}
	return p
}

func (c *combiner) checkFleet(d *Document, fleet *Fleet) {
	if fleet.State == Template {
		c.fail(d, "state", "replicas cannot be templates; leave one of the two out")
	}
	for _, r := range fleet.Ranges {
		key, _ := r.place()
		for _, subKey := range []string{"gw", "gw6"} {
			if gateway, err := netip.ParseAddr(fleet.Settings[key][subKey]); err == nil && r.spans(gateway) {
				c.fail(d, r.Field, "the range holds the gateway, %s; leave that out of it", gateway)
			}
		}
	}
}

// replica returns one guest of a fleet, which has its Profile already.
func (g *Guest) replica(r Replica) (*Guest, *Problem) {
	one := *g
	if one.VMID != 0 {
		one.VMID += r.Index - 1
	}
	if own := g.Each[r.Index]; own != nil {
		vmid := cmp.Or(own.VMID, one.VMID)
		one = *Resolve(own, g)
		one.VMID, one.Profile = vmid, g.Profile
	}
	r.Spare = r.Index > *g.Replicas
	one.Ref, one.Replica, one.Replicas, one.Each = NewReplica(g.Ref, r.Index).Ref, r, nil, nil
	one.Group, one.Settings = cmp.Or(one.Group, g.Name), maps.Clone(one.Settings)
	if one.VMID > MaxVMID {
		return nil, &Problem{Field: "vmid", Message: fmt.Sprintf("%s would have vmid %d, and the highest is %d; start lower", one.Name, one.VMID, MaxVMID)}
	}
	for _, addresses := range one.ranges() {
		address, fits := addresses.nth(r.Index)
		if !fits {
			return nil, tooShort(addresses, &one)
		}
		key, subKey := addresses.place()
		one.Settings[key] = one.Settings[key].With(subKey, address.String())
	}
	if one.checkAtOwnAddress(); r.Spare {
		one.keepStopped()
	}
	return &one, nil
}

func tooShort(r Range, g *Guest) *Problem {
	advice := "make the range longer, or lower replicas"
	if g.Replica.Spare {
		advice = "it keeps its address while it is scaled in, so make the range longer, or first: pvectl delete " + g.String()
	}
	return &Problem{Field: r.Field, Message: fmt.Sprintf("the range ends at %s, and has no address for %s; %s", r.Last, g.Name, advice)}
}

// checkAtOwnAddress gives a check the host that a fleet's document cannot, where no guest agent tells it.
func (g *Guest) checkAtOwnAddress() {
	if g.Kind != KindVM || g.Settings["agent"]["enabled"] == "1" {
		return
	}
	at := func(e Endpoint) Endpoint {
		for _, a := range g.staticAddresses() {
			if e.Host == "" && (e.Family == "" || (e.Family == "ipv6") == strings.Contains(a.IP, ":")) {
				e.Host = a.IP
			}
		}
		return e
	}
	if tcp := g.Health.TCP; tcp != nil {
		g.Health.TCP = new(at(*tcp))
	}
	if http := g.Health.HTTP; http != nil {
		g.Health.HTTP = new(*http)
		g.Health.HTTP.Endpoint = at(http.Endpoint)
	}
}

// keepStopped leaves nothing that would start a spare replica.
func (g *Guest) keepStopped() {
	g.State = Stopped
	if g.HA != nil && (g.HA.State == "" || g.HA.State == "started") {
		g.HA = &HA{State: "stopped", Group: g.HA.Group}
	}
	if _, named := g.Settings["onboot"]; named {
		g.Settings["onboot"] = option.Value{option.Scalar: "0"}
	}
}

// checkIdentity refuses what only one guest can have, and two replicas would.
func (c *combiner) checkIdentity(d *Document, g *Guest, seen *claims) {
	const own = "leave it out, or give each replica its own under each"
	unique := func(field, what, value, advice string) {
		if first, taken := seen.claim(what+" "+value, g.Name); taken && value != "" && first != g.Name {
			c.fail(d, field, "%s and %s would both have the %s %s; %s", first, g.Name, what, value, advice)
		}
	}
	for _, key := range option.Keys(g.Settings) {
		value, field := g.Settings[key], "config."+key
		switch family, _, _ := option.SplitKey(key); {
		case key == "name" || key == "hostname":
			unique(field, "name", value[option.Scalar], own)
		case key == "smbios1":
			unique(field, "uuid", value["uuid"], own)
		case family == "net":
			unique(field, "MAC address", strings.ToUpper(cmp.Or(value["macaddr"], value["hwaddr"])), own)
		}
	}
	for _, field := range addressFields(g.Type(), g.Settings) {
		if strings.Contains(field.text, "/") {
			unique("config."+field.key+"."+field.subKey, "address", field.text, "give a range such as 192.0.2.21-192.0.2.40/24, which no address under each is in")
		}
	}
	for _, slot := range option.Keys(g.Volumes) {
		if v := g.Volumes[slot]; v.Source == Existing && (g.Kind == KindVM || !option.IsPath(v.ID)) {
			unique("config."+slot, "volume", v.ID, "give storage and size, for a volume each")
		}
	}
}
