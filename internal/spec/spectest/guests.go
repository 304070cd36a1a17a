package spectest

import (
	"cmp"
	"fmt"
	"hash/crc32"

	"pgregory.net/rapid"

	"pve-operator/internal/spec"
)

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g admin+1@example.org"

// VM draws a VM that boots from scsi0. Two draws of one name make a change that
// can be refused, such as a shrink.
func VM(name string, options Options) *rapid.Generator[*spec.Document] {
	return generator(spec.KindVM, name, options, func(b builder, document object) {
		config := b.guest(document)
		b.hardware(config)
		if disks := b.drives(config); disks > 0 {
			document["node"] = b.Nodes[0]
		}
		for _, slot := range b.some("nics", 2, "net0", "net1", "net10") {
			nic := b.nic(name, slot, "macaddr")
			nic["model"] = oneOf(b, "model", "virtio", "e1000", "vmxnet3")
			config[slot] = nic
		}
		if b.sometimes("cloud-init") {
			b.cloudInit(config)
			b.mounts(config)
		}
		if b.RootOnly {
			b.maybe(config, "args", "-no-reboot")
			b.maybe(config, "affinity", "0", "0-1")
			b.maybe(config, "usb0", "host=046d:c52b")
		}
	})
}

// Container draws an unprivileged container.
func Container(name string, options Options) *rapid.Generator[*spec.Document] {
	return generator(spec.KindContainer, name, options, func(b builder, document object) {
		config := b.guest(document)
		config["unprivileged"] = true
		root := b.allocation()
		root["image"] = cmp.Or(b.Image, "template")
		b.flags(root, "acl", "replicate")
		config["rootfs"] = root
		for _, slot := range b.some("mounts", 3, "mp0", "mp1", "mp2", "mp10") {
			mount := b.dataVolume(slot)
			mount["mp"] = "/srv/" + slot
			b.flags(mount, "ro")
			b.maybe(mount, "mountoptions", "noatime", []string{"nosuid", "noatime"})
			config[slot] = mount
		}
		for _, slot := range b.some("nics", 2, "net0", "net1", "net10") {
			nic := b.nic(name, slot, "hwaddr")
			nic["name"] = "eth" + slot[len("net"):]
			b.maybe(nic, "ip", "dhcp", "manual", "192.0.2.10/24")
			b.maybe(nic, "ip6", "auto", "2001:DB8::10/64")
			config[slot] = nic
		}
		b.flags(config, "console")
		b.maybe(config, "swap", 0, 512, "1G")
		b.maybe(config, "cmode", "tty", "shell")
		b.maybe(config, "tty", 0, 2, 4)
		b.maybe(config, "hostname", name, name+".example.org")
		b.maybe(config, "features", "nesting=1", object{"nesting": false})
		b.maybe(config, "timezone", "host", "Europe/Berlin")
		b.dns(config)
		b.maybe(document, "create", object{"password": "correct horse"}, object{"ssh-public-keys": publicKey})
		if b.RootOnly {
			b.maybe(config, "dev0", "/dev/net/tun", "/dev/fuse,mode=0660")
			b.maybe(config, "mp20", object{"volume": "/srv/share", "mp": "/mnt/share"})
		}
	})
}

// guest draws what VMs and containers share, and returns the config.
func (b builder) guest(document object) object {
	b.maybe(document, "onNewImage", spec.Ignore, spec.Replace, spec.Recreate)
	b.maybe(document, "state", spec.Running, spec.Stopped)
	b.maybe(document, "restart", spec.RestartManual, spec.RestartAuto)
	b.maybe(document, "group", "web", "db")
	b.maybe(document, "shutdown", object{"timeout": "90s"}, object{"force": true})
	b.maybe(document, "keepPrevious", "0s", "1h", "7d")
	config := object{}
	document["config"] = config
	b.flags(config, "onboot")
	b.maybe(config, "cores", 1, 2)
	b.maybe(config, "memory", 512, 1024, "2G")
	b.maybe(config, "cpulimit", 0, 0.5, 2)
	b.maybe(config, "cpuunits", 100, 50, 20000)
	b.maybe(config, "tags", "web", "Prod;db", []string{"b", "a"})
	b.maybe(config, "startup", "order=2", object{"order": 1, "up": 30})
	b.maybe(config, "description", "Ask ops first.", "# Notes\n\n100% \"ours\": a=b,c; größe", "```\ncode\n```")
	return config
}

