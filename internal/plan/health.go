package plan

import (
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Life says how to read a VM's counters, which tell a running system from a running QEMU.
type Life struct {
	// Disks are the slots that it can write to, and BootDisk the first of them in its boot order.
	Disks    []string
	BootDisk string
	// Installers are the CD drives whose program may show no more than that it was
	// read: it waits for a person, or has no network to use.
	Installers []string
	// Connected is true with a NIC whose link is up.
	Connected bool
	// NetworkFirst and NetworkFallback say that its firmware may send packets,
	// before it tries a drive or after none has booted.
	NetworkFirst, NetworkFallback bool
}

func (p *guestPlanner) healthCheck() CheckHealth {
	check := CheckHealth{Guest: p.have, Want: p.want}
	if !p.have.isContainer() {
		check.Life = p.life()
	}
	if !p.remounts() {
		check.Mounts = p.mounting.mounts
	}
	return check
}

// secondCheck leaves the counters out. They still show what the first check saw,
// unless a migration has set them back, which would fail a guest that is idle.
func (p *guestPlanner) secondCheck() CheckHealth {
	check := p.healthCheck()
	if check.Life = nil; !UsesAgent(p.have, p.want.Health) && len(p.want.Health.Exec) == 0 {
		check.Mounts = nil
	}
	return check
}

func (p *guestPlanner) life() *Life {
	g, order := p.have, p.have.bootOrder()
	isNIC := func(key string) bool { return strings.HasPrefix(key, "net") }
	life := &Life{
		NetworkFirst:    len(order) > 0 && isNIC(order[0]),
		NetworkFallback: len(order) == 0 || slices.ContainsFunc(order, isNIC) || g.Config["bios"] == "ovmf",
	}
	for _, key := range keysOfFamily(g.Config, "net") {
		life.Connected = life.Connected || g.value(key)["link_down"] != "1"
	}
	for _, d := range g.drives() {
		switch tried := len(order) == 0 || slices.Contains(order, d.key); {
		case d.isDisk() && d.option.Role == option.Drive:
			life.Disks = append(life.Disks, d.key)
		case d.isCDROM() && tried && p.boot.slot == "" && (d.key != p.boot.medium || !p.follows() || !life.Connected):
			life.Installers = append(life.Installers, d.key)
		}
	}
	if i := slices.IndexFunc(order, func(key string) bool { return slices.Contains(life.Disks, key) }); i >= 0 {
		life.BootDisk = order[i]
	}
	return life
}

// HasAgent reports whether Proxmox would pass a question on to a guest agent.
func (g *Guest) HasAgent() bool { return !g.isContainer() && g.value("agent")["enabled"] == "1" }

// UsesAgent reports whether a guest's health check asks its guest agent.
func UsesAgent(g *Guest, health spec.Health) bool {
	if health.Agent != nil {
		return *health.Agent
	}
	return !namesCheck(health) && g.HasAgent()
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
func (p *guestPlanner) awaited(check CheckHealth) string {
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
	if len(parts) == 0 && check.Life != nil {
		parts = append(parts, "a sign of life")
	}
	for _, m := range check.Mounts {
		parts = append(parts, "the mount at "+m.Path)
	}
	if len(parts) == 0 {
		return fmt.Sprintf("proof that %s stays up", p.have)
	}
	return fmt.Sprintf("%s in %s, for up to %s", strings.Join(parts, " and "), p.have, p.want.HealthTimeout())
}
