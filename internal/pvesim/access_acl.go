package pvesim

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

func init() {
	handle("GET /access/acl", nil, nil, (*Cluster).listACLs)
	handle("PUT /access/acl", schema{
		"path": text().required(), "roles": text().required(), "users": text(), "tokens": text(), "groups": text(),
		"propagate": boolean(), "delete": boolean(),
	}, func(c *Cluster, r *request) error {
		return c.requireDelegation(r.who, path.Join("/", r.params["path"]))
	}, (*Cluster).updateACL)
	handle("GET /access/permissions", schema{"path": text(), "userid": text()}, nil, (*Cluster).listPermissions)
}

var aclPathPattern = regexp.MustCompile(strings.ReplaceAll(
	`^/(|access(/(groups|realm)(/NAME)?)?|(nodes|storage)(/NAME)?|pool(/NAME){0,3}|mapping(/NAME){0,2}|vms(/[1-9]\d{2,})?`+
		`|sdn(/zones(/NAME(/NAME(/[1-9]\d{0,3})?)?)?|/(controllers|dns|fabrics|ipams)(/NAME)?)?)$`, "NAME", `[\w.-]+`))

func (c *Cluster) listACLs(r *request) (any, error) {
	rows, seesAll := []object{}, c.allowed(r.who, "/access", "Sys.Audit")
	for _, path := range slices.Sorted(maps.Keys(c.access.acls)) {
		if !seesAll && c.requireDelegation(r.who, path) != nil {
			continue
		}
		for _, who := range slices.Sorted(maps.Keys(c.access.acls[path])) {
			roles, kind := c.access.acls[path][who], "user"
			if _, token := who.split(); token != "" {
				kind = "token"
			}
			for _, role := range slices.Sorted(maps.Keys(roles)) {
				rows = append(rows, object{"path": path, "type": kind, "ugid": who, "roleid": role, "propagate": bit(roles[role])})
			}
		}
	}
	return rows, nil
}

func (c *Cluster) updateACL(r *request) (any, error) {
	p := r.params
	at, roles, subjects := path.Join("/", p["path"]), splitList(p["roles"]), splitList(p["users"]+" "+p["tokens"])
	if len(subjects) == 0 && p["groups"] == "" {
		const problem = "either 'users', 'groups' or 'tokens' is required."
		return nil, badParams(map[string]string{"users": problem, "groups": problem, "tokens": problem})
	}
	if !p.flag("delete") && !aclPathPattern.MatchString(at) {
		return nil, badParam("path", "invalid ACL path '%s'", p["path"])
	}
	propagates := p.integerOr("propagate", 1) == 1
	return r.editUsers("ACL update failed", func() error {
		for _, role := range roles {
			if err := cmp.Or(c.checkRole(role), c.checkMayGrant(r, at, role, propagates), c.checkSubjects(p)); err != nil {
				return err
			}
		}
		c.access.revoke(func(path string, who identity, role string) bool {
			return path == at && slices.Contains(subjects, string(who)) && slices.Contains(roles, role)
		})
		for _, who := range subjects {
			for _, role := range roles {
				if !p.flag("delete") {
					c.access.grant(at, identity(who), role, propagates)
				}
			}
		}
		return nil
	})
}

// checkMayGrant keeps someone without Permissions.Modify from granting more than they have.
func (c *Cluster) checkMayGrant(r *request, path, role string, propagates bool) error {
	own, verb := c.privileges(r.who, path), "add"
	if _, unlimited := own["Permissions.Modify"]; unlimited {
		return nil
	}
	if r.params.flag("delete") {
		verb, propagates = "remove", false
	}
	for _, privilege := range c.access.roles[role] {
		if below, held := own[privilege]; !held {
			return badParam("role", "Cannot %s role '%s' - requires 'Permissions.Modify' or superset of privileges.", verb, role)
		} else if propagates && !below {
			return badParam("role", "Cannot %s role '%s' with propagation - requires 'Permissions.Modify' or propagated superset of privileges.", verb, role)
		}
	}
	if role == roleNoAccess {
		return badParam("role", "Cannot %s role '%s' - requires 'Permissions.Modify'", verb, role)
	}
	return nil
}

func (c *Cluster) checkSubjects(p params) error {
	if groups := splitList(p["groups"]); len(groups) > 0 {
		return fail("group '%s' does not exist", groups[0])
	}
	for _, user := range splitList(p["users"]) {
		if c.access.accounts[identity(user)] == nil {
			return fail("user '%s' does not exist", user)
		}
	}
	for _, token := range splitList(p["tokens"]) {
		if err := c.checkAccount(identity(token)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) listPermissions(r *request) (any, error) {
	who := cmp.Or(identity(r.params["userid"]), r.who)
	if user, _ := who.split(); who != r.who && user != r.who {
		if err := c.require(r.who, "/access", "Sys.Audit"); err != nil {
			return nil, err
		}
	}
	asked := r.params["path"]
	paths := []string{asked}
	if asked == "" {
		paths = c.permissionPaths()
	}
	reply := object{}
	for _, path := range paths {
		held := object{}
		for privilege, propagates := range c.privileges(who, path) {
			held[privilege] = bit(propagates)
		}
		if len(held) > 0 || asked != "" {
			reply[path] = held
		}
	}
	return reply, nil
}
