package pvesim

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	cloudInitSize = 4 * mib
	tpmStateSize  = 4 * mib
	// importLockWait is how long an import waits for the guest that owns its source.
	importLockWait = 30 * time.Second
)

// createDisks makes and imports the volumes that settings ask for, in the order
// of their keys, and rewrites the drives. On failure it frees what it made.
func (w *worker) createDisks(vmid int, f *guestFile, settings params) (made []*volume, err error) {
	for _, d := range drives(settings) {
		if isUnusedSlot(d.key) {
			continue
		}
		v, err := w.createDisk(vmid, d, f.config, f.pending, settings)
		if err != nil {
			w.discard(made...)
			return nil, err
		}
		if settings[d.key] = d.String(); v != nil {
			made = append(made, v)
			w.logf("%s: successfully created disk '%s'", d.key, d)
		}
	}
	return made, nil
}

// createDisk returns nil if the drive needs no new volume. The first section is the config.
func (w *worker) createDisk(vmid int, d drive, sections ...params) (v *volume, err error) {
	if d.isCloudInit() {
		for _, section := range sections {
			if other := cloudInitDrive(section, d.key); other != "" {
				return nil, fail("%s - cloud-init drive is already attached at '%s'", d.key, other)
			}
		}
	}
	id, size, isNew := d.wantsVolume()
	switch {
	case d.isEmpty():
		delete(d.params, "size")
		return nil, nil
	case d.wantsCloudInit():
		if v, err = w.createCloudInit(strings.TrimSuffix(d.volid(), ":cloudinit"), vmid, d.take("format")); err == nil {
			d.params["file"], d.params["media"] = v.id(), "cdrom"
		}
		return v, err
	case !isNew:
		return nil, w.measure(d)
	}
	s, err := w.cluster.storage(w.node, id)
	if err != nil {
		return nil, err
	}
	source := d.take("import-from")
	if source != "" {
		v, err = w.importDisk(source, s, vmid, d.params["format"])
	} else {
		size = cmp.Or(fixedSize(d), size)
		v, err = w.allocate(s, vmid, "", d.params["format"], size)
	}
	// Proxmox converts what it imports from a path, and not from a volume.
	if err == nil && sections[0].flag("template") && !volidPattern.MatchString(source) {
		v, err = w.makeBase(v)
	}
	if err != nil {
		return nil, err
	}
	if d.use(v); source == "" && fixedSize(d) == 0 {
		d.params["size"] = formatSize(roundUp(size, kib)) // what was asked, though the storage may have rounded it up
	}
	return v, nil
}

// fixedSize is the size of a disk for firmware, whatever the request says, or 0.
func fixedSize(d drive) int64 {
	switch {
	case d.key == "tpmstate0":
		return tpmStateSize
	case d.key == "efidisk0" && d.params["efitype"] == "4m":
		return 528 * kib
	case d.key == "efidisk0":
		return 128 * kib
	}
	return 0
}

// measure sets the size of a drive whose volume exists already.
func (w *worker) measure(d drive) error {
	if !volidPattern.MatchString(d.volid()) {
		return nil // a device of the host
	}
	v, err := w.cluster.existingVolume(w.node, d.volid())
	if err != nil {
		return err
	}
	if format := d.params["format"]; format != "" && format != v.format {
		return fail("drive '%s' - volume '%s' - 'format=%s' option different from storage format '%s'", d.key, v.id(), format, v.format)
	}
	d.params["size"] = formatSize(v.size())
	return nil
}

func (w *worker) createCloudInit(storageID string, vmid int, format string) (*volume, error) {
	s, err := w.cluster.storage(w.node, storageID)
	if err != nil {
		return nil, err
	}
	format = s.pickFormat(cmp.Or(format, "qcow2"))
	return w.allocate(s, vmid, s.kind.diskFile("vm-"+strconv.Itoa(vmid)+"-cloudinit", format), format, cloudInitSize)
}

