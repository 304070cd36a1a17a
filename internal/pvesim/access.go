package pvesim

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The tokens that every cluster has.
const (
	// AdminToken may do all that a token can.
	AdminToken = "orch@pve!api"
	// AuditorToken may only read.
	AuditorToken = "orch@pve!audit"
	// PowerlessToken has no privileges until it is given some.
	PowerlessToken = "orch@pve!none"
	// RootToken is root's, and still may not do what only root may.
	RootToken = "root@pam!full"
)

const (
	roleAdministrator = "Administrator"
	roleNoAccess      = "NoAccess"
)

type accessState struct {
	ticket   string
	accounts map[identity]*account // users and tokens
	roles    map[string][]string   // to their sorted privileges
	// acls holds the roles by path and subject.
	acls map[string]map[identity]grants
}

// account is a user or a token.
type account struct {
	comment, secret     string
	disabled, separated bool
	expires             int
}

// grants holds roles or privileges, and whether each also holds below its path.
type grants map[string]bool

func (c *Cluster) initAccess() {
	a := &c.access
	*a = accessState{
		ticket:   "PVE:root@pam:" + c.newUUID(),
		accounts: map[identity]*account{rootUser: {}, "orch@pve": {}},
		roles:    builtInRoles(c.options.Release),
		acls:     map[string]map[identity]grants{},
	}
	for _, token := range []identity{AdminToken, AuditorToken, PowerlessToken, RootToken} {
		a.accounts[token] = &account{secret: c.newUUID(), separated: token == AuditorToken || token == PowerlessToken}
	}
	a.grant("/", "orch@pve", roleAdministrator, true)
	a.grant("/", AuditorToken, "PVEAuditor", true)
}

// Token returns a token with its secret, as USER@REALM!ID=SECRET.
func (c *Cluster) Token(id string) string {
	c.lock()
	defer c.unlock()
	token := c.access.accounts[identity(id)]
	if token == nil {
		panic("pvesim: no token " + id)
	}
	return id + "=" + token.secret
}

// RootLogin returns the headers of a session of root@pam.
func (c *Cluster) RootLogin() http.Header {
	return http.Header{"Cookie": {"PVEAuthCookie=" + c.access.ticket}, "Csrfpreventiontoken": {"csrf"}}
}

func (c *Cluster) authenticate(r *http.Request) (identity, error) {
	if cookie, err := r.Cookie("PVEAuthCookie"); err == nil && cookie.Value == c.access.ticket {
		if r.Method != http.MethodGet && r.Header.Get("Csrfpreventiontoken") == "" {
			return "", httpError(http.StatusUnauthorized, "Permission denied - invalid csrf token", "")
		}
		return rootUser, nil
	}
	header, ok := strings.CutPrefix(r.Header.Get("Authorization"), "PVEAPIToken=")
	if !ok {
		return "", httpError(http.StatusUnauthorized, "No ticket", "")
	}
	id, secret, _ := strings.Cut(header, "=")
	user, _ := identity(id).split()
	token := c.access.accounts[identity(id)]
	if !token.isUsable() || !c.access.accounts[user].isUsable() || secret == "" || token.secret != secret {
		return "", httpError(http.StatusUnauthorized, "Authentication failed!", "")
	}
	return identity(id), nil
}

func (a *account) isUsable() bool {
	return a != nil && !a.disabled && (a.expires == 0 || int64(a.expires) >= time.Now().Unix())
}

// allowed reports whether someone has a privilege on a path.
func (c *Cluster) allowed(who identity, path, privilege string) bool {
	holds := func(who identity) bool {
		for role := range c.rolesOn(who, path) {
			if _, found := slices.BinarySearch(c.access.roles[role], privilege); found {
				return true
			}
		}
		return false
	}
	user, token := who.split()
	account := c.access.accounts[who]
	return account != nil && holds(user) && (token == "" || !account.separated || holds(who))
}

