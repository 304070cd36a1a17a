package qemu

import (
	"cmp"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
)

// link is a NIC that is plugged in.
type link struct {
	NIC
	sent, received packetLog
}

// PlugNIC adds a NIC to the running guest. For one that it has, it only sets the link.
func (m *Machine) PlugNIC(n NIC) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.addNIC(n, m.plug); err != nil {
		return err
	}
	return m.setLink(n)
}

func (m *Machine) setLink(n NIC) error {
	return m.do("set_link", arguments{"name": n.id(), "up": !n.LinkDown})
}

func (m *Machine) addNIC(n NIC, adder adder) error {
	if m.links[n.id()] != nil {
		return nil
	}
	l := &link{NIC: n}
	l.sent.path, l.received.path = filepath.Join(m.spec.Dir, n.id()+"-sent.pcap"), filepath.Join(m.spec.Dir, n.id()+"-received.pcap")
	driver := cmp.Or(map[string]string{"virtio": "virtio-net-pci"}[n.Model], n.Model)
	card := onPCI(driver, n.id(), 0, 18+n.Index)
	if n.Index > 5 {
		card = onPCI(driver, n.id(), 1, n.Index-5)
	}
	card = with(with(with(card, "mac", n.MAC), "netdev", n.id()), "bootindex", n.BootIndex)
	err := m.add([]part{n.network(), l.sent.filter(n.id(), "rx"), l.received.filter(n.id(), "tx"), card}, adder)
	if err == nil {
		m.links[n.id()] = l
	}
	return err
}

// network is QEMU's user networking, restricted so that the guest reaches neither this machine nor
// any other. QEMU takes the gateway's address, so a guest with a static one can answer it.
func (n NIC) network() part {
	guest, host := n.Address.Addr(), n.Gateway
	if !host.IsValid() {
		if host = n.Address.Masked().Addr().Next(); host == guest {
			host = host.Next()
		}
	}
	subnet := netip.PrefixFrom(host, 24).Masked()
	var spare []netip.Addr
	for a := subnet.Addr().Next(); len(spare) < 2; a = a.Next() {
		if a != guest && a != host {
			spare = append(spare, a)
		}
	}
	lease := guest
	if n.Static { // A guest that ignores its static address must not get it anyway.
		lease = spare[1]
	}
	return part{netdev, n.id(), arguments{
		"type": "user", "restrict": true, "ipv4": true, "ipv6": false,
		"net": subnet.String(), "host": host.String(), "dns": spare[0].String(), "dhcpstart": lease.String(),
	}}
}

// Addresses returns the address at which Dial reaches each NIC, in the order of the NICs.
func (m *Machine) Addresses() []netip.Addr {
	m.mu.Lock()
	defer m.mu.Unlock()
	var addresses []netip.Addr
	for _, l := range slices.SortedFunc(maps.Values(m.links), func(a, b *link) int { return a.Index - b.Index }) {
		addresses = append(addresses, l.Address.Addr())
	}
	return addresses
}
