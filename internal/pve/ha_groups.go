package pve

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Where HA may run a guest: a group on Proxmox 8, a node-affinity rule on 9.

type placementRule struct {
	Rule, Resources, Nodes, Digest text
	Disable, Strict                flag
}

func (r placementRule) holds(sid string) bool { return slices.Contains(r.Resources.list(), sid) }

// placementRules reads the node-affinity rules, if the release has any.
func (c *Client) placementRules(ctx context.Context) ([]placementRule, error) {
	version, err := c.Version(ctx)
	if err != nil || !version.AtLeast(9, 0) {
		return nil, err
	}
	r := newRequest("list the HA rules", http.MethodGet, "/cluster/ha/rules").with(form("type", "node-affinity"))
	return list[placementRule](ctx, c, r)
}

type legacyGroup struct {
	Group, Nodes           text
	Restricted, NoFailback flag
}

// legacyGroups reads the HA groups. Proxmox 9 goes on using them until the last
// node is upgraded, so the release alone does not say whether they are in use.
func (c *Client) legacyGroups(ctx context.Context) (groups []legacyGroup, inUse bool, err error) {
	groups, err = list[legacyGroup](ctx, c, newRequest("list the HA groups", http.MethodGet, "/cluster/ha/groups"))
	if says(err, "migrated to rules") {
		return nil, false, nil
	}
	return groups, true, err
}

// SetHAGroup puts a guest that is in HA into an existing group or node-affinity
// rule, and out of any other. With no name it only takes the guest out. It
// deletes no rule, and so refuses to take out a rule's last guest.
func (c *Client) SetHAGroup(ctx context.Context, guest Address, group string) error {
	r := guest.haRequest("set the HA group of", http.MethodPut)
	groups, inUse, err := c.legacyGroups(ctx)
	switch {
	case err != nil:
		return err
	case !inUse:
		return c.setPlacementRule(ctx, r.op, guest.sid(), group)
	case group == "":
		return c.do(ctx, r.with(form("delete", "group")))
	case !slices.ContainsFunc(groups, func(g legacyGroup) bool { return g.Group == text(group) }):
		return &Error{Kind: Invalid, Op: r.op, Message: fmt.Sprintf("there is no HA group %s; create it with `ha-manager groupadd`", group)}
	}
	return c.do(ctx, r.with(form("group", group)))
}

func (c *Client) setPlacementRule(ctx context.Context, op, sid, name string) error {
	// Each write changes the digest of all rules, so read again after it. A guest
	// can be in one rule only, so it leaves before it joins.
	for wrote := false; ; wrote = true {
		rules, err := c.placementRules(ctx)
		if err != nil {
			return afterWrite(err, wrote)
		}
		rule, members, err := nextRuleChange(rules, sid, name)
		if err != nil {
			return &Error{Kind: Invalid, Op: op, Message: err.Error(), MayHaveActed: wrote}
		}
		if members == nil {
			return nil
		}
		params := form("type", "node-affinity", "resources", commas(members), "digest", string(rule.Digest))
		if err := c.do(ctx, newRequest(op, http.MethodPut, "/cluster/ha/rules/{rule}", string(rule.Rule)).with(params)); err != nil {
			return afterWrite(err, wrote)
		}
		if rule.Rule == text(name) {
			return nil
		}
	}
}

// nextRuleChange returns a rule and its new members, or no members when done.
func nextRuleChange(rules []placementRule, sid, name string) (placementRule, []string, error) {
	wanted := slices.IndexFunc(rules, func(r placementRule) bool { return r.Rule == text(name) })
	switch {
	case name != "" && wanted < 0:
		return placementRule{}, nil, fmt.Errorf("there is no node-affinity rule %s; create it with `ha-manager rules add`", name)
	case name != "" && bool(rules[wanted].Disable):
		return placementRule{}, nil, fmt.Errorf("the node-affinity rule %s is disabled; enable it, or name another", name)
	}
	for i, rule := range rules {
		if i == wanted || bool(rule.Disable) || !rule.holds(sid) {
			continue
		}
		others := slices.DeleteFunc(rule.Resources.list(), func(member string) bool { return member == sid })
		if len(others) == 0 {
			return rule, nil, fmt.Errorf("it is the only guest in rule %s, which cannot be empty; remove that with `ha-manager rules remove %[1]s`", rule.Rule)
		}
		return rule, others, nil
	}
	if name == "" || rules[wanted].holds(sid) {
		return placementRule{}, nil, nil
	}
	return rules[wanted], append(rules[wanted].Resources.list(), sid), nil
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
