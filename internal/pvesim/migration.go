package pvesim

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// migration is one guest's move to another node.
type migration struct {
	kind   guestKind
	vmid   int
	target *node
	// storages maps a local storage to the one on the target. "" stands for any.
	storages       map[string]string
	withLocalDisks bool
	// force takes a stopped VM along with devices of its node.
	force bool
}

func init() {
	common := schema{"target": text().required(), "online": boolean(), "bwlimit": number().atLeast(0)}
	handle("POST /nodes/{node}/qemu/{vmid}/migrate", common.with(schema{
		"targetstorage": text(), "with-local-disks": boolean(), "force": boolean(), "with-conntrack-state": boolean().since9(),
		"migration_type": oneOf("secure insecure"), "migration_network": text(),
	}), onGuest("VM.Migrate"), migrateHandler(kindVM))
	handle("POST /nodes/{node}/lxc/{vmid}/migrate", common.with(schema{
		"target-storage": text(), "restart": boolean(), "timeout": integer(),
	}), onGuest("VM.Migrate"), migrateHandler(kindContainer))
}

func migrateHandler(kind guestKind) handler {
	return func(c *Cluster, r *request) (any, error) {
		m, err := c.readMigration(r, kind)
		if err != nil {
			return nil, err
		}
		if c.haState(r.vmid) != "" {
			return c.haMigrate(r, m.target), nil
		}
		return r.forkFor(kind.pick("qmigrate", "vzmigrate"), r.vmid, func(w *worker) error {
			if kind == kindContainer && r.params.flag("online") && c.guests[m.vmid] != nil && c.guests[m.vmid].isRunning() {
				return w.abortMigration(fail("lxc live migration is currently not implemented"))
			}
			return m.run(w)
		}), nil
	}
}

func (c *Cluster) readMigration(r *request, kind guestKind) (*migration, error) {
	p := r.params
	m := &migration{kind, r.vmid, c.node(p["target"]), map[string]string{}, kind == kindContainer || p.flag("with-local-disks"), p.flag("force")}
	if m.target == r.node {
		return nil, badParam("target", "target is local node.")
	}
	if err := cmp.Or(c.checkQuorum(r.node), r.onlyRoot("force", "migration_type", "migration_network")); err != nil {
		return nil, err
	}
	if m.target == nil {
		return nil, fail("no such cluster node '%s'", p["target"])
	}
	g, err := r.guest(kind, r.vmid)
	switch {
	case err != nil:
		return nil, err
	case kind == kindVM && g.checkLock() != nil:
		return nil, g.checkLock()
	case g.isRunning() && !p.flag("online") && !p.flag("restart"):
		return nil, fail("can't migrate running %s", kind.pick("VM without --online", "container without --online or --restart"))
	case g.isRunning() && kind == kindVM && !p.flag("force") && len(c.replicationJobs(g.id)) > 0 && c.replicationTo(g.id, m.target) == "":
		return nil, fail("Cannot live-migrate replicated VM to node '%s' - not a replication target. Use 'force' to override.", m.target.name)
	}
	for _, entry := range splitList(p["targetstorage"] + p["target-storage"]) {
		from, to, isPair := strings.Cut(entry, ":")
		if !isPair {
			from, to = "", entry
		}
		if to == "1" { // each keeps its name
			continue
		}
		_, err := c.storage(m.target, to)
		if err := cmp.Or(c.require(r.who, g.aclPath(), "VM.Config.Disk"), err, c.require(r.who, "/storage/"+to, "Datastore.AllocateSpace")); err != nil {
			return nil, err
		}
		m.storages[from] = to
	}
	return m, nil
}

// abortMigration ends a task whose cause, as on Proxmox, is only in its log.
func (w *worker) abortMigration(cause error) error {
	w.logf("ERROR: migration aborted (duration 00:00:00): %v", cause)
	return fail("migration aborted")
}

func (m *migration) run(w *worker) error {
	g, err := w.guest(m.kind, m.vmid)
	if err != nil {
		return w.abortMigration(err)
	}
	return w.holding(migrationLock(g), lockWait, func() error { return m.runLocked(w) })
}

