package pvesim

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// restoration brings a backup back under a vmid, in place of any guest that has it.
type restoration struct {
	*archive
	vmid int
	// storage takes the volumes. By default each goes where it was.
	storage string
	// settings override the backup's options.
	settings params
	unique   bool
}

func (c *Cluster) findArchive(n *node, volid string) (*archive, error) {
	file, err := c.existingVolume(n, volid)
	if err != nil {
		return nil, err
	}
	if a := c.membership.archives[file.file()]; a != nil {
		return a, nil
	}
	return nil, fail("ERROR: couldn't determine archive info from '%s'", file.path())
}

// restoreVM answers a create that names an archive.
func (c *Cluster) restoreVM(r *request, settings params) (any, error) {
	a, err := c.findArchive(r.node, r.params["archive"])
	if err == nil && a.kind != kindVM {
		err = fail("ERROR: couldn't determine archive info from '%s'", r.params["archive"])
	}
	if err := cmp.Or(c.checkBackupAccess(r), err); err != nil {
		return nil, err
	}
	if !r.params.flag("force") {
		if err := c.checkUnusedVMID(r.vmid); err != nil {
			return nil, fail("unable to restore VM %d - %w", r.vmid, err)
		}
	}
	job := restoration{a, r.vmid, r.params["storage"], settings, r.params.flag("unique")}
	return job.start(r.worker, func(w *worker) {
		if c.joinPool(r.vmid, r.params["pool"]); r.params.flag("start") {
			w.autostartVM(r.vmid)
		}
	})
}

// checkBackupAccess admits who may use the whole storage, or back up the archive's guest there.
func (c *Cluster) checkBackupAccess(r *request) error {
	file, err := c.volume(r.node, r.params["archive"])
	if err != nil {
		return err
	}
	return file.checkAccess(r.who)
}

func (job restoration) start(w *worker, then func(*worker)) (string, error) {
	g, isNew, err := job.claim(w)
	if err != nil {
		return "", fail("unable to restore %s %d - %w", job.kind.label(), job.vmid, err)
	}
	return w.forkFor(job.kind.taskType("restore"), job.vmid, func(w *worker) error {
		err := w.withFlock(job.kind, g.id, lockWait, func() error { return job.run(w, g) })
		switch {
		case err == nil:
			then(w)
			return nil
		case isNew:
			w.cluster.removeGuest(g)
		default:
			err = cmp.Or(w.cluster.setLock(g, ""), err)
		}
		return fail("unable to restore %s %d - %w", job.kind.label(), job.vmid, err)
	}), nil
}

func (job restoration) claim(w *worker) (g *guest, isNew bool, err error) {
	if g, err = w.guest(job.kind, job.vmid); err != nil {
		g, err = w.cluster.addGuest(w.node, job.kind, job.vmid, params{"lock": "create"})
		return g, true, err
	}
	if g.isRunning() {
		return nil, false, fail("%s is running", g.kind.pick("vm", "container"))
	}
	if err := cmp.Or(g.checkLock(), g.checkProtection("can't overwrite it")); err != nil {
		return nil, false, err
	}
	return g, false, w.cluster.setLock(g, "create")
}

func (job restoration) run(w *worker, g *guest) error {
	c := w.cluster
	job.clear(w, g)
	if err := w.work(); err != nil {
		return err
	}
	f := newGuestFile(job.config.clone())
	for _, d := range g.driver().disks(job.config) {
		if err := job.restoreSlot(w, f, volumeUse{disk: d, line: job.config[d.key]}); err != nil {
			return err
		}
	}
	if f.config.has("vmgenid") {
		f.config["vmgenid"] = c.newUUID()
	}
	for key, value := range f.config {
		if job.unique && family(key) == "net" {
			f.config[key] = anyMAC.ReplaceAllLiteralString(value, c.newMAC())
		} else if job.unique && key == "smbios1" {
			f.config[key] = anyUUID.ReplaceAllLiteralString(value, c.newUUID())
		}
	}
	maps.Copy(f.config, job.settings)
	return c.rescan(g, f)
}

