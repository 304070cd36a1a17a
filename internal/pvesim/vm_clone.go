package pvesim

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

const cloneLockWait = time.Second

func init() {
	handle("POST "+vmPath+"/clone", schema{
		"newid": vmidField.required(), "name": dnsNameField, "description": text(), "pool": text(), "snapname": configIDField.upTo(40),
		"storage": storageField, "format": oneOf("raw qcow2 vmdk"), "full": boolean(), "target": text(), "bwlimit": integer().atLeast(0),
	}, func(c *Cluster, r *request) error {
		return cmp.Or(onGuest("VM.Clone")(c, r), vmRights{r.worker, r.params.integer("newid"), r.params["pool"]}.require("VM.Allocate"))
	}, (*Cluster).cloneVM)
}

type vmClone struct {
	request *request
	newID   int
	full    bool
	source  *guest
	// section is the config or the snapshot to copy.
	section params
	node    *node
	// storage is nil if each copy stays beside its source.
	storage *storage
}

func (c *Cluster) cloneVM(r *request) (any, error) {
	clone := &vmClone{request: r, newID: r.params.integer("newid")}
	if err := clone.check(c); err != nil {
		return nil, err
	}
	return r.forkFor("qmclone", r.vmid, func(w *worker) error {
		run := func() error {
			return w.withFlock(kindVM, clone.newID, cloneLockWait, func() error { return clone.run(w) })
		}
		if clone.source.isRunning() {
			return w.withFlock(kindVM, r.vmid, cloneLockWait, run)
		}
		// Clones of a stopped VM share its lock, so they only wait for it to be free.
		if err := w.withFlock(kindVM, r.vmid, cloneLockWait, func() error { return nil }); err != nil {
			return err
		}
		return run()
	}), nil
}

func (v *vmClone) checkDestination(c *Cluster) (err error) {
	r, p := v.request, v.request.params
	if p.has("pool") {
		if err := c.checkPool(p["pool"]); err != nil {
			return err
		}
	}
	if v.node = c.node(cmp.Or(p["target"], r.node.name)); v.node == nil {
		return fail("no such cluster node '%s'", p["target"])
	}
	if p.has("storage") {
		if v.storage, err = c.imageStorage(r.node, p["storage"]); err != nil {
			return err
		}
		if v.node != r.node && !v.storage.Shared {
			return fail("can't clone to non-shared storage '%s'", v.storage.ID)
		}
	}
	return c.checkQuorum(r.node)
}

func (v *vmClone) check(c *Cluster) (err error) {
	r, p := v.request, v.request.params
	v.source, err = r.guest(kindVM, r.vmid)
	if err = cmp.Or(v.checkDestination(c), err); err != nil {
		return err
	}
	if v.section = v.source.config; p.has("snapname") {
		v.section = v.source.snapshots[p["snapname"]]
	}
	v.full = p.flag("full") || !p.has("full") && !v.source.config.flag("template")
	switch {
	case v.source.checkLock() != nil:
		return v.source.checkLock()
	case v.section == nil:
		return fail("snapshot '%s' does not exist", p["snapname"])
	case !v.full && p.has("storage"):
		return fail("parameter 'storage' not allowed for linked clones")
	case !v.full && p.has("format"):
		return fail("parameter 'format' not allowed for linked clones")
	case c.guests[v.newID] != nil:
		return fail("unable to create VM %d: config file already exists", v.newID)
	}
	for _, d := range v.disks() {
		if err := v.checkDisk(c, d); err != nil {
			return err
		}
	}
	return vmRights{worker: r.worker, vmid: r.vmid}.checkBridges(v.section)
}

func (v *vmClone) disks() []drive {
	return slices.DeleteFunc(drives(v.section), func(d drive) bool { return isUnusedSlot(d.key) || d.isMedium() })
}

func (v *vmClone) copies(d drive) bool { return v.full || d.isCloudInit() || d.key == "tpmstate0" }

