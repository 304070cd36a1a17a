package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/daemon"
	"pve-operator/internal/pve"
)

// provideToken returns a client with the orchestrator's token, after it has
// made the account, if it has the rights to.
func (c Config) provideToken(ctx context.Context) (*pve.Client, error) {
	client, err := c.existingToken(ctx)
	if err != nil {
		return nil, err
	}
	adminToken, release, err := c.adminToken(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if adminToken == "" {
		if client == nil || len(c.Allow)+len(c.GuestPools) > 0 {
			return nil, daemon.Settingf("admin-token-file", "init needs an administrator's token to make the orchestrator's and set its rights; to do that yourself, see --print-pveum")
		}
		c.report("kept", "token %s; its rights were not checked, which \"pvectl doctor\" does", client.TokenID())
		return client, nil
	}

	admin, err := c.connect(adminToken)
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	if err := c.makeAccount(ctx, admin); err != nil {
		return nil, err
	}
	if client != nil {
		c.report("kept", "token %s", client.TokenID())
		return client, nil
	}
	token, err := c.makeToken(ctx, admin)
	if err != nil {
		return nil, err
	}
	return c.connect(token)
}

// existingToken returns nil if there is none, or Proxmox refuses it.
func (c Config) existingToken(ctx context.Context) (*pve.Client, error) {
	token, err := readToken(c.tokenFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, &daemon.SettingError{Flag: "pve-token-file", Err: err}
	}
	if err := c.hideToken(); err != nil {
		return nil, err
	}
	client, err := c.connect(token)
	if err != nil {
		return nil, err
	}
	version, err := client.Version(ctx)
	if pve.KindOf(err) == pve.Unauthorized {
		c.report("refused", "token %s no longer works", token.ID())
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return client, checkVersion(version)
}

// hideToken restricts the mode of a token file that a person saved with the usual umask. A
// file elsewhere is left alone: its mode may be how the daemon reads it.
func (c Config) hideToken() error {
	path := c.tokenFile()
	info, err := os.Stat(path)
	if err != nil || info.Mode()&0o004 == 0 || path != filepath.Join(c.ConfigDir, TokenFileName) {
		return err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return fmt.Errorf("every user can read the token: %w; give the file the mode 600", err)
	}
	c.report("hid", "the token, which every user could read: %s", path)
	return nil
}

func (c Config) makeAccount(ctx context.Context, admin *pve.Client) error {
	version, err := admin.Version(ctx)
	if err != nil {
		return err
	}
	if err := checkVersion(version); err != nil {
		return err
	}
	granted, err := admin.ACLs(ctx)
	if err != nil {
		return err
	}
	if c.GuestPools, err = c.scope(ctx, admin, granted); err != nil {
		return err
	}
	if c.opensMonitor(version.Major) {
		c.report("warning", "--allow system: %s", MonitorWarning)
	}
	a := c.account(version.Major)
	if err := c.makeRoles(ctx, admin, a.roles); err != nil {
		return err
	}
	if err := c.made(admin.CreatePool(ctx, a.pool, "Holds the disks and staging guests of pve-operator"), "pool "+a.pool); err != nil {
		return err
	}
	if err := c.made(admin.CreateUser(ctx, a.user, comment), "user "+a.user); err != nil {
		return err
	}
	for _, acl := range a.acls {
		if slices.Contains(granted, acl) {
			continue
		}
		if err := admin.Grant(ctx, acl); err != nil {
			return err
		}
		c.report("granted", "%s on %s", acl.Role, acl.Path)
	}
	return nil
}

// scope returns the pools to limit the token to. A run without --limit-to-pool
// keeps the limit of an earlier one.
func (c Config) scope(ctx context.Context, admin *pve.Client, granted []pve.ACL) ([]string, error) {
	var earlier []string
	for _, acl := range granted {
		if acl.Subject != c.user() {
			continue
		}
		if acl.Path == "/vms" {
			if len(c.GuestPools) > 0 {
				return nil, daemon.Settingf("limit-to-pool", `%[1]s already has rights on all guests; run "pveum user delete %[1]s" first`, c.user())
			}
			return nil, nil
		}
		if pool, ok := strings.CutPrefix(acl.Path, "/pool/"); ok && acl.Role == guestRole+c.suffix() {
			earlier = append(earlier, pool)
		}
	}
	pools, err := admin.Pools(ctx)
	if err != nil {
		return nil, err
	}
	for _, pool := range c.GuestPools {
		if pool != c.Pool && !slices.Contains(pools, pool) {
			return nil, daemon.Settingf("limit-to-pool", `there is no pool %[1]s; make it with "pveum pool add %[1]s"`, pool)
		}
	}
	return append(earlier, c.GuestPools...), nil
}

// makeRoles adds to a role that exists, and takes nothing from it.
func (c Config) makeRoles(ctx context.Context, admin *pve.Client, wanted []pve.Role) error {
	existing, err := admin.Roles(ctx)
	if err != nil {
		return err
	}
	for _, role := range wanted {
		verb, write := "made", admin.CreateRole
		if i := slices.IndexFunc(existing, func(r pve.Role) bool { return r.Name == role.Name }); i >= 0 {
			role.Privileges = sortedSet(slices.Concat(role.Privileges, existing[i].Privileges))
			if slices.Equal(role.Privileges, existing[i].Privileges) {
				c.report("kept", "role %s", role.Name)
				continue
			}
			verb, write = "widened", admin.UpdateRole
		}
		if err := write(ctx, role); err != nil {
			return err
		}
		c.report(verb, "role %s", role.Name)
	}
	return nil
}

// makeToken deletes no earlier token, which another host may be using.
func (c Config) makeToken(ctx context.Context, admin *pve.Client) (pve.Token, error) {
	taken, err := admin.Tokens(ctx, c.user())
	if err != nil {
		return "", err
	}
	name := tokenName
	for n := 2; slices.ContainsFunc(taken, func(t pve.TokenInfo) bool { return t.Name == name }); n++ {
		name = tokenName + "-" + strconv.Itoa(n)
	}
	token, err := admin.CreateToken(ctx, c.user(), pve.TokenInfo{Name: name, Comment: comment})
	if err != nil {
		return "", err
	}
	c.report("made", "token %s", token.ID())
	if err := c.write("the token", c.tokenFile(), []byte(string(token)+"\n"), 0o600); err != nil {
		return "", errors.Join(fmt.Errorf("keep the token: %w", err), admin.DeleteToken(ctx, c.user(), name))
	}
	return token, nil
}

// made reports the outcome of a call that fails if its thing exists.
func (c Config) made(err error, what string) error {
	switch {
	case err == nil:
		c.report("made", "%s", what)
	case pve.KindOf(err) == pve.Exists:
		c.report("kept", "%s", what)
	default:
		return err
	}
	return nil
}
