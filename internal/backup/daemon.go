package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"pve-operator/internal/orchestrator"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/setup"
)

// The daemon's part. Both files are in the state folder.
const (
	// socketName is the only way to a copy of the store, so that no NATS credential can read its passwords.
	socketName = "backup.sock"
	// pendingName holds a restored store until the daemon has taken it in.
	pendingName = "restored-store.json"
)

// snapshot is what the daemon answers on its socket.
type snapshot struct {
	// Settings are those that were given, by flag. Paths has those that name a file or folder.
	Settings map[string]string `json:"settings"`
	Paths    map[string]string `json:"paths"`
	Tables   store.Tables      `json:"tables"`
}

// Source gives the store and the settings of a running daemon to Create.
type Source struct {
	StateDir string
	Flags    *pflag.FlagSet
	Log      *slog.Logger

	export atomic.Pointer[orchestrator.Export]
}

// Leading sets how the store is copied. Nil means that we stand by.
func (s *Source) Leading(export orchestrator.Export) { s.export.Store(&export) }

// Listen opens the socket. Without one the daemon still works, so trouble is only logged.
func (s *Source) Listen() (stop func()) {
	var listener *net.UnixListener
	err := errors.Join(os.MkdirAll(s.StateDir, 0o700), atSocket(s.StateDir, func(address string) error {
		if conn, err := net.Dial("unix", address); err == nil {
			return errors.Join(errors.New("another orchestrator uses this state folder"), conn.Close())
		}
		_ = os.Remove(address) // If this fails, so does listening.
		var err error
		if listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: address}); err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false) // The address holds only within atSocket.
		return os.Chmod(address, 0o600)
	}))
	if err != nil {
		s.Log.Warn("no backup can be taken of this orchestrator", "socket", filepath.Join(s.StateDir, socketName), "error", err)
		return func() {}
	}
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	return func() { _ = server.Close() }
}

// atSocket names the socket through its open folder, since an address may have only 107 bytes.
func atSocket(stateDir string, use func(address string) error) error {
	dir, err := os.Open(stateDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
}

func (s *Source) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	export := s.export.Load()
	if export == nil || *export == nil {
		http.Error(w, "it is starting, or stands by; try again, or take the backup on the host that leads", http.StatusServiceUnavailable)
		return
	}
	answer, err := s.settings()
	if err == nil {
		answer.Tables, err = (*export)(r.Context())
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(answer) // The client notices a cut.
}

func (s *Source) settings() (answer snapshot, err error) {
	answer.Settings = map[string]string{}
	answer.Paths = map[string]string{tokenFlag: filepath.Join(setup.DefaultConfigDir, setup.TokenFileName), stateFlag: s.StateDir}
	s.Flags.Visit(func(flag *pflag.Flag) {
		value := flag.Value.String()
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			value = strings.Join(list.GetSlice(), ",")
		}
		if what, _ := pflag.UnquoteUsage(flag); what != "file" && what != "folder" {
			answer.Settings[flag.Name] = value
		} else if value != "" {
			answer.Paths[flag.Name] = value
		}
	})
	for flag, path := range answer.Paths {
		if answer.Paths[flag], err = filepath.Abs(path); err != nil {
			break
		}
	}
	return answer, err
}

// TakeRestored fills an empty store with what Restore left in the state folder, if anything.
func (s *Source) TakeRestored(ctx context.Context, st *store.Store) error {
	path := filepath.Join(s.StateDir, pendingName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var tables store.Tables
	if err == nil {
		err = json.Unmarshal(text, &tables)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w; restore the backup again", path, err)
	}
	switch restored, err := state.Restore(ctx, st, tables); {
	case err != nil:
		return err
	case restored:
		s.Log.Warn("the store is restored from a backup, and all is paused", "next", "pvectl get")
	default:
		s.Log.Info("the store in NATS has documents, so that of the backup is not used")
	}
	return os.Remove(path)
}
