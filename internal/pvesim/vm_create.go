package pvesim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"
)

const (
	createLockWait = 5 * time.Second
	// autostartDelay lets the create task end before the start that it asked for.
	autostartDelay = 500 * time.Millisecond
)

var vmCreateParams = schema{
	"vmid": vmidField.required(), "pool": text(), "start": boolean(), "storage": storageField, "bwlimit": integer().atLeast(0),
	"ha-managed": boolean().since9(), "import-working-storage": storageField,
	"archive": text().upTo(255), "force": boolean().requires("archive"), "unique": boolean().requires("archive"), "live-restore": boolean(),
}

func init() {
	handle("POST /nodes/{node}/qemu", vmOptions.with(vmCreateParams), nil, (*Cluster).createVM)
	handle("DELETE "+vmPath, schema{"purge": boolean(), "destroy-unreferenced-disks": boolean(), "skiplock": boolean()},
		onGuest("VM.Allocate"), (*Cluster).destroyVM)
	handle("POST "+vmPath+"/template", schema{"disk": text()}, onGuest("VM.Allocate"), (*Cluster).makeVMTemplate)
}

// vmSettings picks the config keys out of a request.
func vmSettings(p params) params {
	settings := p.clone()
	maps.DeleteFunc(settings, func(key, _ string) bool { _, ok := vmOptions[key]; return !ok })
	resolveCDROM(settings)
	return settings
}

func (c *Cluster) createVM(r *request) (any, error) {
	settings := vmSettings(r.params)
	if err := c.checkCreateVM(r, settings); err != nil {
		return nil, err
	}
	if r.params.has("archive") {
		return c.restoreVM(r, settings)
	}
	var g *guest
	err := r.withFlock(kindVM, r.vmid, createLockWait, func() (err error) {
		g, err = c.addGuest(r.node, kindVM, r.vmid, params{"lock": "create"})
		return err
	})
	if err != nil {
		return nil, fail("unable to create VM %d - %w", r.vmid, err)
	}
	return r.forkFor("qmcreate", r.vmid, func(w *worker) error {
		if err := w.withFlock(kindVM, g.id, time.Second, func() error { return w.buildVM(g, settings) }); err != nil {
			c.removeGuest(g)
			return fail("unable to create VM %d - %w", g.id, err)
		}
		if pool := r.params["pool"]; pool != "" {
			c.joinPool(g.id, pool)
		}
		if r.params.flag("ha-managed") {
			c.haAdopt(g, r.params.flag("start"))
		} else if r.params.flag("start") {
			w.autostartVM(g.id)
		}
		return nil
	}), nil
}

func (w *worker) autostartVM(vmid int) {
	w.logf("Execute autostart")
	w.forkFor("qmstart", vmid, func(w *worker) error {
		if err := w.sleep(autostartDelay); err != nil {
			return err
		}
		return w.startVM(vmid, false)
	})
}

func (c *Cluster) checkCreateVM(r *request, settings params) error {
	rights := vmRights{r.worker, r.vmid, r.params["pool"]}
	checks := []error{checkSSHKeys(settings["sshkeys"]), c.checkQuorum(r.node)}
	if rights.pool != "" {
		checks = append(checks, c.checkPool(rights.pool))
	}
	if id := r.params["storage"]; id != "" {
		checks = append(checks, c.require(r.who, "/storage/"+id, "Datastore.AllocateSpace"))
	}
	if r.params.flag("ha-managed") {
		checks = append(checks, c.require(r.who, "/", "Sys.Console"))
	}
	if r.params.flag("start") {
		checks = append(checks, rights.require("VM.PowerMgmt"))
	}
	overwrites := r.params.flag("force") && c.guests[r.vmid] != nil && rights.require("VM.Backup") == nil
	if rights.require("VM.Allocate") != nil && !overwrites {
		checks = append(checks, forbidden(""))
	}
	checks = append(checks, rights.checkStorages(settings, r.params["import-working-storage"]), rights.checkKeys(settings.keys()))
	for _, key := range settings.keys() {
		if key != "tags" { // Proxmox checks those in the task
			checks = append(checks, rights.checkValue("set", key, settings[key]))
		}
	}
	if err := cmp.Or(checks...); err != nil {
		return err
	}
	return r.tidySettings(settings)
}