func (v *vmClone) checkDisk(c *Cluster, d drive) error {
	source, err := c.volume(v.source.node, d.volid())
	switch {
	case err != nil:
		return err
	case v.node != v.source.node && !source.storage.Shared:
		return fail("can't clone VM to node '%s' (VM uses local storage)", v.node.name)
	case !v.copies(d) && !source.can(featureLinkedClone) && (source.storage.Type != "lvmthin" || !v.request.params.has("snapname")):
		return fail("Linked clone feature is not supported for '%s' (%s)", d.volid(), d.key)
	}
	return c.require(v.request.who, cmp.Or(v.storage, source.storage).aclPath(), "Datastore.AllocateSpace")
}

func (v *vmClone) run(w *worker) error {
	c := w.cluster
	if err := v.check(c); err != nil {
		return err
	}
	w.logf("creating a clone of VM %d with ID %d", v.source.id, v.newID)
	g, err := c.addGuest(w.node, kindVM, v.newID, params{"lock": "clone", "description": "qmclone temporary file"})
	if err != nil {
		return err
	}
	if made, err := v.fill(w, g); err != nil {
		w.discard(made...)
		c.removeGuest(g)
		return fail("clone failed: %w", err)
	}
	c.cloneFirewall(v.source.id, g.id)
	if v.node != g.node {
		c.relocate(g, v.node)
	}
	if pool := v.request.params["pool"]; pool != "" {
		c.joinPool(g.id, pool)
	}
	return nil
}

// fill copies the disks, and writes the config after each.
func (v *vmClone) fill(w *worker, g *guest) (made []*volume, err error) {
	f := newGuestFile(v.options(w.cluster))
	for _, d := range v.disks() {
		volume, err := v.copyDisk(w, d)
		if err != nil {
			return made, err
		}
		made = append(made, volume)
		f.config[d.key] = d.String()
		if err := w.cluster.saveVM(g, f); err != nil {
			return made, err
		}
	}
	if err := w.work(); err != nil {
		return made, err
	}
	delete(f.config, "lock")
	return made, w.cluster.saveVM(g, f)
}

func (v *vmClone) copyDisk(w *worker, d drive) (*volume, error) {
	source, err := w.cluster.volume(w.node, d.volid())
	if err != nil {
		return nil, err
	}
	var copied *volume
	if v.copies(d) {
		copied, err = w.cloneDisk(d, source, cmp.Or(v.storage, source.storage), v.newID, v.request.params["format"])
	} else {
		w.logf("create linked clone of drive %s (%s)", d.key, source.id())
		copied, err = w.linkClone(source, v.newID, "qcow2")
	}
	if err != nil {
		return nil, err
	}
	d.use(copied)
	for _, snapshot := range source.state().snapshots {
		if snapshot.name == v.request.params["snapname"] {
			copied.state().size = snapshot.size
			d.use(copied)
			return copied, replaceFile(copied.file(), snapshot.file)
		}
	}
	return copied, nil
}

// options is the clone's config without its disks.
func (v *vmClone) options(c *Cluster) params {
	config, p := v.section.clone(), v.request.params
	for _, d := range drives(config) {
		if !d.isMedium() {
			delete(config, d.key)
		}
	}
	for _, key := range []string{"parent", "snaptime", "vmstate", "snapstate", "template"} {
		delete(config, key)
	}
	for _, key := range keysOf(config, "net") {
		nic := nicFormat.read(config[key])
		delete(nic, "macaddr")
		config[key] = c.printNIC(nic)
	}
	smbios := smbiosFormat.read(config["smbios1"])
	smbios["uuid"] = c.newUUID()
	config["smbios1"] = smbiosFormat.print(smbios)
	if config.flag("vmgenid") {
		config["vmgenid"] = c.newUUID()
	}
	config["name"] = cmp.Or(p["name"], "Copy-of-VM-"+cmp.Or(config["name"], strconv.Itoa(v.source.id)))
	config["description"] = cmp.Or(p["description"], config["description"])
	config["lock"] = "clone"
	return config
}
