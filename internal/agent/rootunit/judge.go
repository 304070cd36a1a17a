package rootunit

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/rootonly"
)

// judge returns the change as it is to be made, if the verdict allows it. It looks at no
// path that the list does not name, so a plan cannot be used to explore the node.
func (u *Unit) judge(change rootonly.Change) (rootonly.Change, rootonly.Verdict) {
	if _, err := change.Text(); err != nil {
		return change, rootonly.Verdict{Cause: err.Error(), Next: "use another name", Unfit: change.KindOf() != rootonly.Hookscript}
	}
	list := u.list()
	switch lacks := list.Entries.Lacks(change); {
	case list.Fault != "":
		return change, rootonly.Verdict{Cause: list.Fault, Next: list.Next}
	case len(lacks) > 0:
		return change, rootonly.Verdict{Cause: "the list of " + u.Node + " does not allow it", Next: u.adviseAdding(lacks...)}
	case len(list.Entries) == 0: // It turns no feature on or off, and Proxmox wants root all the same.
		return change, rootonly.Verdict{Cause: "the list of " + u.Node + " is empty"}
	case change.Source() == "":
		return change, rootonly.Verdict{}
	}
	switch change.KindOf() {
	case rootonly.Path:
		return u.judgeFolder(list.Entries, change)
	case rootonly.Device:
		return change, u.judgeDevice(list.Entries, change.Source())
	default:
		return change, u.judgeHookscript(list.Entries, change.Source())
	}
}

func (u *Unit) adviseAdding(lines ...string) string {
	return fmt.Sprintf(`add "%s" to %s on %s`, strings.Join(lines, `" and "`), u.ListFile, u.Node)
}

func unfit(next, format string, args ...any) rootonly.Verdict {
	return rootonly.Verdict{Cause: fmt.Sprintf(format, args...), Next: next, Unfit: true}
}

// resolve follows every link in a path.
func resolve(name string) (string, fs.FileInfo, error) {
	resolved, err := filepath.EvalSymlinks(name)
	if err != nil {
		return "", nil, err
	}
	info, err := os.Lstat(resolved)
	return resolved, info, err
}

// judgeFolder follows no link in the list's own paths: a container that has the folder
// above one of them could make that a link to anywhere. A link that is made after the
// verdict does no harm, since Proxmox mounts no path that has one.
func (u *Unit) judgeFolder(list rootonly.List, change rootonly.Change) (rootonly.Change, rootonly.Verdict) {
	given := change.Source()
	resolved, info, err := resolve(given)
	listFolder, _, _ := resolve(filepath.Dir(u.ListFile))
	switch {
	case err != nil || !info.IsDir():
		return change, unfit("make that folder, or correct the document", "%s has no folder %s", u.Node, given)
	case !list.Covers(rootonly.Entry{Kind: rootonly.Path, Name: resolved}):
		return change, unfit("name a folder that the list allows, by its real path", "%s leads by a link to %q, which the list of %s does not allow", given, resolved, u.Node)
	case rootonly.IsWithin(listFolder, resolved):
		return change, rootonly.Verdict{Cause: fmt.Sprintf("%s holds the list of %s, which no guest may reach", given, u.Node), Next: "name another folder in the document"}
	case resolved == filepath.Clean(given):
		return change, rootonly.Verdict{}
	}
	return change.WithSource(resolved), rootonly.Verdict{}
}

// judgeDevice allows a link only if the list has that very name, as for /dev/serial/by-id/NAME. Proxmox
// follows it at each start, so the guest keeps its device when the kernel numbers them anew.
func (u *Unit) judgeDevice(list rootonly.List, given string) rootonly.Verdict {
	resolved, info, err := resolve(given)
	switch named := (rootonly.Entry{Kind: rootonly.Device, Name: filepath.Clean(given)}); {
	case err != nil || info.Mode()&fs.ModeDevice == 0:
		return unfit("plug it in, or correct the document", "%s has no device %s", u.Node, given)
	case resolved != named.Name && !slices.Contains(list, named):
		return rootonly.Verdict{Cause: fmt.Sprintf("%s is a link to %q, and the list of %s does not name it", given, resolved, u.Node), Next: u.adviseAdding(named.String())}
	}
	return rootonly.Verdict{}
}

// judgeHookscript wants a program that only root can have written. The agent writes snippets as
// root too: never executable and, since CIFS shows every file as executable, always as NAME.yaml.
func (u *Unit) judgeHookscript(list rootonly.List, id string) rootonly.Verdict {
	resolved, info, err := resolve(u.snippetFile(id))
	switch {
	case err != nil || !info.Mode().IsRegular():
		return unfit("put the script there, or correct the document", "%s has no snippet %s", u.Node, id)
	case info.Mode()&0o100 == 0:
		return unfit("make "+resolved+" executable, if root wrote it", "%s on %s is not executable", id, u.Node)
	case strings.HasSuffix(strings.ToLower(id), ".yaml") || strings.HasSuffix(strings.ToLower(resolved), ".yaml"):
		return rootonly.Verdict{Cause: id + " is named like the snippets that documents bring", Next: "give the script a name that does not end in .yaml"}
	case !isRootsAlone(info):
		return rootonly.Verdict{Cause: fmt.Sprintf("others than root can write to %s on %s", id, u.Node), Next: adviseRootOnly(resolved)}
	}
	folder, folderInfo, err := resolve(filepath.Dir(u.snippetFile(id)))
	if err != nil || !isRootsAlone(folderInfo) {
		return rootonly.Verdict{Cause: fmt.Sprintf("others than root can write to the folder of %s on %s", id, u.Node), Next: adviseRootOnly(folder)}
	}
	if list.Covers(rootonly.Entry{Kind: rootonly.Path, Name: resolved}) || list.Covers(rootonly.Entry{Kind: rootonly.Path, Name: folder}) {
		return rootonly.Verdict{Cause: fmt.Sprintf("%s lies in a folder that containers on %s may mount, and so change", id, u.Node), Next: "move the script, or narrow that path in " + u.ListFile}
	}
	return rootonly.Verdict{}
}

// snippetFile returns "" for a storage that takes no snippets here.
func (u *Unit) snippetFile(id string) string {
	text, err := u.PVE.StorageConfig()
	if err != nil {
		return ""
	}
	storageID, name, _ := strings.Cut(id, ":snippets/")
	storages, _ := pmxcfs.ParseStorages(text, u.Node, filepath.Clean(string(u.PVE)) != pmxcfs.DefaultDir)
	for _, storage := range storages {
		if folder, takes := storage.Folder(pmxcfs.Snippets); takes && storage.ID == storageID {
			return filepath.Join(storage.Path, folder.Dir, name)
		}
	}
	return ""
}

// preview is judge for the planner, which compares a config with its document by text,
// and so can use no other path than the document's.
func (u *Unit) preview(change rootonly.Change) rootonly.Verdict {
	made, verdict := u.judge(change)
	if verdict.Allows() && made.Source() != change.Source() {
		return unfit(fmt.Sprintf("write %q in the document", made.Source()), "%s has a link in it, and Proxmox mounts no such path", change.Source())
	}
	return verdict
}
