package server

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	natsd "github.com/nats-io/nats-server/v2/server"

	"pve-operator/internal/daemon"
)

// leastFree is room for one more block of each stream.
const leastFree = 64 << 20

// claimFolder makes sure that the state folder is usable, and ours alone.
func claimFolder(dir string, room uint64) (io.Closer, error) {
	if dir == "" {
		return nil, daemon.Settingf("state-dir", "name a folder for the store")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, folderError(dir, err)
	}
	if lacksRoom(dir, room) {
		return nil, folderError(dir, syscall.ENOSPC)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "orchestrator.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, folderError(dir, err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = lock.Close()
		return nil, folderError(dir, err)
	}
	return lock, nil
}

func lacksRoom(dir string, room uint64) bool {
	var space syscall.Statfs_t
	return syscall.Statfs(dir, &space) == nil && space.Blocks > 0 && space.Bavail*uint64(space.Bsize) < room
}

func folderError(dir string, err error) error {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the state folder %s is full; free at least %d MiB on its file system", dir, leastFree>>20)
	case errors.Is(err, syscall.EWOULDBLOCK):
		return fmt.Errorf("another pve-orchestrator uses the state folder %s; stop that one, or give this one its own --state-dir", dir)
	}
	return daemon.Settingf("state-dir", "%w; name a folder that this user can write", err)
}

// checkStore refuses a stream that the server could not read back. The server
// only logs that, and the orchestrator would then go on as if it were empty.
func (s *Server) checkStore() error {
	streams := filepath.Join(s.storeDir(), natsd.JetStreamStoreDir, ownAccount, "streams")
	onDisk, _ := os.ReadDir(streams) // A new store has none.
	info, err := s.nats.JszAccount(&natsd.JSzOptions{Account: ownAccount, Streams: true})
	if err != nil {
		return fmt.Errorf("open the store in %s: %w", s.storeDir(), err)
	}
	loaded := map[string]bool{}
	for _, stream := range info.Streams {
		loaded[stream.Name] = true
		if lost := stream.State.Lost; lost != nil && len(lost.Msgs) > 0 {
			s.config.Log.Error("the store lost records to damage; no guest is harmed, but apply your documents again",
				"stream", stream.Name, "records", len(lost.Msgs))
		}
	}
	for _, entry := range onDisk {
		// A crash while a stream is first made leaves a folder with no messages.
		blocks, _ := filepath.Glob(filepath.Join(streams, entry.Name(), "msgs", "*.blk"))
		if !loaded[entry.Name()] && entry.Name()[0] != '.' && anyContent(blocks) {
			return fmt.Errorf("the store is damaged: %s cannot be read; restore a backup as docs/backup.md says, or move %s away and apply your documents again, which rebuilds no guest",
				filepath.Join(streams, entry.Name()), s.storeDir())
		}
	}
	return nil
}

func anyContent(paths []string) bool {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || info.Size() > 0 {
			return true
		}
	}
	return false
}
