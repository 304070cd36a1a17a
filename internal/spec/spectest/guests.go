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
	return generator(spec.KindVM, name, options, func(d draft, document object) {
		config := d.guest(document)
		d.hardware(config)
		if disks := d.drives(config); disks > 0 {
			document["node"] = d.Nodes[0]
		}
		for _, slot := range d.some("nics", 2, "net0", "net1", "net10") {
			nic := d.nic(name, slot, "macaddr")
			nic["model"] = oneOf(d, "model", "virtio", "e1000", "vmxnet3")
			config[slot] = nic
		}
		if d.sometimes("cloud-init") {
			d.cloudInit(config)
			d.mounts(config)
		}
		if d.RootOnly {
			d.maybe(config, "args", "-no-reboot")
			d.maybe(config, "affinity", "0", "0-1")
			d.maybe(config, "usb0", "host=046d:c52b")
		}
	})
}

// Container draws an unprivileged container.
func Container(name string, options Options) *rapid.Generator[*spec.Document] {
	return generator(spec.KindContainer, name, options, func(d draft, document object) {
		config := d.guest(document)
		config["unprivileged"] = true
		root := d.allocation()
		root["image"] = cmp.Or(d.Image, "template")
		d.flags(root, "acl", "replicate")
		config["rootfs"] = root
		for _, slot := range d.some("mounts", 3, "mp0", "mp1", "mp2", "mp10") {
			mount := d.dataVolume(slot)
			mount["mp"] = "/srv/" + slot
			d.flags(mount, "ro")
			d.maybe(mount, "mountoptions", "noatime", []string{"nosuid", "noatime"})
			config[slot] = mount
		}
		for _, slot := range d.some("nics", 2, "net0", "net1", "net10") {
			nic := d.nic(name, slot, "hwaddr")
			nic["name"] = "eth" + slot[len("net"):]
			d.maybe(nic, "ip", "dhcp", "manual", "192.0.2.10/24")
			d.maybe(nic, "ip6", "auto", "2001:DB8::10/64")
			config[slot] = nic
		}
		d.flags(config, "console")
		d.maybe(config, "swap", 0, 512, "1G")
		d.maybe(config, "cmode", "tty", "shell")
		d.maybe(config, "tty", 0, 2, 4)
		d.maybe(config, "hostname", name, name+".example.org")
		d.maybe(config, "features", "nesting=1", object{"nesting": false})
		d.maybe(config, "timezone", "host", "Europe/Berlin")
		d.dns(config)
		d.maybe(document, "create", object{"password": "correct horse"}, object{"ssh-public-keys": publicKey})
		if d.RootOnly {
			d.maybe(config, "dev0", "/dev/net/tun", "/dev/fuse,mode=0660")
			d.maybe(config, "mp20", object{"volume": "/srv/share", "mp": "/mnt/share"})
		}
	})
}

// guest draws what VMs and containers share, and returns the config.
func (d draft) guest(document object) object {
	d.maybe(document, "onNewImage", spec.Ignore, spec.Replace, spec.Recreate)
	d.maybe(document, "state", spec.Running, spec.Stopped)
	d.maybe(document, "restart", spec.RestartManual, spec.RestartAuto)
	d.maybe(document, "group", "web", "db")
	d.maybe(document, "shutdown", object{"timeout": "90s"}, object{"force": true})
	d.maybe(document, "keepPrevious", "0s", "1h", "7d")
	config := object{}
	document["config"] = config
	d.flags(config, "onboot")
	d.maybe(config, "cores", 1, 2)
	d.maybe(config, "memory", 512, 1024, "2G")
	d.maybe(config, "cpulimit", 0, 0.5, 2)
	d.maybe(config, "cpuunits", 100, 50, 20000)
	d.maybe(config, "tags", "web", "Prod;db", []string{"b", "a"})
	d.maybe(config, "startup", "order=2", object{"order": 1, "up": 30})
	d.maybe(config, "description", "Ask ops first.", "# Notes\n\n100% \"ours\": a=b,c; größe", "```\ncode\n```")
	return config
}

