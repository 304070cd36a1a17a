package cluster

import (
	"net/netip"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// StaticAddresses returns those that the guest's config gives it.
func (g *Guest) StaticAddresses() []spec.Address {
	settings := map[string]option.Value{}
	for _, key := range append(option.KeysOfFamily(g.Config, "net"), option.KeysOfFamily(g.Config, "ipconfig")...) {
		settings[key] = g.Value(key)
	}
	return spec.StaticAddresses(g.Type, settings)
}

// StaticIPs returns the StaticAddresses that the guest gets to know of, which for a VM takes a cloud-init drive.
func (g *Guest) StaticIPs() (ips []netip.Addr) {
	for _, address := range g.StaticAddresses() {
		if ip, err := netip.ParseAddr(address.IP); err == nil && ip.IsGlobalUnicast() {
			ips = append(ips, ip)
		}
	}
	if len(ips) > 0 && !g.IsContainer() && !g.HasCloudInit() {
		return nil
	}
	return ips
}

// ReportsAddresses reports whether the guest can be asked for its addresses now.
func (g *Guest) ReportsAddresses() bool {
	return g.Running && (g.IsContainer() || g.HasAgent()) && len(option.KeysOfFamily(g.Config, "net")) > 0
}
