package pvesim

import (
	"cmp"
	"slices"
)

func init() {
	handle("POST "+containerRoute+"/template", nil, onGuest("VM.Allocate"), (*Cluster).convertContainer)
	handle("POST "+containerRoute+"/clone", schema{
		"newid": vmidField.required(), "hostname": dnsNameField, "description": text(), "pool": text(), "full": boolean(),
		"snapname": configIDField.upTo(40), "storage": storageField, "target": text(), "bwlimit": number().atLeast(0),
	}, mayCloneContainer, (*Cluster).cloneContainer)
}

// convertContainer answers nothing, although it starts a task.
func (c *Cluster) convertContainer(r *request) (any, error) {
	return nil, r.withGuest(kindContainer, r.vmid, func(g *guest) error {
		switch err := g.checkLock(); {
		case err != nil:
			return err
		case len(g.snapshots) > 0:
			return fail("unable to create template, because CT contains snapshots")
		case g.config.flag("template"):
			return fail("you can't convert a template to a template")
		case g.isRunning():
			return fail("you can't convert a CT to template if the CT is running")
		}
		r.forkFor("vztemplate", g.id, func(w *worker) error {
			if err := w.work(); err != nil {
				return err
			}
			return w.editContainer(g).makeTemplate()
		})
		return nil
	})
}

func (e *containerEdit) makeTemplate() error {
	mounts := mountsOf(e.config)
	if i := slices.IndexFunc(mounts, func(m mount) bool { return !m.isVolume() }); i >= 0 {
		return fail("Template feature is not available for '%s'", mounts[i].volid())
	}
	for _, m := range mounts {
		v, err := e.cluster.existingVolume(e.node, m.volid())
		if err != nil {
			return err
		}
		if v, err = e.makeBase(v); err != nil {
			return err
		}
		m.parts["volume"] = v.id()
		e.config[m.key] = m.String()
	}
	e.config["template"] = "1"
	return e.save()
}

func mayCloneContainer(c *Cluster, r *request) error {
	if err := c.require(r.who, guestPath(r.vmid), "VM.Clone"); err != nil {
		return err
	}
	if !c.mayAllocateContainer(r.who, r.params.integer("newid"), r.params["pool"]) {
		return forbidden("")
	}
	return nil
}

// containerClone is a clone in the making. Both containers are locked meanwhile.
type containerClone struct {
	source, clone           *guest
	home                    *node
	full                    bool
	snapshot, storage, pool string
	mounts                  []mount
}

func (c *Cluster) cloneContainer(r *request) (any, error) {
	job := &containerClone{snapshot: r.params["snapname"], storage: r.params["storage"], pool: r.params["pool"], home: r.node}
	if err := job.checkDestination(r); err != nil {
		return nil, err
	}
	err := r.withGuest(kindContainer, r.vmid, func(g *guest) error {
		if job.source = g; g.checkLock() != nil {
			return g.checkLock()
		}
		return c.setLock(g, "disk")
	})
	if err != nil {
		return nil, err
	}
	if job.clone, err = c.addGuest(r.node, kindContainer, r.params.integer("newid"), params{"lock": "create"}); err != nil {
		return nil, cmp.Or(err, c.setLock(job.source, ""))
	}
	if job.full = r.params.flag("full"); !r.params.has("full") {
		job.full = !job.source.config.flag("template")
	}
	if err := job.copyOptions(r); err != nil {
		c.removeGuest(job.clone)
		return nil, cmp.Or(err, c.setLock(job.source, ""))
	}
	return r.forkFor("vzclone", r.vmid, job.run), nil
}

func (job *containerClone) checkDestination(r *request) error {
	c := r.cluster
	if job.pool != "" {
		if err := c.checkPool(job.pool); err != nil {
			return err
		}
	}
	if target := r.params["target"]; target != "" && target != "localhost" {
		if job.home = c.node(target); job.home == nil {
			return fail("no such cluster node '%s'", target)
		}
	}
	if job.storage != "" {
		s, err := c.storage(job.home, job.storage)
		if err != nil {
			return err
		}
		if job.home != r.node && !s.Shared {
			return fail("can't clone to non-shared storage '%s'", s.ID)
		}
	}
	return c.checkQuorum(r.node)
}

