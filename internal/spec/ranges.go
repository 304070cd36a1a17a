package spec

import (
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"regexp"
	"strings"

	"pve-operator/internal/pve/option"
)

// Range is a run of addresses on one network, of which replica N has the Nth.
type Range struct {
	First, Last netip.Addr
	Bits        int
	// Field is where the document has it.
	Field, Bridge, Tag string
}

// String returns the range as a document has it.
func (r Range) String() string { return fmt.Sprintf("%s-%s/%d", r.First, r.Last, r.Bits) }

// Holds reports whether an address is in the range, and on its network.
func (r Range) Holds(a Address) bool {
	ip, err := netip.ParseAddr(a.IP)
	return err == nil && a.Bridge == r.Bridge && a.Tag == r.Tag && r.spans(ip)
}

func (r Range) spans(ip netip.Addr) bool { return r.First.Compare(ip) <= 0 && ip.Compare(r.Last) <= 0 }

func (r Range) overlaps(other Range) bool {
	return r.Bridge == other.Bridge && r.Tag == other.Tag && (r.spans(other.First) || other.spans(r.First))
}

// nth counts from 1, and reports false past the end.
func (r Range) nth(n int) (netip.Prefix, bool) {
	number := new(big.Int).SetBytes(r.First.AsSlice())
	if number.Add(number, big.NewInt(int64(n-1))).BitLen() > r.First.BitLen() {
		return netip.Prefix{}, false
	}
	ip, _ := netip.AddrFromSlice(number.FillBytes(r.First.AsSlice()))
	return netip.PrefixFrom(ip, r.Bits), r.spans(ip)
}

var (
	rangeText  = regexp.MustCompile(`^([0-9a-fA-F]*[.:][0-9a-fA-F.:]*)(/\d+)? *- *([0-9a-fA-F.:]+)(/\d+)?$`)
	errNoRange = errors.New("it is no range")
)

// parseRange reads FIRST-LAST/BITS. LAST may be only its last part, as in 192.0.2.21-40/24.
func parseRange(text string) (Range, error) {
	match := rangeText.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return Range{}, errNoRange
	}
	if !strings.ContainsAny(match[3], ".:") {
		match[3] = match[1][:strings.LastIndexAny(match[1], ".:")+1] + match[3]
	}
	first, badFirst := netip.ParsePrefix(match[1] + match[4])
	last, badLast := netip.ParseAddr(match[3])
	network := first.Masked()
	switch {
	case badFirst != nil || badLast != nil || (match[2] != "" && match[2] != match[4]):
		return Range{}, fmt.Errorf("%s is not a range such as 192.0.2.21-192.0.2.40/24", quote(text))
	case !network.Contains(last):
		return Range{}, fmt.Errorf("%s is not in the network %s; correct the range's end, or its prefix", last, network)
	case last.Less(first.Addr()):
		return Range{}, fmt.Errorf("the range ends at %s, before its start; write the lower address first", last)
	case last.Is4() && first.Bits() < 31 && (first.Addr() == network.Addr() || !network.Contains(last.Next())):
		return Range{}, fmt.Errorf("the first and the last address of %s are no guest's; leave them out of the range", network)
	}
	return Range{First: first.Addr(), Last: last, Bits: first.Bits()}, nil
}

// takeRange returns the text for Proxmox's table to check: of a range, its first address.
// The range itself is then to take that address's place.
func (r *reader) takeRange(n *node, subKey, text string) (checked, whole string) {
	if subKey = strings.ToLower(strings.TrimSpace(subKey)); subKey != "ip" && subKey != "ip6" {
		return text, ""
	}
	found, err := parseRange(text)
	switch {
	case errors.Is(err, errNoRange):
		return text, ""
	case err != nil:
		r.fail(n, "%v", err)
		return "dhcp", ""
	}
	return netip.PrefixFrom(found.First, found.Bits).String(), found.String()
}

// takeRanges is takeRange for each part of a property string.
func (r *reader) takeRanges(n *node, text string) (checked string, ranges option.Value) {
	parts := strings.Split(text, ",")
	for i, part := range parts {
		if subKey, value, named := strings.Cut(part, "="); named {
			value, whole := r.takeRange(n, subKey, value)
			if parts[i] = subKey + "=" + value; whole != "" {
				ranges = ranges.With(strings.ToLower(strings.TrimSpace(subKey)), whole)
			}
		}
	}
	return strings.Join(parts, ","), ranges
}

func hasAddresses(o *option.Option) bool {
	_, has := o.SubKey("ip6")
	return has
}

// ranges returns those that the guest's options have in place of an address.
func (g *Guest) ranges() (ranges []Range) {
	for _, field := range addressFields(g.Type(), g.Settings) {
		if !strings.Contains(field.text, "-") {
			continue
		}
		if r, err := parseRange(field.text); err == nil {
			r.Field, r.Bridge, r.Tag = "config."+field.key+"."+field.subKey, field.bridge, field.tag
			ranges = append(ranges, r)
		}
	}
	return ranges
}

// place returns the option and the sub-key that hold the range.
func (r Range) place() (key, subKey string) {
	key, subKey, _ = strings.Cut(strings.TrimPrefix(r.Field, "config."), ".")
	return key, subKey
}

// checkRanges refuses a range that overlaps another, or holds the address of a guest outside its
// fleet. It judges only what is being offered.
func (c *combiner) checkRanges(set *Set, documents []*Document) {
	var fleets []*Document
	for _, d := range documents {
		if f := set.Fleets[d.Ref]; f != nil && len(f.Ranges) > 0 {
			fleets = append(fleets, d)
		}
	}
	if len(fleets) == 0 {
		return
	}
	const advice = "give each its own addresses"
	for i, d := range fleets {
		for _, r := range set.Fleets[d.Ref].Ranges {
			for _, earlier := range fleets[:i] {
				for _, other := range set.Fleets[earlier.Ref].Ranges {
					if r.overlaps(other) && (c.isOffered(d) || c.isOffered(earlier)) {
						c.fail(d, r.Field, "the range overlaps %s of %s; %s", other, earlier.mention(other.Field), advice)
						return
					}
				}
			}
		}
	}
	for _, d := range documents {
		g, owner := set.Guests[d.Ref], c.authorOf(d)
		if g == nil || g.Tests != "" || len(c.problems) > MaxProblems {
			continue
		}
		addresses := g.staticAddresses()
		for _, fleet := range fleets {
			if fleet == owner || (!c.isOffered(fleet) && !c.isOffered(owner)) {
				continue
			}
			for _, r := range set.Fleets[fleet.Ref].Ranges {
				for _, a := range addresses {
					if r.Holds(a) && c.isOffered(fleet) {
						c.fail(fleet, r.Field, "the range holds %s, which %s has; %s", a.IP, d.Ref, advice)
					} else if r.Holds(a) {
						c.fail(owner, "config", "%s is in the range %s of %s; %s", a.IP, r, fleet.Ref, advice)
					}
				}
			}
		}
	}
}
