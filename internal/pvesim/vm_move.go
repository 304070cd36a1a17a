package pvesim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

func init() {
	slot := func(slots schema) field { return field{kind: kindText, enum: slices.Sorted(maps.Keys(slots))} }
	anySlot := slot(driveSlots.with(unusedSlots))
	handle("PUT "+vmPath+"/resize", schema{
		"disk": slot(driveSlots).required(), "size": matching(`\+?\d+(?:\.\d+)?[KMGT]?`).required(), "digest": digestField, "skiplock": boolean(),
	}, onGuest("VM.Config.Disk"), (*Cluster).resizeVMDisk)
	handle("POST "+vmPath+"/move_disk", schema{
		"disk": anySlot.required(), "storage": storageField, "format": oneOf("raw qcow2 vmdk"), "delete": boolean(), "digest": digestField,
		"bwlimit": integer().atLeast(0), "target-vmid": vmidField, "target-disk": anySlot, "target-digest": digestField,
	}, onGuest("VM.Config.Disk"), (*Cluster).moveVMDisk)
}

// resizeVMDisk acts on the current drive and ignores a pending one.
func (c *Cluster) resizeVMDisk(r *request) (any, error) {
	if err := r.onlyRoot("skiplock"); err != nil {
		return nil, err
	}
	resize := func(w *worker, g *guest) error {
		if err := cmp.Or(checkVMDigest(g, r.params["digest"]), g.checkLockUnless(r.params.flag("skiplock"))); err != nil {
			return err
		}
		d, v, err := c.diskOf(g, r.params["disk"], "resize")
		if err != nil {
			return err
		}
		if err := c.require(w.who, v.storage.aclPath(), "Datastore.AllocateSpace"); err != nil {
			return err
		}
		amount, relative := strings.CutPrefix(r.params["size"], "+")
		size, _ := parseSize(amount)
		if relative {
			size += v.size()
		}
		switch {
		case !v.exists():
			return fail("volume '%s' does not exist", v.id())
		case size < v.size():
			return fail("shrinking disks is not supported")
		case size == v.size():
			return nil
		case v.format == "vmdk":
			return fail("can't resize this image format")
		case v.isBase() && v.storage.isFileBased(): // the file is immutable
			return fail("command '/usr/bin/qemu-img resize '--preallocation=off' -f %s %s %d' failed: exit code 1", v.format, v.path(), size)
		}
		if err := w.work(); err != nil {
			return err
		}
		if err := v.grow(size); err != nil {
			return err
		}
		if m := g.machine(); m != nil {
			if err := m.Resize(d.key, v.size()); err != nil {
				return err
			}
		}
		f := g.edit()
		d.params["size"] = formatSize(size)
		f.config[d.key] = d.String()
		return c.saveVM(g, f)
	}
	return r.forkFor("resize", r.vmid, func(w *worker) error {
		return w.withGuest(kindVM, r.vmid, func(g *guest) error { return resize(w, g) })
	}), nil
}

// diskOf returns a current drive that is no CD drive. The verb is for the refusal.
func (c *Cluster) diskOf(g *guest, key, verb string) (drive, *volume, error) {
	d := readDrive(key, g.config[key])
	switch {
	case !g.config.has(key):
		return d, nil, fail("disk '%s' does not exist", key)
	case d.isMedium() || d.isCDROM() && verb == "resize":
		return d, nil, fail("you can't %s a cdrom", verb)
	}
	v, err := c.volume(g.node, d.volid())
	return d, v, err
}

func (c *Cluster) moveVMDisk(r *request) (any, error) {
	both := func(text string) error { return badParams(map[string]string{"storage": text, "target-vmid": text}) }
	switch toVM, toStorage := r.params.has("target-vmid"), r.params.has("storage"); {
	case toVM && toStorage:
		return nil, both("either set 'storage' or 'target-vmid', but not both")
	case toVM:
		return c.reassignVMDisk(r)
	case toStorage:
		return c.copyVMDisk(r)
	}
	return nil, both("both 'storage' and 'target-vmid' missing, either needs to be set")
}

