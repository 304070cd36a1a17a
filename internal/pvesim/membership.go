package pvesim

import "time"

// This file is where guests meet what the cluster keeps about them.

type membershipState struct{}

func (c *Cluster) initMembership() { c.membership = membershipState{} }

// forward fails if the node that received a request cannot reach the one in its path.
func (c *Cluster) forward(r *request) error {
	if r.node.offline {
		return httpError(595, "No route to host", "")
	}
	return nil
}

// checkQuorum fails if a node may not write to /etc/pve.
func (c *Cluster) checkQuorum(*node) error { return nil }

// poolOf returns the pool that a guest is in, or "".
func (c *Cluster) poolOf(int) string { return "" }

// checkPool fails if there is no such pool.
func (c *Cluster) checkPool(pool string) error { return fail("pool '%s' does not exist", pool) }

// joinPool puts a new guest in a pool that checkPool has accepted.
func (c *Cluster) joinPool(int, string) {}

// poolResources returns the pools' rows for /cluster/resources.
func (c *Cluster) poolResources(identity) []object { return nil }

// haState returns the state of a guest under HA, or "" if HA does not manage it.
func (c *Cluster) haState(int) string { return "" }

// haStatus is the ha field of status/current.
func (c *Cluster) haStatus(int) object { return object{"managed": 0} }

// haRequest answers a start, stop or shutdown of a guest that HA manages.
func (c *Cluster) haRequest(_ *request, _ string, _ time.Duration) (any, error) {
	return nil, fail("HA is not configured")
}

// haAdopt puts a guest that was created with ha-managed under HA.
func (c *Cluster) haAdopt(*guest, bool) {}

// guestDied is told when a guest stops by itself.
func (c *Cluster) guestDied(*guest) {}

// checkReplicable fails if a guest is replicated and the storage cannot be.
func (c *Cluster) checkReplicable(*guest, *storage) error { return nil }

// checkRemovable fails if HA or replication keeps a guest from being destroyed without purge.
func (c *Cluster) checkRemovable(*guest) error { return nil }

// forgetGuest drops a destroyed guest's ACLs, pool membership and firewall,
// and with purge its place in HA and in jobs.
func (c *Cluster) forgetGuest(_ *guest, _ bool) {}

// cloneFirewall gives a clone the firewall of its source.
func (c *Cluster) cloneFirewall(_, _ int) {}
