package pvesim

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// volumeName is what the name of a volume says about it.
type volumeName struct {
	// content is images for every guest volume, also a container's.
	content          string
	owner            int
	fileName, format string
	// baseOwner and baseFile name the base of a linked clone.
	baseOwner int
	baseFile  string
	// member is a disk inside the archive that fileName names.
	member string
}

func (n volumeName) isBase() bool {
	return n.content == "images" && (strings.HasPrefix(n.fileName, "base-") || strings.HasPrefix(n.fileName, "basevol-"))
}

// backupOf returns the vmid in a backup's name, or 0.
func (n volumeName) backupOf() (vmid int) {
	if parts := strings.Split(n.fileName, "-"); n.content == "backup" && len(parts) > 2 {
		vmid, _ = strconv.Atoi(parts[2])
	}
	return vmid
}

func (n volumeName) relativePath() string {
	if n.content == "images" {
		return path.Join("images", strconv.Itoa(n.owner), n.fileName)
	}
	return path.Join(contentFolders[n.content], n.fileName)
}

// volume is a name on a storage as one node sees it. It exists if its file does.
type volume struct {
	volumeName
	cluster *Cluster
	storage *storage
	node    *node
}

// volumeState is what a volume's file cannot say.
type volumeState struct {
	// size is the virtual size. The file has that length, unless the image that it came from was longer.
	size int64
	// claimed is the room that it takes on its storage.
	claimed int64
	// baseOwner and baseFile name the base that the volume pins.
	baseOwner int
	baseFile  string
	// hasFileSystem is false for a volume that no container can mount.
	hasFileSystem bool
	// imported marks a copy of an image, which counts as a system even if it is blank.
	imported  bool
	login     Login            // of a container's root
	snapshots []volumeSnapshot // oldest first
	// files came from a container's archive, and folderUID owns the top folder.
	files     archiveFiles
	folderUID int
	// replicationSnapshots holds only names, since nothing goes back to one.
	replicationSnapshots []string
}

// copyContents takes over what is known of the files on a container's volume.
func (s *volumeState) copyContents(from *volumeState) {
	s.login, s.files, s.folderUID = from.login, from.files, from.folderUID
}

var volidPattern = regexp.MustCompile(`^(` + storageIDPattern + `):(.+)$`)

// volume resolves a volume id. The volume need not exist.
func (c *Cluster) volume(n *node, volid string) (*volume, error) {
	v, err := c.locate(n, volid)
	if err == nil && !v.isKnown() {
		return nil, fail("unable to parse directory volume name '%s'", v.storage.kind.print(v.volumeName))
	}
	return v, err
}

// isKnown is false for a name that only a later release can parse.
func (v *volume) isKnown() bool {
	return v.cluster.options.Release != Release8 || v.content != "vztmpl" || !strings.EqualFold(path.Ext(v.fileName), ".tar")
}

// locate is volume for a name of any release.
func (c *Cluster) locate(n *node, volid string) (*volume, error) {
	match := volidPattern.FindStringSubmatch(volid)
	if match == nil {
		return nil, fail("unable to parse volume ID '%s'", volid)
	}
	s, err := c.storage(n, match[1])
	if err != nil {
		return nil, err
	}
	name, err := s.kind.parse(match[2])
	if err != nil {
		return nil, err
	}
	return &volume{name, c, s, n}, nil
}

// existingVolume is volume for one that must exist.
func (c *Cluster) existingVolume(n *node, volid string) (*volume, error) {
	v, err := c.volume(n, volid)
	if err == nil && !v.exists() {
		return nil, fail("volume '%s' does not exist", volid)
	}
	return v, err
}

// ownedVolume returns nil unless the id is that of a volume which the guest owns.
func (c *Cluster) ownedVolume(g *guest, volid string) *volume {
	if v, err := c.volume(g.node, volid); err == nil && v.owner == g.id {
		return v
	}
	return nil
}

