package pve

import (
	"context"
	"net/http"
	"path"
)

// Permissions maps ACL paths to the privileges there, and each of those to
// whether it also holds below the path.
type Permissions map[string]map[string]bool

// Has reports whether a privilege holds on a path, by the nearest path that is listed.
// Proxmox lists every path that has an ACL, and the members of pools, but none on which
// all is denied: only PermissionsOn shows those.
func (p Permissions) Has(aclPath, privilege string) bool {
	for at := aclPath; ; at = path.Dir(at) {
		if privileges, listed := p[at]; listed {
			propagates, held := privileges[privilege]
			return held && (propagates || at == aclPath)
		}
		if at == path.Dir(at) {
			return false
		}
	}
}

// Permissions returns the token's own effective privileges.
func (c *Client) Permissions(ctx context.Context) (Permissions, error) {
	return c.PermissionsOn(ctx, "")
}

// PermissionsOn is Permissions for one path, such as /vms/100.
func (c *Client) PermissionsOn(ctx context.Context, aclPath string) (Permissions, error) {
	r := newRequest("read the token's permissions", http.MethodGet, "/access/permissions").with(form("path", aclPath))
	answer, err := fetch[map[string]map[string]flag](ctx, c, r)
	if err != nil {
		return nil, err
	}
	permissions := make(Permissions, len(answer))
	for at, privileges := range answer {
		permissions[at] = make(map[string]bool, len(privileges))
		for privilege, propagates := range privileges {
			permissions[at][privilege] = bool(propagates)
		}
	}
	return permissions, nil
}

// SubjectType says what kind of name an ACL entry is for.
type SubjectType string

// The types of subject.
const (
	SubjectUser  SubjectType = "user"
	SubjectGroup SubjectType = "group"
	SubjectToken SubjectType = "token"
)

// ACL gives a subject a role on a path.
type ACL struct {
	Path      string
	Role      string
	Type      SubjectType
	Subject   string
	Propagate bool
}

// ACLs lists all entries with Sys.Audit on /access. Otherwise it silently lists
// only those that the token may change, as VM.Allocate allows on a guest.
func (c *Client) ACLs(ctx context.Context) ([]ACL, error) {
	type row struct {
		Path, RoleID, Type, UGID text
		Propagate                flag
	}
	rows, err := list[row](ctx, c, newRequest("list the ACLs", http.MethodGet, "/access/acl"))
	return convert(rows, func(r row) ACL {
		return ACL{Path: string(r.Path), Role: string(r.RoleID), Type: SubjectType(r.Type), Subject: string(r.UGID), Propagate: bool(r.Propagate)}
	}), err
}

// Grant adds an entry, or updates its Propagate.
func (c *Client) Grant(ctx context.Context, acl ACL) error {
	r := newRequest("grant role "+acl.Role+" on "+acl.Path+" for "+acl.Subject, http.MethodPut, "/access/acl")
	return c.do(ctx, r.with(form("path", acl.Path, "roles", acl.Role, string(acl.Type)+"s", acl.Subject, "propagate", bit(acl.Propagate))))
}
