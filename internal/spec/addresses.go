package spec

import (
	"net/netip"
	"strings"

	"pve-operator/internal/pve/option"
)

// Address is a guest's static IP address on one network.
type Address struct{ IP, Bridge, Tag string }

// Addresses returns the static addresses that the document gives a guest which may run.
func (g *Guest) Addresses() []Address {
	if g.State == Stopped || g.State == Template {
		return nil
	}
	return g.staticAddresses()
}

func (g *Guest) staticAddresses() []Address { return StaticAddresses(g.Type(), g.Settings) }

// StaticAddresses returns those in a guest's options, by network card, and IPv4 first.
func StaticAddresses(guestType option.GuestType, settings map[string]option.Value) (addresses []Address) {
	for _, field := range addressFields(guestType, settings) {
		if prefix, err := netip.ParsePrefix(field.text); err == nil {
			addresses = append(addresses, Address{prefix.Addr().String(), field.bridge, field.tag})
		}
	}
	return addresses
}

// addressField is an ip or ip6 that has a value.
type addressField struct{ key, subKey, text, bridge, tag string }

func addressFields(guestType option.GuestType, settings map[string]option.Value) (fields []addressField) {
	family := "net"
	if guestType == option.VM {
		family = "ipconfig"
	}
	for _, key := range option.KeysOfFamily(settings, family) {
		nic := settings["net"+strings.TrimPrefix(key, family)]
		for _, subKey := range []string{"ip", "ip6"} {
			if text := settings[key][subKey]; text != "" {
				fields = append(fields, addressField{key, subKey, text, nic["bridge"], nic["tag"]})
			}
		}
	}
	return fields
}
