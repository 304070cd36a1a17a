package server

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	natsd "github.com/nats-io/nats-server/v2/server"
)

// ErrRoomAgain ends Maintain once a disk that was full has room: the next Start will work.
var ErrRoomAgain = errors.New("the store's disk was full, and has room again")

// nearlyFull is too little room to count on the next write.
const nearlyFull = 1 << 20

// Health says why the store takes no writes, or returns nil.
func (s *Server) Health() error {
	if s.isFull.Load() {
		return folderError(s.config.StateDir, syscall.ENOSPC)
	}
	return nil
}

// watchStore fails when it is time to start again. After one failed write NATS takes no
// more on that stream, and tells no client. While the disk is full a start would fail,
// so the server stays up for the requests that only read.
func (s *Server) watchStore() error {
	dir, failure, wasFull := s.config.StateDir, s.writeFailure(), s.isFull.Load()
	switch {
	case lacksRoom(dir, nearlyFull), failure != "" && (lacksRoom(dir, leastFree) || refusesWrites(dir)):
		if s.isFull.Store(true); !wasFull {
			s.config.Log.Error("nothing can be stored", "error", s.Health())
		}
	case failure == "":
		s.isFull.Store(false)
	case wasFull, strings.Contains(failure, syscall.ENOSPC.Error()):
		return ErrRoomAgain
	default:
		return fmt.Errorf("the store in %s stopped taking writes (%s); check that its disk is sound", dir, failure)
	}
	return nil
}

// writeFailure returns NATS's words for a write that has stopped a stream, or "".
func (s *Server) writeFailure() string {
	if !s.nats.JetStreamEnabled() {
		return "JetStream has turned itself off"
	}
	for _, found := range s.nats.Healthz(&natsd.HealthzOptions{Account: ownAccount, Details: true}).Errors {
		// Any other error may be that of a stream which is being made.
		if strings.Contains(found.Error, "write error") {
			return found.Error
		}
	}
	return ""
}

// refusesWrites finds a quota, or a lack of inodes, which the free space does not show.
func refusesWrites(dir string) bool {
	probe := filepath.Join(dir, "room.probe")
	defer os.Remove(probe)
	err := os.WriteFile(probe, make([]byte, nearlyFull), 0o600)
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
