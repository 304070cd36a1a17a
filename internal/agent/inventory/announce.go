package inventory

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// pageSize keeps a page far below NATS's 1 MiB, with the longest of names.
const pageSize = 200

// The functions in this file change a storage and publish the change under one lock, so
// that events and inventories arrive in the order in which they were true.

func (s *storage) ensureEntry(at place) *entry {
	e := s.entries[at]
	if e == nil {
		e = &entry{pending: true}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.entries[at] = e
	}
	return e
}

func (s *storage) setPending(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.pending = true
}

func (s *storage) announce(e *entry, file bus.ImageFile) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.markSettled(e)
	before := e.announced
	if reflect.DeepEqual(before, &file) {
		return
	}
	e.announced = &file
	if before == nil && file.Rejection == nil && file.Digest == e.knownAs && s.status.State == bus.StorageOnline {
		e.pending = false
		s.publishInventory() // An earlier run announced these bytes, so no event is due.
		return
	}
	kind := bus.ImageChanged
	if file.Rejection != nil {
		kind = bus.ImageRejected
	} else if before == nil || before.Rejection != nil {
		kind = bus.ImageAdded
	}
	if fault := faultOf(&file); fault != nil {
		s.inv.Metrics.Rejections.WithLabelValues(string(fault.Reason)).Inc()
		s.log.Warn("file cannot be used", "volume", file.Volume, "reason", fault.Reason, "error", fault.Message)
	}
	s.publishFile(kind, &file)
}

func faultOf(file *bus.ImageFile) *image.Rejection {
	if file.Rejection == nil && file.Checksum.State == image.Mismatch {
		return &image.Rejection{Reason: image.ReasonChecksum, Message: file.Checksum.Message}
	}
	return file.Rejection
}

func (s *storage) remove(at place) {
	e := s.entries[at]
	if e == nil {
		return
	}
	e.cancelRead()
	delete(s.due, at)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.entries, at)
	if e.announced != nil {
		s.nextScan = time.Now() // a link to it is now dangling
		s.publishFile(bus.ImageRemoved, e.announced)
	}
	s.markSettled(e)
}

// markSettled publishes a new inventory once no file that the last one listed as Pending is
// pending any more.
func (s *storage) markSettled(e *entry) {
	e.pending = false
	if e.listedPending {
		e.listedPending = false
		if s.listedPending--; s.listedPending == 0 && s.status.State == bus.StorageOnline {
			s.publishInventory()
		}
	}
}

// publishFile is silent unless the storage is online: coming online sends an inventory.
func (s *storage) publishFile(kind bus.AgentEventKind, file *bus.ImageFile) {
	if s.status.State == bus.StorageOnline && !s.retired {
		s.log.Info(string(kind), "volume", file.Volume, "digest", file.Digest)
		s.inv.Publish(slices.Values([]bus.AgentEvent{{Kind: kind, File: file}}))
	}
}

func (s *storage) publishInventory() {
	if s.retired {
		return
	}
	var places []place
	if s.status.State == bus.StorageOnline {
		places = slices.SortedFunc(maps.Keys(s.entries), func(a, b place) int {
			return cmp.Or(cmp.Compare(a.content, b.content), cmp.Compare(a.name, b.name))
		})
		s.listedPending = 0
		for _, e := range s.entries {
			if e.listedPending = e.pending; e.listedPending {
				s.listedPending++
			}
		}
	}
	pages := max(1, (len(places)+pageSize-1)/pageSize)
	s.inv.Publish(func(yield func(bus.AgentEvent) bool) {
		storages := *s.inv.ids.Load()
		for i := range pages {
			page := &bus.InventoryPage{Storage: s.status, Storages: storages, Page: i + 1, Pages: pages}
			for _, at := range places[i*pageSize : min(len(places), (i+1)*pageSize)] {
				if e := s.entries[at]; e.pending {
					page.Pending = append(page.Pending, folder.Volume(s.config.ID, at.content, at.name))
				} else {
					page.Files = append(page.Files, *e.announced)
				}
			}
			if !yield(bus.AgentEvent{Kind: bus.InventorySent, Inventory: page}) {
				return
			}
		}
	})
}
