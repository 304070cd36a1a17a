package spec

import (
	"net/netip"
	"strings"

	"pve-operator/internal/pve/option"
)

// Address is a guest's static IP address on one network.
type Address struct{ IP, Bridge, Tag string }

// Addresses returns the static addresses that the document gives a guest which may run.
func (g *Guest) Addresses() (addresses []Address) {
	if g.State == Stopped || g.State == Template {
		return nil
	}
	for _, key := range option.KeysOfFamily(g.Settings, "net") {
		nic, config := g.Settings[key], g.Settings[key]
		if g.Type() == option.VM {
			config = g.Settings["ipconfig"+strings.TrimPrefix(key, "net")]
		}
		for _, family := range []string{"ip", "ip6"} {
			if prefix, err := netip.ParsePrefix(config[family]); err == nil {
				addresses = append(addresses, Address{prefix.Addr().String(), nic["bridge"], nic["tag"]})
			}
		}
	}
	return addresses
}
