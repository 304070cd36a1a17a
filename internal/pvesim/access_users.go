package pvesim

import (
	"maps"
	"net/http"
	"slices"
	"strings"
)

// RootPassword logs root@pam in at POST /access/ticket.
const RootPassword = "simulated"

const (
	userIDPattern  = `[^\s:/]+@[A-Za-z][A-Za-z0-9._-]+`
	tokenIDPattern = `[A-Za-z][A-Za-z0-9._-]+`
)

func init() {
	user := schema{"userid": formatted(like(userIDPattern, "value '%s' does not look like a valid user name")).upTo(64).required()}
	token := user.with(schema{"tokenid": matching(tokenIDPattern).required()})
	details := schema{"comment": text(), "expire": integer().atLeast(0)}
	person := details.with(schema{"enable": boolean(), "email": text(), "firstname": text(), "lastname": text()})
	handle("POST "+ticketRoute, schema{"username": text().required(), "password": text().required(), "realm": text(), "new-format": boolean()},
		nil, (*Cluster).logIn)
	handle("GET /access/users", schema{"enabled": boolean(), "full": boolean()}, nil, (*Cluster).listUsers)
	handle("POST /access/users", user.with(person, schema{"password": text()}), mayAllocateUser, (*Cluster).createUser)
	handle("PUT /access/users/{userid}", user.with(person), needs("/access/groups", "User.Modify"), (*Cluster).updateUser)
	handle("DELETE /access/users/{userid}", user, mayAllocateUser, (*Cluster).deleteUser)
	handle("GET /access/users/{userid}/token", user, mayManageTokens, (*Cluster).listTokens)
	handle("POST /access/users/{userid}/token/{tokenid}", token.with(details, schema{"privsep": boolean()}), mayManageTokens, (*Cluster).createToken)
	handle("DELETE /access/users/{userid}/token/{tokenid}", token, mayManageTokens, (*Cluster).deleteToken)
}

func mayAllocateUser(c *Cluster, r *request) error {
	if err := c.require(r.who, "/access/realm/"+realmOf(r.params["userid"]), "Realm.AllocateUser"); err != nil {
		return err
	}
	return c.require(r.who, "/access/groups", "User.Modify")
}

// mayManageTokens admits a user to its own tokens, but not those tokens themselves.
func mayManageTokens(c *Cluster, r *request) error {
	user := identity(r.params["userid"])
	if r.who.isRoot() || c.access.accounts[user] != nil && (r.who == user || c.allowed(r.who, "/access/groups", "User.Modify")) {
		return nil
	}
	return forbidden("")
}

func realmOf(user string) string { return user[strings.LastIndex(user, "@")+1:] }

// editUsers changes users, roles, ACLs or pools, which share one file.
func (r *request) editUsers(failure string, edit func() error) (any, error) {
	return nil, r.editShared("file-user_cfg", failure, edit)
}

func (c *Cluster) logIn(r *request) (any, error) {
	name := r.params["username"]
	if realm := r.params["realm"]; realm != "" && !strings.Contains(name, "@") {
		name += "@" + realm
	}
	if identity(name) != rootUser || r.params["password"] != RootPassword {
		return nil, &apiError{status: http.StatusUnauthorized, message: "authentication failure"}
	}
	storage := object{"Permissions.Modify": 1}
	for _, privilege := range c.access.roles["PVEDatastoreAdmin"] {
		storage[privilege] = 1
	}
	return object{"username": name, "ticket": c.access.ticket, "CSRFPreventionToken": "csrf", "cap": object{"storage": storage}}, nil
}

func (a *account) row() object {
	row := object{"expire": a.expires}
	if a.comment != "" {
		row["comment"] = a.comment
	}
	return row
}

