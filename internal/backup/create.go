package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"pve-operator/internal/buildinfo"
)

const (
	tokenFlag = "pve-token-file"
	stateFlag = "state-dir"
	// maxDepth ends a loop of links.
	maxDepth = 16
)

// Host is where an orchestrator keeps its files. Both paths are absolute.
type Host struct{ ConfigDir, StateDir string }

// Create backs a running orchestrator up. It replaces file only with a whole new one.
func Create(ctx context.Context, h Host, file string, out io.Writer) error {
	if err := checkReplaceable(file); err != nil {
		return err
	}
	running, err := askDaemon(ctx, h.StateDir)
	if err != nil {
		return err
	}
	a := &archive{
		manifest: manifest{Format: archiveFormat, Release: buildinfo.Version(), Time: time.Now().UTC(), Settings: running.Settings, Paths: map[string]string{}, Tables: running.Tables},
		entries:  map[string]entry{},
	}
	running.Paths[stateFlag] = h.StateDir
	for _, dir := range running.Paths {
		if _, inside := below(dir, file); inside || h.nameOf(file) != "" {
			return fmt.Errorf("%s would be in each later backup; name a file outside the orchestrator's folders", file)
		}
	}
	if err := a.addHost(h, running.Paths); err != nil {
		return err
	}
	if err := replaceFile(file, a.write); err != nil {
		return fmt.Errorf("write %s: %w", file, err)
	}
	fmt.Fprintf(out, "wrote %s\nIt holds the Proxmox token and every secret. Keep it private, and off this host.\n", file)
	return nil
}

// checkReplaceable keeps a slip of the hand from replacing anything but a backup.
func checkReplaceable(file string) error {
	info, err := os.Lstat(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().IsRegular() {
		if _, err := readFile(file); errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%s exists and cannot be read; name another file", file)
		} else if info.Size() == 0 || !errors.Is(err, errForeign) {
			return nil
		}
	}
	return fmt.Errorf("%s exists and is no backup; name another file", file)
}

func askDaemon(ctx context.Context, stateDir string) (answer snapshot, err error) {
	dial := func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = atSocket(stateDir, func(address string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
			return err
		})
		return conn, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://orchestrator/", nil)
	if err != nil {
		return answer, err
	}
	client := http.Client{Timeout: 5 * time.Minute, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	reply, err := client.Do(request)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return answer, fmt.Errorf("this user may not read %s; run the backup as root", stateDir)
	case err != nil:
		return answer, fmt.Errorf("no orchestrator answers on %s; start it, or give its --state-dir", filepath.Join(stateDir, socketName))
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(reply.Body)
		return answer, fmt.Errorf("the orchestrator cannot copy its store: %s", strings.TrimSpace(string(why)))
	}
	if err := json.NewDecoder(reply.Body).Decode(&answer); err != nil {
		return answer, fmt.Errorf("read the orchestrator's copy of its store: %w; try again", err)
	}
	return answer, nil
}

// nameOf returns a path's name in an archive, or "" for one outside both folders.
func (h Host) nameOf(file string) string {
	if rest, inside := below(h.StateDir, file); inside {
		return path.Join(stateRoot, rest)
	}
	if rest, inside := below(h.ConfigDir, file); inside {
		return path.Join(configRoot, rest)
	}
	return ""
}

// pathOf is the reverse of nameOf.
func (h Host) pathOf(name string) string {
	root, rest, _ := strings.Cut(name, "/")
	if root == stateRoot {
		return filepath.Join(h.StateDir, rest)
	}
	return filepath.Join(h.ConfigDir, rest)
}

func below(dir, file string) (rest string, inside bool) {
	rest, err := filepath.Rel(dir, file)
	return rest, err == nil && filepath.IsLocal(rest)
}

// addHost adds both folders, and what the daemon's settings name elsewhere.
func (a *archive) addHost(h Host, paths map[string]string) error {
	// Root reads a folder that the daemon owns, so no link may lead out.
	state, err := os.OpenRoot(h.StateDir)
	if err != nil {
		return err
	}
	defer state.Close()
	if err := a.add(state.FS(), ".", stateRoot); err != nil {
		return fmt.Errorf("read %s: %w", h.StateDir, err)
	}
	addPath := func(file, name string) error {
		if err := a.add(os.DirFS(filepath.Dir(file)), filepath.Base(file), name); err != nil {
			return fmt.Errorf("read %s: %w", file, err)
		}
		return nil
	}
	if err := addPath(h.ConfigDir, configRoot); err != nil {
		return err
	}
	for flag, file := range paths {
		if a.Paths[flag] = h.nameOf(file); a.Paths[flag] == "" {
			// Only the daemon's group may enter, since the folders above it may have kept others out.
			folder := a.entries[stateRoot]
			folder.header.Mode, folder.header.Uid, folder.header.Uname = 0o750, a.entries[configRoot].header.Uid, a.entries[configRoot].header.Uname
			a.entries[outsideRoot], a.Paths[flag] = folder, path.Join(outsideRoot, flag)
			if err := addPath(file, a.Paths[flag]); err != nil {
				return err
			}
		}
		if _, found := a.entries[a.Paths[flag]]; !found {
			return fmt.Errorf("%s, which --%s names, is not there; put it back", file, flag)
		}
	}
	return a.checkSize()
}

func (a *archive) checkSize() error {
	size := 0
	for _, e := range a.entries {
		size += len(e.content)
	}
	if size > maxBytes/2 {
		return fmt.Errorf("the orchestrator's folders hold more than %d MiB beside the store; move out what it does not need", maxBytes/2>>20)
	}
	return nil
}

// isLeftOut is true of NATS's files, which change while they are read, and of what is no part of the orchestrator.
func isLeftOut(name string) bool {
	return name == stateRoot+"/nats" || name == configRoot+"/agent.env" || name == configRoot+"/root.allow" || path.Base(name) == "lost+found" ||
		(path.Dir(name) == stateRoot && path.Ext(name) == ".lock")
}

// add adds a file, or a folder with all in it. A link counts as what it leads to.
func (a *archive) add(from fs.FS, file, name string) error {
	if isLeftOut(name) {
		return nil
	}
	info, err := fs.Stat(from, file)
	if err != nil || (!info.IsDir() && !info.Mode().IsRegular()) {
		return err
	}
	header, err := tar.FileInfoHeader(info, "")
	if err != nil {
		return err
	}
	if !info.IsDir() {
		content, err := fs.ReadFile(from, file)
		a.entries[name] = entry{*header, content}
		return err
	}
	if strings.Count(name, "/") > maxDepth {
		return fmt.Errorf("%s is more than %d folders deep; remove any link that loops", file, maxDepth)
	}
	a.entries[name] = entry{header: *header}
	children, err := fs.ReadDir(from, file)
	for _, child := range children {
		// A file that went meanwhile was a temporary one.
		if err := a.add(from, path.Join(file, child.Name()), path.Join(name, child.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return err
}
