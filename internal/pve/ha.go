package pve

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// HAState is the state that HA is asked to keep a guest in.
type HAState string

// The states that can be asked for.
const (
	HAStarted  HAState = "started"
	HAStopped  HAState = "stopped"
	HADisabled HAState = "disabled"
	// HAIgnored makes the guest act as if it were not in HA.
	HAIgnored HAState = "ignored"
)

// HAResource is a guest in HA.
type HAResource struct {
	VMID  int
	State HAState
	// Group says where the guest may run. It names an HA group on Proxmox 8, and
	// on 9 the node-affinity rule that holds the guest.
	Group   string
	Comment string
	// MaxRestart and MaxRelocate are nil while they have their defaults.
	MaxRestart, MaxRelocate *int
}

func (a Address) sid() string { return a.pick("vm:", "ct:") + a.id() }

func (a Address) haRequest(verb, method string) request {
	return newRequest(verb+" "+a.String(), method, "/cluster/ha/resources/{sid}", a.sid()).
		missingIf("no such resource", "not HA managed", "no such service")
}

// HAResources lists the guests in HA, by vmid. It needs Sys.Audit on /.
func (c *Client) HAResources(ctx context.Context) ([]HAResource, error) {
	rows, err := list[struct {
		SID, State, Group, Comment text
		MaxRestart                 *number `json:"max_restart"`
		MaxRelocate                *number `json:"max_relocate"`
	}](ctx, c, newRequest("list the HA resources", http.MethodGet, "/cluster/ha/resources"))
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	rules, err := c.placementRules(ctx)
	if err != nil {
		return nil, err
	}
	ruleOf := map[string]text{}
	for _, rule := range rules {
		for _, sid := range rule.Resources.list() {
			if !rule.Disable {
				ruleOf[sid] = rule.Rule
			}
		}
	}

	var resources []HAResource
	for _, row := range rows {
		_, id, _ := strings.Cut(string(row.SID), ":")
		vmid, err := strconv.Atoi(id)
		if err != nil {
			continue // not a guest
		}
		state := HAState(row.State)
		if state == "" || state == "enabled" {
			state = HAStarted
		}
		resources = append(resources, HAResource{
			VMID: vmid, State: state, Group: string(cmp.Or(row.Group, ruleOf[string(row.SID)])), Comment: string(row.Comment),
			MaxRestart: optionalInt(row.MaxRestart), MaxRelocate: optionalInt(row.MaxRelocate),
		})
	}
	slices.SortFunc(resources, func(a, b HAResource) int { return cmp.Compare(a.VMID, b.VMID) })
	return resources, nil
}

func optionalInt(n *number) *int {
	if n == nil {
		return nil
	}
	return new(int(*n))
}

// AddToHA puts a guest in HA, or fails with Exists. It ignores the VMID and the
// Group of settings: SetHAGroup comes next. Like every HA write it needs
// Sys.Console on /.
func (c *Client) AddToHA(ctx context.Context, guest Address, settings HAResource) error {
	params := form("sid", guest.sid(), "state", string(settings.State), "comment", settings.Comment)
	for name, value := range map[string]*int{"max_restart": settings.MaxRestart, "max_relocate": settings.MaxRelocate} {
		if value != nil {
			params.Set(name, strconv.Itoa(*value))
		}
	}
	return c.do(ctx, newRequest("start HA for "+guest.String(), http.MethodPost, "/cluster/ha/resources").with(params))
}

// SetHAState asks for a state. HA acts on it within some 20 s.
func (c *Client) SetHAState(ctx context.Context, guest Address, state HAState) error {
	return c.do(ctx, guest.haRequest("set the HA state of", http.MethodPut).with(form("state", string(state))))
}

// RemoveFromHA takes a guest out of HA, or fails with NotFound. Proxmox 9 also
// takes it out of every rule, and deletes a rule that this leaves empty, unless
// keepRules is set: that is for a guest that will be added again.
func (c *Client) RemoveFromHA(ctx context.Context, guest Address, keepRules bool) error {
	r := guest.haRequest("end HA for", http.MethodDelete)
	if keepRules {
		version, err := c.Version(ctx)
		if err != nil {
			return err
		}
		if version.AtLeast(9, 0) {
			// The first packages of 9.0 never purge, and refuse the parameter.
			if err := c.do(ctx, r.with(form("purge", "0"))); !says(err, "purge: property is not defined") {
				return err
			}
		}
	}
	return c.do(ctx, r)
}

type placementRule struct {
	Rule, Resources, Digest text
	Disable                 flag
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

// HAGroups returns the sorted names that SetHAGroup takes.
func (c *Client) HAGroups(ctx context.Context) ([]string, error) {
	names, inUse, err := c.legacyGroups(ctx)
	if err == nil && !inUse {
		var rules []placementRule
		rules, err = c.placementRules(ctx)
		names = convert(rules, func(r placementRule) string { return string(r.Rule) })
	}
	slices.Sort(names)
	return names, err
}

// legacyGroups reads the HA groups. Proxmox 9 goes on using them until the last
// node is upgraded, so the release alone does not say whether they are in use.
func (c *Client) legacyGroups(ctx context.Context) (names []string, inUse bool, err error) {
	type row struct{ Group text }
	rows, err := list[row](ctx, c, newRequest("list the HA groups", http.MethodGet, "/cluster/ha/groups"))
	if says(err, "migrated to rules") {
		return nil, false, nil
	}
	return convert(rows, func(r row) string { return string(r.Group) }), true, err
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
	case !slices.Contains(groups, group):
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
