package option

import "strings"

var vmOptions = []*Option{
	{Name: "acpi", Type: boolean, Default: "1", Privilege: privHardware, Description: "Offer ACPI, which a clean shutdown without the guest agent needs."},
	{Name: "affinity", Type: set(",", idRange), Privilege: RootOnly, Description: "The node's CPUs that the VM may run on."},
	{Name: "agent", Privilege: privOptions, change: agentChange, Description: "The QEMU guest agent.", SubKeys: []SubKey{
		{Name: "enabled", Type: boolean, Default: "0", Bare: true, Required: true, Description: "Talk to an agent in the guest."},
		// The oldest name is the one that every release takes.
		{Name: "freeze-fs-on-backup", Aliases: []string{"freeze-fs", "guest-fsfreeze"}, Type: boolean, Default: "1", Description: "Freeze file systems for a consistent backup."},
		{Name: "fstrim_cloned_disks", Type: boolean, Default: "0", Description: "Trim after a disk move or migration."},
		{Name: "type", Type: choice("virtio", "isa"), Default: "virtio", Description: "The port that the agent uses."},
	}},
	{Name: "allow-ksm", Type: boolean, Default: "1", Releases: since9, Privilege: privMemory, Description: "Let the node share identical memory pages with other guests."},
	{Name: "amd-sev", Privilege: RootOnly, keyed: true, Description: "Memory encryption on AMD processors.", SubKeys: []SubKey{
		{Name: "type", Type: choice("std", "es", "snp"), Bare: true, Required: true, Description: "The generation of SEV."},
		{Name: "allow-smt", Type: boolean, Default: "1", Description: "Allow a node with simultaneous multithreading."},
		{Name: "kernel-hashes", Type: boolean, Default: "0", Description: "Measure the kernel at launch."},
		{Name: "no-debug", Type: boolean, Default: "0", Description: "Forbid debugging the guest."},
		{Name: "no-key-sharing", Type: boolean, Default: "0", Description: "Forbid sharing keys with other guests."},
	}},
	{Name: "arch", Type: choice("x86_64", "aarch64"), Privilege: RootOnly, Description: "The processor architecture, if not the node's."},
	{Name: "args", Type: freeText, Privilege: RootOnly, Description: "Further arguments for QEMU."},
	{Name: "autostart", Type: boolean, Default: "0", Privilege: privOptions, Description: "Stored, but without effect; see `onboot`."},
	{Name: "balloon", Type: mebibytes(0, unbounded), Privilege: privMemory, change: balloonChange, Description: "The least memory that ballooning leaves; 0 removes the device."},
	{Name: "bios", Type: choice("seabios", "ovmf"), Default: "seabios", Privilege: privOptions, Description: "The firmware; `ovmf` is UEFI."},
	{Name: "boot", Privilege: privDisk, Description: "What the VM boots from.", SubKeys: []SubKey{
		{Name: "legacy", Type: pattern(`[acdn]{1,4}`, "up to four of the letters a, c, d and n; for devices, write order=scsi0;net0"), Bare: true, Description: "The old form, by class of device."},
		{Name: "order", Type: list(";", pattern(`(ide|sata|scsi|virtio|net|usb|hostpci)\d+`, "a device such as scsi0")), Description: "The devices to try, first to last."},
	}},
	{Name: "bootdisk", Type: pattern(`(ide|sata|scsi|virtio)\d+`, "a drive such as scsi0"), Privilege: privDisk, Description: "The disk for the old form of `boot`."},
	{Name: "cores", Type: positive, Default: "1", Privilege: privCPU, Description: "Cores in each socket."},
	{Name: "cpu", Privilege: privCPU, Description: "The processor that the guest sees.", SubKeys: []SubKey{
		{Name: "cputype", Type: pattern(`[\w.+-]+`, "a CPU model such as host or x86-64-v2-AES"), Default: "kvm64", Bare: true, spelledOut: true, Description: "A QEMU model, `host`, or `custom-NAME`."},
		{Name: "flags", Type: set(";", pattern(`[+-][\w.-]+`, "a flag such as +aes or -pcid")), Description: "CPU flags to add or take away."},
		{Name: "guest-phys-bits", Type: integer(32, 64), Description: "Address bits that the guest can use."},
		{Name: "hidden", Type: boolean, Default: "0", Description: "Hide from the guest that it runs on KVM."},
		{Name: "hv-vendor-id", Type: pattern(`[a-zA-Z0-9]{1,12}`, "up to 12 letters and digits"), Description: "The Hyper-V vendor shown to Windows."},
		{Name: "level", Type: integer(0, 1<<32-1), Releases: since9, Description: "The highest basic CPUID leaf."},
		{Name: "phys-bits", Type: pattern(`host|[89]|[1-5]\d|6[0-4]`, "host, or a number from 8 to 64"), Description: "Address bits reported to the guest."},
		{Name: "reported-model", Type: freeText, Default: "kvm64", Description: "The model that a custom type claims to be."},
	}},
	{Name: "cpulimit", Type: number(0, 128), Default: "0", Privilege: privCPU, change: live, Description: "The most CPU time, in cores; 0 is no limit."},
	{Name: "cpuunits", Type: integer(1, 262144).comparedBy(capWeight), Default: "100", Privilege: privCPU, change: live, Description: "CPU weight against other guests; Proxmox caps it at 10000."},
	{Name: "freeze", Type: boolean, Default: "0", Privilege: privPower, Description: "Start with the processor paused."},
	{Name: "hotplug", Type: hotplugFeatures(), Default: defaultHotplug, Privilege: privHardware, change: hotplugChange, Description: "What may change while the VM runs; `false` is nothing."},
	{Name: "hugepages", Type: choice("any", "2", "1024"), Privilege: RootOnly, Description: "Back the memory with huge pages of this many MiB."},
	{Name: "intel-tdx", Releases: since9, Privilege: RootOnly, keyed: true, Description: "Memory encryption on Intel processors.", SubKeys: []SubKey{
		{Name: "type", Type: choice("tdx"), Bare: true, Required: true, Description: "The kind of trust domain."},
		{Name: "attestation", Type: boolean, Required: true, Description: "Reach a quote generation service."},
		{Name: "vsock-cid", Type: integer(2, unbounded), Default: "2", Description: "That service's context id."},
		{Name: "vsock-port", Type: count, Default: "4050", Description: "That service's port."},
	}},
	{Name: "keephugepages", Type: boolean, Default: "0", Privilege: RootOnly, Description: "Keep the huge pages reserved after a shutdown."},
	{Name: "keyboard", Type: choice(strings.Fields("de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr")...), Privilege: privOptions, Description: "The keyboard layout of the VNC console."},
	{Name: "kvm", Type: boolean, Default: "1", Privilege: privHardware, Description: "Use hardware virtualization."},
	{Name: "localtime", Type: boolean, Privilege: privOptions, Description: "Run the clock in local time, as Windows guests do by default."},
	{Name: "machine", Privilege: privHardware, Description: "The chipset.", SubKeys: []SubKey{
		{Name: "type", Type: machineType, Default: "pc", Bare: true, Description: "The machine type; for Windows, Proxmox adds the current version."},
		{Name: "aw-bits", Type: number(32, 64), Releases: since9, Description: "Address width of the virtual IOMMU."},
		{Name: "enable-s3", Type: boolean, Description: "Offer suspend to memory."},
		{Name: "enable-s4", Type: boolean, Description: "Offer suspend to disk."},
		{Name: "viommu", Type: choice("intel", "virtio"), Description: "Add a virtual IOMMU."},
	}},
	{Name: "memory", Privilege: privMemory, change: withHotplug("memory"), Description: "The VM's memory.", SubKeys: []SubKey{
		{Name: "current", Type: mebibytes(16, unbounded), Default: "512", Bare: true, Required: true, Description: "The amount."},
	}},
	{Name: "migrate_downtime", Type: amount, Default: "0.1", Privilege: privOptions, change: live, Description: "Seconds that a live migration may pause the VM."},
	{Name: "migrate_speed", Type: count, Default: "0", Privilege: privOptions, change: live, Description: "The most MB/s for a migration; 0 is no limit."},
	{Name: "name", Type: dnsName, Privilege: privOptions, change: live, Description: "The name in Proxmox, and cloud-init's host name. A new VM takes the document's."},
	{Name: "numa", Type: boolean, Default: "0", Privilege: privCPU, Description: "Show the guest a NUMA layout; memory hotplug needs it."},
	{Name: "numa", Slots: 8, Privilege: privCPU, Description: "One NUMA node of the guest.", SubKeys: []SubKey{
		{Name: "cpus", Type: set(";", idRange), Required: true, Description: "Its virtual CPUs."},
		{Name: "hostnodes", Type: set(";", idRange), Description: "The host's NUMA nodes to use."},
		{Name: "memory", Type: amount, Description: "Its memory, in MiB."},
		{Name: "policy", Type: choice("preferred", "bind", "interleave"), Description: "How memory is taken from those nodes."},
	}},
	{Name: "ostype", Type: choice(strings.Fields("other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris")...), Default: "other", Privilege: privOptions, Description: "The guest's operating system; `l26` is any current Linux."},
	{Name: "reboot", Type: boolean, Default: "1", Privilege: privOptions, Description: "If false, a reboot in the guest stops the VM."},
	{Name: "scsihw", Type: choice("lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"), Default: "lsi", Privilege: privHardware, Description: "The SCSI controller."},
	{Name: "shares", Type: integer(0, 50000), Default: "1000", Privilege: privMemory, change: live, Description: "Weight in automatic ballooning; 0 turns that off."},
	{Name: "smbios1", Privilege: privHardware, Description: "The system's identity, as firmware reports it.", SubKeys: []SubKey{
		{Name: "uuid", Type: pattern(uuid, "a UUID").comparedBy(strings.ToLower), Generated: true, Description: "The system's UUID."},
		{Name: "base64", Type: boolean, Default: "0", Description: "The texts here are to be decoded from Base64."},
		{Name: "family", Type: base64Text, Description: "The product family."},
		{Name: "manufacturer", Type: base64Text, Description: "The maker."},
		{Name: "product", Type: base64Text, Description: "The product name."},
		{Name: "serial", Type: base64Text, Description: "The serial number."},
		{Name: "sku", Type: base64Text, Description: "The stock number."},
		{Name: "version", Type: base64Text, Description: "The product version."},
	}},
	{Name: "sockets", Type: positive, Default: "1", Privilege: privCPU, Description: "Processor sockets."},
	{Name: "startdate", Type: pattern(`now|\d{4}-\d{1,2}-\d{1,2}(T\d{1,2}:\d{1,2}:\d{1,2})?`, "now, or a time such as 2026-01-31T12:00:00"), Default: "now", Privilege: privOptions, Description: "What the clock reads at each start."},
	{Name: "startup", SubKeys: startupKeys, keyed: true, Privilege: privOptions + " and Sys.Modify", change: live, Description: "The VM's turn when its node boots and shuts down."},
	{Name: "tablet", Type: boolean, Default: "1", Privilege: privHardware, change: withHotplug("usb"), Description: "Add a USB tablet, for an exact pointer in the console."},
	{Name: "tdf", Type: boolean, Default: "0", Privilege: privOptions, Description: "Correct the clock's drift."},
	{Name: "vcpus", Type: positive, Default: "0", Privilege: privCPU, change: withHotplug("cpu"), Description: "How many of the cores are plugged in; all by default."},
	{Name: "vmgenid", Type: generationID(), absent: "0", generated: true, Privilege: RootOnly, Description: "An id that tells the guest when it was cloned or rolled back."},
	{Name: "vmstatestorage", Type: storageID, Privilege: privDisk, change: live, Description: "Where snapshots and hibernation put the memory."},
}

