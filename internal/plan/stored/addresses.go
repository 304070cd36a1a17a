package stored

import (
	"net/netip"

	"pve-operator/internal/cluster"
	"pve-operator/internal/pve/option"
)

// Addresses are what a running guest has reported. They are stored, so that a new
// leader need not ask every guest.
type Addresses struct {
	// Network is the NetworkOf the guest when it was asked, and empty before that.
	Network  string       `json:"network,omitempty"`
	Reported []netip.Addr `json:"reported,omitempty"`
}

// NetworkOf returns a fingerprint of the options that a guest's addresses depend on.
func NetworkOf(g *cluster.Guest) string {
	var nics []string
	for _, key := range option.KeysOfFamily(g.Config, "net") {
		nics = append(nics, g.Config[key])
	}
	return Fingerprint(nics...)[:12]
}

// Of returns a guest's addresses. One that is stopped has only its static ones,
// since its lease may go to another.
func (a Addresses) Of(g *cluster.Guest) []netip.Addr {
	if g.Running && len(a.Reported) > 0 {
		return a.Reported
	}
	return g.StaticIPs()
}
