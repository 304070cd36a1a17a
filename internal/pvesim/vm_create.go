package pvesim

import (
	"cmp"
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
			c.addHAResource(g, r.params.flag("start"))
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
