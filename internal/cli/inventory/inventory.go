// Package inventory words a list of guests for Ansible, ssh and Prometheus.
package inventory

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pve-operator/api"
)

// Host is a guest with an address.
type Host struct {
	api.Host
	// Alias is its name, with its kind added if a guest of the other kind has that name too.
	Alias string
}

// Hosts are an inventory.
type Hosts []Host

// plain text means nothing but itself to Ansible's templates, to ssh_config or to a shell.
// Proxmox allows little else in tags and pools, but anything in ciuser and in a config that was edited by hand.
var plain = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.+@/-]*$`)

// Of returns the guests that have an address, and names the others.
func Of(guests []api.Host) (hosts Hosts, leftOut []string) {
	named := map[string]int{}
	for _, g := range guests {
		named[g.Name]++
	}
	for _, g := range guests {
		if len(g.Addresses) == 0 {
			leftOut = append(leftOut, g.String())
			continue
		}
		h := Host{Host: g, Alias: g.Name}
		if named[g.Name] > 1 {
			h.Alias += "." + g.Kind.Word()
		}
		h.Tags = slices.DeleteFunc(slices.Clone(g.Tags), func(tag string) bool { return !plain.MatchString(tag) })
		h.User, h.Pool, h.Group = plain.FindString(g.User), plain.FindString(g.Pool), plain.FindString(g.Group)
		hosts = append(hosts, h)
	}
	return hosts, leftOut
}

// traits are what hosts are grouped by, beside their tags. Some may be empty.
func (h Host) traits() map[string]string {
	return map[string]string{"kind": h.Kind.Word(), "node": h.Node, "group": h.Group, "image": h.Image, "pool": h.Pool, "fleet": h.Fleet}
}

// SSHConfig returns an entry of ssh_config for each host.
func (hosts Hosts) SSHConfig() string {
	var entries []string
	for _, h := range hosts {
		entry := fmt.Sprintf("Host %s\n  HostName %s\n", h.Alias, h.Addresses[0])
		if h.User != "" {
			entry += "  User " + h.User + "\n"
		}
		entries = append(entries, entry)
	}
	return strings.Join(entries, "\n")
}

// Target is an entry of Prometheus' file-based service discovery.
type Target struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// Targets returns one for each host. What changes in a guest's life is in a __meta_
// label, which Prometheus drops unless it is relabelled, so that no migration starts new series.
func (hosts Hosts) Targets(port uint16) []Target {
	targets := []Target{}
	for _, h := range hosts {
		labels := map[string]string{"instance": h.Alias, "__meta_pve_vmid": strconv.Itoa(h.VMID), "__meta_pve_node": h.Node}
		for trait, value := range h.traits() {
			if value != "" && trait != "node" {
				labels["pve_"+trait] = value
			}
		}
		if len(h.Tags) > 0 {
			labels["__meta_pve_tags"] = "," + strings.Join(h.Tags, ",") + ","
		}
		targets = append(targets, Target{Targets: []string{netip.AddrPortFrom(h.Addresses[0], port).String()}, Labels: labels})
	}
	return targets
}
