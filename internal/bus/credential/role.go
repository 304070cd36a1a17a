// Package credential says who may use the bus: roles, and the file that a client
// holds. The server's list of public keys is in package access.
package credential

import (
	"fmt"
	"regexp"
	"strings"

	"pve-operator/api"
)

// ParseRole reads a role's name, in any letter case.
func ParseRole(text string) (api.Role, error) {
	switch role := api.Role(strings.ToLower(strings.TrimSpace(text))); role {
	case api.RoleRead, api.RoleApply, api.RoleAdmin, api.RoleAgent:
		return role, nil
	}
	return "", fmt.Errorf("%q is no role; use read, apply, admin or agent", text)
}

// A name is one token of a subject, as Proxmox's node names are.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$`)

// CheckName refuses a name that a credential cannot have.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%.80q cannot name a credential; use up to 63 letters, digits, \"-\" and \"_\", starting with a letter or digit", name)
	}
	return nil
}