// buildVM makes the disks and then writes the whole config, which drops the lock.
func (w *worker) buildVM(g *guest, settings params) error {
	c := w.cluster
	made, err := w.createDisks(g.id, newGuestFile(params{"template": settings["template"]}), settings)
	if err != nil {
		return err
	}
	settings["meta"] = "creation-qemu=10.0.13,ctime=" + strconv.FormatInt(time.Now().Unix(), 10)
	settings["boot"] = cmp.Or(settings["boot"], printBootOrder(defaultBootOrder(settings)))
	settings["smbios1"] = cmp.Or(settings["smbios1"], "uuid="+c.newUUID())
	settings["vmgenid"] = cmp.Or(settings["vmgenid"], c.newUUID())
	if machine := pinnedMachine(settings["machine"], settings["ostype"]); machine != "" {
		settings["machine"] = machine
	}
	if err = w.work(); err == nil {
		err = c.saveVM(g, newGuestFile(settings))
	}
	if err != nil {
		w.discard(made...)
	}
	return err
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
	g, err := r.guest(kindVM, r.vmid)
	if err = cmp.Or(r.onlyRoot("skiplock"), err); err != nil {
		return nil, err
	}
	if err := check(g); err != nil {
		return nil, err
	}
	return r.forkFor("qmdestroy", r.vmid, func(w *worker) error {
		return w.withGuest(kindVM, r.vmid, func(g *guest) error {
			if err := cmp.Or(check(g), g.checkLockUnless(r.params.flag("skiplock"))); err != nil {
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
	}), nil
}

func (g *guest) checkLockUnless(skip bool) error {
	if skip {
		return nil
	}
	return g.checkLock()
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

func (c *Cluster) makeVMTemplate(r *request) (any, error) {
	only := r.params["disk"]
	check := func(g *guest) error {
		switch {
		case g.checkLock() != nil:
			return g.checkLock()
		case len(g.snapshots) > 0:
			return fail("unable to create template, because VM contains snapshots")
		case g.config.flag("template") && only == "":
			return fail("you can't convert a template to a template")
		case g.isRunning():
			return fail("you can't convert a VM to template if VM is running")
		}
		return nil
	}
	return r.checkThenFork(kindVM, "qmtemplate", check, func(w *worker, g *guest) error {
		f := g.edit()
		f.config["template"] = "1"
		if err := c.saveVM(g, f); err != nil {
			return err
		}
		for _, d := range drives(f.config) {
			v, err := c.volume(g.node, d.volid())
			if err != nil || d.isCDROM() || isUnusedSlot(d.key) || cmp.Or(only, d.key) != d.key {
				continue
			}
			if v, err = w.makeBase(v); err != nil {
				return err
			}
			d.params["file"] = v.id()
			f.config[d.key] = d.String()
			if err := c.saveVM(g, f); err != nil {
				return err
			}
		}
		return w.work()
	})
}

// checkThenFork checks the guest in the path, and again in a task that holds
// its lock file and then acts.
func (r *request) checkThenFork(kind guestKind, taskType string, check func(*guest) error, act func(*worker, *guest) error) (any, error) {
	g, err := r.guest(kind, r.vmid)
	if err == nil {
		err = check(g)
	}
	if err != nil {
		return nil, err
	}
	return r.forkFor(taskType, r.vmid, func(w *worker) error {
		return w.withGuest(kind, r.vmid, func(g *guest) error {
			if err := check(g); err != nil {
				return err
			}
			return act(w, g)
		})
	}), nil
}
