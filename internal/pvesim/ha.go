package pvesim

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// This file is HA's configuration. ha_manager.go acts on it.

var (
	haResourceFields = schema{
		"sid": text().required(), "type": oneOf("ct vm"), "state": oneOf("started stopped enabled disabled ignored"),
		"group": configIDField, "comment": text().upTo(4096), "failback": boolean().since9(),
		"max_restart": integer().atLeast(0), "max_relocate": integer().atLeast(0),
	}
	haGroupFields = schema{
		"group": configIDField.required(), "type": oneOf("group"), "nodes": text().required(),
		"restricted": boolean(), "nofailback": boolean(), "comment": text().upTo(4096),
	}
	haRuleFields = schema{
		"rule": configIDField.required(), "type": oneOf("node-affinity resource-affinity").required(), "resources": text(),
		"nodes": text(), "strict": boolean(), "affinity": oneOf("positive negative"), "disable": boolean(), "comment": text().upTo(4096),
	}
)

func init() {
	mayRead, mayChange := needs("/", "Sys.Audit"), needs("/", "Sys.Console")
	update := schema{"delete": text(), "digest": text().upTo(64)}
	handle("GET /cluster/ha/resources", schema{"type": oneOf("ct vm")}, mayRead, (*Cluster).listHAResources)
	handle("POST /cluster/ha/resources", haResourceFields, mayChange, (*Cluster).createHAResource)
	handle("GET /cluster/ha/resources/{sid}", nil, mayRead, (*Cluster).readHAResource)
	handle("PUT /cluster/ha/resources/{sid}", haResourceFields.with(update), mayChange, (*Cluster).updateHAResource)
	handle("DELETE /cluster/ha/resources/{sid}", schema{"purge": boolean().since9()}, mayChange, (*Cluster).deleteHAResource)
	handle("GET /cluster/ha/groups", nil, mayRead, withGroups("index groups", (*Cluster).listHAGroups))
	handle("POST /cluster/ha/groups", haGroupFields, mayChange, withGroups("create group", (*Cluster).createHAGroup))
	handle("DELETE /cluster/ha/groups/{group}", nil, mayChange, withGroups("delete group", (*Cluster).deleteHAGroup))
	handle("GET /cluster/ha/rules", schema{"type": oneOf("node-affinity resource-affinity"), "resource": text()}, mayRead, since9((*Cluster).listHARules))
	handle("POST /cluster/ha/rules", haRuleFields.with(schema{"resources": text().required()}), mayChange, since9((*Cluster).createHARule))
	handle("PUT /cluster/ha/rules/{rule}", haRuleFields.with(update), mayChange, since9((*Cluster).updateHARule))
	handle("DELETE /cluster/ha/rules/{rule}", nil, mayChange, since9((*Cluster).deleteHARule))
}

func withGroups(action string, serve handler) handler {
	return func(c *Cluster, r *request) (any, error) {
		if c.options.Release != Release8 {
			return nil, fail("cannot %s: ha groups have been migrated to rules", action)
		}
		return serve(c, r)
	}
}

func (w *worker) editHA(failure string, edit func(*haManager) error) (any, error) {
	defer w.cluster.wakeHA()
	return nil, w.editShared("domain-ha", failure, func() error { return edit(&w.cluster.membership.ha) })
}

func (g *guest) serviceID() string { return g.kind.pick("vm:", "ct:") + strconv.Itoa(g.id) }

// serviceGuest returns nil unless there is a guest with that id, or bare vmid.
func (c *Cluster) serviceGuest(sid string) *guest {
	vmid, _ := strconv.Atoi(sid[strings.Index(sid, ":")+1:]) // 0 is no guest
	if g := c.guests[vmid]; g != nil && (g.serviceID() == sid || !strings.Contains(sid, ":")) {
		return g
	}
	return nil
}

func (c *Cluster) serviceID(r *request) string {
	if g := c.serviceGuest(r.params["sid"]); g != nil {
		return g.serviceID()
	}
	return r.params["sid"]
}

func (c *Cluster) listHAResources(r *request) (any, error) {
	return slices.DeleteFunc(c.membership.ha.resources.rows("sid", haResourceFields), func(row object) bool {
		return r.params.has("type") && row["type"] != r.params["type"]
	}), nil
}

func (c *Cluster) readHAResource(r *request) (any, error) {
	for _, row := range c.membership.ha.resources.rows("sid", haResourceFields) {
		if row["sid"] == c.serviceID(r) {
			return row, nil
		}
	}
	return nil, fail("no such resource '%s'", c.serviceID(r))
}

func (c *Cluster) checkHAGroupParam(p params) error {
	if p.has("group") && c.options.Release != Release8 {
		return fail("invalid parameter 'group': ha groups have been migrated to rules")
	}
	return nil
}

func (c *Cluster) createHAResource(r *request) (any, error) {
	sid := c.serviceID(r)
	if err := cmp.Or(c.checkQuorum(r.node), c.checkHAGroupParam(r.params)); err != nil {
		return nil, err
	}
	if c.serviceGuest(sid) == nil {
		return nil, fail("resource '%s' does not exist in cluster", sid)
	}
	return r.editHA("create resource failed", func(ha *haManager) error {
		if ha.resources[sid] != nil {
			return fail("resource ID '%s' already defined", sid)
		}
		ha.resources[sid] = ha.resources.edited(sid, r.params, "sid")
		ha.resources[sid]["type"] = sid[:2]
		return nil
	})
}

