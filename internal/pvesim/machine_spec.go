package pvesim

import (
	"cmp"
	"encoding/base64"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/qemu"
)

// hostOnlyOptions give a VM a part of its node, which a sandbox has not got to give.
var hostOnlyOptions = []string{"amd-sev", "args", "hostpci", "intel-tdx", "ivshmem", "parallel", "usb", "virtiofs"}

// machineSpec reads a config as Proxmox does, defaults included.
func (w *worker) machineSpec(g *guest) (qemu.Spec, error) {
	c, config := w.cluster, g.config
	if err := checkBootable(config); err != nil {
		return qemu.Spec{}, err
	}
	isOn := func(key string) bool { return !config.has(key) || config.flag(key) }
	display := vmOptions["vga"].properties.read(config["vga"])["type"]
	spec := qemu.Spec{
		Name: cmp.Or(config["name"], "vm"+strconv.Itoa(g.id)), Dir: c.machineDir(g.id),
		Emulate: !isOn("kvm"), Q35: strings.Contains(machineFormat.read(config["machine"])["type"], "q35"),
		Sockets: config.integerOr("sockets", 1), Cores: config.integerOr("cores", 1), MemoryMiB: vmMemory(config["memory"]),
		SMBIOS: smbiosFields(config["smbios1"]), SCSI: cmp.Or(config["scsihw"], "lsi"),
		ACPI: isOn("acpi"), Balloon: isOn("balloon"), Entropy: config.has("rng0"), ExitOnReboot: !isOn("reboot"),
		VGA: display != "none" && !strings.HasPrefix(display, "serial"),
	}
	spec.VCPUs = config.integerOr("vcpus", spec.Sockets*spec.Cores)
	spec.CPU, spec.CPUFlags = machineCPU(config["cpu"], spec.Emulate)
	if config.flag("vmgenid") {
		spec.GenerationID = config["vmgenid"]
	}
	if g.hasAgent() {
		spec.Agent = cmp.Or(agentFormat.read(config["agent"])["type"], "virtio")
	}
	for _, key := range keysOf(config, "serial") {
		spec.Serial = append(spec.Serial, slotNumber(key))
	}
	if config["bios"] == "ovmf" {
		spec.UEFI = &qemu.UEFI{}
	}
	order := bootDevices(config)
	for _, d := range drives(config) {
		if isUnusedSlot(d.key) {
			continue
		}
		disk, err := c.machineDisk(g, d)
		switch {
		case err != nil:
			return spec, err
		case d.isOnBus():
			disk.BootIndex = 1 + slices.Index(order, d.key)
			spec.Disks = append(spec.Disks, disk)
		case d.key == "tpmstate0":
			w.warnf("the simulator boots VM %d without its TPM", g.id)
		case spec.UEFI != nil:
			spec.UEFI = &qemu.UEFI{Variables: disk.File, Large: d.params["efitype"] == "4m", SecureBoot: d.flag("pre-enrolled-keys")}
		}
	}
	for _, key := range keysOf(config, "net") {
		nic := c.machineNIC(config, key, nicFormat.read(config[key]))
		nic.BootIndex = 1 + slices.Index(order, key)
		spec.NICs = append(spec.NICs, nic)
	}
	return spec, nil
}

func checkBootable(config params) error {
	for _, key := range config.keys() {
		value := config[key]
		if slices.Contains(hostOnlyOptions, family(key)) || family(key) == "serial" && value != "socket" ||
			key == "arch" && value != "x86_64" || key == "cpu" && strings.HasPrefix(cpuFormat.read(value)["cputype"], "custom-") {
			return fail("the simulator cannot boot a VM with %s: %s; leave that out to try the rest", key, value)
		}
	}
	return nil
}

func slotNumber(key string) int {
	number, _ := strconv.Atoi(strings.TrimPrefix(key, family(key))) // The schema knows only numbered slots.
	return number
}

// cpuLevels has what each of Proxmox's own models adds to qemu64.
var cpuLevels = func() map[string]string {
	v2 := "+pni;+popcnt;+sse4.1;+sse4.2;+ssse3"
	v3 := v2 + ";+aes;+abm;+avx;+avx2;+bmi1;+bmi2;+f16c;+fma;+movbe;+xsave"
	return map[string]string{
		"x86-64-v2": v2, "x86-64-v2-AES": v2 + ";+aes", "x86-64-v3": v3, "x86-64-v4": v3 + ";+avx512bw;+avx512cd;+avx512dq;+avx512f;+avx512vl",
	}
}()

func machineCPU(value string, emulated bool) (model string, flags []string) {
	cpu, standard := cpuFormat.read(value), "kvm64"
	if emulated {
		standard = "qemu64"
	}
	model = cmp.Or(cpu["cputype"], standard)
	if level, ok := cpuLevels[model]; ok {
		model, flags = "qemu64", splitList(level)
	} else if model == "kvm64" {
		flags = []string{"+lahf_lm", "+sep"}
	}
	return model, append(flags, splitList(cpu["flags"])...)
}

func smbiosFields(value string) map[string]string {
	fields := smbiosFormat.read(value)
	encoded := fields.flag("base64")
	delete(fields, "base64")
	for name, text := range fields {
		if decoded, err := base64.StdEncoding.DecodeString(text); err == nil && encoded && name != "uuid" {
			fields[name] = string(decoded)
		}
	}
	return fields
}

func (c *Cluster) machineDisk(g *guest, d drive) (qemu.Disk, error) {
	disk := qemu.Disk{
		Bus: family(d.key), Index: slotNumber(d.key), Serial: d.serial(), WWN: d.params["wwn"],
		CD: d.isCDROM(), ReadOnly: d.flag("ro"), Discard: d.params["discard"] == "on", SSD: d.flag("ssd"),
	}
	switch {
	case d.volid() == "none":
		return disk, nil
	case !volidPattern.MatchString(d.volid()) || d.flag("snapshot"):
		return disk, fail("the simulator cannot boot a VM with %s: %s; use a plain volume of a storage", d.key, d)
	}
	v, err := c.existingVolume(g.node, d.volid())
	if err == nil {
		disk.File = v.file()
	}
	return disk, err
}

// machineNIC takes the address from ipconfig, if that is what cloud-init gets, and else leases one.
func (c *Cluster) machineNIC(config params, key string, nic params) qemu.NIC {
	n := qemu.NIC{Index: slotNumber(key), Model: nic["model"], MAC: nic["macaddr"], LinkDown: nic.flag("link_down")}
	ip := ipConfigFormat.read(config["ipconfig"+strconv.Itoa(n.Index)])
	if address, err := netip.ParsePrefix(ip["ip"]); err == nil && cloudInitDrive(config, "") != "" {
		n.Address, n.Static = address, true
		n.Gateway, _ = netip.ParseAddr(ip["gw"]) // It may have none.
	} else {
		n.Address = c.lease(n.MAC)
	}
	return n
}

// lease gives a MAC an address that it keeps, in 198.18.0.0/16, which is set aside for tests.
func (c *Cluster) lease(mac string) netip.Prefix {
	const first, perSubnet = 10, 240
	mac = strings.ToUpper(mac)
	if !slices.Contains(c.leases, mac) {
		c.leases = append(c.leases, mac)
	}
	nth := slices.Index(c.leases, mac)
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, byte(nth / perSubnet), byte(first + nth%perSubnet)}), 24)
}
