package pvesim

import "slices"

func init() {
	handle("DELETE "+vmPath, schema{"purge": boolean(), "destroy-unreferenced-disks": boolean(), "skiplock": boolean()},
		onGuest("VM.Allocate"), (*Cluster).destroyVM)
}

func (c *Cluster) destroyVM(r *request) (any, error) {
	purge := r.params.flag("purge")
	check := func(g *guest) error {
		err := g.checkProtection("can't remove VM %d", g.id)
		if err == nil && !purge {
			err = c.checkRemovable(g)
		}
		if err == nil && g.isRunning() {
			err = fail("VM %d is running - destroy failed", g.id)
		}
		return err
	}
	if err := r.onlyRoot("skiplock"); err != nil {
		return nil, err
	}
	return r.checkThenFork(kindVM, "qmdestroy", check, func(w *worker, g *guest) error {
		if err := g.checkLockUnless(r.params.flag("skiplock")); err != nil {
			return err
		}
		if err := w.work(); err != nil {
			return err
		}
		if err := w.freeVMVolumes(g, r.params.flag("destroy-unreferenced-disks")); err != nil {
			return err
		}
		if err := c.setLock(g, "destroyed"); err != nil {
			return err
		}
		if purge {
			w.logf("purging VM %d from related configurations..", g.id)
		}
		c.forgetGuest(g, purge)
		c.removeGuest(g)
		return nil
	})
}

// freeVMVolumes frees what the VM owns and lists, whoever else uses it.
func (w *worker) freeVMVolumes(g *guest, unreferenced bool) error {
	c := w.cluster
	var owned []*volume
	for _, d := range slices.Concat(drives(g.config), drives(g.pending)) {
		v := c.ownedVolume(g, d.volid())
		if v == nil || d.isMedium() || slices.ContainsFunc(owned, func(other *volume) bool { return other.id() == v.id() }) {
			continue
		}
		if v.hasClones() {
			return fail("base volume '%s' is still in use by linked cloned", v.id())
		}
		owned = append(owned, v)
	}
	free := func(volumes []*volume) {
		for _, v := range volumes {
			if err := w.free(v); err != nil {
				w.warnf("Could not remove disk '%s', check manually: %v", v.id(), err)
			}
		}
	}
	free(owned)
	for _, s := range c.sortedStorages() {
		if unreferenced && s.holds("images") && s.isEnabled(g.node) {
			free(c.guestVolumes(g.node, s, g.id))
		}
	}
	return nil
}
