package inventory

import (
	"context"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/bus"
)

// adoption is a file that the agent has just written or linked.
type adoption struct {
	file File
	done chan bus.ImageFile
}

// Adopt announces a file whose bytes the caller knows, without reading it
// again. file.Announced is ignored; the result is what it should be.
func (inv *Inventory) Adopt(ctx context.Context, file File) (bus.ImageFile, error) {
	s, err := inv.reachable(file.Storage.ID)
	if err != nil {
		return bus.ImageFile{}, err
	}
	request := adoption{file, make(chan bus.ImageFile, 1)}
	for queue := s.adoptions; ; queue = nil {
		select {
		case queue <- request:
		case announced := <-request.done:
			return announced, nil
		case <-s.stopped:
			return bus.ImageFile{}, bus.AgentUnavailable.Errorf("storage %s was redefined meanwhile; ask again", file.Storage.ID)
		case <-ctx.Done():
			return bus.ImageFile{}, context.Cause(ctx)
		}
	}
}

func (s *storage) adopt(file File) bus.ImageFile {
	at := place{file.Content, file.Name}
	known := &reading{Stamp: file.Stamp, Info: file.Info}
	e := s.ensureEntry(at)
	e.cancelRead()
	s.remember(at, e, known)
	s.recheck(at, 0)
	s.pass()

	s.markBusy()
	defer s.busySince.Store(nil)
	var record *folder.Record
	if dir, err := folder.Open(s.config, at.content); err == nil {
		record = dir.Record(at.name, file.Stamp)
		dir.Close()
	}
	return s.describe(at, known, record)
}
