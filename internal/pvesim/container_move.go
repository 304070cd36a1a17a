package pvesim

import (
	"cmp"
	"fmt"
	"strings"
)

func init() {
	key := mountKeyField("mp", "unused")
	handle("PUT "+containerRoute+"/resize", schema{
		"disk": mountKeyField("mp").required(), "size": matching(`\+?\d+(?:\.\d+)?[KMGT]?`).required(), "digest": digestField,
	}, onGuest("VM.Config.Disk"), (*Cluster).resizeMount)
	handle("POST "+containerRoute+"/move_volume", schema{
		"volume": key.required(), "digest": digestField, "storage": storageField, "delete": boolean(), "bwlimit": number().atLeast(0),
		"target-vmid": vmidField, "target-volume": key, "target-digest": digestField,
	}, onGuest("VM.Config.Disk"), (*Cluster).moveMount)
}

func (c *Cluster) resizeMount(r *request) (any, error) {
	g, err := r.guest(kindContainer, r.vmid)
	if err != nil {
		return nil, err
	}
	if _, _, err := c.planMountResize(r, g); err != nil {
		return nil, err
	}
	return r.forkFor("resize", r.vmid, func(w *worker) error {
		return w.withGuest(kindContainer, r.vmid, func(g *guest) error {
			if err := w.work(); err != nil {
				return err
			}
			v, size, err := c.planMountResize(r, g)
			if err != nil {
				return err
			}
			if err := v.grow(size); err != nil {
				return err
			}
			edit, key := w.editContainer(g), r.params["disk"]
			edit.config[key] = readMount(key, g.config[key]).on(v, size).String()
			if w.task.fate.FileSystemFails {
				w.logf("Failed to update the container's filesystem: command 'resize2fs %s' failed: exit code 1", v.path())
			}
			return edit.save()
		})
	}), nil
}

func (c *Cluster) planMountResize(r *request, g *guest) (*volume, int64, error) {
	m, err := mountAt(g.config, r.params["disk"])
	// Proxmox checks the parameter "disk" as if it were an option.
	if err = cmp.Or(g.checkLock(), c.require(r.who, g.aclPath(), "VM.Config.Options"), g.checkDigest(r.params["digest"]), err); err != nil {
		return nil, 0, err
	}
	v, err := c.volume(g.node, m.volid())
	if err != nil {
		return nil, 0, err
	}
	if v.owner != g.id {
		return nil, 0, fail("can't resize mount point owned by another container (%d) at /usr/share/perl5/PVE/API2/LXC.pm line 2386.", v.owner)
	}
	if err := c.require(r.who, v.storage.aclPath(), "Datastore.AllocateSpace"); err != nil {
		return nil, 0, err
	}
	amount, relative := strings.CutPrefix(r.params["size"], "+")
	size, _ := parseSize(amount) // the schema has checked it
	if relative {
		size += v.size()
	}
	switch {
	case !v.exists():
		return nil, 0, fail("volume '%s' does not exist", v.id())
	case size < v.size():
		return nil, 0, fail("unable to shrink disk size")
	case size == v.size():
		return nil, 0, fail("disk is already at specified size")
	}
	return v, size, nil
}

func (c *Cluster) moveMount(r *request) (any, error) {
	switch toStorage, toGuest := r.params.has("storage"), r.params.has("target-vmid"); {
	case toStorage && toGuest:
		return nil, fail("either set storage or target-vmid, but not both")
	case toStorage:
		return c.moveMountToStorage(r)
	case toGuest:
		return c.reassignMount(r)
	}
	const neither = "both 'storage' and 'target-vmid' missing, either needs to be set"
	return nil, badParams(map[string]string{"storage": neither, "target-vmid": neither})
}

func (c *Cluster) moveMountToStorage(r *request) (any, error) {
	if err := c.require(r.who, "/storage/"+r.params["storage"], "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	var upid string
	err := r.withGuest(kindContainer, r.vmid, func(g *guest) error {
		key, freeOld := r.params["volume"], r.params.flag("delete")
		m, err := mountAt(g.config, key)
		switch {
		case g.isRunning():
			err = fail("cannot move volumes of a running container")
		case family(key) == "unused":
			err = fail("cannot move volume '%s', only configured volumes can be moved to another storage", key)
		case err == nil && freeOld && g.snapshotMounts(m.volid()):
			err = fail("you can't move a volume with snapshots and delete the source")
		}
		if err := cmp.Or(g.checkLock(), err, g.checkDigest(r.params["digest"])); err != nil {
			return err
		}
		if err := c.setLock(g, "disk"); err != nil {
			return err
		}
		upid = r.forkFor("move_volume", g.id, func(w *worker) error {
			return cmp.Or(w.replaceMountByCopy(g, m, r.params["storage"], freeOld), c.setLock(g, ""))
		})
		return nil
	})
	return upid, err
}

// replaceMountByCopy frees the old volume whoever owns it.
func (w *worker) replaceMountByCopy(g *guest, old mount, storageID string, freeOld bool) error {
	m, v, err := w.copyMount(old, "", storageID, g.id)
	if err != nil {
		return err
	}
	if g.config.flag("template") {
		if v, err = w.makeBase(v); err != nil {
			return err
		}
		m.parts["volume"] = v.id()
	}
	edit := w.editContainer(g)
	if edit.config[m.key] = m.String(); !freeOld {
		_, err = edit.addUnused(old.volid())
	}
	if err == nil {
		err = edit.save()
	}
	if err != nil {
		w.discard(v)
		return err
	}
	if source, err := w.cluster.volume(w.node, old.volid()); err == nil && freeOld {
		w.discard(source)
	}
	return nil
}

// mountHandover is a volume on its way to another key, of the same container or another.
type mountHandover struct {
	from, to *guest
	mount    mount
	volume   *volume
	toKey    string
}

func (c *Cluster) reassignMount(r *request) (any, error) {
	target := r.params.integer("target-vmid")
	if err := c.require(r.who, guestPath(target), "VM.Config.Disk"); err != nil {
		return nil, err
	}
	h, err := c.planMountHandover(r)
	if err != nil {
		return nil, err
	}
	if err := c.require(r.who, h.volume.storage.aclPath(), "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	return r.fork("move_volume", fmt.Sprintf("%d-%s>%d-%s", r.vmid, h.mount.key, target, h.toKey), func(w *worker) error {
		return w.withFlock(kindContainer, r.vmid, lockWait, func() error {
			return w.withFlock(kindContainer, target, lockWait, func() error {
				h, err := c.planMountHandover(r)
				if err != nil {
					return err
				}
				return w.handOverMount(h)
			})
		})
	}), nil
}