func (m *migration) runLocked(w *worker) error {
	c := w.cluster
	var g *guest
	var local []volumeUse
	err := w.withGuest(m.kind, m.vmid, func(found *guest) (err error) {
		if g = found; g.checkLock() != nil {
			return g.checkLock()
		}
		if !c.reaches(w.node, m.target) {
			return fail("Can't connect to destination address using public key")
		}
		if err := m.checkDevices(g); err != nil {
			return err
		}
		local, err = m.localVolumes(w, g)
		return err
	})
	if err != nil {
		return w.abortMigration(err)
	}
	restart := g.kind == kindContainer && g.isRunning()
	if restart {
		if err := g.driver().stop(w, g.id); err != nil {
			return w.abortMigration(err)
		}
	}
	if err := c.setLock(g, "migrate"); err != nil {
		return w.abortMigration(err)
	}
	if err = m.move(w, g, local); err != nil {
		err = w.abortMigration(err)
	}
	if unlockErr := c.setLock(g, ""); unlockErr != nil || !restart {
		return cmp.Or(err, unlockErr)
	}
	return cmp.Or(err, g.driver().start(&worker{cluster: c, node: g.node, who: w.who, task: w.task}, g.id))
}

func (m *migration) storageFor(v *volume) (*storage, error) {
	if v.storage.Shared {
		return v.cluster.storage(m.target, v.storage.ID)
	}
	return v.cluster.storage(m.target, cmp.Or(m.storages[v.storage.ID], m.storages[""], v.storage.ID))
}

// localVolumes returns what has to be copied. It logs each volume that cannot be.
func (m *migration) localVolumes(w *worker, g *guest) (local []volumeUse, failure error) {
	for _, use := range g.volumeUses() {
		isLocal, err := m.checkVolume(w.cluster, g, use)
		if err != nil {
			w.logf("can't migrate local disk '%s': %v", use.volid, err)
			failure = fail("can't migrate %s - check log", g.kind.label())
		}
		if isLocal {
			local = append(local, use)
		}
	}
	return local, failure
}

func (m *migration) checkVolume(c *Cluster, g *guest, use volumeUse) (isLocal bool, err error) {
	if !volidPattern.MatchString(use.volid) {
		if use.turnsOn("shared") {
			return false, nil
		}
		return false, fail("local file/device")
	}
	v, err := c.volume(g.node, use.volid)
	if err != nil {
		return false, err
	}
	target, err := m.storageFor(v)
	switch live := g.isRunning() && g.kind == kindVM; {
	case err != nil || v.storage.Shared:
		return false, err
	case use.cdrom && !use.isCloudInit():
		err = fail("local cdrom image")
	case v.owner != g.id:
		err = fail("owned by other VM (owner = VM %d)", v.owner)
	case use.inSnapshot && live && !m.isReplicated(v):
		err = fail("online storage migration not possible if non-replicated snapshot exists")
	case use.inSnapshot && (target.Type != v.storage.Type || !v.storage.replicates() && v.format != "qcow2"):
		err = fail("non-migratable snapshot exists")
	case v.hasClones():
		err = fail("referenced by linked clone(s)")
	case v.baseFile != "":
		err = fail("can't migrate '%s' as it's a clone of '%s'", use.volid, v.baseFile)
	case use.isMirrored(live) && !m.withLocalDisks:
		err = fail("can't live migrate attached local disks without with-local-disks option")
	}
	return true, err
}

// isMirrored reports whether a migration copies the volume while the guest writes to it.
func (u volumeUse) isMirrored(live bool) bool {
	return live && u.attached && !u.cdrom && u.key != "tpmstate0"
}

func (m *migration) isReplicated(v *volume) bool {
	return v.storage.replicates() && v.cluster.replicationTo(m.vmid, m.target) != ""
}