var machineType = pattern(`pc|q35|pc(-i440fx|-q35)?-\d+(\.\d+)+(\+pve\d+)?(\.pxe)?|virt(-\d+(\.\d+)+)?(\+pve\d+)?`,
	"pc, q35, virt, or a version such as pc-q35-9.2").upTo(40)

var vmCloudInit = []*Option{
	{Name: "cicustom", CloudInit: true, Privilege: privCloudInit, Description: "Snippets that replace what Proxmox generates for cloud-init.", SubKeys: []SubKey{
		{Name: "meta", Type: volumeID, Description: "The metadata."},
		{Name: "network", Type: volumeID, Description: "The network config."},
		{Name: "user", Type: volumeID, Description: "The user data."},
		{Name: "vendor", Type: volumeID, Description: "The vendor data."},
	}},
	{Name: "cipassword", Type: freeText, Secret: true, CloudInit: true, Privilege: privCloudInit, Description: "The user's password, or `{secret: NAME}`."},
	{Name: "citype", Type: choice("configdrive2", "nocloud", "opennebula"), CloudInit: true, Privilege: privCloudInit, Description: "The format of the cloud-init drive; by default it follows `ostype`."},
	{Name: "ciupgrade", Type: boolean, Default: "1", CloudInit: true, Privilege: privCloudInit, Description: "Upgrade packages at the first boot."},
	{Name: "ciuser", Type: freeText, CloudInit: true, Privilege: privCloudInit, Description: "The user that gets the password and keys, if not the image's own."},
	{Name: "ipconfig", Slots: maxNICs, CloudInit: true, Privilege: privCloudInit, Description: "The addresses of the NIC with the same number.", SubKeys: addressKeys},
	{Name: "nameserver", Type: list(" ", ipAddress), CloudInit: true, Privilege: privCloudInit, Description: "DNS servers; the node's by default."},
	{Name: "searchdomain", Type: list(" ", pattern(`\S+`, "a domain").comparedBy(strings.ToLower)), CloudInit: true, Privilege: privCloudInit, Description: "DNS search domains; the node's by default."},
	{Name: "sshkeys", Type: sshKeys, CloudInit: true, Privilege: privCloudInit, Description: "The user's public keys, as plain text."},
}

var addressKeys = []SubKey{
	{Name: "ip", Type: ipv4Setup, Description: "The IPv4 address."},
	{Name: "gw", Type: ipv4, Description: "The IPv4 gateway."},
	{Name: "ip6", Type: ipv6Setup, Description: "The IPv6 address."},
	{Name: "gw6", Type: ipv6, Description: "The IPv6 gateway."},
}

var vmInternal = []*Option{
	internal("smp", "Proxmox turns it into sockets and forgets cores; write sockets"),
	internal("cdrom", "name the drive's slot instead, as in ide2: {cdrom: none}"),
	internal("meta", "Proxmox records there when the VM was made; leave it out"),
	internal("running-nets-host-mtu", refusedSnapshot),
	internal("runningcpu", refusedSnapshot),
	internal("runningmachine", refusedSnapshot),
	internal("skiplock", refusedRequest),
	internal("vmstate", "Proxmox keeps a suspended VM's memory there; leave it out"),
}
