package pmxcfs

import (
	"fmt"
	"slices"

	"pve-operator/internal/image"
)

// Snippets is the one content type of interest that holds no images.
const Snippets image.Use = "snippets"

// Storage is a file storage with at least one folder that an agent works in.
type Storage struct {
	ID   string
	Path string
	// Shared says that every node sees the same files.
	Shared bool
	// Mountpoint, if set, must be mounted for the storage to be online.
	Mountpoint string
	Folders    []Folder
}

// Folder is where a storage keeps one type of content.
type Folder struct {
	Content image.Use
	Dir     string // relative to the storage's path, and inside it
}

var defaultFolders = []Folder{
	{image.UseDisk, "import"},
	{image.UseISO, "template/iso"},
	{image.UseTemplate, "template/cache"},
	{Snippets, "snippets"},
}

// Folder returns the folder for a content type, if the storage takes it.
func (s Storage) Folder(content image.Use) (Folder, bool) {
	i := slices.IndexFunc(s.Folders, func(f Folder) bool { return f.Content == content })
	if i < 0 {
		return Folder{}, false
	}
	return s.Folders[i], true
}

// Equal reports whether two storages have the same definition.
func (s Storage) Equal(other Storage) bool {
	return s.ID == other.ID && s.Path == other.Path && s.Shared == other.Shared &&
		s.Mountpoint == other.Mountpoint && slices.Equal(s.Folders, other.Folders)
}

// ParseStorages returns the storages of a storage.cfg that are enabled on node
// and hold images or snippets. Like Proxmox, it skips what it cannot read, and
// says so in warnings. Only on a simulated node, of which one host has
// several, may local have a path of its own.
func ParseStorages(text []byte, node string, simulated bool) (storages []Storage, warnings []string) {
	sections, warnings := parseSections(string(text))
	for _, section := range withLocal(sections, simulated) {
		storage, err := section.storage(node)
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("storage %s is skipped: %v", section.id, err))
		} else if len(storage.Folders) > 0 {
			storages = append(storages, storage)
		}
	}
	return storages, warnings
}
