package pvesim

import (
	"maps"
	"slices"
	"strings"
)

// privilegeArea lists the privileges of one area by the least role that has them.
type privilegeArea struct{ root, admin, user, audit string }

func privilegeAreas(release Release) map[string]privilegeArea {
	vm := privilegeArea{
		admin: "Allocate Clone Migrate Snapshot Snapshot.Rollback Config.CPU Config.Disk Config.HWType Config.Memory Config.Network Config.Options",
		user:  "Backup Console PowerMgmt Config.CDROM Config.Cloudinit",
		audit: "Audit",
	}
	if release == Release8 {
		vm.admin += " Monitor"
	} else {
		vm.admin += " Replicate GuestAgent.Unrestricted"
		vm.user += " GuestAgent.FileRead GuestAgent.FileSystemMgmt GuestAgent.FileWrite"
		vm.audit += " GuestAgent.Audit"
	}
	return map[string]privilegeArea{
		"VM":        vm,
		"Sys":       {root: "AccessNetwork Incoming Modify PowerMgmt", admin: "Console Syslog", audit: "Audit"},
		"Datastore": {admin: "Allocate AllocateTemplate", user: "AllocateSpace", audit: "Audit"},
		"SDN":       {admin: "Allocate", user: "Use", audit: "Audit"},
		"Pool":      {admin: "Allocate", user: "Audit", audit: "Audit"},
		"Mapping":   {admin: "Modify", user: "Use", audit: "Audit"},
	}
}

func builtInRoles(release Release) map[string][]string {
	overUsers := []string{"Group.Allocate", "Realm.AllocateUser", "User.Modify"}
	roles := map[string][]string{
		roleNoAccess:      {},
		roleAdministrator: append([]string{"Permissions.Modify", "Realm.Allocate"}, overUsers...),
		"PVEAdmin":        slices.Clone(overUsers),
		"PVEUserAdmin":    overUsers,
		"PVETemplateUser": {"VM.Audit", "VM.Clone"},
	}
	for name, area := range privilegeAreas(release) {
		add := func(role string, levels ...string) {
			for _, privilege := range splitList(strings.Join(levels, " ")) {
				roles[role] = append(roles[role], name+"."+privilege)
			}
		}
		add(roleAdministrator, area.root, area.admin, area.user, area.audit)
		add("PVEAdmin", area.admin, area.user, area.audit)
		add("PVE"+name+"Admin", area.admin, area.user, area.audit)
		add("PVEAuditor", area.audit)
		if area.user != "" {
			add("PVE"+name+"User", area.user, area.audit)
		}
	}
	roles["PVEAdmin"] = slices.DeleteFunc(roles["PVEAdmin"], func(privilege string) bool { return privilege == "Mapping.Modify" })
	for name, privileges := range roles {
		roles[name] = sortedSet(privileges)
	}
	return roles
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

func isBuiltInRole(name string) bool {
	return name == roleAdministrator || name == roleNoAccess || strings.HasPrefix(name, "PVE")
}

var roleIDField = formatted(like(`[A-Za-z0-9._-]+`, "role name '%s' contains invalid characters"))

func init() {
	mayChange := needs("/access", "Sys.Modify")
	role := schema{"roleid": roleIDField.required()}
	handle("GET /access/roles", nil, nil, (*Cluster).listRoles)
	handle("GET /access/roles/{roleid}", role, nil, (*Cluster).readRole)
	handle("POST /access/roles", role.with(schema{"privs": text()}), mayChange, (*Cluster).createRole)
	handle("PUT /access/roles/{roleid}", role.with(schema{"privs": text(), "append": boolean().requires("privs")}), mayChange, (*Cluster).updateRole)
	handle("DELETE /access/roles/{roleid}", role, mayChange, (*Cluster).deleteRole)
}

func (c *Cluster) listRoles(*request) (any, error) {
	var rows []object
	for _, name := range slices.Sorted(maps.Keys(c.access.roles)) {
		rows = append(rows, object{"roleid": name, "privs": strings.Join(c.access.roles[name], ","), "special": bit(isBuiltInRole(name))})
	}
	return rows, nil
}

func (c *Cluster) readRole(r *request) (any, error) {
	reply := object{}
	for _, privilege := range c.access.roles[r.params["roleid"]] {
		reply[privilege] = 1
	}
	return reply, c.checkRole(r.params["roleid"])
}

func (c *Cluster) checkRole(name string) error {
	if _, ok := c.access.roles[name]; !ok {
		return fail("role '%s' does not exist", name)
	}
	return nil
}

func (c *Cluster) checkPrivileges(list string) error {
	for _, privilege := range splitList(list) {
		if !slices.Contains(c.access.roles[roleAdministrator], privilege) {
			return badParam("privs", "invalid format - invalid privilege '%s'\n", privilege)
		}
	}
	return nil
}

func (c *Cluster) createRole(r *request) (any, error) {
	name := r.params["roleid"]
	if err := c.checkPrivileges(r.params["privs"]); err != nil {
		return nil, err
	}
	if strings.HasPrefix(strings.ToUpper(name), "PVE") {
		return nil, badParam("roleid", "cannot use role ID starting with the (case-insensitive) 'PVE' namespace")
	}
	return r.editUsers("create role failed", func() error {
		if c.checkRole(name) == nil {
			return fail("role '%s' already exists", name)
		}
		c.access.roles[name] = sortedSet(splitList(r.params["privs"]))
		return nil
	})
}

func (c *Cluster) updateRole(r *request) (any, error) {
	name, privileges := r.params["roleid"], splitList(r.params["privs"])
	if err := c.checkPrivileges(r.params["privs"]); err != nil {
		return nil, err
	}
	if isBuiltInRole(name) {
		return nil, fail("auto-generated role '%s' cannot be modified", name)
	}
	return r.editUsers("update role failed", func() error {
		if err := c.checkRole(name); err != nil {
			return err
		}
		if r.params.flag("append") {
			privileges = append(privileges, c.access.roles[name]...)
		}
		c.access.roles[name] = sortedSet(privileges)
		return nil
	})
}

func (c *Cluster) deleteRole(r *request) (any, error) {
	name := r.params["roleid"]
	if isBuiltInRole(name) {
		return nil, fail("auto-generated role '%s' cannot be deleted", name)
	}
	return r.editUsers("delete role failed", func() error {
		err := c.checkRole(name)
		delete(c.access.roles, name)
		c.access.revoke(func(_ string, _ identity, role string) bool { return role == name })
		return err
	})
}
