package pvesim

import (
	"net/url"
	"slices"
	"strings"
)

// What a simulated guest has read, written and sent, in bytes, as soon as it runs.
const (
	systemRead    = 48 * mib
	systemWritten = 8 * mib
	probeRead     = 256 * kib
	mountWritten  = mib
	systemSent    = 656
	systemHeard   = 1180
)

// system is what a simulated VM does with its drives and NICs.
type system struct {
	// slot is the drive that it booted from, or "" if none holds a system.
	slot string
	// works is false if nothing booted, or the kernel hangs.
	works  bool
	fromCD bool
	// migrated says that its QEMU process is not the one that it booted in.
	migrated bool
	mounts   []Mount
}

// Mount is a data disk that a simulated VM mounted because its vendor data said so.
type Mount struct {
	Slot, Serial, FileSystem, Path string
	// MayFormat is true for the word format, and false for keep.
	MayFormat bool
	// Own is true for the word own, and false for disk.
	Own bool
}

// Mounts returns what a VM has mounted beside its root, in the order of its vendor data. A stopped VM has nothing.
func (c *Cluster) Mounts(vmid int) []Mount {
	c.lock()
	defer c.unlock()
	if g := c.guests[vmid]; g != nil && g.isRunning() {
		return slices.Clone(g.process.system.mounts)
	}
	return nil
}

// vmBootDrive is the first drive in the boot order that holds a system. The volume is nil if none does.
func (c *Cluster) vmBootDrive(g *guest) (drive, *volume) {
	for _, key := range bootDevices(g.config) {
		d := readDrive(key, g.config[key])
		if v, err := c.volume(g.node, d.volid()); err == nil && !d.isCloudInit() && v.holdsSystem() {
			return d, v
		}
	}
	return drive{}, nil
}

// bootDevices is the boot order, or the default one.
func bootDevices(config params) []string {
	if !strings.Contains(config["boot"], "order=") && config["boot"] != " " {
		return append([]string{config["bootdisk"]}, defaultBootOrder(config)...)
	}
	return bootOrder(config)
}

func (v *volume) holdsSystem() bool {
	return v.exists() && (v.content == "iso" || v.state().imported || !isBlank(readHead(v.file())))
}

// bootSystem boots a simulated VM, and reports whether it stays on. says looks for a word on its boot volume.
func (c *Cluster) bootSystem(g *guest, says func(word string) bool) (s system, staysOn bool) {
	boot, v := c.vmBootDrive(g)
	s = system{slot: boot.key, works: v != nil && !says(WordHang), fromCD: boot.isCDROM()}
	if !s.works || s.fromCD || says(WordNoCloudInit) || cloudInitDrive(g.config, "") == "" {
		return s, true
	}
	snippets, _ := c.readSnippets(g.node, g.config) // A start has checked them, and a seeded guest does without.
	disks := drives(g.config)
	for _, mount := range mountsIn(snippets["vendor"]) {
		i := slices.IndexFunc(disks, func(d drive) bool { return !d.isCDROM() && d.serial() == mount.Serial })
		if i < 0 || says(WordNoMount) {
			return s, false
		}
		mount.Slot = disks[i].key
		s.mounts = append(s.mounts, mount)
	}
	return s, true
}

func (d drive) serial() string {
	serial, _ := url.PathUnescape(d.params["serial"]) // The schema lets only valid escapes through.
	return serial
}

func (s *system) unmount(slot string) {
	s.mounts = slices.DeleteFunc(s.mounts, func(m Mount) bool { return m.Slot == slot })
}

// counters gives what the system has done in a QEMU process that is uptime seconds old.
func (s *system) counters(config params, uptime int) counters {
	all := counters{drives: map[string]driveCounters{}, nics: map[string]nicCounters{}}
	for _, d := range drives(config) {
		if isDriveSlot(d.key) && d.key != "tpmstate0" {
			all.drives[d.key] = s.driveCounters(d, int64(uptime))
		}
	}
	for _, key := range keysOf(config, "net") {
		switch {
		case !s.works || nicFormat.read(config[key]).flag("link_down"):
			all.nics[key] = nicCounters{}
		case s.migrated:
			all.nics[key] = nicCounters{received: 10 * int64(uptime), sent: 10 * int64(uptime)}
		default:
			all.nics[key] = nicCounters{received: systemHeard, sent: systemSent}
		}
	}
	return all
}

func (s *system) driveCounters(d drive, uptime int64) driveCounters {
	isRoot := d.key == s.slot && s.works && !s.fromCD
	switch {
	case s.migrated && isRoot:
		return driveCounters{written: 4 * kib * uptime}
	case s.migrated || d.isEmpty() || d.key == "efidisk0":
		return driveCounters{}
	case isRoot:
		return driveCounters{read: systemRead, written: systemWritten}
	case d.key == s.slot:
		return driveCounters{read: systemRead}
	case slices.ContainsFunc(s.mounts, func(m Mount) bool { return m.Slot == d.key }):
		return driveCounters{read: probeRead, written: mountWritten}
	case s.works:
		return driveCounters{read: probeRead}
	case s.slot == "" && !d.isCDROM():
		return driveCounters{read: sectorSize} // The firmware looks for a boot sector.
	}
	return driveCounters{}
}
