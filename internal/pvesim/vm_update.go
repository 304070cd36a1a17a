package pvesim

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

func init() {
	update := vmOptions.with(schema{"delete": text(), "revert": text(), "digest": digestField, "force": boolean().requires("delete"), "skiplock": boolean()})
	configure := onGuest("VM.Config.Disk", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Memory",
		"VM.Config.Network", "VM.Config.HWType", "VM.Config.Options", "VM.Config.Cloudinit")
	handle("PUT "+vmPath+"/config", update, configure, (*Cluster).putVMConfig)
	handle("POST "+vmPath+"/config", update.with(schema{"background_delay": integer().between(1, 30), "import-working-storage": storageField}),
		configure, (*Cluster).postVMConfig)
	handle("PUT "+vmPath+"/unlink", schema{"idlist": text().required(), "force": boolean()}, onGuest("VM.Config.Disk"), (*Cluster).unlinkVMDisks)
}

// vmUpdate is one request to change a VM's config. It is not atomic: each key
// goes to the pending section in a write of its own, and then pending is applied.
type vmUpdate struct {
	vmRights
	request          params
	settings         params
	deletes, reverts []string

	guest *guest
	// bootOrder follows the request as it adds and removes devices.
	bootOrder []string
	modified  map[string]bool
}

func (c *Cluster) putVMConfig(r *request) (any, error) {
	if err := r.onlyRoot("skiplock"); err != nil {
		return nil, err
	}
	return nil, r.updateVM(r.vmid, r.params)
}

func (c *Cluster) unlinkVMDisks(r *request) (any, error) {
	return nil, r.updateVM(r.vmid, params{"delete": r.params["idlist"], "force": r.params["force"]})
}

func (w *worker) updateVM(vmid int, request params) error {
	u, err := w.prepareVMUpdate(vmid, request)
	if err != nil {
		return err
	}
	return u.run(w)
}

func (c *Cluster) postVMConfig(r *request) (any, error) {
	u, err := r.prepareVMUpdate(r.vmid, r.params)
	if err = cmp.Or(r.onlyRoot("skiplock"), err); err != nil {
		return nil, err
	}
	if c.options.Release == Release8 {
		// Release 8 locks before it forks, so a busy lock fails the request and not the task.
		if err := r.withGuest(kindVM, r.vmid, u.check); err != nil {
			return nil, err
		}
	}
	upid := r.forkFor("qmconfig", r.vmid, u.run)
	if delay := r.params.integer("background_delay"); delay > 0 {
		reply, err := r.await(upid, time.Duration(delay)*time.Second)
		if err != nil {
			return nil, fail("failed to update VM %d: %w", r.vmid, err)
		}
		return reply, nil
	}
	return upid, nil
}

// prepareVMUpdate makes the checks that come before the lock.
func (w *worker) prepareVMUpdate(vmid int, request params) (*vmUpdate, error) {
	u := &vmUpdate{
		vmRights: vmRights{worker: w, vmid: vmid}, request: request, settings: vmSettings(request),
		deletes: splitList(request["delete"]), reverts: splitList(request["revert"]), modified: map[string]bool{},
	}
	if i := slices.Index(u.deletes, "cdrom"); i >= 0 {
		u.deletes[i] = "ide2"
	}
	if err := cmp.Or(checkSSHKeys(u.settings["sshkeys"]), u.checkLists()); err != nil {
		return nil, err
	}
	if err := w.tidySettings(u.settings); err != nil {
		return nil, err
	}
	if script := u.settings["hookscript"]; script != "" {
		if err := w.checkHookScript(script); err != nil {
			return nil, badParam("hookscript", "%v\n", err)
		}
	}
	g, err := w.guest(kindVM, vmid)
	if err := cmp.Or(u.checkKeys(u.deletes), u.checkKeys(u.settings.keys()),
		u.checkStorages(u.settings, request["import-working-storage"]), u.checkBridges(u.settings), err); err != nil {
		return nil, err
	}
	for _, d := range drives(u.settings) {
		id, _, _ := strings.Cut(d.volid(), ":")
		if s := w.cluster.storages[id]; s != nil && !s.Shared && !d.isCDROM() && !d.isCloudInit() && isDriveSlot(d.key) && d.params["replicate"] != "0" {
			if w.cluster.checkReplicable(g, s) != nil {
				return nil, fail("cannot add non-replicatable volume to a replicated VM")
			}
		}
	}
	return u, u.check(g)
}

