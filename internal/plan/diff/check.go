package diff

import (
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// CannotCheck refuses a health check that no image could pass, since each would be rolled back.
func (p *Diff) CannotCheck() *step.Outcome {
	if p.Want.Type() != option.VM || p.Setting("agent")["enabled"] == "1" || (p.Have == nil && p.IsCopy()) {
		return nil
	}
	const turnOn = "write agent: true in config, and have the guest agent in the image"
	switch health := p.Want.Health; {
	case health.NeedsAgent():
		return step.Refuse("health", status.Unsupported, turnOn, "the check needs the guest agent, and the VM has none")
	case (health.TCP != nil && health.TCP.Host == "") || (health.HTTP != nil && health.HTTP.Host == ""):
		return step.Refuse("health", status.Unsupported, "give the check a host, or "+turnOn, "the check has no host, and the VM no guest agent to tell its address")
	}
	return nil
}
