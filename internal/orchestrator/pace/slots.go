package pace

import (
	"slices"
	"sync"

	"pve-operator/internal/spec"
)

// Place is where a slow step works. Storage is empty if it uses none, and
// StorageNode is empty for a shared storage, whose lock spans the cluster.
type Place struct {
	Node, Storage, StorageNode string
}

// Slots limits the slow steps on each node and storage, so that none waits so
// long for a lock of Proxmox's that it times out.
type Slots struct {
	perNode, perStorage int
	wake                func(spec.Ref)

	mu       sync.Mutex
	held     map[spec.Ref]Place
	nodes    map[string]int
	storages map[Place]int
	queues   map[Place][]spec.Ref
	waiting  map[spec.Ref]Place
}

// NewSlots returns Slots that call wake, which must not block, for a document
// that has been given one.
func NewSlots(perNode, perStorage int, wake func(spec.Ref)) *Slots {
	return &Slots{
		perNode: perNode, perStorage: perStorage, wake: wake, held: map[spec.Ref]Place{}, nodes: map[string]int{},
		storages: map[Place]int{}, queues: map[Place][]spec.Ref{}, waiting: map[spec.Ref]Place{},
	}
}

// Take gives a document a slot in place of any other that it has, or queues it.
func (s *Slots) Take(ref spec.Ref, place Place) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[ref] == place {
		return true
	}
	if s.waiting[ref] == place {
		return false
	}
	s.release(ref)
	if !s.hasRoom(place) {
		s.queues[place], s.waiting[ref] = append(s.queues[place], ref), place
		return false
	}
	s.count(ref, place, +1)
	return true
}

// Release ends a document's slot, or its wait for one.
func (s *Slots) Release(ref spec.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(ref)
}

// Waiting returns how many wait for a slot.
func (s *Slots) Waiting() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.waiting)
}

func (s *Slots) release(ref spec.Ref) {
	if place, waits := s.waiting[ref]; waits {
		s.queues[place] = slices.DeleteFunc(s.queues[place], func(other spec.Ref) bool { return other == ref })
		delete(s.waiting, ref)
	}
	place, holds := s.held[ref]
	if !holds {
		return
	}
	s.count(ref, place, -1)
	for place, queue := range s.queues {
		for ; len(queue) > 0 && s.hasRoom(place); queue = queue[1:] {
			delete(s.waiting, queue[0])
			s.count(queue[0], place, +1)
			s.wake(queue[0])
		}
		if s.queues[place] = queue; len(queue) == 0 {
			delete(s.queues, place)
		}
	}
}

func (p Place) storage() Place { return Place{Storage: p.Storage, StorageNode: p.StorageNode} }

func (s *Slots) hasRoom(place Place) bool {
	return s.nodes[place.Node] < s.perNode && (place.Storage == "" || s.storages[place.storage()] < s.perStorage)
}

func (s *Slots) count(ref spec.Ref, place Place, delta int) {
	s.nodes[place.Node] += delta
	s.storages[place.storage()] += delta
	if s.held[ref] = place; delta < 0 {
		delete(s.held, ref)
	}
}