// move copies the local volumes and hands the config over. A replicated volume
// stays behind as the new replica.
func (m *migration) move(w *worker, g *guest, local []volumeUse) error {
	c, source := w.cluster, g.node
	defer c.holdWrites(g.id)()
	if id := c.replicationTo(g.id, m.target); id != "" {
		if err := w.replicate(g, id); err != nil {
			return err
		}
	}
	var originals, copies []*volume
	renamed := map[string]*volume{}
	err := func() error {
		// What is copied offline goes first, so it keeps its name unless the target has that.
		offline := slices.DeleteFunc(slices.Clone(local), func(use volumeUse) bool { return use.isMirrored(g.isRunning()) })
		slices.SortFunc(offline, func(a, b volumeUse) int { return cmp.Compare(a.volid, b.volid) })
		mirrored := slices.DeleteFunc(local, func(use volumeUse) bool { return !use.isMirrored(g.isRunning()) })
		for _, use := range append(offline, mirrored...) {
			v, err := c.volume(source, use.volid)
			if err != nil {
				return err
			}
			if m.isReplicated(v) && !use.turnsOff("replicate") && !use.isCloudInit() {
				continue
			}
			sent, err := m.copyOver(w, v, use, g.isRunning())
			if err != nil {
				return err
			}
			originals, copies, renamed[use.volid] = append(originals, v), append(copies, sent), sent
		}
		if err := w.work(); err != nil {
			return err
		}
		if !c.reaches(source, m.target) {
			return fail("Can't connect to destination address using public key")
		}
		f := g.edit()
		for _, use := range slices.Concat(offline, mirrored) {
			if sent := renamed[use.volid]; sent != nil && use.attached && g.kind == kindVM {
				f.config[use.key] = sent.migratedDrive(readDrive(use.key, f.config[use.key]), use.isMirrored(g.isRunning()))
			}
		}
		f.renameVolumes(g.kind, renamed)
		return c.store(g, f)
	}()
	if err != nil {
		w.discard(copies...)
		return err
	}
	c.relocate(g, m.target)
	w.followVolumes(g)
	if g.isRunning() {
		g.process.restartCounters()
	}
	c.redirectReplication(g, source)
	w.discard(originals...)
	w.logf("migration finished successfully (duration 00:00:00)")
	return nil
}

// migratedDrive corrects the size of a drive whose copy this volume is. A mirrored one also gets its format.
func (v *volume) migratedDrive(d drive, mirrored bool) string {
	if d.has("size") {
		d.params["size"] = formatSize(v.size())
	}
	if mirrored {
		d.params["format"] = v.format
	}
	return d.String()
}

// checkStream fails if a storage cannot take a volume as it is. Only a mirror converts.
func (v *volume) checkStream(to *storage) error {
	switch {
	case to.pickFormat(v.format) != v.format:
		return fail("unsupported format '%s' for storage type %s", v.format, to.Type)
	case to.replicates() != v.storage.replicates():
		return fail("cannot migrate from storage type '%s' to '%s'", v.storage.Type, to.Type)
	}
	return nil
}

// copyOver keeps a volume's name if that is free, unless the disk is mirrored live.
// A cloud-init drive must keep it.
func (m *migration) copyOver(w *worker, v *volume, use volumeUse, live bool) (*volume, error) {
	s, err := m.storageFor(v)
	if err != nil {
		return nil, err
	}
	if err := v.checkStream(s); err != nil && !use.isMirrored(live) {
		return nil, fail("storage migration for '%s' to storage '%s' failed - %w", v.id(), s.ID, err)
	}
	stem := strings.TrimSuffix(v.fileName, "."+v.format)
	if use.isCloudInit() {
		stem = "vm-" + strconv.Itoa(v.owner) + "-cloudinit"
	}
	file := s.kind.diskFile(stem, s.pickFormat(v.format))
	name, err := s.kind.parseFile(v.owner, file)
	if err != nil || (&volume{name, w.cluster, s, m.target}).exists() && !use.isCloudInit() || use.isMirrored(live) {
		file = ""
	}
	return w.send(v, m.target, s, file)
}