func (c *Cluster) listUsers(r *request) (any, error) {
	seesAll := c.allowedAny(r.who, "/access/groups", "User.Modify", "Sys.Audit")
	rows := []object{}
	for _, id := range slices.Sorted(maps.Keys(c.access.accounts)) {
		user := c.access.accounts[id]
		if _, token := id.split(); token != "" || !seesAll && id != r.who || r.params.has("enabled") && r.params.flag("enabled") == user.disabled {
			continue
		}
		row := user.row()
		row["userid"], row["enable"], row["realm-type"] = id, bit(!user.disabled), realmOf(string(id))
		if tokens := c.tokenRows(id); r.params.flag("full") && len(tokens) > 0 {
			row["tokens"] = tokens
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (a *account) set(p params) {
	if p.has("comment") {
		a.comment = p["comment"]
	}
	a.disabled = p.integerOr("enable", bit(!a.disabled)) == 0
	a.expires = p.integerOr("expire", a.expires)
}

func (c *Cluster) createUser(r *request) (any, error) {
	id := identity(r.params["userid"])
	return r.editUsers("create user failed", func() error {
		if c.access.accounts[id] != nil {
			return fail("user '%s' already exists", id)
		}
		c.access.accounts[id] = &account{}
		c.access.accounts[id].set(r.params)
		return nil
	})
}

func (c *Cluster) checkAccount(id identity) error {
	user, token := id.split()
	switch {
	case c.access.accounts[user] == nil:
		return fail("no such user ('%s')", user)
	case c.access.accounts[id] == nil:
		return fail("no such token '%s' for user '%s'", token, user)
	}
	return nil
}

func (c *Cluster) updateUser(r *request) (any, error) {
	id := identity(r.params["userid"])
	return r.editUsers("update user failed", func() error {
		err := c.checkAccount(id)
		if err == nil {
			c.access.accounts[id].set(r.params)
		}
		return err
	})
}

func (c *Cluster) deleteUser(r *request) (any, error) {
	return r.editUsers("delete user failed", func() error {
		c.access.remove(identity(r.params["userid"]))
		return nil
	})
}

// remove deletes a token, or a user with its tokens, and their ACLs.
func (a *accessState) remove(id identity) {
	goes := func(other identity) bool {
		user, _ := other.split()
		return !other.isRoot() && (other == id || user == id)
	}
	maps.DeleteFunc(a.accounts, func(other identity, _ *account) bool { return goes(other) })
	a.revoke(func(_ string, who identity, _ string) bool { return goes(who) })
}

func (c *Cluster) listTokens(r *request) (any, error) {
	owner := identity(r.params["userid"])
	return c.tokenRows(owner), c.checkAccount(owner)
}

func (c *Cluster) tokenRows(owner identity) []object {
	rows := []object{}
	for _, id := range slices.Sorted(maps.Keys(c.access.accounts)) {
		if user, token := id.split(); user == owner && token != "" {
			row := c.access.accounts[id].row()
			row["tokenid"], row["privsep"] = token, bit(c.access.accounts[id].separated)
			rows = append(rows, row)
		}
	}
	return rows
}

func (c *Cluster) createToken(r *request) (any, error) {
	id := identity(r.params["userid"] + "!" + r.params["tokenid"])
	if err := c.checkAccount(identity(r.params["userid"])); err != nil {
		return nil, err
	}
	if c.access.accounts[id] != nil {
		return nil, badParam("tokenid", "Token already exists.")
	}
	token := &account{secret: c.newUUID(), separated: r.params.integerOr("privsep", 1) == 1}
	token.set(r.params)
	_, err := r.editUsers("generating token failed", func() error {
		c.access.accounts[id] = token
		return nil
	})
	info := token.row()
	if info["privsep"] = bit(token.separated); !r.params.has("expire") {
		delete(info, "expire")
	}
	return object{"full-tokenid": id, "value": token.secret, "info": info}, err
}

func (c *Cluster) deleteToken(r *request) (any, error) {
	id := identity(r.params["userid"] + "!" + r.params["tokenid"])
	if err := c.checkAccount(id); err != nil {
		return nil, err
	}
	return r.editUsers("deleting token failed", func() error {
		c.access.remove(id)
		return nil
	})
}
