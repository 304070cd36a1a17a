package pvesim

import (
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// guestKind is the word for the kind in API paths.
type guestKind string

const (
	kindVM        guestKind = "qemu"
	kindContainer guestKind = "lxc"
)

func (k guestKind) pick(forVM, forContainer string) string {
	if k == kindVM {
		return forVM
	}
	return forContainer
}

func (k guestKind) label() string { return k.pick("VM", "CT") }

// taskType gives qmstart or vzstart for start.
func (k guestKind) taskType(verb string) string { return k.pick("qm", "vz") + verb }

// guestDriver is what code for both kinds needs to know about one of them.
type guestDriver interface {
	// disks lists a section's drives or mount points, and its unused entries, by key.
	disks(section params) []disk
	// sizing gives the figures that lists show.
	sizing(g *guest) sizing
	// save tidies a config as Proxmox's writer does, and stores it.
	save(c *Cluster, g *guest, f *guestFile) error
	// start and stop are the bodies of the tasks, and take the lock file themselves.
	start(w *worker, vmid int) error
	stop(w *worker, vmid int) error
}

var drivers = map[guestKind]guestDriver{}

// disk is a config entry that names a volume, a path or nothing.
type disk struct {
	key, volid string
	cdrom      bool
}

func (d disk) isUnused() bool { return family(d.key) == "unused" }

type sizing struct {
	name            string
	cpus            float64
	memory, maxDisk int64
}

// guest is a VM or a container.
type guest struct {
	id   int
	kind guestKind
	node *node
	// guestFile is the stored config. To change it, save what edit returns.
	*guestFile
	digest  string
	version int
	// process is nil while the guest is stopped.
	process *process
	// reported is what the status daemon last sent, or nil.
	reported *report
	// published is the path of its config in the folder that agents read, or "".
	published string
	// fileSystems, unless empty, is what a test makes its agent report.
	fileSystems []FileSystem
}

func (g *guest) driver() guestDriver { return drivers[g.kind] }
func (g *guest) isRunning() bool     { return g.process != nil }
func (g *guest) aclPath() string     { return guestPath(g.id) }

func guestPath(vmid int) string { return "/vms/" + strconv.Itoa(vmid) }

// guest finds a guest on the worker's node.
func (w *worker) guest(kind guestKind, vmid int) (*guest, error) {
	if g := w.node.guests[vmid]; g != nil && g.kind == kind {
		return g, nil
	}
	return nil, fail("Configuration file 'nodes/%s/%s/%d.conf' does not exist", w.node.name, kind.pick("qemu-server", "lxc"), vmid)
}

func sortedGuests(guests map[int]*guest) []*guest {
	list := make([]*guest, 0, len(guests))
	for _, vmid := range slices.Sorted(maps.Keys(guests)) {
		list = append(list, guests[vmid])
	}
	return list
}

// checkUnusedVMID fails if any node has a guest with that vmid.
func (c *Cluster) checkUnusedVMID(vmid int) error {
	if g := c.guests[vmid]; g != nil {
		return fail("%s %d already exists on node '%s'", g.kind.label(), vmid, g.node.name)
	}
	return nil
}

// addGuest claims a vmid.
func (c *Cluster) addGuest(n *node, kind guestKind, vmid int, config params) (*guest, error) {
	if err := c.checkUnusedVMID(vmid); err != nil {
		return nil, err
	}
	g := &guest{id: vmid, kind: kind, node: n}
	if err := c.store(g, newGuestFile(config)); err != nil {
		return nil, err
	}
	c.guests[vmid], n.guests[vmid] = g, g
	return g, nil
}

// removeGuest deletes the config and nothing else.
func (c *Cluster) removeGuest(g *guest) {
	delete(c.guests, g.id)
	delete(g.node.guests, g.id)
	c.guestChanged(g)
}

// relocate moves the config to another node.
func (c *Cluster) relocate(g *guest, to *node) {
	delete(g.node.guests, g.id)
	g.node, to.guests[g.id] = to, g
	c.guestChanged(g)
}

// store writes a copy of the config as it is. See also guestDriver.save.
func (c *Cluster) store(g *guest, f *guestFile) error {
	if c.checkQuorum(g.node) != nil {
		return fail("unable to open file '/etc/pve/nodes/%s/%s/%d.conf.tmp.%d' - Permission denied",
			g.node.name, g.kind.pick("qemu-server", "lxc"), g.id, c.lastPID)
	}
	g.guestFile = f.edit()
	g.digest = fmt.Sprintf("%x", sha1.Sum([]byte(f.text(g.kind))))
	c.guestChanged(g)
	return nil
}

func (c *Cluster) guestChanged(g *guest) {
	g.version = c.etcChanged()
	c.statistics.touch(g)
	c.publishGuest(g)
}

// setLock writes the config's lock key, or with "" removes it.
func (c *Cluster) setLock(g *guest, lock string) error {
	f := g.edit()
	if f.config["lock"] = lock; lock == "" {
		delete(f.config, "lock")
	}
	return c.store(g, f)
}

func (g *guest) checkLock() error {
	if lock := g.config["lock"]; lock != "" {
		return fail("%s is locked (%s)", g.kind.label(), lock)
	}
	return nil
}

// checkDigest accepts an empty digest.
func (g *guest) checkDigest(digest string) error {
	if digest != "" && digest != g.digest {
		return fail("detected modified configuration - file changed by other user? Try again.")
	}
	return nil
}

// checkProtection takes what cannot be done, such as "can't remove VM 100".
func (f *guestFile) checkProtection(format string, args ...any) error {
	if f.config.flag("protection") {
		return fail(format+" - protection mode enabled", args...)
	}
	return nil
}

const maxUnused = 256

// addUnused lists a volume under the lowest free unusedN, unless one lists it already.
func (f *guestFile) addUnused(volid string) (key string, err error) {
	for key, value := range f.config {
		if value == volid && family(key) == "unused" {
			return key, nil
		}
	}
	for i := range maxUnused {
		if key := "unused" + strconv.Itoa(i); !f.config.has(key) {
			f.config[key] = volid
			return key, nil
		}
	}
	return "", fail("Too many unused volumes - please delete them first.")
}

// uses reports whether a drive other than skipKey, or any snapshot, has the volume.
func (f *guestFile) uses(kind guestKind, volid, skipKey string) bool {
	return f.inSnapshot(kind, volid) || slices.ContainsFunc(drivers[kind].disks(f.config), func(d disk) bool {
		return d.volid == volid && d.key != skipKey && !d.isUnused()
	})
}

func (f *guestFile) inSnapshot(kind guestKind, volid string) bool {
	for _, snapshot := range f.snapshots {
		if slices.ContainsFunc(drivers[kind].disks(snapshot), func(d disk) bool { return d.volid == volid }) {
			return true
		}
	}
	return false
}

// withPending returns the config as if all pending changes were applied.
func (f *guestFile) withPending() params {
	config := f.config.clone()
	maps.Copy(config, f.pending)
	for key := range f.deletes {
		delete(config, key)
	}
	return config
}

// configReply answers GET config, minding the parameters current and snapshot.
func (g *guest) configReply(p params, options schema) (object, error) {
	section := g.config
	switch {
	case p["snapshot"] != "" && p.flag("current"):
		return nil, badParams(map[string]string{
			"snapshot": "cannot use 'snapshot' parameter with 'current'", "current": "cannot use 'snapshot' parameter with 'current'",
		})
	case p["snapshot"] != "":
		if section = g.snapshots[p["snapshot"]]; section == nil {
			return nil, fail("snapshot '%s' does not exist", p["snapshot"])
		}
	case !p.flag("current"):
		section = g.withPending()
	}
	reply := object{"digest": g.digest}
	for key, value := range section {
		reply[key] = options.typed(key, value)
	}
	return reply, nil
}

// pendingReply answers GET pending.
func (g *guest) pendingReply(options schema) []object {
	keys := slices.Concat(g.config.keys(), g.pending.keys(), slices.Collect(maps.Keys(g.deletes)))
	slices.SortFunc(keys, strings.Compare)
	rows := []object{{"key": "digest", "value": g.digest}}
	for _, key := range slices.Compact(keys) {
		row := object{"key": key}
		if value, ok := g.config[key]; ok {
			row["value"] = options.typed(key, value)
		}
		if value, ok := g.pending[key]; ok {
			row["pending"] = options.typed(key, value)
		}
		if force, ok := g.deletes[key]; ok {
			row["delete"] = 1 + bit(force)
		}
		rows = append(rows, row)
	}
	return rows
}

func (g *guest) checkLockUnless(skip bool) error {
	if skip {
		return nil
	}
	return g.checkLock()
}