func (c *Cluster) planMountHandover(r *request) (h mountHandover, err error) {
	key, target := r.params["volume"], r.params.integer("target-vmid")
	h.toKey = cmp.Or(r.params["target-volume"], key)
	switch from, to := c.guests[r.vmid], c.guests[target]; {
	case key == "rootfs" || h.toKey == "rootfs":
		return h, fail("Cannot move to/from 'rootfs'")
	case family(key) == "unused" && family(h.toKey) != "unused":
		return h, fail("Moving an unused volume to a used one is not possible")
	case from == nil:
		return h, fail("could not find CT %d", r.vmid)
	case to == nil:
		return h, fail("could not find CT %d", target)
	case from.node != to.node:
		return h, fail("Both containers need to be on the same node (%s != %s)", from.node.name, to.node.name)
	}
	if h.from, err = r.guest(kindContainer, r.vmid); err != nil {
		return h, err
	}
	if h.to, err = r.guest(kindContainer, target); err != nil {
		return h, err
	}
	h.mount = readMount(key, h.from.config[key])
	if err := h.checkConfigs(r.params["digest"], r.params["target-digest"]); err != nil {
		return h, err
	}
	h.volume, err = c.volume(r.node, h.mount.volid())
	switch {
	case !h.mount.isVolume() || err == nil && strings.HasSuffix(h.volume.fileName, ".subvol"):
		return h, fail("Storage does not support moving of this disk to another container")
	case err != nil:
		return h, err
	case h.from.isRunning() && family(key) != "unused":
		return h, fail("Cannot move in-use volume while the source CT is running - detach or shutdown first")
	case !c.mayTakeOver(h.to, h.volume.storage):
		return h, fail("Cannot move volume on storage '%s' to a replicated container - missing replication support", h.volume.storage.ID)
	}
	return h, nil
}

func (h mountHandover) checkConfigs(fromDigest, toDigest string) error {
	if err := cmp.Or(h.from.checkLock(), h.to.checkLock()); err != nil {
		return err
	}
	switch fromErr, toErr := h.from.checkDigest(fromDigest), h.to.checkDigest(toDigest); {
	case h.from.config.flag("template") || h.to.config.flag("template"):
		return fail("Can't move volumes from or to template CT")
	case fromErr != nil:
		return fail("Container %d: %w", h.from.id, fromErr)
	case toErr != nil:
		return fail("Container %d: %w", h.to.id, toErr)
	case !h.from.config.has(h.mount.key):
		return fail("volume '%s' for container '%d' does not exist", h.mount.key, h.from.id)
	case h.to.config.has(h.toKey):
		return fail("Target volume key '%s' is already in use for container '%d'", h.toKey, h.to.id)
	case h.from.snapshotMounts(h.mount.volid()):
		return fail("Cannot move volume used by a snapshot to another container")
	}
	return nil
}

// handOverMount renames first, so a target that refuses leaves the volume in neither config.
func (w *worker) handOverMount(h mountHandover) error {
	w.logf("moving volume '%s' from container '%d' to '%d'", h.mount.key, h.from.id, h.to.id)
	v, err := w.reassign(h.volume, h.to.id)
	if err != nil {
		return err
	}
	source := w.editContainer(h.from)
	delete(source.config, h.mount.key)
	w.logf("removing volume '%s' from container '%d' config", h.mount.key, h.from.id)
	if err := source.save(); err != nil {
		return err
	}
	if err := w.work(); err != nil {
		return err
	}
	target := w.editContainer(h.to)
	if h.mount.parts["volume"] = v.id(); family(h.toKey) == "unused" {
		target.config[h.toKey] = v.id()
	} else if err := target.change(containerChange{set: params{h.toKey: h.mount.String()}}); err != nil {
		return err
	}
	for _, problem := range target.problems {
		w.warnf("%s", problem)
	}
	return target.save()
}