// clear frees the volumes that the backup replaces. A container loses all of
// them, also those that are in no backup.
func (job restoration) clear(w *worker, g *guest) {
	for _, use := range g.volumeUses() {
		_, replaced := job.disks[use.key]
		switch v := w.cluster.ownedVolume(g, use.volid); {
		case v == nil:
		case g.kind == kindContainer || use.isCloudInit() || replaced && use.attached:
			w.discard(v)
		default:
			v.keepSnapshots(func(volumeSnapshot) bool { return false })
		}
	}
}

// restoreSlot gives the guest a copy of its own, whoever owned the original.
func (job restoration) restoreSlot(w *worker, f *guestFile, use volumeUse) error {
	saved, inBackup := job.disks[use.key]
	storageID, _, _ := strings.Cut(use.volid, ":")
	file := ""
	switch {
	case inBackup:
	case !volidPattern.MatchString(use.volid) || use.cdrom && !use.isCloudInit():
		return nil
	case job.kind == kindVM && !use.cdrom:
		f.config["description"] = strings.TrimLeft(f.config["description"]+"\n"+use.key+": "+f.config.take(use.key), "\n")
		return nil
	default: // a cloud-init drive, or a mount point that comes back empty
		saved.size, _ = parseSize(cmp.Or(use.option("size"), "4M"))
	}
	s, err := w.cluster.storage(w.node, cmp.Or(job.storage, storageID))
	if err != nil {
		return err
	}
	format := s.pickFormat(saved.format)
	if job.kind == kindContainer && s.replicates() {
		format = "subvol"
	}
	if use.isCloudInit() {
		file = s.kind.diskFile("vm-"+strconv.Itoa(job.vmid)+"-cloudinit", format)
	}
	v, err := w.allocate(s, job.vmid, file, format, saved.size)
	if err != nil {
		return err
	}
	v.state().hasFileSystem = job.kind == kindContainer
	f.config[use.key] = formatOption.ReplaceAllLiteralString(strings.Replace(use.line, use.volid, v.id(), 1), "")
	if inBackup {
		return replaceFile(v.file(), saved.file)
	}
	return nil
}

var (
	anyMAC       = regexp.MustCompile(`(?:[[:xdigit:]]{2}:){5}[[:xdigit:]]{2}`)
	anyUUID      = regexp.MustCompile(`[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
	formatOption = regexp.MustCompile(`,format=[^,]*`)
	sizeOption   = regexp.MustCompile(`,size=[^,]*`)
)

// rescan stores a config with its sizes refreshed, and with an unused entry for
// each volume that the guest owns and names nowhere.
func (c *Cluster) rescan(g *guest, f *guestFile) error {
	uses := (&guest{kind: g.kind, guestFile: f}).volumeUses()
	for _, use := range uses {
		v, err := c.volume(g.node, use.volid)
		switch {
		case err != nil || use.cdrom || !f.config.has(use.key):
		case use.attached && v.exists():
			f.config[use.key] = sizeOption.ReplaceAllLiteralString(use.line, ",size="+formatSize(v.size()))
		case use.isUnused() && v.owner == g.id && !v.exists():
			delete(f.config, use.key)
		}
	}
	for _, s := range c.sortedStorages() {
		if !s.isEnabled(g.node) || !s.holds(g.kind.pick("images", "rootdir")) {
			continue
		}
		for _, v := range c.guestVolumes(g.node, s, g.id) {
			if slices.ContainsFunc(uses, func(use volumeUse) bool { return use.volid == v.id() }) || strings.Contains(v.fileName, "-state-") {
				continue
			}
			if _, err := f.addUnused(v.id()); err != nil {
				return err
			}
		}
	}
	return g.driver().save(c, g, f)
}
