package option

import "slices"

var (
	fileKey   = SubKey{Name: "file", Aliases: []string{"volume"}, Type: freeText, Bare: true, Required: true, Description: "The volume."}
	sizeKey   = SubKey{Name: "size", Type: diskSize, Description: "The size; it can only grow."}
	formatKey = SubKey{Name: "format", Type: choice("raw", "qcow", "qed", "qcow2", "vmdk", "cloop"), Description: "The file format, used when the volume is made."}
	importKey = SubKey{Name: "import-from", Type: freeText, Refusal: "Proxmox does not remember it; declare an Image and write image: NAME"}

	iothreadKey = SubKey{Name: "iothread", Type: boolean, Default: "0", Description: "Give the disk an I/O thread of its own."}
	readOnlyKey = SubKey{Name: "ro", Type: boolean, Default: "0", Description: "Refuse writes."}
	ssdKey      = SubKey{Name: "ssd", Type: boolean, Default: "0", Description: "Show the disk as an SSD."}
	wwnKey      = SubKey{Name: "wwn", Type: pattern(`0x[0-9a-fA-F]{16}`, "0x and 16 hexadecimal digits"), Description: "The World Wide Name."}
)

var driveKeys = []SubKey{
	fileKey, sizeKey, formatKey, importKey,
	{Name: "aio", Type: choice("native", "threads", "io_uring"), Description: "How the node does the I/O."},
	{Name: "backup", Type: boolean, Default: "1", Description: "Include the disk in backups."},
	{Name: "cache", Type: choice("none", "writethrough", "writeback", "unsafe", "directsync"), Default: "none", Description: "How the node caches the disk."},
	{Name: "detect_zeroes", Type: boolean, Default: "1", Description: "Spot writes of zeroes and store them sparsely."},
	{Name: "discard", Type: choice("ignore", "on").alsoTaking(switchWords("on", "ignore")), Default: "ignore", Description: "Pass the guest's trims to the storage."},
	{Name: "media", Type: choice("cdrom", "disk"), Default: "disk", Description: "Whether the drive is a CD-ROM."},
	{Name: "replicate", Type: boolean, Default: "1", Description: "Include the disk in replication."},
	{Name: "rerror", Type: choice("ignore", "report", "stop"), Description: "What a read error does."},
	{Name: "serial", Type: urlEncoded.upTo(60), Description: "The serial number, up to 20 bytes."},
	{Name: "shared", Type: boolean, Default: "0", Description: "Claim that every node has this volume."},
	{Name: "snapshot", Type: boolean, Default: "0", Description: "Throw all writes away when the VM stops."},
	{Name: "werror", Type: choice("enospc", "ignore", "report", "stop"), Description: "What a write error does."},
	{Name: "cyls", Type: count, Releases: until8, Description: "Cylinders, for a fixed geometry."},
	{Name: "heads", Type: count, Releases: until8, Description: "Heads, for a fixed geometry."},
	{Name: "secs", Type: count, Releases: until8, Description: "Sectors, for a fixed geometry."},
	{Name: "trans", Type: choice("none", "lba", "auto"), Releases: until8, Description: "How the BIOS translates that geometry."},
}

// limitKeys returns the I/O limits for one direction: "", _rd or _wr.
func limitKeys(direction, words string) []SubKey {
	oldName := func(unit string) []string {
		if direction == "" {
			return nil
		}
		return []string{unit + direction + "_length"}
	}
	return []SubKey{
		{Name: "mbps" + direction, Type: amount, Default: "0", Description: "The most MiB/s of " + words + "."},
		{Name: "mbps" + direction + "_max", Type: amount, Default: "0", Description: "The most MiB/s of " + words + " in a burst."},
		{Name: "bps" + direction, Type: count, Default: "0", Description: "`mbps" + direction + "`, given in bytes a second."},
		{Name: "bps" + direction + "_max_length", Aliases: oldName("bps"), Type: positive, Default: "1", Description: "Seconds that a burst of `mbps" + direction + "_max` may last."},
		{Name: "iops" + direction, Type: count, Default: "0", Description: "The most " + words + " a second."},
		{Name: "iops" + direction + "_max", Type: count, Default: "0", Description: "The most " + words + " a second in a burst."},
		{Name: "iops" + direction + "_max_length", Aliases: oldName("iops"), Type: positive, Default: "1", Description: "Seconds that a burst of `iops" + direction + "_max` may last."},
	}
}

func drive(bus string, slots int, description string, own ...SubKey) *Option {
	return &Option{
		Name: bus, Slots: slots, Role: Drive, Privilege: privDisk, change: driveChange, root: rootForPaths, Description: description,
		SubKeys: slices.Concat(driveKeys, own, limitKeys("", "reads and writes"), limitKeys("_rd", "reads"), limitKeys("_wr", "writes")),
	}
}

var vmDrives = []*Option{
	drive("ide", 4, "A drive on the IDE bus.", ssdKey, wwnKey,
		SubKey{Name: "model", Type: urlEncoded.upTo(120), Description: "The model name, up to 40 bytes."}),
	drive("sata", 6, "A drive on the SATA bus.", ssdKey, wwnKey),
	drive("scsi", 31, "A drive on the SCSI bus.", iothreadKey, readOnlyKey, ssdKey, wwnKey,
		SubKey{Name: "product", Type: pattern(`[\w\s-]{1,16}`, "up to 16 letters, digits, spaces, - and _"), Description: "The product name."},
		SubKey{Name: "queues", Type: integer(2, unbounded), Description: "Request queues."},
		SubKey{Name: "scsiblock", Type: boolean, Default: "0", Description: "Pass SCSI commands to a device of the node."},
		SubKey{Name: "vendor", Type: pattern(`[\w\s-]{1,8}`, "up to 8 letters, digits, spaces, - and _"), Description: "The vendor name."}),
	drive("virtio", 16, "A VirtIO block device.", iothreadKey, readOnlyKey),

	{Name: "efidisk0", Role: Firmware, Privilege: privDisk, change: firmwareChange, root: rootForPaths, Description: "Where UEFI keeps its variables.", SubKeys: []SubKey{
		fileKey, sizeKey, formatKey, importKey,
		{Name: "efitype", Type: choice("2m", "4m"), Default: "2m", Description: "The store's layout; Secure Boot needs `4m`."},
		{Name: "ms-cert", Type: choice("2011", "2023", "2023w", "2023k"), Default: "2011", Generated: true, Description: "Which of Microsoft's certificates are enrolled."},
		{Name: "pre-enrolled-keys", Type: boolean, Default: "0", Description: "Start with the usual keys, and Secure Boot on."},
	}},
	{Name: "tpmstate0", Role: Firmware, Privilege: privDisk, change: firmwareChange, root: rootForPaths, Description: "A TPM, and where it keeps its state.", SubKeys: []SubKey{
		fileKey, sizeKey, importKey,
		{Name: "format", Type: choice("raw", "qcow2", "vmdk"), Releases: since9, Description: formatKey.Description},
		{Name: "version", Type: choice("v1.2", "v2.0").alsoTaking(map[string]string{"1.2": "v1.2", "2.0": "v2.0", "2": "v2.0", "v2": "v2.0"}), Default: "v1.2", Description: "The TPM's version."},
	}},
	{Name: "unused", Slots: 256, Role: Unused, Refusal: refusedUnused, Privilege: privDisk, change: live, SubKeys: []SubKey{fileKey}},
}
