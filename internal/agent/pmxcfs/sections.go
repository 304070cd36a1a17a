package pmxcfs

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// How storage.cfg is read, by Proxmox's own rules.

type section struct {
	kind, id string
	values   map[string]string
}

var sectionHeader = regexp.MustCompile(`^(\S+):\s*([a-zA-Z][a-zA-Z0-9_.-]*)\s*$`)

func parseSections(text string) (sections []section, warnings []string) {
	var current map[string]string
	position := map[string]int{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line = strings.TrimSuffix(line, "\r")
		trimmed := strings.TrimSpace(line)
		header := sectionHeader.FindStringSubmatch(line)
		switch {
		case line == "":
			current = nil
		case trimmed == "" || trimmed[0] == '#':
		case header != nil:
			current = map[string]string{}
			next := section{kind: strings.ToLower(header[1]), id: header[2], values: current}
			if at, repeated := position[next.id]; repeated {
				sections[at] = next
			} else {
				position[next.id] = len(sections)
				sections = append(sections, next)
			}
		case current != nil && (line[0] == ' ' || line[0] == '\t'):
			key := strings.Fields(trimmed)[0]
			if _, repeated := current[key]; !repeated {
				current[key] = strings.TrimSpace(trimmed[len(key):])
			}
		default:
			// What is indented below may belong to a mistyped header.
			current = nil
			warnings = append(warnings, fmt.Sprintf("line %d is skipped: it is neither TYPE: ID nor an indented property of one", i+1))
		}
	}
	return sections, warnings
}

// withLocal applies Proxmox's rule that a dir storage named local is on every node, at one path.
func withLocal(sections []section, simulated bool) []section {
	const localPath = "/var/lib/vz"
	for _, s := range sections {
		if path := cmp.Or(s.values["path"], localPath); s.id == "local" && s.kind == "dir" && (path == localPath || simulated) {
			s.values["path"] = path
			delete(s.values, "nodes")
			return sections
		}
	}
	builtIn := section{"dir", "local", map[string]string{"path": localPath, "content": "iso,vztmpl,snippets"}}
	return slices.Insert(slices.DeleteFunc(sections, func(s section) bool { return s.id == "local" }), 0, builtIn)
}

// storage returns a Storage without folders for a section that is of no concern.
func (s section) storage(node string) (Storage, error) {
	nodes := splitList(s.values["nodes"])
	if s.flag("disable") || len(nodes) > 0 && !slices.Contains(nodes, node) {
		return Storage{}, nil
	}
	storage := Storage{ID: s.id, Path: s.values["path"]}
	switch s.kind {
	case "dir", "btrfs":
		storage.Shared = s.flag("shared")
		if s.flag("is_mountpoint") {
			storage.Mountpoint = storage.Path
		} else if path := s.values["is_mountpoint"]; filepath.IsAbs(path) {
			storage.Mountpoint = path
		}
	case "nfs", "cifs", "cephfs", "glusterfs":
		storage.Path = cmp.Or(storage.Path, "/mnt/pve/"+s.id)
		storage.Shared, storage.Mountpoint = true, storage.Path
	default:
		return Storage{}, nil
	}
	var err error
	if storage.Folders, err = s.folders(); err != nil || len(storage.Folders) == 0 {
		return Storage{}, err
	}
	if !filepath.IsAbs(storage.Path) {
		return Storage{}, fmt.Errorf("its path %q is not absolute", storage.Path)
	}
	storage.Path = filepath.Clean(storage.Path)
	return storage, nil
}

func (s section) folders() ([]Folder, error) {
	var folders []Folder
	for _, folder := range defaultFolders {
		if !slices.Contains(splitList(s.values["content"]), string(folder.Content)) {
			continue
		}
		for _, override := range splitList(s.values["content-dirs"]) {
			if dir, ok := strings.CutPrefix(override, string(folder.Content)+"="); ok {
				// Proxmox joins it to the path, so a leading slash means nothing.
				folder.Dir = filepath.Clean(strings.TrimLeft(dir, "/"))
			}
		}
		if !filepath.IsLocal(folder.Dir) {
			return nil, fmt.Errorf("content-dirs puts %s outside its path", folder.Content)
		}
		if slices.ContainsFunc(folders, func(f Folder) bool { return f.Dir == folder.Dir }) {
			return nil, fmt.Errorf("content-dirs gives %s to two content types", folder.Dir)
		}
		folders = append(folders, folder)
	}
	return folders, nil
}

// flag reads a boolean as Proxmox does; a key with no value is true.
func (s section) flag(key string) bool {
	value, present := s.values[key]
	return present && slices.Contains([]string{"", "1", "on", "yes", "true"}, strings.ToLower(value))
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
}
