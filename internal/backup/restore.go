package backup

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/bus/access"
	"pve-operator/internal/bus/credential"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/setup"
)

// Restore sets a new host up from a backup. It starts nothing, and asks neither Proxmox nor NATS.
func Restore(h Host, file string, out io.Writer) error {
	a, err := readFile(file)
	var dropped []string
	if err == nil {
		dropped, err = state.Disarm(a.Tables)
	}
	if err != nil {
		return fmt.Errorf("nothing is restored from %s: %w", file, err)
	}
	tables, err := json.Marshal(a.Tables)
	if err != nil {
		return err
	}
	a.addFile(stateRoot, pendingName, 0o600, tables)
	a.moveSettings(h)
	if err := a.checkVacant(h); err != nil {
		return fmt.Errorf("nothing is restored: %w", err)
	}
	if err := a.unpack(h); err != nil {
		return fmt.Errorf("nothing is restored: %w", err)
	}
	a.report(h, dropped, out)
	return nil
}

// addFile adds a file that belongs to the owner of its folder.
func (a *archive) addFile(folder, name string, mode int64, content []byte) {
	header := a.entries[folder].header
	header.Typeflag, header.Mode = tar.TypeReg, mode
	a.entries[folder+"/"+name] = entry{header, content}
}

// checkVacant refuses a host that is set up, and any file that would be lost.
// The package's own orchestrator.env is the one that may be replaced.
func (a *archive) checkVacant(h Host) error {
	const next = "to replace it, stop pve-orchestrator and move %s and %s away"
	present, err := os.ReadDir(h.StateDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.ContainsFunc(present, func(e fs.DirEntry) bool { return e.Name() != "lost+found" }) {
		return fmt.Errorf("this host has an installation, since its state folder is not empty; "+next, h.ConfigDir, h.StateDir)
	}
	for _, name := range []string{setup.SettingsFileName, setup.TokenFileName} {
		if _, err := os.Lstat(filepath.Join(h.ConfigDir, name)); err == nil {
			return fmt.Errorf("this host has an installation, since %s is there; "+next, name, h.ConfigDir, h.StateDir)
		}
	}
	for _, name := range a.names() {
		if e := a.entries[name]; !e.isFolder() && name != userSettings {
			if content, err := os.ReadFile(h.pathOf(name)); !errors.Is(err, fs.ErrNotExist) && (err != nil || !bytes.Equal(content, e.content)) {
				return fmt.Errorf("%s exists, and is not the backup's; move it away", h.pathOf(name))
			}
		}
	}
	return nil
}

// unpack writes all files under other names first, and takes back what it made if one fails.
func (a *archive) unpack(h Host) (err error) {
	var made, files []string
	defer func() {
		for _, path := range slices.Backward(made) {
			if err != nil {
				_ = os.Remove(path) // The first error is the one to tell.
			}
		}
	}()
	staged := map[string]string{}
	for _, name := range a.names() {
		e, path := a.entries[name], h.pathOf(name)
		if !e.isFolder() {
			write := func(w io.Writer) error { _, err := w.Write(e.content); return err }
			if staged[name], err = stage(path, write); err != nil {
				return err
			}
			files, path = append(files, name), staged[name]
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			continue
		} else if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Mkdir(path, 0o700)); err != nil {
			return err
		}
		made = append(made, path)
		if err := setAccess(path, e.header); err != nil {
			return err
		}
	}
	// The daemon cannot start without its token, so that comes last.
	token := a.Paths[tokenFlag]
	for _, name := range append(slices.DeleteFunc(files, func(name string) bool { return name == token }), token) {
		if _, err := os.Lstat(h.pathOf(name)); err != nil {
			made = append(made, h.pathOf(name))
		}
		if err := publish(staged[name], h.pathOf(name)); err != nil {
			return err
		}
	}
	return nil
}

func (a *archive) report(h Host, dropped []string, out io.Writer) {
	fmt.Fprintf(out, "restored the backup of %s to %s and %s\n", a.Time.Format(time.RFC3339), h.ConfigDir, h.StateDir)
	for _, command := range dropped {
		fmt.Fprintf(out, "dropped the command %q; give it again if it still holds\n", command)
	}
	if vmid := a.Settings["self-vmid"]; vmid != "" {
		fmt.Fprintf(out, "\n--self-vmid is %s. If this host is another guest, correct it in %s.\n", vmid, h.pathOf(userSettings))
	}
	if a.Settings["nats-url"] != "" || a.Paths["credentials"] != "" {
		fmt.Fprint(out, "\nIf your NATS still has the documents, the orchestrator goes on with those, and pauses nothing.\n")
	} else {
		a.reportAccess(h, out)
	}
	fmt.Fprint(out, `
Next:
  # make sure that the old host stays off
  systemctl enable --now pve-orchestrator
  pvectl apply -f DOCUMENTS    # today's, from version control
  pvectl get                   # all is paused, and each status says what would happen
  pvectl resume --all
`)
}

// reportAccess tells what clients of the embedded NATS server need.
func (a *archive) reportAccess(h Host, out io.Writer) {
	if list, err := access.Folder(h.StateDir).List(); err == nil && len(list) > 0 {
		var names []string
		for _, c := range list {
			names = append(names, c.Name)
		}
		fmt.Fprintf(out, "\nThese credentials work; revoke again any that you have revoked since: %s\n", strings.Join(names, ", "))
	}
	address := "the old host's address"
	if admin, err := credential.ReadFile(filepath.Join(h.ConfigDir, bus.AdminFileName)); err == nil {
		address = admin.URL
	}
	fmt.Fprintf(out, "\nAgents and pvectl look for %s. If this host cannot take that address or name, first run:\n", address)
	command := "pve-orchestrator init --nats-listen :4222 --nats-advertise NEW-ADDRESS"
	if h.ConfigDir != setup.DefaultConfigDir {
		command += " --config-dir " + h.ConfigDir
	}
	fmt.Fprintf(out, "  %s\nand follow what it prints. It keeps every key. Then restart each pve-agent, and correct url in other credentials.\n", command)
}