func (b builder) hardware(config object) {
	b.flags(config, "tablet", "numa", "localtime")
	if b.Image != "" { // on a blank disk no agent would answer
		b.maybe(config, "agent", true, 0, object{"enabled": true, "fstrim_cloned_disks": true})
	}
	b.maybe(config, "balloon", 0, 256)
	b.maybe(config, "sockets", 1)
	b.maybe(config, "cpu", "host", "x86-64-v2-AES", object{"cputype": "kvm64", "flags": []string{"+aes", "-pcid"}})
	b.maybe(config, "machine", "q35", "pc")
	b.maybe(config, "ostype", "l26", "other")
	b.maybe(config, "scsihw", "virtio-scsi-single", "virtio-scsi-pci")
	b.maybe(config, "hotplug", true, false, "disk,network")
	b.maybe(config, "vga", "std", "qxl,memory=32")
	b.maybe(config, "serial0", "socket")
	b.maybe(config, "watchdog", "i6300esb,action=reset")
	b.maybe(config, "boot", "order=scsi0")
	if b.sometimes("UEFI") {
		config["bios"] = "ovmf"
		config["efidisk0"] = object{"storage": oneOf(b, "storage", b.Storages...), "efitype": "4m"}
		b.maybe(config, "tpmstate0", object{"storage": b.Storages[0], "version": "v2.0"})
	}
}

// drives returns how many Disks it used.
func (b builder) drives(config object) int {
	boot := b.allocation()
	if b.Image != "" {
		boot["image"] = b.Image
	}
	config["scsi0"] = b.driveOptions(boot)
	for _, slot := range b.some("data disks", 3, "scsi1", "scsi2", "scsi10", "virtio1", "sata1") {
		config[slot] = b.driveOptions(b.dataVolume(slot))
	}
	disks := b.some("Disks", 3, b.Disks...)
	for i, disk := range disks {
		config[fmt.Sprintf("scsi%d", 5+i)] = b.driveOptions(object{"disk": disk})
	}
	b.maybe(config, "ide2", object{"cdrom": "none"})
	return len(disks)
}

func (b builder) mounts(config object) {
	for _, slot := range []string{"scsi1", "scsi5", "virtio1", "sata1"} {
		if volume, named := config[slot].(object); named && b.Image != "" {
			b.maybe(volume, "mp", "/srv/"+slot, "/var/lib/my "+slot)
		}
	}
}

func (b builder) dataVolume(slot string) object {
	volume := b.allocation()
	b.maybe(volume, "name", "data-"+slot)
	b.flags(volume, "backup")
	return volume
}

func (b builder) driveOptions(drive object) object {
	b.maybe(drive, "discard", "on", true, "ignore")
	b.maybe(drive, "cache", "none", "writeback")
	b.maybe(drive, "mbps_rd", 100, 12.5)
	return drive
}

// nic gives each guest and slot a MAC address of its own, in either case.
func (b builder) nic(guest, slot, addressKey string) object {
	nic := object{"bridge": "vmbr0"}
	sum := crc32.ChecksumIEEE([]byte(guest + slot))
	octets := []any{byte(sum), byte(sum >> 8), byte(sum >> 16)}
	b.maybe(nic, addressKey, fmt.Sprintf("02:AB:CD:%02X:%02X:%02X", octets...), fmt.Sprintf("02:ab:cd:%02x:%02x:%02x", octets...))
	b.flags(nic, "firewall")
	b.maybe(nic, "tag", 10, 4094)
	b.maybe(nic, "rate", 12.5, 100)
	return nic
}

func (b builder) cloudInit(config object) {
	config["ide0"] = object{"cloudinit": oneOf(b, "storage", b.Storages...)}
	b.flags(config, "ciupgrade")
	b.maybe(config, "ciuser", "admin")
	b.maybe(config, "cipassword", "correct horse", "a,b=c%20")
	b.maybe(config, "sshkeys", publicKey, []string{publicKey, publicKey + " second"})
	b.maybe(config, "ipconfig0", "ip=dhcp", "ip=192.0.2.10/24,gw=192.0.2.1", object{"ip6": "2001:DB8::10/64"})
	b.dns(config)
}

func (b builder) dns(config object) {
	b.maybe(config, "nameserver", "192.0.2.53", []string{"192.0.2.53", "2001:db8::53"})
	b.maybe(config, "searchdomain", "example.org")
}
