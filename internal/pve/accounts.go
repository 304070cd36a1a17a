package pve

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// Role is a named set of privileges.
type Role struct {
	Name       string
	Privileges []string
}

// Roles lists the built-in and the custom roles, with sorted privileges.
func (c *Client) Roles(ctx context.Context) ([]Role, error) {
	type row struct{ RoleID, Privs text }
	rows, err := list[row](ctx, c, newRequest("list the roles", http.MethodGet, "/access/roles"))
	return convert(rows, func(r row) Role {
		return Role{Name: string(r.RoleID), Privileges: slices.Sorted(slices.Values(r.Privs.list()))}
	}), err
}

// CreateRole makes a role, or fails with Exists. Names that start with PVE are
// Proxmox's own.
func (c *Client) CreateRole(ctx context.Context, role Role) error {
	r := newRequest("create role "+role.Name, http.MethodPost, "/access/roles")
	return c.do(ctx, r.with(form("roleid", role.Name, "privs", commas(role.Privileges))))
}

// UpdateRole replaces a role's privileges.
func (c *Client) UpdateRole(ctx context.Context, role Role) error {
	r := newRequest("update role "+role.Name, http.MethodPut, "/access/roles/{roleid}", role.Name)
	return c.do(ctx, r.with(url.Values{"privs": {commas(role.Privileges)}}).missingIf("does not exist"))
}

// User is an account, named USER@REALM.
type User struct {
	ID      string
	Comment string
	Enabled bool
	// Expires is zero for never.
	Expires time.Time
	Tokens  []TokenInfo
}

// Users lists the accounts with their tokens. Without Sys.Audit on
// /access/groups a token sees none, not even its own.
func (c *Client) Users(ctx context.Context) ([]User, error) {
	type row struct {
		UserID, Comment text
		Enable          flag
		Expire          number
		Tokens          []tokenRow
	}
	rows, err := list[row](ctx, c, newRequest("list the users", http.MethodGet, "/access/users").with(form("full", "1")))
	return convert(rows, func(r row) User {
		return User{
			ID: string(r.UserID), Comment: string(r.Comment), Enabled: bool(r.Enable), Expires: r.Expire.time(),
			Tokens: convert(r.Tokens, tokenRow.info),
		}
	}), err
}

// CreateUser makes an account with no password, or fails with Exists.
func (c *Client) CreateUser(ctx context.Context, id, comment string) error {
	return c.do(ctx, newRequest("create user "+id, http.MethodPost, "/access/users").with(form("userid", id, "comment", comment)))
}

// TokenInfo describes an API token of a user.
type TokenInfo struct {
	// Name is the part after the exclamation mark.
	Name    string
	Comment string
	// Separated limits the token to what both it and its user are granted.
	Separated bool
	// Expires is zero for never.
	Expires time.Time
}

type tokenRow struct {
	TokenID, Comment text
	PrivSep          flag
	Expire           number
}

func (r tokenRow) info() TokenInfo {
	return TokenInfo{Name: string(r.TokenID), Comment: string(r.Comment), Separated: bool(r.PrivSep), Expires: r.Expire.time()}
}

// Tokens lists a user's tokens. A token needs User.Modify, even for its own user.
func (c *Client) Tokens(ctx context.Context, user string) ([]TokenInfo, error) {
	r := newRequest("list the tokens of "+user, http.MethodGet, "/access/users/{userid}/token", user).missingIf("no such user")
	rows, err := list[tokenRow](ctx, c, r)
	return convert(rows, tokenRow.info), err
}

func tokenRequest(verb, method, user, name string) request {
	return newRequest(verb+" token "+user+"!"+name, method, "/access/users/{userid}/token/{tokenid}", user, name).
		missingIf("no such user", "no such token")
}

// CreateToken makes a token, or fails with Exists. Proxmox tells the secret
// only this once.
func (c *Client) CreateToken(ctx context.Context, user string, info TokenInfo) (Token, error) {
	params := form("comment", info.Comment, "privsep", bit(info.Separated))
	if !info.Expires.IsZero() {
		params.Set("expire", strconv.FormatInt(info.Expires.Unix(), 10))
	}
	r := tokenRequest("create", http.MethodPost, user, info.Name).with(params)
	made, err := fetch[struct{ Value text }](ctx, c, r)
	if err != nil {
		return "", err
	}
	if made.Value == "" {
		return "", r.unreadable("it holds no secret")
	}
	return Token(user + "!" + info.Name + "=" + string(made.Value)), nil
}

// DeleteToken removes a token.
func (c *Client) DeleteToken(ctx context.Context, user, name string) error {
	return c.do(ctx, tokenRequest("delete", http.MethodDelete, user, name))
}