func (v *volume) id() string { return v.storage.ID + ":" + v.storage.kind.print(v.volumeName) }

// file is the real path, and path the one that the API names.
func (v *volume) file() string { return filepath.Join(v.storage.dir(v.node), v.relativePath()) }
func (v *volume) path() string { return v.storage.kind.path(v.storage, v.volumeName) }

func (v *volume) can(f feature) bool { return v.storage.kind.can(f, v.volumeName) }

func (v *volume) exists() bool {
	info, err := os.Stat(v.file())
	return err == nil && !info.IsDir()
}

func (v *volume) state() *volumeState {
	state := v.cluster.volumes[v.file()]
	if state == nil {
		state = &volumeState{}
		v.cluster.volumes[v.file()] = state
	}
	return state
}

// size is the virtual size of a guest volume and the length of any other. It is 0 if there is none.
func (v *volume) size() int64 {
	info, err := os.Stat(v.file())
	if err != nil {
		return 0
	}
	if state := v.cluster.volumes[v.file()]; state != nil && state.size > 0 {
		return state.size
	}
	return info.Size()
}

// guestVolumes lists the volumes of one owner, or with 0 of all, by id.
func (c *Cluster) guestVolumes(n *node, s *storage, owner int) []*volume {
	root := filepath.Join(s.dir(n), "images")
	folders := []string{strconv.Itoa(owner)}
	if owner == 0 {
		folders = fileNames(root)
	}
	var list []*volume
	for _, folder := range folders {
		owner, err := strconv.Atoi(folder)
		if err != nil {
			continue
		}
		for _, file := range fileNames(filepath.Join(root, folder)) {
			if name, err := s.kind.parseFile(owner, file); err == nil {
				v := &volume{name, c, s, n}
				if state := c.volumes[v.file()]; state != nil {
					v.baseOwner, v.baseFile = state.baseOwner, state.baseFile
				}
				list = append(list, v)
			}
		}
	}
	slices.SortFunc(list, func(a, b *volume) int { return cmp.Compare(a.id(), b.id()) })
	return list
}

// files lists the files of a type of content other than guest volumes.
func (c *Cluster) files(n *node, s *storage, content string) []*volume {
	var list []*volume
	for _, file := range fileNames(filepath.Join(s.dir(n), contentFolders[content])) {
		name, err := s.kind.parse(content + "/" + file)
		if v := (&volume{name, c, s, n}); err == nil && v.isKnown() && v.exists() && (content != "import" || !strings.Contains(file, " ")) {
			list = append(list, v)
		}
	}
	return list
}

// fileNames leaves out dot files. A missing folder is an empty one.
func fileNames(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names
}

// checkVolumeAccess decides whether a caller may use or see a volume, or a path.
func (c *Cluster) checkVolumeAccess(who identity, n *node, volid string) error {
	if !volidPattern.MatchString(volid) {
		if who.isRoot() {
			return nil
		}
		return fail("Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line 651.")
	}
	v, err := c.volume(n, volid)
	if err != nil {
		return err
	}
	return v.checkAccess(who)
}

func (v *volume) checkAccess(who identity) error {
	c, storagePath := v.cluster, v.storage.aclPath()
	switch {
	case c.allowedAny(who, storagePath, "Datastore.Allocate"):
		return nil
	case v.content == "iso" || v.content == "vztmpl" || v.content == "import":
		return c.require(who, storagePath, "Datastore.AllocateSpace", "Datastore.Audit")
	case v.content == "images":
		return cmp.Or(c.require(who, storagePath, "Datastore.Audit"), c.require(who, guestPath(v.owner), "VM.Config.Disk"))
	case v.backupOf() != 0:
		return cmp.Or(c.require(who, storagePath, "Datastore.AllocateSpace"), c.require(who, guestPath(v.backupOf()), "VM.Backup"))
	}
	return c.require(who, storagePath, "Datastore.Allocate")
}
