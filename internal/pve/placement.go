package pve

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// What keeps a guest on its node, or takes it back there.

// LocalDevices returns the options for which Proxmox would not migrate a VM to a node.
func (c *Client) LocalDevices(ctx context.Context, vm Address, node string) ([]string, error) {
	answer, err := fetch[struct {
		Local  []text `json:"local_resources"`
		Denied map[string]struct {
			Unmapped []text `json:"unavailable-resources"`
		} `json:"not_allowed_nodes"`
	}](ctx, c, vm.request("check the migration of", http.MethodGet, "/migrate"))
	keys := convert(slices.Concat(answer.Local, answer.Denied[node].Unmapped), func(key text) string { return string(key) })
	return slices.Compact(slices.Sorted(slices.Values(keys))), err
}

// HAPlacement is the group or node-affinity rule of a guest.
type HAPlacement struct {
	// Priorities has its nodes, and is empty for a guest that may run anywhere.
	Priorities map[string]int
	// Strict allows no other node. Failback has HA move the guest to the best node that is online.
	Strict, Failback bool
}

// HAPlacement reads a group or rule, as it holds for one guest.
func (c *Client) HAPlacement(ctx context.Context, guest Address, name string) (HAPlacement, error) {
	groups, inUse, err := c.legacyGroups(ctx)
	if i := slices.IndexFunc(groups, func(g legacyGroup) bool { return g.Group == text(name) }); i >= 0 {
		return HAPlacement{priorities(groups[i].Nodes), bool(groups[i].Restricted), !bool(groups[i].NoFailback)}, nil
	} else if err != nil || inUse {
		return HAPlacement{}, err
	}
	rules, err := c.placementRules(ctx)
	i := slices.IndexFunc(rules, func(r placementRule) bool { return r.Rule == text(name) })
	if i < 0 {
		return HAPlacement{}, err
	}
	resource, err := fetch[struct{ Failback *flag }](ctx, c, guest.haRequest("read the HA resource of", http.MethodGet))
	if KindOf(err) == NotFound {
		err = nil // It is yet to join HA, with the defaults.
	}
	return HAPlacement{priorities(rules[i].Nodes), bool(rules[i].Strict), resource.Failback == nil || bool(*resource.Failback)}, err
}

// priorities reads a list such as "pve1:2,pve2".
func priorities(nodes text) map[string]int {
	byNode := map[string]int{}
	for _, entry := range nodes.list() {
		node, priority, _ := strings.Cut(entry, ":")
		byNode[node], _ = strconv.Atoi(priority) // None is 0.
	}
	return byNode
}

// HADisarmed reports whether someone has disarmed HA, which then acts on no request.
func (c *Client) HADisarmed(ctx context.Context) (bool, error) {
	type row struct {
		Armed text `json:"armed-state"`
	}
	rows, err := list[row](ctx, c, newRequest("read HA's status", http.MethodGet, "/cluster/ha/status/current"))
	return slices.ContainsFunc(rows, func(r row) bool { return r.Armed == "disarmed" || r.Armed == "disarming" }), err
}