// privileges gives what both a token and its user have on a path.
func (c *Cluster) privileges(who identity, path string) grants {
	user, token := who.split()
	held, account := grants{}, c.access.accounts[who]
	if account == nil {
		return held
	}
	if token != "" && !account.separated {
		return c.privileges(user, path)
	}
	for role, propagates := range c.rolesOn(who, path) {
		for _, privilege := range c.access.roles[role] {
			held[privilege] = held[privilege] || propagates
		}
	}
	if token != "" {
		limit := c.privileges(user, path)
		for privilege := range held {
			propagates, shared := limit[privilege]
			if held[privilege] = held[privilege] && propagates; !shared {
				delete(held, privilege)
			}
		}
	}
	return held
}

// rolesOn adds the roles on a guest's or storage's pool to those on its path.
func (c *Cluster) rolesOn(who identity, path string) grants {
	roles := c.access.inherited(who, path)
	for _, pool := range c.poolsAt(path) {
		for role := range c.access.inherited(who, poolPath(pool)) {
			if _, direct := roles[role]; !direct {
				roles[role] = false
			}
		}
	}
	if _, denied := roles[roleNoAccess]; denied {
		return nil
	}
	return roles
}

// inherited walks down to a path. Roles on a deeper level replace those above:
// they do not add to them.
func (a *accessState) inherited(who identity, path string) grants {
	if who.isRoot() {
		return grants{roleAdministrator: true}
	}
	for at := path; ; at = parentPath(at) {
		roles := grants{}
		for role, propagates := range a.acls[at][who] {
			if propagates || at == path {
				roles[role] = propagates
			}
		}
		if len(roles) > 0 || at == "/" {
			return roles
		}
	}
}

func parentPath(path string) string {
	if end := strings.LastIndex(path, "/"); end > 0 {
		return path[:end]
	}
	return "/"
}

func (a *accessState) grant(path string, who identity, role string, propagates bool) {
	if a.acls[path] == nil {
		a.acls[path] = map[identity]grants{}
	}
	if a.acls[path][who] == nil {
		a.acls[path][who] = grants{}
	}
	a.acls[path][who][role] = propagates
}

// revoke removes the entries that match.
func (a *accessState) revoke(match func(path string, who identity, role string) bool) {
	for path, subjects := range a.acls {
		for who, roles := range subjects {
			maps.DeleteFunc(roles, func(role string, _ bool) bool { return match(path, who, role) })
		}
		if maps.DeleteFunc(subjects, func(_ identity, roles grants) bool { return len(roles) == 0 }); len(subjects) == 0 {
			delete(a.acls, path)
		}
	}
}

// requireDelegation fails unless someone may change who has rights on a path.
func (c *Cluster) requireDelegation(who identity, path string) error {
	anyOf := []string{"Permissions.Modify"}
	for prefix, privilege := range map[string]string{"/storage/": "Datastore.Allocate", "/vms/": "VM.Allocate", "/pool/": "Pool.Allocate"} {
		if strings.HasPrefix(path, prefix) {
			anyOf = append(anyOf, privilege)
		}
	}
	return c.require(who, path, anyOf...)
}

// permissionPaths lists the paths that GET /access/permissions looks at.
func (c *Cluster) permissionPaths() []string {
	paths := []string{"/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"}
	for path := range c.access.acls {
		for ; path != "/"; path = parentPath(path) {
			paths = append(paths, path)
		}
	}
	for vmid := range c.membership.poolByGuest {
		paths = append(paths, "/vms/"+strconv.Itoa(vmid))
	}
	for _, p := range c.membership.pools {
		for id := range p.storages {
			paths = append(paths, "/storage/"+id)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// require returns a 403 unless who has one of the privileges.
func (c *Cluster) require(who identity, path string, anyOf ...string) error {
	if c.allowedAny(who, path, anyOf...) {
		return nil
	}
	return forbidden(path + ", " + strings.Join(anyOf, "|"))
}

func (c *Cluster) allowedAny(who identity, path string, anyOf ...string) bool {
	return who.isRoot() || slices.ContainsFunc(anyOf, func(privilege string) bool { return c.allowed(who, path, privilege) })
}

// identity is a user (orch@pve) or a token (orch@pve!api).
type identity string

const rootUser identity = "root@pam"

// isRoot is false for root's tokens.
func (i identity) isRoot() bool { return i == rootUser }

// split returns the user, and the token's name if there is one.
func (i identity) split() (user identity, token string) {
	name, token, _ := strings.Cut(string(i), "!")
	return identity(name), token
}
