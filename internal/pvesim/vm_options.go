package pvesim

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

const (
	nicModels = "e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er ne2k_isa ne2k_pci pcnet rtl8139 virtio vmxnet3"
	idRanges  = `\d+(?:-\d+)?(?:;\d+(?:-\d+)?)*`
	uuidText  = `[a-fA-F0-9]{8}(?:-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}`
	maxNICs   = 32
)

var (
	urlEncoded  = formatted(like(`[-%a-zA-Z0-9_.!~*'()]*`, "invalid urlencoded string: %s"))
	volumeField = formatted(like(volidPattern.String(), "unable to parse volume ID '%s'"))
	base64Field = matching(`[A-Za-z0-9+/]+={0,2}`)

	nicFormat = func() schema {
		format := schema{
			"model": oneOf(nicModels).defaultKey().required(), "macaddr": macField,
			"bridge": matching(`[-_.\w]+`), "firewall": boolean(), "link_down": boolean(), "mtu": integer().between(1, 65520),
			"queues": integer().between(0, 64), "rate": number().atLeast(0), "tag": integer().between(1, 4094), "trunks": matching(idRanges),
		}
		for model := range strings.FieldsSeq(nicModels) {
			format[model] = field{aliasOf: "macaddr", keyAlias: "model"}
		}
		return format
	}()
	agentFormat = schema{
		"enabled": boolean().defaultKey().required(), "fstrim_cloned_disks": boolean(), "type": oneOf("virtio isa"),
		"freeze-fs-on-backup": boolean(), "freeze-fs": boolean().since9(), "guest-fsfreeze": boolean().since9(),
	}
	bootFormat   = schema{"legacy": matching(`[acdn]{1,4}`).defaultKey(), "order": formatted(listOf(checkBootDevice))}
	memoryFormat = schema{"current": integer().atLeast(16).defaultKey().required()}
	cpuFormat    = schema{
		"cputype": text().defaultKey(), "flags": matching(`[+-][\w.-]+(?:;[+-][\w.-]+)*`), "hidden": boolean(),
		"hv-vendor-id": matching(`[a-zA-Z0-9]{1,12}`), "phys-bits": matching(`host|\d+`), "guest-phys-bits": integer().between(32, 64),
		"reported-model": text(), "level": integer().atLeast(0).since9(),
	}
	machineFormat = schema{
		"type":   matching(`pc|q35|(?:pc(?:-i440fx|-q35)?-\d+(?:\.\d+)+(?:\+pve\d+)?(?:\.pxe)?)|virt(?:-\d+(?:\.\d+)+)?(?:\+pve\d+)?`).defaultKey(),
		"viommu": oneOf("intel virtio"), "enable-s3": boolean(), "enable-s4": boolean(), "aw-bits": number().between(32, 64).since9(),
	}
	smbiosFormat = schema{
		"uuid": matching(uuidText), "base64": boolean(), "version": base64Field, "serial": base64Field,
		"manufacturer": base64Field, "product": base64Field, "sku": base64Field, "family": base64Field,
	}
	ipConfigFormat = schema{
		"ip": formatted(ipConfig(4, "dhcp", "manual")), "gw": formatted(ipAddress(4)).requires("ip"),
		"ip6": formatted(ipConfig(6, "dhcp", "manual", "auto")), "gw6": formatted(ipAddress(6)).requires("ip6"),
	}
	ciCustomFormat = schema{"user": volumeField, "network": volumeField, "meta": volumeField, "vendor": volumeField}
	usbFormat      = schema{
		"host":    matching(`(?:0x)?[0-9A-Fa-f]{4}:(?:0x)?[0-9A-Fa-f]{4}|\d+-\d+(?:\.\d+)*|(?i:spice)`).defaultKey(),
		"mapping": configIDField, "usb3": boolean(),
	}
	pciFormat = schema{
		"host": text().defaultKey(), "mapping": configIDField, "pcie": boolean(), "rombar": boolean(), "romfile": text(),
		"x-vga": boolean(), "legacy-igd": boolean(), "mdev": text(), "driver": oneOf("vfio keep").since9(),
		"vendor-id": text(), "device-id": text(), "sub-vendor-id": text(), "sub-device-id": text(),
	}
)

