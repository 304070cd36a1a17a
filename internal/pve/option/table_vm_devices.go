package option

import "strings"

var nicModels = strings.Fields("e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er ne2k_isa ne2k_pci pcnet rtl8139 virtio vmxnet3")

var (
	pciAddress = pattern(`([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?`, "a PCI address such as 0000:01:00.0").
			comparedBy(func(s string) string { return strings.ReplaceAll(";"+s, ";0000:", ";") })
	usbDevice = pattern(`(0x)?[0-9A-Fa-f]{4}:(0x)?[0-9A-Fa-f]{4}|\d+-\d+(\.\d+)*|[Ss][Pp][Ii][Cc][Ee]`, "an id such as 046d:c52b, a port such as 1-2.3, or spice").
			comparedBy(func(s string) string { return strings.ReplaceAll(strings.ToLower(s), "0x", "") })
	displayType = choice(strings.Fields("cirrus qxl qxl2 qxl3 qxl4 none serial0 serial1 serial2 serial3 std virtio virtio-gl vmware")...)

	hostOrMapping = []string{"host", "mapping"}
)

var vmDevices = []*Option{
	{Name: "audio0", Privilege: privHardware, Description: "A sound card.", SubKeys: []SubKey{
		{Name: "device", Type: choice("ich9-intel-hda", "intel-hda", "AC97"), Required: true, Description: "The model."},
		{Name: "driver", Type: choice("spice", "none"), Default: "spice", Description: "Where the sound goes."},
	}},
	{Name: "hostpci", Slots: 16, Privilege: privHardware + " and Mapping.Use", root: rootForPCI, oneOf: hostOrMapping, Description: "A PCI device of the node.", SubKeys: []SubKey{
		{Name: "host", Type: list(";", pciAddress), Bare: true, Description: "The device, by its address."},
		{Name: "mapping", Type: configID, Description: "The device, by a cluster-wide mapping."},
		{Name: "device-id", Type: pciID, Description: "The device id that the guest sees."},
		{Name: "driver", Type: choice("vfio", "keep"), Default: "vfio", Releases: since9, Description: "With `keep`, the node's driver stays bound."},
		{Name: "legacy-igd", Type: boolean, Default: "0", Description: "Pass Intel graphics in legacy mode."},
		{Name: "mdev", Type: pattern(`[^/.:]+`, "a mediated device type"), Description: "Make a mediated device of this type."},
		{Name: "pcie", Type: boolean, Default: "0", Description: "Use PCI Express; needs `q35`."},
		{Name: "rombar", Type: boolean, Default: "1", Description: "Show the device's ROM to the guest."},
		{Name: "romfile", Type: pattern(`[^,;]+`, "a file name"), Description: "A ROM from `/usr/share/kvm`."},
		{Name: "sub-device-id", Type: pciID, Description: "The subsystem device id that the guest sees."},
		{Name: "sub-vendor-id", Type: pciID, Description: "The subsystem vendor id that the guest sees."},
		{Name: "vendor-id", Type: pciID, Description: "The vendor id that the guest sees."},
		{Name: "x-vga", Type: boolean, Default: "0", Description: "Make it the primary display."},
	}},
	{Name: "ivshmem", Privilege: RootOnly, Description: "Memory shared with the node or other VMs.", SubKeys: []SubKey{
		{Name: "size", Type: mebibytes(1, unbounded), Required: true, Description: "The amount."},
		{Name: "name", Type: pattern(`[a-zA-Z0-9-]+`, "a name of letters, digits and -"), Description: "Its name; the vmid by default."},
	}},
	{Name: "net", Slots: maxNICs, Privilege: privNetwork + " and SDN.Use", change: nicChange, Description: "A network card.", SubKeys: []SubKey{
		{Name: "model", Type: choice(nicModels...), Bare: true, Required: true, Description: "The model; `virtio=MAC` gives the address too."},
		{Name: "macaddr", Type: macAddress, Generated: true, Description: "The MAC address."},
		{Name: "bridge", Type: deviceName, Description: "The bridge or VNet; without one, QEMU's own NAT."},
		{Name: "firewall", Type: boolean, Default: "0", Description: "Apply the Proxmox firewall."},
		{Name: "link_down", Type: boolean, Default: "0", Description: "Pull the cable."},
		{Name: "mtu", Type: integer(1, 65520), Description: "The MTU of a VirtIO card; 1 takes the bridge's."},
		{Name: "queues", Type: integer(0, 64), Default: "0", Description: "Packet queues."},
		{Name: "rate", Type: amount, Default: "0", Description: "The most MB/s; 0 is no limit."},
		{Name: "tag", Type: vlanTag, Description: "The VLAN."},
		{Name: "trunks", Type: set(";", idRange), Description: "VLANs passed through tagged."},
	}},
	{Name: "parallel", Slots: 3, Type: pattern(`/dev/parport\d+|/dev/usb/lp\d+`, "a device such as /dev/parport0"), Privilege: RootOnly, Description: "A parallel port of the node."},
	{Name: "rng0", Privilege: privHardware, keyed: true, Description: "A source of random numbers.", SubKeys: []SubKey{
		{Name: "source", Type: choice("/dev/urandom", "/dev/random", "/dev/hwrng"), Bare: true, Required: true, Description: "Where the node gets them."},
		{Name: "max_bytes", Type: count, Default: "1024", Description: "The most bytes in a period; 0 is no limit."},
		{Name: "period", Type: count, Default: "1000", Description: "The period, in milliseconds."},
	}},
	{Name: "serial", Slots: 4, Type: pattern(`/dev/.+|socket`, "socket, or a device such as /dev/ttyS0"), Privilege: privHardware, root: rootForSerial, Description: "A serial port; many cloud images need `serial0: socket`."},
	{Name: "spice_enhancements", Privilege: RootOnly, Description: "Extras for SPICE consoles.", SubKeys: []SubKey{
		{Name: "foldersharing", Type: boolean, Default: "0", Description: "Share a folder of the client."},
		{Name: "videostreaming", Type: choice("off", "all", "filter").alsoTaking(switchWords("", "off")), Default: "off", Description: "Compress moving areas as video."},
	}},
	{Name: "usb", Slots: 14, Privilege: privHardware + " and Mapping.Use", change: usbChange, root: rootForUSB, oneOf: hostOrMapping, keyed: true, Description: "A USB device of the node, or a SPICE port.", SubKeys: []SubKey{
		{Name: "host", Type: usbDevice, Bare: true, Description: "The device, by id or port."},
		{Name: "mapping", Type: configID, Description: "The device, by a cluster-wide mapping."},
		{Name: "usb3", Type: boolean, Default: "0", Description: "Use a USB 3 port on an old machine type."},
	}},
	{Name: "vga", Privilege: privHardware, Description: "The display.", SubKeys: []SubKey{
		{Name: "type", Type: displayType, Default: "std", Bare: true, Description: "The graphics card, or a serial port as the console."},
		{Name: "clipboard", Type: choice("vnc"), Description: "Share the clipboard with the VNC console."},
		{Name: "memory", Type: mebibytes(4, 512), Description: "Video memory."},
	}},
	{Name: "virtiofs", Slots: 10, Privilege: privDisk + " and Mapping.Use", Description: "A folder of the node, shared with the guest.", SubKeys: []SubKey{
		{Name: "dirid", Type: configID, Bare: true, Required: true, Description: "The folder's mapping, and its mount tag."},
		{Name: "cache", Type: choice("auto", "always", "metadata", "never"), Default: "auto", Description: "What the guest may cache."},
		{Name: "direct-io", Type: boolean, Default: "0", Description: "Honour the guest's direct I/O."},
		{Name: "expose-acl", Type: boolean, Default: "0", Description: "Pass POSIX ACLs through."},
		{Name: "expose-xattr", Type: boolean, Default: "0", Description: "Pass extended attributes through."},
	}},
	{Name: "watchdog", Privilege: privHardware, keyed: true, Description: "A timer that acts when the guest hangs.", SubKeys: []SubKey{
		// Without a Default, naming the usual model alone still adds the device.
		{Name: "model", Type: choice("i6300esb", "ib700"), Bare: true, Description: "The model; `i6300esb` if left out."},
		{Name: "action", Type: choice("reset", "shutdown", "poweroff", "pause", "debug", "none"), Description: "What happens then."},
	}},
}
