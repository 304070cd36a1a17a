package option

import (
	"slices"
	"strings"
)

// Effect is what Proxmox does with a change to a running guest.
type Effect int

// The effects, from the cheapest.
const (
	Live       Effect = iota // in force at once
	Restart                  // waits until the guest is stopped and started
	CreateOnly               // fixed when the guest or the volume is made
)

func (e Effect) String() string {
	return [...]string{Live: "live", Restart: "restart", CreateOnly: "create only"}[e]
}

// Effect says what Proxmox does when the option goes from have to want on a
// running guest. An empty have adds the option and an empty want removes it.
// config is the guest's current config.
func (o *Option) Effect(have, want Value, config map[string]string) Effect {
	switch {
	case o.CloudInit:
		return Live
	case o.change.effect == nil:
		return Restart
	default:
		return o.change.effect(change{o, have, want, config})
	}
}

// change is one option going from one value to another.
type change struct {
	option     *Option
	have, want Value
	config     map[string]string
}

func (c change) added() bool   { return len(c.have) == 0 }
func (c change) removed() bool { return len(c.want) == 0 }

// touches compares text, as Proxmox does here: to it, ssd=0 is not an absent ssd.
func (c change) touches(subKeys ...string) bool {
	return slices.ContainsFunc(subKeys, func(key string) bool { return c.have[key] != c.want[key] })
}

func (c change) touchesOtherThan(subKey string) bool {
	return slices.ContainsFunc(c.option.SubKeys, func(sub SubKey) bool { return sub.Name != subKey && c.touches(sub.Name) })
}

// hotplugs reports whether the VM's hotplug option has a feature.
func (c change) hotplugs(feature string) bool {
	features := c.config["hotplug"]
	if features == "" || features == "1" {
		features = defaultHotplug
	}
	return slices.Contains(splitList(features), feature)
}

// inSlot reports whether a key of the config that holds have, known by the
// given sub-key, passes a test.
func (c change) inSlot(subKey string, test func(key string, slot int) bool) bool {
	for key, text := range c.config {
		name, slot, _ := SplitKey(key)
		if name == c.option.Name && c.option.Read(text)[subKey] == c.have[subKey] && test(key, slot) {
			return true
		}
	}
	return false
}

// changeRule decides an option's Effect. The zero rule always needs a restart.
type changeRule struct {
	summary string
	effect  func(change) Effect
}

func liveIf(ok bool) Effect {
	if ok {
		return Live
	}
	return Restart
}

func withHotplug(feature string) changeRule {
	return changeRule{"live with `" + feature + "` in `hotplug`", func(c change) Effect { return liveIf(c.hotplugs(feature)) }}
}

const defaultHotplug = "network,disk,usb"

var (
	live       = changeRule{Live.String(), func(change) Effect { return Live }}
	createOnly = changeRule{CreateOnly.String(), func(change) Effect { return CreateOnly }}
	liveToAdd  = changeRule{"live to add, else restart", func(c change) Effect { return liveIf(c.added()) }}

	agentChange = changeRule{"restart; `fstrim_cloned_disks` is live", func(c change) Effect {
		return liveIf(!c.added() && !c.removed() && !c.touchesOtherThan("fstrim_cloned_disks"))
	}}
	balloonChange = changeRule{"live, except to or from 0", func(c change) Effect {
		return liveIf((c.have[Scalar] == "0") == (c.want[Scalar] == "0"))
	}}
	hotplugChange = changeRule{"live, unless `cpu` or `memory` is in the old or the new list", func(c change) Effect {
		both := c.have[Scalar] + "," + c.want[Scalar]
		return liveIf(!strings.Contains(both, "cpu") && !strings.Contains(both, "memory"))
	}}
	usbChange = changeRule{"live with `usb` in `hotplug`, on Linux or Windows 8 and later", func(c change) Effect {
		modern := slices.Contains([]string{"l26", "win8", "win10", "win11"}, c.config["ostype"])
		return liveIf(c.hotplugs("usb") && modern && !machineBefore71(c.config["machine"]))
	}}
	nicChange = changeRule{"live; adding, removing, `model`, `macaddr`, `queues` and `mtu` need `network` in `hotplug`", func(c change) Effect {
		replugs := c.touches("model", "macaddr", "queues", "mtu") || c.have["bridge"] == "" || c.want["bridge"] == ""
		return liveIf(!replugs || c.hotplugs("network"))
	}}
	driveChange = changeRule{
		"live for limits, backup flags and a CD-ROM's medium, and with `disk` in `hotplug` to add or remove a SCSI or VirtIO disk; else restart",
		driveEffect,
	}
	firmwareChange = changeRule{"restart; its type is fixed when the volume is made", func(c change) Effect {
		fixed := func(key string) bool { return !c.option.Same(key, c.have[key], c.want[key]) }
		if !c.added() && !c.removed() && !c.replacesVolume() && slices.ContainsFunc([]string{"efitype", "pre-enrolled-keys", "version"}, fixed) {
			return CreateOnly
		}
		return Restart
	}}
	containerNICChange = changeRule{"live, except for `mtu`, `trunks` and removing `net10` and up", func(c change) Effect {
		if c.removed() {
			return liveIf(!c.inSlot("name", func(_ string, slot int) bool { return slot >= 10 }))
		}
		return liveIf(c.added() || c.touches("name", "hwaddr") || !c.touches("mtu", "trunks"))
	}}
)

func (c change) replacesVolume() bool { return c.want["file"] != "" && c.touches("file") }

func driveEffect(c change) Effect {
	pluggable := c.hotplugs("disk") && (c.option.Name == "scsi" || c.option.Name == "virtio")
	isCDROM := func(v Value) bool { return v["media"] == "cdrom" }
	switch {
	case c.added():
		return liveIf(pluggable)
	case c.removed():
		return liveIf(pluggable && !c.bootsFromIt())
	case isCDROM(c.have) != isCDROM(c.want):
		return Restart
	case isCDROM(c.have):
		return Live
	case c.replacesVolume():
		return liveIf(pluggable && !c.bootsFromIt())
	default:
		return liveIf(!c.touches("aio", "cache", "discard", "iothread", "product", "queues", "ro", "ssd", "vendor"))
	}
}

// bootsFromIt reports whether the drive is in the boot order, so that Proxmox
// refuses to unplug it.
func (c change) bootsFromIt() bool {
	_, order, ok := strings.Cut(c.config["boot"], "order=")
	if !ok {
		order = c.config["bootdisk"]
	}
	return c.inSlot("file", func(key string, _ int) bool { return slices.Contains(splitList(order), key) })
}

var machineBefore71 = pattern(`.*-([0-6]\.\d+|7\.0)\b.*`, "").matches
