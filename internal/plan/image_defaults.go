package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// The API's defaults do not suit cloud images: their kernels lack the controller
// lsi, several need more than the CPU kvm64, and with ciupgrade each new boot
// disk upgrades its packages after it has passed its check.

const upgradeKey = "ciupgrade"

// imageDefaults returns what a VM that boots from an Image has where its document is silent.
func (p *guestPlanner) imageDefaults() map[string]string {
	if p.want.Type() != option.VM || p.boot.name == "" {
		return nil
	}
	defaults := map[string]string{"scsihw": "virtio-scsi-single"}
	if !p.isARM() {
		defaults["cpu"] = "x86-64-v2-AES"
	}
	if p.boot.slot != "" && p.hasCloudInit() {
		defaults[upgradeKey] = "0"
	}
	for key := range p.want.Settings {
		delete(defaults, key)
	}
	return defaults
}

func (p *guestPlanner) isARM() bool {
	return strings.HasPrefix(p.comingSetting("machine")["type"], "virt") || p.comingSetting("arch")[option.Scalar] == "aarch64"
}

func (p *guestPlanner) hasCloudInit() bool {
	for _, volume := range p.want.Volumes {
		if volume.Source == spec.CloudInit {
			return true
		}
	}
	return p.have != nil && slices.ContainsFunc(p.have.drives(), drive.isCloudInit)
}

// upgradeSetting returns ciupgrade as a setting that goes with a boot disk, if it
// is ours to choose. It is part of cloud-init's instance id, so a disk that came
// back under another value would run its first boot again.
func (p *guestPlanner) upgradeSetting(text string) map[string]string {
	if _, ours := p.imageDefaults()[upgradeKey]; !ours {
		return nil
	}
	return map[string]string{upgradeKey: text}
}
