package health

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"pve-operator/internal/pve"
)

// maxReported bounds what one guest can put in its status.
const maxReported = 16

// Addresses asks a running guest for the addresses on its NICs, which leaves out those of
// a bridge or tunnel inside it. They are in the order of macs, and each NIC's static
// ones come first, then IPv4.
func Addresses(ctx context.Context, client *pve.Client, guest pve.Address, macs []string, static []netip.Addr) ([]netip.Addr, error) {
	ips, err := client.IPAddresses(ctx, guest)
	return onNICs(ips, macs, static), err
}

func onNICs(ips []pve.GuestIP, macs []string, static []netip.Addr) (addresses []netip.Addr) {
	rank := func(ip pve.GuestIP) (rank int) {
		if !slices.Contains(static, ip.Addr) {
			rank += 2
		}
		if !ip.Addr.Is4() {
			rank++
		}
		return rank
	}
	ips = slices.SortedStableFunc(slices.Values(ips), func(a, b pve.GuestIP) int { return cmp.Compare(rank(a), rank(b)) })
	for _, mac := range macs {
		for _, ip := range ips {
			// A zone is any text that the guest likes.
			if addr := ip.Addr.WithZone(""); mac != "" && strings.EqualFold(mac, ip.MAC) && !slices.Contains(addresses, addr) && len(addresses) < maxReported {
				addresses = append(addresses, addr)
			}
		}
	}
	return addresses
}