// vmOptions are the keys of a VM's config that a request may name.
var vmOptions = schema{
	"acpi": boolean(), "allow-ksm": boolean().since9(), "autostart": boolean(), "ciupgrade": boolean(), "freeze": boolean(),
	"keephugepages": boolean(), "kvm": boolean(), "localtime": boolean(), "numa": boolean(), "onboot": boolean(),
	"protection": boolean(), "reboot": boolean(), "tablet": boolean(), "tdf": boolean(), "template": boolean(),

	"balloon": integer().atLeast(0), "cores": integer().atLeast(1), "cpulimit": number().between(0, 128),
	"cpuunits": integer().between(1, 262144), "migrate_downtime": number().atLeast(0), "migrate_speed": integer().atLeast(0),
	"shares": integer().between(0, 50000), "smp": integer().atLeast(1), "sockets": integer().atLeast(1), "vcpus": integer().atLeast(1),

	"arch": oneOf("x86_64 aarch64"), "bios": oneOf("seabios ovmf"), "citype": oneOf("configdrive2 nocloud opennebula"),
	"hugepages": oneOf("any 2 1024"),
	"keyboard":  oneOf("de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr"),
	"lock":      oneOf("backup clone create migrate rollback snapshot snapshot-delete suspending suspended"),
	"ostype":    oneOf("other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris"),
	"scsihw":    oneOf("lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"),

	"affinity": text(), "amd-sev": text(), "args": text(), "cdrom": text(), "cipassword": text(), "ciuser": text(),
	"intel-tdx": text().since9(), "nameserver": text(), "searchdomain": text(),
	"bootdisk": matching(`(?:ide|sata|scsi|virtio)\d+`), "description": text().upTo(8192), "hookscript": volumeField,
	"hotplug": formatted(listOf(like(`[01]|network|disk|cpu|memory|usb|cloudinit`, "invalid hotplug feature '%s'"))),
	"name":    dnsNameField, "sshkeys": urlEncoded, "startup": startupField, "tags": tagsField, "vmstatestorage": storageField,
	"startdate": matching(`now|\d{4}-\d{1,2}-\d{1,2}(?:T\d{1,2}:\d{1,2}:\d{1,2})?`), "vmgenid": matching(uuidText + `|[01]`),

	"agent": propertyString(agentFormat), "boot": propertyString(bootFormat), "cicustom": propertyString(ciCustomFormat),
	"cpu": {kind: kindText, properties: cpuFormat, format: checkCPUModel}, "machine": propertyString(machineFormat),
	"memory": propertyString(memoryFormat), "smbios1": propertyString(smbiosFormat).upTo(512),
	"audio0":  propertyString(schema{"device": oneOf("ich9-intel-hda intel-hda AC97").required(), "driver": oneOf("spice none")}),
	"ivshmem": propertyString(schema{"size": integer().atLeast(1).required(), "name": matching(`[a-zA-Z0-9-]+`)}),
	"rng0": propertyString(schema{
		"source": oneOf("/dev/urandom /dev/random /dev/hwrng").defaultKey().required(), "max_bytes": integer(), "period": integer(),
	}),
	"spice_enhancements": propertyString(schema{"foldersharing": boolean(), "videostreaming": oneOf("off all filter")}),
	"vga": propertyString(schema{
		"type":   oneOf("cirrus qxl qxl2 qxl3 qxl4 none serial0 serial1 serial2 serial3 std virtio virtio-gl vmware").defaultKey(),
		"memory": integer().between(4, 512), "clipboard": oneOf("vnc"),
	}),
	"watchdog": propertyString(schema{"model": oneOf("i6300esb ib700").defaultKey(), "action": oneOf("reset shutdown poweroff pause debug none")}),
}.with(
	driveSlots, unusedSlots,
	numbered("net", maxNICs, propertyString(nicFormat)),
	numbered("ipconfig", maxNICs, propertyString(ipConfigFormat)),
	numbered("usb", 14, propertyString(usbFormat)),
	numbered("hostpci", 16, propertyString(pciFormat)),
	numbered("serial", 4, matching(`/dev/.+|socket`)),
	numbered("parallel", 3, matching(`/dev/parport\d+|/dev/usb/lp\d+`)),
	numbered("numa", 8, propertyString(schema{
		"cpus": matching(idRanges).required(), "hostnodes": matching(idRanges), "memory": number(), "policy": oneOf("preferred bind interleave"),
	})),
	numbered("virtiofs", 10, propertyString(schema{
		"dirid": configIDField.defaultKey().required(), "cache": oneOf("auto always metadata never"),
		"direct-io": boolean(), "expose-acl": boolean(), "expose-xattr": boolean(),
	})),
)

