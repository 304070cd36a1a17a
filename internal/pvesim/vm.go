package pvesim

import (
	"cmp"
	"maps"
	"strconv"
	"strings"
)

const vmPath = "/nodes/{node}/qemu/{vmid}"

func init() {
	drivers[kindVM] = vmDriver{}
	audit := onGuest("VM.Audit")
	handle("GET /nodes/{node}/qemu", schema{"full": boolean()}, nil, (*Cluster).listVMs)
	handle("GET "+vmPath+"/status/current", nil, audit, (*Cluster).vmStatus)
	handle("GET "+vmPath+"/config", schema{"current": boolean(), "snapshot": configIDField.upTo(40)}, audit, (*Cluster).vmConfig)
	handle("GET "+vmPath+"/pending", nil, audit, (*Cluster).vmPending)
	handleSnapshots(kindVM, vmStoredOptions)
}

type vmDriver struct{}

func (vmDriver) disks(section params) []disk {
	var disks []disk
	for _, d := range drives(section) {
		disks = append(disks, disk{d.key, d.volid(), d.isCDROM()})
	}
	return disks
}

func (vmDriver) sizing(g *guest) sizing {
	s := sizing{
		name:   cmp.Or(g.config["name"], "VM "+strconv.Itoa(g.id)),
		cpus:   float64(g.config.integerOr("vcpus", g.config.integerOr("sockets", 1)*g.config.integerOr("cores", 1))),
		memory: int64(vmMemory(g.config["memory"])) * mib,
	}
	for _, key := range append(bootOrder(g.config), g.config["bootdisk"]) {
		if d := readDrive(key, g.config[key]); isDriveSlot(key) && g.config.has(key) && !d.isCDROM() {
			s.maxDisk = d.size()
			break
		}
	}
	return s
}

func (vmDriver) save(c *Cluster, g *guest, f *guestFile) error { return c.saveVM(g, f) }
func (vmDriver) start(w *worker, vmid int) error               { return w.startVM(vmid, false) }
func (vmDriver) stop(w *worker, vmid int) error                { return w.stopVM(vmid, stopRequest{}) }

// saveVM leaves f as Proxmox would read it back.
func (c *Cluster) saveVM(g *guest, f *guestFile) error {
	if smp := f.config.take("smp"); smp != "" && !f.config.has("sockets") {
		f.config["sockets"] = smp
		delete(f.config, "cores")
	}
	attached := map[string]bool{}
	for _, section := range []params{f.config, f.pending} {
		for key, value := range section {
			switch {
			case key == "description":
			case strings.Contains(value, "\n"):
				return fail("unable to parse value of '%s' - property contains a line feed", key)
			case isDriveSlot(key):
				attached[readDrive(key, value).volid()] = true
			default:
				// A line with no value reads back as one space.
				section[key] = cmp.Or(strings.TrimSpace(value), " ")
			}
		}
	}
	maps.DeleteFunc(f.config, func(key, value string) bool { return attached[value] && isUnusedSlot(key) })
	trimDescription(f.config)
	if len(f.cloudinit) > 0 && cloudInitDrive(f.config, "") == "" {
		clear(f.cloudinit)
	}
	return c.store(g, f)
}

const hiddenPassword = "**********"

func (c *Cluster) vmConfig(r *request) (any, error) {
	g, err := r.guest(kindVM, r.vmid)
	if err != nil {
		return nil, err
	}
	reply, err := g.configReply(r.params, vmStoredOptions)
	if reply["cipassword"] != nil {
		reply["cipassword"] = hiddenPassword
	}
	return reply, err
}

func (c *Cluster) vmPending(r *request) (any, error) {
	g, err := r.guest(kindVM, r.vmid)
	if err != nil {
		return nil, err
	}
	rows := g.pendingReply(vmStoredOptions)
	for _, row := range rows {
		for _, column := range []string{"value", "pending"} {
			if row["key"] == "cipassword" && row[column] != nil {
				row[column] = hiddenPassword
			}
		}
	}
	return rows, nil
}

func (c *Cluster) listVMs(r *request) (any, error) {
	rows := []object{}
	for _, g := range sortedGuests(r.node.guests) {
		if g.kind == kindVM && c.allowedAny(r.who, g.aclPath(), "VM.Audit") {
			rows = append(rows, c.vmRow(g, r.params.flag("full")))
		}
	}
	return rows, nil
}

func (c *Cluster) vmStatus(r *request) (any, error) {
	g, err := r.guest(kindVM, r.vmid)
	if err != nil {
		return nil, err
	}
	row := c.vmRow(g, true)
	row["ha"] = c.haStatus(g.id)
	if g.hasAgent() {
		row["agent"] = 1
	}
	return row, nil
}

func (c *Cluster) vmRow(g *guest, full bool) object {
	row := c.guestRow(g)
	row["memhost"] = 0
	if g.config.has("serial0") {
		row["serial"] = 1
	}
	if g.isRunning() {
		c.addCounters(row, g, full)
	}
	if full {
		row["qmpstatus"] = g.qmpStatus()
	}
	return row
}

func (g *guest) qmpStatus() string {
	if g.isRunning() && g.process.paused {
		return "paused"
	}
	// Proxmox copies a disk without the pause that holdWrites makes.
	if m := g.machine(); m != nil {
		if state, err := m.State(statusWait); err == nil && state != "paused" {
			return state
		}
	}
	return g.status()
}
