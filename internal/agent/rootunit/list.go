package rootunit

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"pve-operator/internal/bus"
	"pve-operator/internal/rootonly"
)

// list reads the node's list. A missing one is empty.
func (u *Unit) list() bus.RootList {
	entries, next, err := readList(u.ListFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return bus.RootList{File: u.ListFile, Fault: fmt.Sprintf("%s on %s is not used: %v", u.ListFile, u.Node, err), Next: next}
	}
	return bus.RootList{File: u.ListFile, Entries: entries}
}

// readList has a next move with each error.
func readList(name string) (_ rootonly.List, next string, _ error) {
	const plainFile = "make it a plain file"
	// A link could lead into a storage, where the agent writes. A FIFO would block the open.
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, syscall.ELOOP) {
		return nil, plainFile, errors.New("it is a link")
	} else if err != nil {
		return nil, plainFile, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, plainFile, errors.Join(errors.New("it is no file"), err)
	}
	folder, err := os.Stat(filepath.Dir(name))
	switch {
	case err != nil:
		return nil, plainFile, err
	case !isRootsAlone(info):
		return nil, adviseRootOnly(name), errors.New("others than root can write to it")
	case !isRootsAlone(folder):
		return nil, adviseRootOnly(filepath.Dir(name)), errors.New("others than root can write to its folder")
	}
	text, err := io.ReadAll(io.LimitReader(file, rootonly.MaxListSize+1))
	if err != nil {
		return nil, plainFile, err
	}
	list, err := rootonly.ParseList(string(text))
	return list, "correct that file", err
}

// isRootsAlone takes the user who runs a simulated node for its root. An ACL that lets
// others write shows in the group's bits.
func isRootsAlone(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid() && info.Mode().Perm()&0o022 == 0
}

func adviseRootOnly(name string) string {
	return "give " + name + " the owner root, and a mode such as 0755 or 0644"
}
