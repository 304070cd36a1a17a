package step

import "pve-operator/internal/mark"

// IsBookkeeping reports whether an action only keeps our own records.
func IsBookkeeping(action Action) bool {
	switch a := action.(type) {
	case Reserve, Confirm:
		return true
	case Update:
		alone := len(a.Set) == 1 && len(a.Delete) == 0
		return a.Set["description"] != "" && (alone || (a.Guest.HasRole(mark.RoleStaging) && a.Storage == ""))
	}
	return false
}
