package pve

import (
	"cmp"
	"context"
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

// HADisarmed reports whether someone has disarmed HA, which then acts on no request.
func (c *Client) HADisarmed(ctx context.Context) (bool, error) {
	type row struct {
		Armed text `json:"armed-state"`
	}
	rows, err := list[row](ctx, c, newRequest("read HA's status", http.MethodGet, "/cluster/ha/status/current"))
	return slices.ContainsFunc(rows, func(r row) bool { return r.Armed == "disarmed" || r.Armed == "disarming" }), err
}
