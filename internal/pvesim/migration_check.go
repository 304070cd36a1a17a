package pvesim

import (
	"cmp"
	"slices"
	"strings"
)

// This file is what Proxmox says of a migration beforehand.

func init() {
	target := schema{"target": text()}
	handle("GET /nodes/{node}/qemu/{vmid}/migrate", target, onGuest("VM.Migrate"), (*Cluster).vmPreconditions)
	handle("GET /nodes/{node}/lxc/{vmid}/migrate", target, onGuest("VM.Migrate"), since9((*Cluster).containerPreconditions))
}

// preconditions begins the answer for either kind of guest.
func (c *Cluster) preconditions(r *request, kind guestKind) (*guest, object, error) {
	g, err := r.guest(kind, r.vmid)
	if err = cmp.Or(c.checkQuorum(r.node), err); err != nil {
		return nil, nil, err
	}
	reply := object{"running": bit(g.isRunning())}
	if c.haState(g.id) != "" && c.options.Release != Release8 {
		reply["dependent-ha-resources"] = []string{}
	}
	return g, reply, g.checkLock()
}

// containerPreconditions looks at no storage.
func (c *Cluster) containerPreconditions(r *request) (any, error) {
	g, reply, err := c.preconditions(r, kindContainer)
	if err != nil {
		return nil, err
	}
	reply["allowed-nodes"] = slices.DeleteFunc(c.Nodes(), func(name string) bool { return name == g.node.name })
	reply["not-allowed-nodes"] = object{}
	return reply, nil
}

// vmPreconditions allows a node that is down, or that an HA rule forbids. An
// allowed node is in not_allowed_nodes too, with no reason.
func (c *Cluster) vmPreconditions(r *request) (any, error) {
	g, reply, err := c.preconditions(r, kindVM)
	if err != nil {
		return nil, err
	}
	allowed, refused := []string{}, map[string]object{}
	for _, n := range c.nodes {
		switch missing := c.unavailableStorages(g, n); {
		case n == g.node:
		case len(missing) > 0:
			refused[n.name] = object{"unavailable_storages": missing}
		case len(c.unmappedOn(g, n)) > 0:
			refused[n.name] = object{"unavailable-resources": c.unmappedOn(g, n)}
		default:
			allowed, refused[n.name] = append(allowed, n.name), object{}
		}
	}
	mapped, info := g.mappedDevices(), object{}
	for key, name := range mapped {
		info[key] = object{"name": name}
	}
	reply["allowed_nodes"], reply["not_allowed_nodes"] = allowed, refused
	reply["local_disks"], reply["local_resources"] = c.localDisks(g), g.localDevices()
	reply["mapped-resources"], reply["mapped-resource-info"] = append([]string{}, mapped.keys()...), info
	if c.options.Release != Release8 {
		reply["has-dbus-vmstate"] = 1
	}
	return reply, nil
}

func (c *Cluster) storageOf(volid string) *storage {
	id, _, _ := strings.Cut(volid, ":")
	return c.storages[id]
}

func (c *Cluster) unavailableStorages(g *guest, n *node) (ids []string) {
	for _, d := range g.driver().disks(g.config) {
		if s := c.storageOf(d.volid); s != nil && !d.isUnused() && !s.isEnabled(n) {
			ids = append(ids, s.ID)
		}
	}
	return sortedSet(ids)
}

func (c *Cluster) localDisks(g *guest) []object {
	rows := []object{}
	for _, use := range g.volumeUses() {
		if s := c.storageOf(use.volid); s != nil && s.Shared || use.turnsOn("shared") {
			continue
		}
		row := object{
			"volid": use.volid, "cdrom": bit(use.cdrom), "is_cloudinit": bit(use.isCloudInit()), "replicate": bit(!use.turnsOff("replicate")), "shared": 0,
			"is_unused": bit(use.isUnused()), "is_attached": bit(use.attached), "is_vmstate": 0, "is_tpmstate": bit(use.key == "tpmstate0"),
		}
		if size := readDrive(use.key, use.line).size(); size > 0 {
			row["size"] = size
		}
		if !use.isUnused() {
			row["drivename"] = use.key
		}
		if names := g.snapshotsWith(use.volid); len(names) > 0 {
			row["referenced_in_snapshot"] = names
		}
		if g.hasDisk(g.pending, use.volid) {
			row["referenced_in_pending"] = 1
		}
		rows = append(rows, row)
	}
	return rows
}

func (g *guest) hasDisk(section params, volid string) bool {
	return slices.ContainsFunc(g.driver().disks(section), func(d disk) bool { return d.volid == volid })
}

func (g *guest) snapshotsWith(volid string) map[string]int {
	names := map[string]int{}
	for name, snapshot := range g.snapshots {
		if g.hasDisk(snapshot, volid) {
			names[name] = 1
		}
	}
	return names
}

// mappedDevices returns the name of the mapping, by key.
func (g *guest) mappedDevices() params {
	mapped := params{}
	for key, value := range g.config {
		if part := map[string]string{"usb": "mapping", "hostpci": "mapping", "virtiofs": "dirid"}[family(key)]; part != "" {
			if name := vmOptions[key].properties.read(value)[part]; name != "" {
				mapped[key] = name
			}
		}
	}
	return mapped
}

// localDevices lists the keys that tie a VM to its node.
func (g *guest) localDevices() []string {
	keys, mapped := []string{}, g.mappedDevices()
	for _, key := range g.config.keys() {
		switch kind := family(key); {
		case kind == "usb" && strings.EqualFold(usbFormat.read(g.config[key])["host"], "spice"):
		case kind == "serial" && g.config[key] == "socket":
		case kind == "hostpci" && mapped.has(key) && !g.isRunning():
		case slices.Contains([]string{"usb", "hostpci", "serial", "parallel", "virtiofs", "ivshmem"}, kind):
			keys = append(keys, key)
		}
	}
	return keys
}

func (m *migration) checkDevices(g *guest) error {
	if g.kind != kindVM {
		return nil
	}
	mapped := g.mappedDevices()
	if local := slices.DeleteFunc(g.localDevices(), mapped.has); len(local) > 0 && (g.isRunning() || !m.force) {
		return fail("can't migrate VM which uses local devices: %s", strings.Join(local, ", "))
	}
	if len(mapped) == 0 || !g.isRunning() {
		return nil
	}
	var names []string
	for _, key := range mapped.keys() {
		names = append(names, key+":"+mapped[key])
	}
	return fail("can't live migrate running VM which uses following mapped devices: %s", strings.Join(names, ", "))
}
