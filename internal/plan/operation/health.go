package operation

import (
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// HealthCheck returns the check that the guest must pass after a start.
func HealthCheck(d *diff.Diff) step.CheckHealth {
	health := d.Want.Health
	check := step.CheckHealth{Guest: d.Have, Want: d.Want, Agent: !namesCheck(health) && d.Have.HasAgent()}
	if health.Agent != nil {
		check.Agent = *health.Agent
	}
	if !d.Have.IsContainer() {
		check.Life = lifeOf(d)
	}
	if !d.Remounts() {
		check.Mounts = d.Mounting.Mounts
	}
	return check
}

func lifeOf(p *diff.Diff) *step.Life {
	g, order := p.Have, p.Have.BootOrder()
	isNIC := func(key string) bool { return strings.HasPrefix(key, "net") }
	life := &step.Life{
		NetworkFirst:    len(order) > 0 && isNIC(order[0]),
		NetworkFallback: len(order) == 0 || slices.ContainsFunc(order, isNIC) || g.Config["bios"] == "ovmf",
	}
	for _, key := range option.KeysOfFamily(g.Config, "net") {
		life.Connected = life.Connected || g.Value(key)["link_down"] != "1"
	}
	for _, d := range g.Drives() {
		switch tried := len(order) == 0 || slices.Contains(order, d.Key); {
		case d.IsDisk() && d.Option.Role == option.Drive:
			life.Disks = append(life.Disks, d.Key)
		case d.IsCDROM() && tried && p.Boot.Slot == "" && (d.Key != p.Boot.Medium || !p.OptsIn() || !life.Connected):
			life.Installers = append(life.Installers, d.Key)
		}
	}
	if i := slices.IndexFunc(order, func(key string) bool { return slices.Contains(life.Disks, key) }); i >= 0 {
		life.BootDisk = order[i]
	}
	return life
}

// Awaited says in words what the health check waits for.
func Awaited(check step.CheckHealth) string {
	var parts []string
	health := check.Want.Health
	if check.Agent {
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
		return fmt.Sprintf("proof that %s stays up", check.Guest)
	}
	return fmt.Sprintf("%s in %s, for up to %s", strings.Join(parts, " and "), check.Guest, check.Want.HealthTimeout())
}

func namesCheck(health spec.Health) bool {
	return health.NeedsAgent() || health.TCP != nil || health.HTTP != nil
}
