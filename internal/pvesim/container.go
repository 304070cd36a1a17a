package pvesim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	containersRoute = "/nodes/{node}/lxc"
	containerRoute  = containersRoute + "/{vmid}"

	defaultContainerMemory = 512
	defaultRootGiB         = 4
	containerHostCPUs      = 2
)

func init() {
	drivers[kindContainer] = containerDriver{}
	handleSnapshots(kindContainer, containerFile)
	handle("GET "+containersRoute, nil, nil, (*Cluster).listContainers)
	handle("GET "+containerRoute+"/status/current", nil, onGuest("VM.Audit"), (*Cluster).containerStatus)
	handle("DELETE "+containerRoute, schema{"force": boolean(), "purge": boolean(), "destroy-unreferenced-disks": boolean()},
		onGuest("VM.Allocate"), (*Cluster).destroyContainer)
}

type containerDriver struct{}

func (containerDriver) disks(section params) []disk {
	var list []disk
	for _, m := range mountsOf(section) {
		list = append(list, disk{key: m.key, volid: m.volid()})
	}
	for _, key := range section.keys() {
		if family(key) == "unused" {
			list = append(list, disk{key: key, volid: readMount(key, section[key]).volid()})
		}
	}
	return list
}

func (containerDriver) sizing(g *guest) sizing {
	limit, _ := strconv.ParseFloat(g.config["cpulimit"], 64)               // 0 without one
	rootSize, _ := parseSize(rootFSParts.read(g.config["rootfs"])["size"]) // likewise
	return sizing{
		name:    cmp.Or(g.config["hostname"], "CT"+strconv.Itoa(g.id)),
		cpus:    cmp.Or(float64(g.config.integer("cores")), limit, containerHostCPUs),
		memory:  int64(cmp.Or(g.config.integer("memory"), defaultContainerMemory)) * mib,
		maxDisk: cmp.Or(rootSize, defaultRootGiB*gib),
	}
}

// save drops each unused entry whose volume is mounted, and leaves the values
// as reading the file back would.
func (containerDriver) save(c *Cluster, g *guest, f *guestFile) error {
	for key, value := range f.config {
		if family(key) == "unused" && isMounted(f.config, value) {
			delete(f.config, key)
		}
	}
	if err := cmp.Or(tidyContainerSection(f.config), tidyContainerSection(f.pending)); err != nil {
		return err
	}
	return c.store(g, f)
}

func tidyContainerSection(section params) error {
	for key, value := range section {
		switch trimmed := strings.TrimSpace(value); {
		case key == "description":
			if section[key] = strings.TrimRight(value, "\n") + "\n"; section[key] == "\n" {
				delete(section, key)
			}
		case strings.Contains(value, "\n"):
			return fail("detected invalid newline inside property '%s'", key)
		default:
			section[key] = cmp.Or(trimmed, " ")
		}
	}
	return nil
}

func (c *Cluster) listContainers(r *request) (any, error) {
	rows := []object{}
	for _, g := range sortedGuests(r.node.guests) {
		if g.kind == kindContainer && c.allowedAny(r.who, g.aclPath(), "VM.Audit") {
			rows = append(rows, c.containerRow(g))
		}
	}
	return rows, nil
}

func (c *Cluster) containerStatus(r *request) (any, error) {
	g, err := r.guest(kindContainer, r.vmid)
	if err != nil {
		return nil, err
	}
	row := c.containerRow(g)
	row["ha"] = c.haStatus(g.id)
	return row, nil
}

func (c *Cluster) containerRow(g *guest) object {
	row := c.guestRow(g)
	maps.Copy(row, object{"type": "lxc", "maxswap": int64(g.config.integer("swap")) * mib, "swap": 0, "diskread": 0, "diskwrite": 0})
	if !g.config.has("cores") && g.config.flag("cpulimit") {
		row["cpus"] = g.config["cpulimit"] // as text
	}
	if g.isRunning() {
		for _, resource := range []string{"cpu", "io", "memory"} {
			row["pressure"+resource+"some"], row["pressure"+resource+"full"] = "0.00", "0.00"
		}
	}
	return row
}

func (c *Cluster) destroyContainer(r *request) (any, error) {
	check := func(g *guest) error {
		err := cmp.Or(g.checkProtection("can't remove CT %d", g.id), g.checkLock())
		if err == nil && !r.params.flag("purge") {
			err = c.checkRemovable(g)
		}
		if err == nil && g.isRunning() && !r.params.flag("force") {
			err = fail("unable to destroy CT %d - container is running", g.id)
		}
		return err
	}
	return r.checkThenFork(kindContainer, "vzdestroy", check, func(w *worker, g *guest) error {
		if err := w.work(); err != nil {
			return err
		}
		// The volumes to free are those from before the stop applies what is pending.
		before := g.edit()
		if g.isRunning() {
			w.logf("forced to stop CT %d before destroying!", g.id)
			w.haltContainer(g)
		}
		if err := w.freeContainerVolumes(g, before); err != nil {
			return err
		}
		if r.params.flag("destroy-unreferenced-disks") {
			w.freeUnreferencedMounts(g)
		}
		c.forgetGuest(g, r.params.flag("purge"))
		c.removeGuest(g)
		return nil
	})
}

// freeContainerVolumes stops at the first failure.
func (w *worker) freeContainerVolumes(g *guest, f *guestFile) error {
	var freed []string
	for _, d := range slices.Concat(g.driver().disks(f.config), g.driver().disks(f.pending)) {
		if !slices.Contains(freed, d.volid) {
			freed = append(freed, d.volid)
			if err := w.freeMount(g.id, d.volid); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *worker) freeUnreferencedMounts(g *guest) {
	for _, s := range w.cluster.sortedStorages() {
		if s.isEnabled(g.node) && s.holds("rootdir") {
			w.discard(w.cluster.guestVolumes(g.node, s, g.id)...)
		}
	}
}
