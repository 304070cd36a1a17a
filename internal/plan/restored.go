package plan

import (
	"pve-operator/api/status"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// unlessRestored makes nothing from a document that came out of a backup, since
// someone may have deleted both after that was taken.
func unlessRestored(in *input.Input, p Plan) Plan {
	if !in.Intent.Restored || !p.Creates || p.Guest != nil || in.Intent.Request.Type == stored.Recreate {
		return p
	}
	held := Plan{State: in.Stored, Standing: p.Standing}
	held.decide(in, step.Wait(status.GuestGone, "to make it, apply its document again; if it was deleted: "+in.Command("release"),
		"it does not exist, and its document is from a backup of the orchestrator"))
	return held
}
