package pvesim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// snapshotAPI serves the snapshots of one kind of guest.
type snapshotAPI struct {
	kind    guestKind
	options schema
}

// handleSnapshots registers the snapshot endpoints and /feature. The options
// give the types of the config's values.
func handleSnapshots(kind guestKind, options schema) {
	api, path := snapshotAPI{kind, options.with(schema{"snaptime": integer()})}, "/nodes/{node}/"+string(kind)+"/{vmid}"
	name := configIDField.upTo(40)
	create := schema{"snapname": name.required(), "description": text()}
	if kind == kindVM {
		create["vmstate"] = boolean()
	}
	handle("GET "+path+"/snapshot", nil, onGuest("VM.Audit"), api.list)
	handle("POST "+path+"/snapshot", create, onGuest("VM.Snapshot"), api.create)
	handle("GET "+path+"/snapshot/{snapname}/config", nil, onGuest("VM.Snapshot", "VM.Snapshot.Rollback", "VM.Audit"), api.config)
	handle("DELETE "+path+"/snapshot/{snapname}", schema{"force": boolean()}, onGuest("VM.Snapshot"), api.remove)
	handle("POST "+path+"/snapshot/{snapname}/rollback", schema{"start": boolean()}, onGuest("VM.Snapshot", "VM.Snapshot.Rollback"), api.rollBack)
	handle("GET "+path+"/feature", schema{"feature": oneOf("snapshot clone copy").required(), "snapname": name}, onGuest("VM.Audit"), api.feature)
}

func (a snapshotAPI) list(_ *Cluster, r *request) (any, error) {
	g, err := r.guest(a.kind, r.vmid)
	if err != nil {
		return nil, err
	}
	var rows []object
	add := func(section params, row object) {
		for _, key := range []string{"parent", "snapstate"} {
			if section.has(key) {
				row[key] = section[key]
			}
		}
		rows = append(rows, row)
	}
	for _, name := range slices.Sorted(maps.Keys(g.snapshots)) {
		snapshot := g.snapshots[name]
		row := object{"name": name, "description": snapshot["description"], "snaptime": snapshot.integer("snaptime")}
		if a.kind == kindVM {
			row["vmstate"] = bit(snapshot.has("vmstate"))
		}
		add(snapshot, row)
	}
	add(g.config, object{"name": "current", "description": "You are here!", "digest": g.digest, "running": bit(g.isRunning())})
	return rows, nil
}

func (a snapshotAPI) config(_ *Cluster, r *request) (any, error) {
	g, err := r.guest(a.kind, r.vmid)
	if err != nil {
		return nil, err
	}
	reply, err := g.configReply(params{"snapshot": r.params["snapname"]}, a.options)
	delete(reply, "digest")
	return reply, err
}

// attachedVolumes returns the volumes that a snapshot of a section covers, foreign ones too.
func (c *Cluster) attachedVolumes(g *guest, section params) (volumes []*volume, err error) {
	for _, d := range g.driver().disks(section) {
		if !d.cdrom && !d.isUnused() {
			v, err := c.volume(g.node, d.volid)
			if err != nil {
				return nil, err
			}
			volumes = append(volumes, v)
		}
	}
	return volumes, nil
}

func (c *Cluster) hasFeature(g *guest, f feature) bool {
	volumes, err := c.attachedVolumes(g, g.config)
	return err == nil && !slices.ContainsFunc(volumes, func(v *volume) bool { return !v.can(f) })
}

func (a snapshotAPI) feature(c *Cluster, r *request) (any, error) {
	g, err := r.guest(a.kind, r.vmid)
	if err != nil {
		return nil, err
	}
	f, limited := map[string]feature{"snapshot": featureSnapshot, "clone": featureLinkedClone}[r.params["feature"]]
	reply := object{"hasFeature": bit(!limited || c.hasFeature(g, f))}
	if a.kind == kindVM {
		reply["nodes"] = []string{g.node.name}
	}
	return reply, nil
}

// fork starts a task that acts on an unlocked guest.
func (a snapshotAPI) fork(r *request, verb string, act func(w *worker, g *guest, name string) error) string {
	return r.forkFor(a.kind.taskType(verb), r.vmid, func(w *worker) error {
		return w.withGuest(a.kind, r.vmid, func(g *guest) error {
			name := r.params["snapname"]
			switch {
			case g.config.flag("template") && verb == "snapshot":
				return fail("you can't take a snapshot if it's a template")
			case g.snapshots[name] == nil && verb != "snapshot":
				return fail("snapshot '%s' does not exist", name)
			case g.checkLock() != nil:
				return g.checkLock()
			}
			return act(w, g, name)
		})
	})
}

