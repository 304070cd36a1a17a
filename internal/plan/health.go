package plan

import (
	"fmt"
	"strings"

	"pve-operator/internal/spec"
)

// UsesAgent reports whether a guest's health check asks its guest agent.
func UsesAgent(g *Guest, health spec.Health) bool {
	if health.Agent != nil {
		return *health.Agent
	}
	return !namesCheck(health) && !g.isContainer() && g.value("agent")["enabled"] == "1"
}

func namesCheck(health spec.Health) bool {
	return isTrue(health.Agent) || health.TCP != nil || health.HTTP != nil || len(health.Exec) > 0
}

func (p *guestPlanner) namesCheck() bool { return namesCheck(p.want.Health) }

// The privileges on a guest agent, since Proxmox VE 9.
const (
	agentAudit        = "VM.GuestAgent.Audit"
	agentUnrestricted = "VM.GuestAgent.Unrestricted"
)

// checkPrivileges returns what the token needs for the guest's health check.
func (p *guestPlanner) checkPrivileges() []string {
	health := p.want.Health
	needsAddress := (health.TCP != nil && health.TCP.Host == "") || (health.HTTP != nil && health.HTTP.Host == "")
	switch {
	case p.have.isContainer() || (!UsesAgent(p.have, health) && !needsAddress && len(health.Exec) == 0):
		return nil
	case p.Site.Release == 8:
		return []string{"VM.Monitor"}
	case len(health.Exec) > 0:
		return []string{agentUnrestricted}
	}
	return []string{agentAudit}
}

// awaited says in words what the health check waits for.
func (p *guestPlanner) awaited() string {
	var parts []string
	health := p.want.Health
	if UsesAgent(p.have, health) {
		parts = append(parts, "the guest agent")
	}
	if health.TCP != nil {
		parts = append(parts, fmt.Sprintf("TCP port %d", health.TCP.Port))
	}
	if health.HTTP != nil {
		parts = append(parts, fmt.Sprintf("HTTP on port %d", health.HTTP.Port))
	}
	if len(health.Exec) > 0 {
		parts = append(parts, "the success of "+health.Exec[0])
	}
	if len(parts) == 0 {
		return fmt.Sprintf("proof that %s stays up", p.have)
	}
	return fmt.Sprintf("%s in %s, for up to %s", strings.Join(parts, " and "), p.have, p.want.HealthTimeout())
}