// copyVMDisk does not ask who owns the source, even to delete it.
func (c *Cluster) copyVMDisk(r *request) (any, error) {
	if err := c.require(r.who, "/storage/"+r.params["storage"], "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	var (
		d      drive
		source *volume
		target *storage
	)
	check := func(g *guest) (err error) {
		d, source, err = c.diskOf(g, r.params["disk"], "move")
		if err = cmp.Or(g.checkLock(), g.checkDigest(r.params["digest"]), err); err != nil {
			return err
		}
		if source.storage.ID == r.params["storage"] && cmp.Or(r.params["format"], source.format) == source.format {
			return fail("you can't move to the same storage with same format")
		}
		if target, err = c.imageStorage(g.node, r.params["storage"]); err == nil && r.params.flag("delete") && g.uses(kindVM, d.volid(), d.key) {
			return fail("you can't move a disk with snapshots and delete the source")
		}
		return err
	}
	return r.checkThenFork(kindVM, "qmmove", check, func(w *worker, g *guest) error {
		defer c.holdWrites(g.id)()
		w.logf("copying volume '%s' from current storage '%s' to target storage '%s'", source.id(), source.storage.ID, target.ID)
		v, err := w.cloneDisk(d, source, target, g.id, r.params["format"])
		if err != nil {
			return fail("storage migration failed: %w", err)
		}
		f := g.edit()
		if f.config[d.key] = d.String(); isUnusedSlot(d.key) {
			f.config[d.key] = v.id()
		}
		if !r.params.flag("delete") {
			var key string
			key, err = f.addUnused(source.id())
			w.logf("adding source volume '%s' as '%s' to config", source.id(), key)
		}
		if err == nil {
			err = c.saveVM(g, f)
		}
		if err != nil {
			w.discard(v)
			return fail("storage migration failed: %w", err)
		}
		w.followVolumes(g)
		if r.params.flag("delete") {
			w.discard(source)
		}
		return nil
	})
}

// cloneDisk makes a full copy and points the drive at it. A cloud-init drive is made anew.
func (w *worker) cloneDisk(d drive, source *volume, target *storage, owner int, format string) (v *volume, err error) {
	if d.isCloudInit() {
		v, err = w.createCloudInit(target.ID, owner, cmp.Or(format, source.format))
	} else {
		v, err = w.copyVolume(source, target, owner, format)
	}
	if err == nil {
		d.use(v)
	}
	return v, err
}

// reassignment gives a disk to another VM by renaming it.
type reassignment struct {
	request           *request
	toVMID            int
	fromSlot, toSlot  string
	source, recipient *guest
	drive             drive
	volume            *volume
}

func (c *Cluster) reassignVMDisk(r *request) (any, error) {
	m := &reassignment{request: r, toVMID: r.params.integer("target-vmid"), fromSlot: r.params["disk"], toSlot: cmp.Or(r.params["target-disk"], r.params["disk"])}
	if err := c.require(r.who, guestPath(m.toVMID), "VM.Config.Disk"); err != nil {
		return nil, err
	}
	if m.toVMID == r.vmid {
		return nil, badParam("target-vmid", "must be different than source VMID to reassign disk")
	}
	if err := m.check(c); err != nil {
		return nil, err
	}
	if err := c.require(r.who, m.volume.storage.aclPath(), "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	return r.fork("qmmove", fmt.Sprintf("%d-%s>%d-%s", r.vmid, m.fromSlot, m.toVMID, m.toSlot), func(w *worker) error {
		return w.withFlock(kindVM, r.vmid, lockWait, func() error {
			return w.withFlock(kindVM, m.toVMID, lockWait, func() error { return m.run(w) })
		})
	}), nil
}