// underLock spends a task's time with the config's lock set, which a killed task leaves behind.
func (w *worker) underLock(g *guest, lock string, act func() error) error {
	if err := w.cluster.setLock(g, lock); err != nil {
		return err
	}
	err := w.work()
	if err == nil {
		err = act()
	}
	return cmp.Or(err, w.cluster.setLock(g, ""))
}

func (a snapshotAPI) create(c *Cluster, r *request) (any, error) {
	if name := r.params["snapname"]; name == "current" || strings.EqualFold(name, "pending") || name == "vzdump" && a.kind == kindContainer {
		return nil, fail("unable to use snapshot name '%s' (reserved name)", name)
	}
	return a.fork(r, "snapshot", func(w *worker, g *guest, name string) error {
		if g.snapshots[name] != nil {
			return fail("snapshot name '%s' already used", name)
		}
		if !c.hasFeature(g, featureSnapshot) {
			return fail("snapshot feature is not available")
		}
		return w.underLock(g, "snapshot", func() error {
			defer c.holdWrites(g.id)()
			err := c.eachAttached(g, g.config, func(v *volume) error { return v.takeSnapshot(name) })
			if err != nil {
				return err
			}
			f, snapshot := g.edit(), g.config.clone()
			maps.DeleteFunc(snapshot, func(key, _ string) bool { return key == "lock" || key == "description" || family(key) == "unused" })
			snapshot["snaptime"] = strconv.FormatInt(time.Now().Unix(), 10)
			if notes := strings.TrimSpace(r.params["description"]); notes != "" {
				snapshot["description"] = notes + a.kind.pick("", "\n")
			}
			f.snapshots[name], f.config["parent"] = snapshot, name
			return g.driver().save(c, g, f)
		})
	}), nil
}

func (c *Cluster) eachAttached(g *guest, section params, act func(*volume) error) error {
	volumes, err := c.attachedVolumes(g, section)
	for _, v := range volumes {
		if err := act(v); err != nil {
			return err
		}
	}
	return err
}

func (a snapshotAPI) remove(c *Cluster, r *request) (any, error) {
	return a.fork(r, "delsnapshot", func(w *worker, g *guest, name string) error {
		return w.underLock(g, "snapshot-delete", func() error {
			f := g.edit()
			snapshot := f.snapshots[name]
			delete(f.snapshots, name)
			for _, section := range append(slices.Collect(maps.Values(f.snapshots)), f.config) {
				if section["parent"] == name {
					if delete(section, "parent"); snapshot.has("parent") {
						section["parent"] = snapshot["parent"]
					}
				}
			}
			err := c.eachAttached(g, snapshot, func(v *volume) error {
				v.dropSnapshot(name)
				_, err := f.addUnused(v.id()) // Whoever owns it. The save drops the entries of attached volumes.
				return err
			})
			if err != nil && !r.params.flag("force") {
				return err
			}
			return g.driver().save(c, g, f)
		})
	}), nil
}

func (a snapshotAPI) rollBack(c *Cluster, r *request) (any, error) {
	return a.fork(r, "rollback", func(w *worker, g *guest, name string) error {
		snapshot := g.snapshots[name]
		if err := c.eachAttached(g, snapshot, func(v *volume) error { _, err := v.findSnapshot(name); return err }); err != nil {
			return err
		}
		c.powerOff(g)
		err := w.underLock(g, "rollback", func() error {
			if err := c.eachAttached(g, snapshot, func(v *volume) error { return v.rollBack(name) }); err != nil {
				return err
			}
			return c.restoreSnapshot(g, name)
		})
		if err == nil && r.params.flag("start") {
			return g.driver().start(w, g.id)
		}
		return err
	}), nil
}

// restoreSnapshot keeps the notes and the unused entries, and adds to those the disks that
// came later, whoever owns them. Pending changes are lost.
func (c *Cluster) restoreSnapshot(g *guest, name string) error {
	f := g.edit()
	f.config, f.pending, f.deletes = g.snapshots[name].clone(), params{}, map[string]bool{}
	delete(f.config, "snaptime")
	delete(f.config, "description")
	f.config["parent"] = name
	for key, value := range g.config {
		if key == "description" || family(key) == "unused" {
			f.config[key] = value
		}
	}
	if f.config.flag("vmgenid") {
		f.config["vmgenid"] = c.newUUID()
	}
	for _, d := range g.driver().disks(g.config) {
		stays := slices.ContainsFunc(g.driver().disks(g.snapshots[name]), func(then disk) bool { return then.volid == d.volid })
		if _, err := c.volume(g.node, d.volid); err == nil && !d.cdrom && !stays {
			if _, err := f.addUnused(d.volid); err != nil {
				return err
			}
		}
	}
	return g.driver().save(c, g, f)
}
