package pvesim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/qemu"
)

// Dial connects to a TCP port of a booted VM, through loopback. The host is the VM's
// address, its vmid, its name, or its name with a domain. No other host is ever reached.
func (c *Cluster) Dial(ctx context.Context, host string, port uint16) (*net.TCPConn, error) {
	m, address, err := c.findMachine(host)
	if err != nil {
		return nil, err
	}
	return m.Dial(ctx, netip.AddrPortFrom(address, port))
}

func (c *Cluster) findMachine(host string) (*qemu.Machine, netip.Addr, error) {
	c.lock()
	defer c.unlock()
	address, _ := netip.ParseAddr(host) // A name is none.
	if c.options.QEMU == nil {
		return nil, address, errors.New("a simulated guest has no ports, and only loopback is reached; start the sandbox with --boot")
	}
	var found []*guest
	for _, g := range sortedGuests(c.guests) {
		if m := g.machine(); m != nil && (slices.Contains(m.Addresses(), address) || !address.IsValid() && g.answersTo(host)) {
			found = append(found, g)
		}
	}
	switch {
	case len(found) == 0:
		return nil, address, fmt.Errorf("no running VM is known as %s", host)
	case len(found) > 1:
		return nil, address, fmt.Errorf("VMs %d and %d are both known as %s", found[0].id, found[1].id, host)
	}
	m := found[0].machine()
	if address.IsValid() {
		return m, address, nil
	}
	if addresses := m.Addresses(); len(addresses) > 0 {
		return m, addresses[0], nil
	}
	return nil, address, fmt.Errorf("VM %d has no NIC", found[0].id)
}

func (g *guest) answersTo(host string) bool {
	name, host := strings.ToLower(g.config["name"]), strings.ToLower(host)
	return host == strconv.Itoa(g.id) || name != "" && (host == name || strings.HasPrefix(host, name+"."))
}

// CheckReachable returns why Dial would find no VM by that name or address, or nil.
func (c *Cluster) CheckReachable(host string) error {
	_, _, err := c.findMachine(host)
	return err
}
