package pvesim

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"time"
)

const agentWait = 3 * time.Second

func init() {
	audit, run := agentGuard("VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"), agentGuard("VM.GuestAgent.Unrestricted")
	handle("POST "+vmPath+"/agent/ping", nil, audit, withAgent("ping", func(*request, *guest) (any, error) { return object{"result": object{}}, nil }))
	handle("GET "+vmPath+"/agent/network-get-interfaces", nil, audit, withAgent("network-get-interfaces", agentInterfaces))
	handle("GET "+vmPath+"/agent/get-fsinfo", nil, audit, withAgent("get-fsinfo", agentFileSystems))
	handle("POST "+vmPath+"/agent/exec", schema{"command": text().required().repeated(), "input-data": text().upTo(65536)}, run, withAgent("exec", agentExec))
	handle("GET "+vmPath+"/agent/exec-status", schema{"pid": integer().required()}, run, withAgent("exec-status", agentExecStatus))
}

// agentGuard takes the privileges of release 9. Release 8 has one for all.
func agentGuard(anyOf ...string) guard {
	return func(c *Cluster, r *request) error {
		if c.options.Release == Release8 {
			return onGuest("VM.Monitor")(c, r)
		}
		return onGuest(anyOf...)(c, r)
	}
}

func (g *guest) hasAgent() bool { return agentFormat.read(g.config["agent"]).flag("enabled") }

// withAgent takes the answer of a simulated guest.
func withAgent(command string, answer func(*request, *guest) (any, error)) handler {
	return func(_ *Cluster, r *request) (any, error) {
		g, err := r.guest(kindVM, r.vmid)
		switch {
		case err != nil:
			return nil, err
		case !g.hasAgent():
			return nil, fail("No QEMU guest agent configured")
		case !g.isRunning():
			return nil, fail("VM %d is not running", g.id)
		case g.machine() != nil:
			return askBootedAgent(r, g.machine(), command)
		case g.process.noAgent || g.process.paused:
			return nil, cmp.Or(r.sleep(agentWait), fail("QEMU guest agent is not running"))
		}
		return answer(r, g)
	}
}

// agentExec runs nothing. A program succeeds unless it is false, or the boot volume says otherwise.
func agentExec(r *request, g *guest) (any, error) {
	pid := r.cluster.nextPID()
	g.process.programs[pid] = bit(g.process.execFails || path.Base(r.params["command"]) == "false")
	return object{"pid": pid}, nil
}

// agentExecStatus reports the end of a program only once.
func agentExecStatus(r *request, g *guest) (any, error) {
	pid := r.params.integer("pid")
	code, known := g.process.programs[pid]
	if !known {
		return nil, fail("Agent error: PID %d does not exist", pid)
	}
	delete(g.process.programs, pid)
	return object{"exited": 1, "exitcode": code}, nil
}

func agentInterfaces(_ *request, g *guest) (any, error) {
	row := func(name, mac string, prefix netip.Prefix) object {
		return object{"name": name, "hardware-address": strings.ToLower(mac), "ip-addresses": []object{
			{"ip-address": prefix.Addr().String(), "ip-address-type": "ipv4", "prefix": prefix.Bits()},
		}}
	}
	rows := []object{row("lo", "00:00:00:00:00:00", netip.MustParsePrefix("127.0.0.1/8"))}
	for i, key := range keysOf(g.config, "net") {
		number := strings.TrimPrefix(key, "net")
		static := ipConfigFormat.read(g.config["ipconfig"+number])["ip"]
		rows = append(rows, row("eth"+number, nicFormat.read(g.config[key])["macaddr"], g.addressOf(i, static)))
	}
	return object{"result": rows}, nil
}

// FileSystem is a mounted file system, as the guest agent reports it.
type FileSystem struct {
	// Slot is the drive that it is on, or "" for one such as tmpfs.
	Slot, Path, Type string
	// Size defaults to the drive's.
	Size, Used int64
}

// SetFileSystems replaces what a simulated VM's agent answers to get-fsinfo, also
// after a restart. With none, it reports what the VM has booted and mounted again.
func (c *Cluster) SetFileSystems(vmid int, all ...FileSystem) {
	c.lock()
	defer c.unlock()
	c.mustGuest(vmid).fileSystems = all
}

func (s *system) fileSystems() []FileSystem {
	all := []FileSystem{{Slot: s.slot, Path: "/", Type: "ext4", Used: mountWritten}}
	if s.fromCD {
		all[0].Type = "iso9660"
	}
	for _, mount := range s.mounts {
		all = append(all, FileSystem{Slot: mount.Slot, Path: mount.Path, Type: mount.FileSystem, Used: mountWritten})
	}
	return all
}

func agentFileSystems(_ *request, g *guest) (any, error) {
	all := g.fileSystems
	if len(all) == 0 {
		all = g.process.system.fileSystems()
	}
	rows := make([]object, len(all))
	for i, fs := range all {
		rows[i] = fs.row(g.config)
	}
	return object{"result": rows}, nil
}

func (fs FileSystem) row(config params) object {
	d := readDrive(fs.Slot, config[fs.Slot])
	size := cmp.Or(fs.Size, d.size())
	row := object{"name": fs.Type, "mountpoint": fs.Path, "type": fs.Type, "disk": []object{}, "total-bytes": size, "used-bytes": min(size, fs.Used)}
	if fs.Slot == "" {
		return row
	}
	name := deviceName(config, d)
	if fs.Path == "/" && !d.isCDROM() {
		name += "1"
	}
	disk := object{
		"dev": "/dev/" + name, "bus-type": family(d.key), "bus": 0, "target": 0, "unit": slotNumber(d.key),
		"pci-controller": object{"domain": 0, "bus": 0, "slot": 5, "function": 0},
	}
	if serial := udevSerial(d); serial != "" {
		disk["serial"] = serial
	}
	row["name"], row["disk"] = name, []object{disk}
	return row
}

// deviceName is Linux's name for a drive, if it finds them in the order of their keys.
func deviceName(config params, d drive) string {
	prefix := func(d drive) string {
		switch {
		case d.isCDROM():
			return "sr"
		case family(d.key) == "virtio":
			return "vd"
		}
		return "sd"
	}
	nth := 0
	for _, other := range drives(config) {
		if other.key < d.key && other.isOnBus() && prefix(other) == prefix(d) {
			nth++
		}
	}
	switch {
	case d.isCDROM():
		return "sr" + strconv.Itoa(nth)
	case nth >= 26:
		return fmt.Sprintf("%s%c%c", prefix(d), 'a'+nth/26-1, 'a'+nth%26)
	}
	return fmt.Sprintf("%s%c", prefix(d), 'a'+nth)
}

// udevSerial is udev's ID_SERIAL, which is what the agent reports. That of a SCSI disk goes by its slot, whatever its serial.
func udevSerial(d drive) string {
	switch family(d.key) {
	case "scsi":
		return "0QEMU_QEMU_HARDDISK_drive-" + d.key
	case "virtio":
		return d.serial()
	}
	return "QEMU_HARDDISK_" + cmp.Or(d.serial(), "QM00001")
}

// addressOf is the IPv4 address of a guest's nth NIC: the one in its config, or
// else one on loopback, so that nothing which probes the guest leaves the machine.
func (g *guest) addressOf(nth int, configured string) netip.Prefix {
	if prefix, err := netip.ParsePrefix(configured); err == nil {
		return prefix
	}
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{127, byte(1 + nth), byte(g.id >> 8), byte(g.id)}), 16)
}