func (job *containerClone) copyOptions(r *request) error {
	from := job.source.config
	if job.storage != "" && !job.full {
		return fail("parameter 'storage' not allowed for linked clones")
	}
	if job.snapshot != "" {
		if from = job.source.snapshots[job.snapshot]; from == nil {
			return fail("snapshot '%s' does not exist", job.snapshot)
		}
	}
	edit := r.editContainer(job.clone)
	edit.rawLXC = job.source.rawLXC
	for _, key := range from.keys() {
		var err error
		switch family(key) {
		case "unused", "lock", "parent", "snaptime", "snapstate", "template":
		case "rootfs", "mp":
			err = job.addMount(r.worker, readMount(key, from[key]))
		case "net":
			nic := r.cluster.completeNIC(from[key])
			nic["hwaddr"] = r.cluster.newMAC()
			edit.config[key], err = containerNICParts.print(nic), r.checkNICAccess(from[key])
		default:
			edit.config[key] = from[key]
		}
		if err != nil {
			return err
		}
	}
	for _, key := range []string{"hostname", "description"} {
		if r.params[key] != "" {
			edit.config[key] = r.params[key]
		}
	}
	return edit.save()
}

func (job *containerClone) addMount(w *worker, m mount) error {
	if !m.isVolume() {
		return fail("unable to clone mountpoint '%s' (type %s)", m.key, m.kind())
	}
	c := w.cluster
	v, err := c.volume(w.node, m.volid())
	if err != nil {
		return err
	}
	target := c.storages[cmp.Or(job.storage, v.storage.ID)]
	switch err := c.require(w.who, target.aclPath(), "Datastore.AllocateSpace"); {
	case err != nil:
		return err
	case job.full && job.source.isRunning() && job.snapshot == "":
		return fail("Full clone of a running container is only possible from a snapshot")
	// A storage of files links a clone as qcow2, which no container can mount.
	case !job.full && (!v.can(featureLinkedClone) || slices.Contains(v.storage.kind.formats(), "qcow2")):
		return fail("Linked clone feature for '%s' is not available", m.volid())
	case job.home != w.node && !target.Shared:
		return fail("can't clone CT to node '%s' (CT uses local storage)", job.home.name)
	}
	job.mounts = append(job.mounts, m)
	return nil
}

func (job *containerClone) run(w *worker) error {
	c := w.cluster
	made, err := job.copyMounts(w)
	if err = cmp.Or(err, c.setLock(job.source, "")); err != nil {
		w.discard(made...)
		c.removeGuest(job.clone)
		return fail("clone failed: %w", err)
	}
	c.cloneFirewall(job.source.id, job.clone.id)
	if job.pool != "" {
		c.joinPool(job.clone.id, job.pool)
	}
	if job.home != w.node {
		c.relocate(job.clone, job.home)
	}
	return c.setLock(job.clone, "")
}

// copyMounts goes in no fixed order, so the clone's disk numbers need not match the source's.
func (job *containerClone) copyMounts(w *worker) (made []*volume, err error) {
	for _, i := range w.cluster.random.Perm(len(job.mounts)) {
		m, v, err := job.copyMount(w, job.mounts[i])
		if err != nil {
			return made, err
		}
		made = append(made, v)
		edit := w.editContainer(job.clone)
		edit.config[m.key] = m.String()
		if err := edit.save(); err != nil {
			return made, err
		}
	}
	return made, nil
}

func (job *containerClone) copyMount(w *worker, m mount) (mount, *volume, error) {
	if job.full {
		return w.copyMount(m, job.snapshot, job.storage, job.clone.id)
	}
	base, err := w.mountable(m, m.parts["mp"])
	if err != nil {
		return m, nil, err
	}
	v, err := w.linkClone(base, job.clone.id, base.format)
	if err != nil {
		return m, nil, err
	}
	v.state().copyContents(base.state())
	m.parts["volume"] = v.id()
	return m, v, nil
}
