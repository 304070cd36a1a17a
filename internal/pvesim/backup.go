package pvesim

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// archive is what a backup's file stands for.
type archive struct {
	kind   guestKind
	config params
	disks  map[string]archivedDisk // by slot
}

// archivedDisk is a copy of a volume, kept outside the storage's folder.
type archivedDisk struct {
	format, file string
	size         int64
}

var backupJobFields = schema{
	"id": configIDField, "vmid": text(), "pool": text(), "all": boolean(), "exclude": text(), "storage": storageField,
	"schedule": text(), "mode": oneOf("snapshot suspend stop"), "enabled": boolean(), "comment": text(), "node": text(),
}

func init() {
	handle("POST /nodes/{node}/vzdump", schema{
		"vmid": vmidField.required(), "storage": storageField, "mode": oneOf("snapshot suspend stop"), "compress": text(), "remove": boolean(),
	}, onGuest("VM.Backup"), (*Cluster).backUp)
	handle("GET /cluster/backup", nil, needs("/", "Sys.Audit"), func(c *Cluster, _ *request) (any, error) {
		return c.membership.backupJobs.rows("id", backupJobFields), nil
	})
	handle("POST /cluster/backup", backupJobFields, needs("/", "Sys.Modify"), (*Cluster).createBackupJob)
	handle("DELETE /cluster/backup/{id}", nil, needs("/", "Sys.Modify"), func(c *Cluster, r *request) (any, error) {
		return nil, r.editShared("file-jobs_cfg", "", func() error {
			if c.membership.backupJobs[r.params["id"]] == nil {
				return badParam("id", "No such job '%s'", r.params["id"])
			}
			delete(c.membership.backupJobs, r.params["id"])
			return nil
		})
	})
}

// createBackupJob stores a job. No schedule ever runs it.
func (c *Cluster) createBackupJob(r *request) (any, error) {
	jobs, id := c.membership.backupJobs, cmp.Or(r.params["id"], "backup-"+c.newUUID()[:13])
	return nil, r.editShared("file-jobs_cfg", "", func() error {
		if jobs[id] != nil {
			return fail("Job '%s' already exists", id)
		}
		jobs[id] = jobs.edited(id, r.params, "id")
		jobs[id]["type"] = "vzdump"
		return nil
	})
}

func (c *Cluster) backUp(r *request) (any, error) {
	s, err := c.storage(r.node, cmp.Or(r.params["storage"], "local"))
	if err != nil {
		return nil, err
	}
	if err := c.require(r.who, s.aclPath(), "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	g := r.node.guests[r.vmid]
	switch {
	case !s.holds("backup"):
		return nil, fail("can't use storage '%s' for backups - wrong content type", s.ID)
	case g == nil:
		return "OK", nil // as for a job whose guests are all on other nodes
	}
	return r.forkFor("vzdump", g.id, func(w *worker) error {
		if _, err := w.writeBackup(g, s, func() {}); err != nil {
			w.logf("ERROR: Backup of VM %d failed - %v", g.id, err)
			return fail("job errors")
		}
		return nil
	}), nil
}

// writeBackup holds the config's lock while it works, and returns the archive's volume id.
func (w *worker) writeBackup(g *guest, s *storage, onceLocked func()) (volid string, err error) {
	c := w.cluster
	if err := w.withGuest(g.kind, g.id, func(g *guest) error {
		if err := g.checkLock(); err != nil {
			return err
		}
		return c.setLock(g, "backup")
	}); err != nil {
		return "", err
	}
	onceLocked()
	if err = w.work(); err == nil {
		volid, err = c.writeArchive(g, s)
	}
	return volid, cmp.Or(err, c.setLock(g, ""))
}

// isBackedUp is true of a foreign volume too, and of a mount point only if it opts in.
func (u volumeUse) isBackedUp() bool {
	return u.attached && !u.cdrom && volidPattern.MatchString(u.volid) && !u.turnsOff("backup") && (family(u.key) != "mp" || u.turnsOn("backup"))
}

func (c *Cluster) writeArchive(g *guest, s *storage) (string, error) {
	defer c.holdWrites(g.id)()
	a := &archive{kind: g.kind, config: g.config.clone(), disks: map[string]archivedDisk{}}
	for key := range a.config {
		if family(key) == "unused" || slices.Contains([]string{"lock", "parent"}, key) {
			delete(a.config, key)
		}
	}
	folder := filepath.Join(c.options.Dir, "archives")
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	for _, use := range g.volumeUses() {
		if !use.isBackedUp() {
			continue
		}
		v, err := c.existingVolume(g.node, use.volid)
		if err != nil {
			return "", err
		}
		a.disks[use.key] = archivedDisk{format: v.format, file: filepath.Join(folder, strconv.Itoa(c.nextPID())), size: v.size()}
		if err := replaceFile(a.disks[use.key].file, v.file()); err != nil {
			return "", err
		}
	}
	// Backups here can follow each other within the second that names them.
	for at := time.Now(); ; at = at.Add(time.Second) {
		name := fmt.Sprintf("backup/vzdump-%s-%d-%s.%s", g.kind, g.id, at.Format("2006_01_02-15_04_05"), g.kind.pick("vma", "tar"))
		file, err := c.volume(g.node, s.ID+":"+name)
		if err != nil {
			return "", err
		}
		if !file.exists() {
			c.membership.archives[file.file()] = a
			// The container API reads the config from the file, and finds no data there.
			packed := Archive("backup.tar", map[string]string{BackupConfigPath: newGuestFile(a.config).text(g.kind), "etc/debian_version": ""})
			return file.id(), os.WriteFile(file.file(), packed, 0o644)
		}
	}
}
