package guest

import "pve-operator/internal/plan/step"

// Hook returns the action that runs one of the guest's hooks. Each gets its cause here.
func (c *Context) Hook(name, program string, cause step.Cause) step.RunHook {
	return step.RunHook{Guest: c.Have, Hook: name, Program: program, Cause: cause}
}