func (m *reassignment) findGuests(c *Cluster) (err error) {
	r := m.request
	from, to := c.guests[r.vmid], c.guests[m.toVMID]
	switch {
	case from == nil:
		return fail("could not find VM %d", r.vmid)
	case to == nil:
		return fail("could not find target VM %d", m.toVMID)
	case from.node != to.node:
		return fail("Both VMs need to be on the same node (%s != %s)", from.node.name, to.node.name)
	}
	if m.source, err = r.guest(kindVM, from.id); err != nil {
		return err
	}
	m.recipient, err = r.guest(kindVM, to.id)
	return cmp.Or(from.checkLock(), err, to.checkLock())
}

func (m *reassignment) check(c *Cluster) (err error) {
	if err := m.findGuests(c); err != nil {
		return err
	}
	from, to, p := m.source, m.recipient, m.request.params
	m.drive = readDrive(m.fromSlot, from.config[m.fromSlot])
	switch {
	case from.config.flag("template") || to.config.flag("template"):
		return fail("Can't move disks from or to template VMs")
	case from.checkDigest(p["digest"]) != nil:
		return fail("VM %d: %w", from.id, from.checkDigest(p["digest"]))
	case to.checkDigest(p["target-digest"]) != nil:
		return fail("VM %d: %w", to.id, to.checkDigest(p["target-digest"]))
	case !from.config.has(m.fromSlot):
		return fail("Disk '%s' for VM '%d' does not exist", m.fromSlot, from.id)
	case to.config.has(m.toSlot):
		return fail("Target disk key '%s' is already in use for VM '%d'", m.toSlot, to.id)
	case m.drive.isMedium():
		return fail("CD drive contents can't be moved to another VM")
	case !volidPattern.MatchString(m.drive.volid()):
		return fail("Volume '%s' not managed by PVE", m.drive.volid())
	case from.uses(kindVM, m.drive.volid(), m.fromSlot):
		return fail("Can't move disk used by a snapshot to another VM")
	case from.isRunning() && !isUnusedSlot(m.fromSlot):
		return fail("Cannot move disk to another VM while the source VM is running - detach first")
	case isDriveSlot(m.toSlot):
		if _, err := driveSlots[m.toSlot].properties.parse(m.drive.String()); err != nil {
			return fail("failed to parse source disk for target disk format - %w\n", err)
		}
	}
	switch m.volume, err = c.volume(from.node, m.drive.volid()); {
	case err != nil:
		return err
	case !m.volume.can(featureRename):
		return fail("Storage does not support moving of this disk to another VM")
	case !c.mayTakeOver(to, m.volume.storage):
		return fail("Cannot move disk to a replicated VM. Storage does not support replication!")
	}
	return nil
}

// run renames, writes the source, then writes the target. A failure in between
// leaves a volume that the target owns and no config names.
func (m *reassignment) run(w *worker) error {
	c := w.cluster
	if err := m.check(c); err != nil {
		return err
	}
	w.logf("reassign disk '%s' from VM '%d' as '%s' to VM '%d'", m.fromSlot, m.source.id, m.toSlot, m.toVMID)
	renamed, err := w.reassign(m.volume, m.toVMID)
	if err != nil {
		return err
	}
	f := m.source.edit()
	if order := bootOrder(f.config); slices.Contains(order, m.fromSlot) {
		f.config["boot"] = printBootOrder(slices.DeleteFunc(order, func(device string) bool { return device == m.fromSlot }))
	}
	delete(f.config, m.fromSlot)
	if err := c.saveVM(m.source, f); err != nil {
		return err
	}
	if err := w.work(); err != nil {
		return err
	}
	if isUnusedSlot(m.toSlot) {
		f = m.recipient.edit()
		f.config[m.toSlot] = renamed.id()
		return c.saveVM(m.recipient, f)
	}
	m.drive.params["file"] = renamed.id()
	return w.updateVM(m.toVMID, params{m.toSlot: m.drive.String(), "digest": m.request.params["target-digest"]})
}