func (w *worker) importDisk(sourceID string, target *storage, vmid int, format string) (v *volume, err error) {
	source, err := w.cluster.volume(w.node, w.cluster.volidOfPath(sourceID))
	if err != nil {
		return nil, err
	}
	if source.content == "images" {
		v, err = w.importVolume(source, target, vmid, format)
	} else {
		if sourceID != source.id() {
			format = cmp.Or(format, target.pickFormat("")) // a path does not pass on its format
		}
		v, err = w.importFile(source, target, vmid, format)
	}
	if err == nil {
		v.state().imported = true
		w.noteImport(sourceID, v)
	}
	return v, err
}

// volidOfPath names the import file at a path. Anything else stays as it is.
func (c *Cluster) volidOfPath(path string) string {
	for _, s := range c.storages {
		if filepath.Dir(path) == s.mountPoint()+"/import" {
			return s.ID + ":import/" + filepath.Base(path)
		}
	}
	return path
}

func (w *worker) importVolume(source *volume, target *storage, vmid int, format string) (v *volume, err error) {
	if owner := w.cluster.guests[source.owner]; owner != nil && owner.node != w.node {
		err = fail("owner VM %d not on local node", owner.id)
	} else {
		err = w.withFlock(kindVM, source.owner, importLockWait, func() (err error) {
			v, err = w.copyVolume(source, target, vmid, format)
			return err
		})
	}
	if err != nil {
		return nil, fail("cannot import from '%s' - %w", source.id(), err)
	}
	return v, nil
}

func (w *worker) importFile(source *volume, target *storage, vmid int, format string) (*volume, error) {
	file := source.file()
	if source.member != "" {
		w.logf("extracting %s", source.id())
		file = filepath.Join(w.cluster.options.Dir, "extracted-"+strconv.Itoa(w.cluster.nextPID()))
		defer os.Remove(file)
		if err := extractMember(source, file); err != nil {
			return nil, err
		}
	}
	size, err := inspectUntrusted(file, source.path(), source.format)
	if err != nil {
		return nil, err
	}
	w.logf("create full clone of drive (%s)", source.id())
	v, err := w.allocate(target, vmid, "", target.pickFormat(cmp.Or(format, source.format)), size)
	if err != nil {
		return nil, fail("cannot import from '%s' - %w", source.id(), err)
	}
	w.logf("allocated target volume '%s'", v.id())
	if w.cluster.options.QEMU != nil {
		err = w.convertImage(v, file, source.format)
	} else {
		err = w.fill(v, file)
	}
	if err != nil {
		w.discard(v)
		rate := ""
		if limit := target.bandwidth(); limit > 0 {
			rate = " -r " + strconv.FormatInt(limit/kib, 10) + "K"
		}
		return nil, fail("cannot import from '%s' - copy failed: command '/usr/bin/qemu-img convert -p -n%s -f %s -O %s %s %s' failed: %w",
			source.id(), rate, source.format, v.format, source.path(), v.path(), err)
	}
	w.logf("transferred %.1[1]f MiB of %.1[1]f MiB (100.00%%)", float64(size)/float64(mib))
	return v, nil
}

// detach keeps an owned volume as unused, frees a cloud-init drive, and forgets anything else.
func (w *worker) detach(g *guest, f *guestFile, d drive) error {
	if d.isCloudInit() {
		if v, err := w.cluster.volume(g.node, d.volid()); err == nil {
			w.discard(v)
		}
		clear(f.cloudinit)
		return nil
	}
	if d.isCDROM() || w.cluster.ownedVolume(g, d.volid()) == nil {
		return nil
	}
	_, err := f.addUnused(d.volid())
	return err
}

// deallocate frees a drive's volume if the VM owns it.
func (w *worker) deallocate(g *guest, f *guestFile, d drive) error {
	v := w.cluster.ownedVolume(g, d.volid())
	if v == nil || d.isMedium() {
		return nil
	}
	if err := w.cluster.require(w.who, v.storage.aclPath(), "Datastore.AllocateSpace"); err != nil {
		return err
	}
	if f.uses(kindVM, d.volid(), d.key) {
		return fail("unable to delete '%s' - volume is still in use (snapshot?)", d.volid())
	}
	return w.free(v)
}