func (u *vmUpdate) checkLists() error {
	if len(u.settings)+len(u.deletes)+len(u.reverts) == 0 {
		return fail("no options specified")
	}
	for _, list := range []struct {
		name string
		keys []string
	}{{"revert", u.reverts}, {"delete", u.deletes}} {
		for _, key := range list.keys {
			if _, known := vmStoredOptions[key]; !known {
				return badParam(list.name, "unknown option '%s'", key)
			}
			if u.settings.has(key) {
				return badParam("delete", "you can't use '-%[1]s' and -%[2]s %[1]s' at the same time", key, list.name)
			}
			if list.name == "delete" && slices.Contains(u.reverts, key) {
				return badParam("revert", "you can't use '-delete %[1]s' and -revert %[1]s' at the same time", key)
			}
		}
	}
	return nil
}

func checkVMDigest(g *guest, digest string) error {
	if g.checkDigest(digest) != nil {
		return fail("checksum mismatch (file change by other user?)")
	}
	return nil
}

func (u *vmUpdate) check(g *guest) error {
	if err := cmp.Or(checkVMDigest(g, u.request["digest"]), g.checkLockUnless(u.request.flag("skiplock"))); err != nil {
		return err
	}
	if u.settings.has("memory") || u.settings.has("balloon") {
		next := g.withPending()
		if u.settings.integerOr("balloon", next.integer("balloon")) > vmMemory(cmp.Or(u.settings["memory"], next["memory"])) {
			return fail("balloon value too large (must be smaller than assigned memory)")
		}
	}
	return nil
}

func (u *vmUpdate) run(w *worker) error {
	u.worker = w
	return w.withGuest(kindVM, u.vmid, func(g *guest) error {
		if err := u.check(g); err != nil {
			return err
		}
		u.guest, u.bootOrder = g, bootOrder(g.config)
		u.logRequest()
		for _, key := range u.reverts {
			if g.config.has(key) {
				u.settings[key] = g.config[key]
			} else if g.pending.has(key) {
				u.deletes = append(u.deletes, key)
			}
		}
		for _, key := range u.deletes {
			if err := u.write(key, u.remove); err != nil {
				return err
			}
		}
		keys := u.settings.keys()
		u.cluster.random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		for _, key := range keys {
			if err := u.write(key, u.set); err != nil {
				return err
			}
		}
		if err := w.work(); err != nil {
			return err
		}
		return u.apply()
	})
}

func (u *vmUpdate) logRequest() {
	var line strings.Builder
	for _, key := range u.request.keys() {
		if key == "cipassword" {
			line.WriteString(" -cipassword <hidden>")
		} else if key != "node" && key != "vmid" && key != "digest" {
			line.WriteString(" -" + key + " " + u.request[key])
		}
	}
	u.logf("update VM %d:%s", u.vmid, line.String())
}

func (u *vmUpdate) write(key string, change func(*guestFile, string) error) error {
	f := u.guest.edit()
	u.modified[key] = true
	if err := change(f, key); err != nil {
		return err
	}
	return u.cluster.saveVM(u.guest, f)
}

func (u *vmUpdate) setBootOrder(f *guestFile, order []string) {
	u.bootOrder, u.modified["boot"] = order, true
	f.pending["boot"] = printBootOrder(order)
}