func (d draft) hardware(config object) {
	d.flags(config, "tablet", "numa", "localtime")
	if d.Image != "" { // on a blank disk no agent would answer
		d.maybe(config, "agent", true, 0, object{"enabled": true, "fstrim_cloned_disks": true})
	}
	d.maybe(config, "balloon", 0, 256)
	d.maybe(config, "sockets", 1)
	d.maybe(config, "cpu", "host", "x86-64-v2-AES", object{"cputype": "kvm64", "flags": []string{"+aes", "-pcid"}})
	d.maybe(config, "machine", "q35", "pc")
	d.maybe(config, "ostype", "l26", "other")
	d.maybe(config, "scsihw", "virtio-scsi-single", "virtio-scsi-pci")
	d.maybe(config, "hotplug", true, false, "disk,network")
	d.maybe(config, "vga", "std", "qxl,memory=32")
	d.maybe(config, "serial0", "socket")
	d.maybe(config, "watchdog", "i6300esb,action=reset")
	d.maybe(config, "boot", "order=scsi0")
	if d.sometimes("UEFI") {
		config["bios"] = "ovmf"
		config["efidisk0"] = object{"storage": oneOf(d, "storage", d.Storages...), "efitype": "4m"}
		d.maybe(config, "tpmstate0", object{"storage": d.Storages[0], "version": "v2.0"})
	}
}

// drives returns how many Disks it used.
func (d draft) drives(config object) int {
	boot := d.allocation()
	if d.Image != "" {
		boot["image"] = d.Image
	}
	config["scsi0"] = d.driveOptions(boot)
	for _, slot := range d.some("data disks", 3, "scsi1", "scsi2", "scsi10", "virtio1", "sata1") {
		config[slot] = d.driveOptions(d.dataVolume(slot))
	}
	disks := d.some("Disks", 3, d.Disks...)
	for i, disk := range disks {
		config[fmt.Sprintf("scsi%d", 5+i)] = d.driveOptions(object{"disk": disk})
	}
	d.maybe(config, "ide2", object{"cdrom": "none"})
	return len(disks)
}

func (d draft) mounts(config object) {
	for _, slot := range []string{"scsi1", "scsi5", "virtio1", "sata1"} {
		if volume, named := config[slot].(object); named && d.Image != "" {
			d.maybe(volume, "mp", "/srv/"+slot, "/var/lib/my "+slot)
		}
	}
}

func (d draft) dataVolume(slot string) object {
	volume := d.allocation()
	d.maybe(volume, "name", "data-"+slot)
	d.flags(volume, "backup")
	return volume
}

func (d draft) driveOptions(drive object) object {
	d.maybe(drive, "discard", "on", true, "ignore")
	d.maybe(drive, "cache", "none", "writeback")
	d.maybe(drive, "mbps_rd", 100, 12.5)
	return drive
}

// nic gives each guest and slot a MAC address of its own, in either case.
func (d draft) nic(guest, slot, addressKey string) object {
	nic := object{"bridge": "vmbr0"}
	sum := crc32.ChecksumIEEE([]byte(guest + slot))
	octets := []any{byte(sum), byte(sum >> 8), byte(sum >> 16)}
	d.maybe(nic, addressKey, fmt.Sprintf("02:AB:CD:%02X:%02X:%02X", octets...), fmt.Sprintf("02:ab:cd:%02x:%02x:%02x", octets...))
	d.flags(nic, "firewall")
	d.maybe(nic, "tag", 10, 4094)
	d.maybe(nic, "rate", 12.5, 100)
	return nic
}

func (d draft) cloudInit(config object) {
	config["ide0"] = object{"cloudinit": oneOf(d, "storage", d.Storages...)}
	d.flags(config, "ciupgrade")
	d.maybe(config, "ciuser", "admin")
	d.maybe(config, "cipassword", "correct horse", "a,b=c%20")
	d.maybe(config, "sshkeys", publicKey, []string{publicKey, publicKey + " second"})
	d.maybe(config, "ipconfig0", "ip=dhcp", "ip=192.0.2.10/24,gw=192.0.2.1", object{"ip6": "2001:DB8::10/64"})
	d.dns(config)
}

func (d draft) dns(config object) {
	d.maybe(config, "nameserver", "192.0.2.53", []string{"192.0.2.53", "2001:db8::53"})
	d.maybe(config, "searchdomain", "example.org")
}
