package pvesim

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// storageSize is the room on each storage. The files are sparse, so the host needs little of it.
const storageSize = 100 * tib

// Storage describes a storage. Whatever its type, its volumes are files.
type Storage struct {
	ID string
	// Type is Proxmox's name for it: dir, which is the default, btrfs, lvm, lvmthin, zfspool, zfs, rbd or drbd.
	Type string
	// Content lists what it holds: images, rootdir, import, iso, vztmpl, snippets or backup.
	Content []string
	Shared  bool
	// Nodes, unless empty, lists the only nodes that have it.
	Nodes []string
	// Settings holds other lines of storage.cfg. Of those, sparse makes ZFS thin,
	// and snapshot-as-volume-chain gives LVM qcow2 volumes.
	Settings map[string]string
}

func standardStorages() []Storage {
	return []Storage{
		{ID: "local", Content: []string{"iso", "vztmpl", "import", "snippets", "backup"}},
		{ID: "data", Content: []string{"images", "rootdir"}},
		{ID: "fast", Content: []string{"images", "rootdir"}},
		{ID: "pve-shared", Content: []string{"images", "iso", "import"}, Shared: true},
	}
}

// contentFolders says where each type of content lives in a storage's folder.
var contentFolders = map[string]string{
	"images": "images", "rootdir": "images", "import": "import", "iso": "template/iso",
	"vztmpl": "template/cache", "snippets": "snippets", "backup": "dump",
}

type storage struct {
	Storage
	kind storageKind
	root string
	// settings holds what else storage.cfg says, such as bwlimit and disable.
	settings params
	// free holds the room that is left, by folder, where a test has limited it.
	free map[string]int64
}

func (c *Cluster) addStorage(config Storage) error {
	config.Type = cmp.Or(config.Type, "dir")
	s := &storage{Storage: config, kind: storageKinds[config.Type], root: c.options.Dir, settings: params(config.Settings).clone(), free: map[string]int64{}}
	if s.kind == nil {
		return fail("unknown type %q; choose one of %v", s.Type, slices.Sorted(maps.Keys(storageKinds)))
	}
	if lvm, ok := s.kind.(thickLVM); ok && s.settings.flag(volumeChain) {
		s.kind = lvm.withVolumeChain()
	}
	if err := storageField.format(s.ID); err != nil {
		return err
	}
	c.storages[s.ID] = s
	return c.makeFolders(s)
}

func (c *Cluster) makeFolders(s *storage) error {
	for _, n := range c.nodes {
		for _, content := range s.Content {
			if contentFolders[content] == "" {
				return fail("invalid content type '%s'", content)
			}
			if !s.isOn(n) {
				continue
			}
			if err := os.MkdirAll(filepath.Join(s.dir(n), contentFolders[content]), 0o755); err != nil {
				return err
			}
		}
	}
	return nil
}

// dir is the real folder that a node sees.
func (s *storage) dir(n *node) string {
	if s.Shared {
		return filepath.Join(s.root, "shared", s.ID)
	}
	return filepath.Join(s.root, n.name, s.ID)
}

// mountPoint is the folder that the API names.
func (s *storage) mountPoint() string {
	if s.ID == "local" {
		return "/var/lib/vz"
	}
	return "/mnt/" + s.ID
}

func (s *storage) holds(content string) bool { return slices.Contains(s.Content, content) }
func (s *storage) isOn(n *node) bool         { return len(s.Nodes) == 0 || slices.Contains(s.Nodes, n.name) }
func (s *storage) isEnabled(n *node) bool    { return s.isOn(n) && !s.settings.flag("disable") }
func (s *storage) aclPath() string           { return "/storage/" + s.ID }

func (s *storage) isFileBased() bool { return s.Type == "dir" || s.Type == "btrfs" }

func (s *storage) available(n *node) int64 {
	if free, limited := s.free[s.dir(n)]; limited {
		return free
	}
	return storageSize
}

// pickFormat returns the wanted format if the storage has it, or else its default.
func (s *storage) pickFormat(wanted string) string {
	if slices.Contains(s.kind.formats(), wanted) {
		return wanted
	}
	return s.kind.formats()[0]
}

func (c *Cluster) storageConfig(id string) (*storage, error) {
	if s := c.storages[id]; s != nil {
		return s, nil
	}
	return nil, fail("storage '%s' does not exist", id)
}

// storage finds a storage that a node can use.
func (c *Cluster) storage(n *node, id string) (*storage, error) {
	s, err := c.storageConfig(id)
	switch {
	case err != nil:
		return nil, err
	case s.settings.flag("disable"):
		return nil, fail("storage '%s' is disabled", id)
	case !s.isOn(n):
		return nil, fail("storage '%s' is not available on node '%s'", id, n.name)
	}
	return s, nil
}

func (c *Cluster) sortedStorages() []*storage {
	return slices.SortedFunc(maps.Values(c.storages), func(a, b *storage) int { return cmp.Compare(a.ID, b.ID) })
}

// StorageDir returns the folder in which a node keeps a storage.
func (c *Cluster) StorageDir(nodeName, storageID string) string {
	c.lock()
	defer c.unlock()
	return c.mustStorage(storageID).dir(c.mustNode(nodeName))
}

func (c *Cluster) mustStorage(id string) *storage {
	s, err := c.storageConfig(id)
	if err != nil {
		panic("pvesim: " + err.Error())
	}
	return s
}
