package step

// IsBookkeeping reports whether an action only keeps our own records.
func IsBookkeeping(action Action) bool {
	switch a := action.(type) {
	case Reserve, Confirm:
		return true
	case Update:
		return len(a.Set) == 1 && len(a.Delete) == 0 && a.Set["description"] != ""
	}
	return false
}