// vmStoredOptions adds the keys that only Proxmox writes.
var vmStoredOptions = vmOptions.with(schema{"snaptime": integer(), "vmstate": text(), "parent": text(), "meta": text()})

func checkBootDevice(device string) error {
	if slices.Contains([]string{"ide", "sata", "scsi", "virtio", "net", "usb", "hostpci"}, family(device)) && family(device) != device {
		return nil
	}
	return fail("invalid boot device '%s'", device)
}

// cpuModel knows QEMU's models by family, not each version of them.
var cpuModel = like(`custom-.+|host|max|486|athlon|pentium[23]?|phenom|core(?:2)?duo|(?:kvm|qemu)(?:32|64)|x86-64-v(?:2|2-AES|3|4)|`+
	`(?:Broadwell|Cascadelake|ClearwaterForest|Conroe|Cooperlake|Denverton|Dhyana|DiamondRapids|EPYC|GraniteRapids|Haswell|Icelake|IvyBridge|`+
	`KnightsMill|Nehalem|Opteron_G\d|Penryn|SandyBridge|SapphireRapids|SierraForest|Skylake|Snowridge|Westmere|cortex|neoverse|a64fx)(?:-[\w-]+)?`,
	"Built-in cputype '%s' is not defined (missing 'custom-' prefix?)")

func checkCPUModel(value string) error {
	model := cpuFormat.read(value)["cputype"]
	if model == "" {
		return fail("CPU is missing cputype")
	}
	return cpuModel(model)
}

// printNIC writes a NIC as Proxmox does, with a new MAC if it has none.
func (c *Cluster) printNIC(nic params) string {
	nic = nic.clone()
	mac := nic.take("macaddr")
	if mac == "" {
		mac = c.newMAC()
	}
	nic["model"] += "=" + mac
	return nicFormat.print(nic)
}

// keysOf returns the keys of one family, such as net, by number.
func keysOf(section params, name string) []string {
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(section)), func(key string) bool { return family(key) != name || key == name })
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	return keys
}

func bootOrder(config params) []string { return splitList(bootFormat.read(config["boot"])["order"]) }

func printBootOrder(devices []string) string {
	if len(devices) == 0 {
		return ""
	}
	return "order=" + strings.Join(devices, ";")
}

// defaultBootOrder is the first disk, the first CD drive and the first NIC.
func defaultBootOrder(config params) []string {
	var disks, cdroms []string
	for _, bus := range []string{"ide", "scsi", "virtio", "sata"} {
		for _, key := range keysOf(config, bus) {
			if readDrive(key, config[key]).isCDROM() {
				cdroms = append(cdroms, key)
			} else {
				disks = append(disks, key)
			}
		}
	}
	first := func(keys []string) []string { return keys[:min(1, len(keys))] }
	return slices.Concat(first(disks), first(cdroms), first(keysOf(config, "net")))
}

func vmMemory(value string) int { return memoryFormat.read(value).integerOr("current", 512) }

// pinnedMachine returns the machine version to which a Windows guest is tied, or "" for no change.
func pinnedMachine(machine, ostype string) string {
	parts := machineFormat.read(machine)
	switch kind := parts["type"]; {
	case !strings.HasPrefix(ostype, "w"):
		return ""
	case kind == "" || kind == "pc":
		parts["type"] = "pc-i440fx-10.0+pve1"
	case kind == "q35":
		parts["type"] = "pc-q35-10.0+pve1"
	default:
		return ""
	}
	return machineFormat.print(parts)
}