func (u *vmUpdate) remove(f *guestFile, key string) error {
	wasPending := f.pending.has(key)
	// The current value wins, so a volume that was pending over it is orphaned.
	value := cmp.Or(f.config[key], f.pending.take(key))
	if value == "" {
		u.logf("cannot delete '%s' - not set in current configuration!", key)
		return nil
	}
	if slices.Contains(u.bootOrder, key) {
		u.setBootOrder(f, slices.DeleteFunc(u.bootOrder, func(device string) bool { return device == key }))
	}
	d := readDrive(key, value)
	switch {
	case isUnusedSlot(key):
		if err := cmp.Or(f.checkProtection("can't remove unused disk '%s'", value), u.require("VM.Config.Disk")); err != nil {
			return err
		}
		delete(f.config, key)
		return u.deallocate(u.guest, f, d)
	case key == "tags":
		delete(f.config, key)
	case isDriveSlot(key):
		if err := cmp.Or(f.checkProtection("can't remove drive '%s'", key), u.checkDrive(d)); err != nil {
			return err
		}
		f.deletes[key] = u.request.flag("force")
		if wasPending {
			return u.detach(u.guest, f, d)
		}
	default:
		f.deletes[key] = u.request.flag("force")
	}
	return u.checkValue("delete", key, value)
}

func (u *vmUpdate) set(f *guestFile, key string) error {
	value := u.settings[key]
	if f.pending.has(key) && f.pending[key] == value {
		return nil
	}
	if f.config.has(key) {
		if err := u.checkValue("modify", key, f.config[key]); err != nil {
			return err
		}
	}
	if err := u.checkValue("modify", key, value); err != nil {
		return err
	}
	delete(f.deletes, key)
	switch {
	case isDriveSlot(key):
		return u.setDrive(f, readDrive(key, value))
	case key == "boot":
		return u.setBoot(f, value)
	case key == "cipassword":
		// It skips pending.
		hash, err := u.cluster.hashPassword(value)
		f.config[key] = hash
		return err
	case key == "ostype" && !u.settings.has("machine") && !f.pending.has("machine") && !u.modified["machine"]:
		if machine := pinnedMachine(f.config["machine"], value); machine != "" {
			f.pending["machine"] = machine
		}
	}
	f.pending[key] = value
	return nil
}

func (u *vmUpdate) setDrive(f *guestFile, d drive) error {
	if f.config.has(d.key) {
		old := readDrive(d.key, f.config[d.key])
		if err := u.checkDrive(old); err != nil {
			return err
		}
		if from, to := cmp.Or(old.params["version"], "v1.2"), cmp.Or(d.params["version"], "v1.2"); from != to && old.volid() == d.volid() {
			return fail("cannot change TPM state version after creation")
		}
	}
	if err := u.checkDrive(d); err != nil {
		return err
	}
	if f.pending.has(d.key) {
		if err := u.detach(u.guest, f, readDrive(d.key, f.pending[d.key])); err != nil {
			return err
		}
	}
	created := params{d.key: d.String()}
	if _, err := u.createDisks(u.vmid, f, created); err != nil {
		return err
	}
	f.pending[d.key] = created[d.key]
	if d.isMedium() && len(u.bootOrder) > 0 && !slices.Contains(u.bootOrder, d.key) {
		u.setBootOrder(f, append(u.bootOrder, d.key))
	}
	return nil
}

func (u *vmUpdate) setBoot(f *guestFile, value string) error {
	f.pending["boot"] = value
	order := bootOrder(f.pending)
	for _, device := range order {
		if !f.config.has(device) && !f.pending.has(device) && !u.settings.has(device) || slices.Contains(u.deletes, device) {
			return fail("invalid bootorder: device '%s' does not exist'", device)
		}
	}
	if len(order) > 0 {
		f.pending["boot"] = printBootOrder(order)
		if f.config.has("bootdisk") {
			f.deletes["bootdisk"] = false
		}
	}
	return nil
}

func (u *vmUpdate) apply() error {
	f := u.guest.edit()
	f.dropSettled()
	var problems map[string]string
	if u.guest.isRunning() {
		problems = u.hotplugPending(u.guest, f, u.modified)
	} else {
		problems = u.applyPending(u.guest, f)
	}
	if err := u.cluster.saveVM(u.guest, f); err != nil || len(problems) == 0 {
		return err
	}
	return badParams(problems)
}