func (c *Cluster) updateHAResource(r *request) (any, error) {
	sid, ha := c.serviceID(r), &c.membership.ha
	if err := cmp.Or(c.checkHAGroupParam(r.params), ha.checkNotFailed(sid, r.params["state"])); err != nil {
		return nil, err
	}
	if group := r.params["group"]; group != "" && ha.groups[group] == nil {
		return nil, fail("HA group '%s' does not exist", group)
	}
	return r.editHA("update resources config failed", func(ha *haManager) error {
		if err := ha.resources.checkDigest(r.params["digest"]); err != nil {
			return err
		}
		if ha.resources[sid] == nil {
			return fail("no such resource '%s'", sid)
		}
		ha.resources[sid] = ha.resources.edited(sid, r.params, "sid")
		return nil
	})
}

func (c *Cluster) deleteHAResource(r *request) (any, error) {
	sid := c.serviceID(r)
	if c.membership.ha.resources[sid] == nil {
		return nil, fail("cannot delete service '%s', not HA managed!", sid)
	}
	return r.editHA("delete resource failed", func(ha *haManager) error {
		ha.remove(sid, r.params.integerOr("purge", 1) == 1)
		return nil
	})
}

func (ha *haManager) remove(sid string, fromRules bool) {
	delete(ha.resources, sid)
	if ha.disarmed == "" {
		delete(ha.services, sid)
	}
	if fromRules {
		ha.rules.dropMember("resources", sid)
	}
}

func (c *Cluster) listHAGroups(*request) (any, error) {
	return c.membership.ha.groups.rows("group", haGroupFields), nil
}

func (c *Cluster) createHAGroup(r *request) (any, error) {
	name := r.params["group"]
	return r.editHA("create ha group failed", func(ha *haManager) error {
		if ha.groups[name] != nil {
			return fail("ha group ID '%s' already defined", name)
		}
		ha.groups[name] = ha.groups.edited(name, r.params, "group")
		ha.groups[name]["type"] = "group"
		return nil
	})
}

func (c *Cluster) deleteHAGroup(r *request) (any, error) {
	return r.editHA("delete ha group failed", func(ha *haManager) error {
		for _, sid := range ha.resources.ids() {
			if ha.resources[sid]["group"] == r.params["group"] {
				return fail("ha group is used by service '%s'", sid)
			}
		}
		delete(ha.groups, r.params["group"])
		return nil
	})
}

func (c *Cluster) listHARules(r *request) (any, error) {
	rules := c.membership.ha.rules
	rows := rules.rows("rule", haRuleFields)
	for i, row := range rows {
		if row["order"] = i + 1; row["type"] == "node-affinity" && row["strict"] == nil {
			row["strict"] = 0
		}
	}
	return slices.DeleteFunc(rows, func(row object) bool {
		return r.params.has("type") && row["type"] != r.params["type"] ||
			r.params.has("resource") && !ruleHolds(rules[row["rule"].(string)], r.params["resource"])
	}), nil
}

func ruleHolds(rule params, sid string) bool {
	return slices.Contains(splitList(rule["resources"]), sid)
}

// rulePlaces reports whether a rule is in force and says where a service may run.
func rulePlaces(rule params, sid string) bool {
	return rule["type"] == "node-affinity" && !rule.flag("disable") && ruleHolds(rule, sid)
}

func (c *Cluster) createHARule(r *request) (any, error) {
	return r.editHA("create ha rule failed", func(ha *haManager) error {
		if ha.rules[r.params["rule"]] != nil {
			return fail("HA rule '%s' already defined", r.params["rule"])
		}
		return c.putHARule(r.params)
	})
}

func (c *Cluster) updateHARule(r *request) (any, error) {
	return r.editHA("update HA rules failed", func(ha *haManager) error {
		if err := ha.rules.checkDigest(r.params["digest"]); err != nil {
			return err
		}
		if ha.rules[r.params["rule"]] == nil {
			return fail("HA rule '%s' does not exist", r.params["rule"])
		}
		return c.putHARule(r.params)
	})
}

func (c *Cluster) putHARule(p params) error {
	ha, name := &c.membership.ha, p["rule"]
	rule := ha.rules.edited(name, p, "rule")
	members := sortedSet(splitList(rule["resources"]))
	rule["resources"] = strings.Join(members, ",")
	unmanaged := slices.DeleteFunc(slices.Clone(members), func(sid string) bool { return ha.resources[sid] != nil })
	switch {
	case len(members) == 0:
		return fail("no resources were specified")
	case p.has("resources") && len(unmanaged) > 0:
		return fail("cannot use unmanaged resource(s) %s.", strings.Join(unmanaged, ", "))
	case rule["type"] == "node-affinity" && rule["nodes"] == "":
		return fail("missing value for required option 'nodes'")
	}
	for name := range nodePriorities(rule["nodes"]) {
		if c.node(name) == nil {
			return fail("cannot use non-existent node(s) %s.", name)
		}
	}
	for _, sid := range members {
		for otherName, other := range ha.rules {
			if otherName != name && rulePlaces(other, sid) && rulePlaces(rule, sid) {
				return &apiError{status: http.StatusBadRequest, message: "Rule '" + name + "' is invalid.", fields: map[string]string{
					"resources": "resource '" + sid + "' is already used in another node affinity rule",
				}}
			}
		}
	}
	ha.rules[name] = rule
	return nil
}

func (c *Cluster) deleteHARule(r *request) (any, error) {
	return r.editHA("delete ha rule failed", func(ha *haManager) error {
		delete(ha.rules, r.params["rule"])
		return nil
	})
}

// nodePriorities reads a list such as pve1:2,pve2.
func nodePriorities(list string) map[string]int {
	priorities := map[string]int{}
	for _, entry := range splitList(list) {
		name, priority, _ := strings.Cut(entry, ":")
		priorities[name], _ = strconv.Atoi(priority) // 0 by default
	}
	return priorities
}
