// Package state holds the documents, what people have asked of them, and how each stands.
package state

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"pve-operator/api"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// stateVersion is the format of the tables below.
const stateVersion = 1

const documentsTable, guestsTable, settingsTable = "documents", "guests", "settings"

// record is what is stored of one document.
type record struct {
	Document json.RawMessage `json:"document"`
	Intent   stored.Intent   `json:"intent"`
	// Again is true for a document that was applied while it was being deleted.
	Again bool `json:"again,omitempty"`
	// Generation is zero in a record of the first release, which stands for 1.
	Generation int64 `json:"generation,omitempty"`
	Orphaned   bool  `json:"orphaned,omitempty"`
}

// Entry is one document as people last left it.
type Entry struct {
	Document *spec.Document
	Intent   stored.Intent
	Again    bool
	// Generation counts the changes of Document.
	Generation int64
	// Orphaned is true if the last apply of its set left it out.
	Orphaned bool
}

// Resource is a document, and how it stands. The State's lock guards all but Ref.
type Resource struct {
	Ref spec.Ref
	Entry
	guest   stored.GuestState
	status  api.Status
	version Version
	// newest is what a guest's Image meant in its last plan.
	newest image.Digest
	// shared is the generation of an Image that the catalog has been told of.
	shared int64
	// interrupt ends a health check that is running.
	interrupt context.CancelFunc
}

// State is the store, and its copy in memory.
type State struct {
	records    *store.Table[record]
	guests     *store.Table[stored.GuestState]
	globals    *store.Table[settings]
	imageTable *store.Table[stored.Image]
	// batcher gathers the writes to guests.
	batcher store.Batcher[stored.GuestState]
	// Intake is held from judging a change of documents until it is stored.
	Intake latch.Mutex
	saving latch.Mutex

	mu        sync.RWMutex
	resources map[spec.Ref]*Resource
	// set is replaced whole, never changed.
	set      *spec.Set
	settings settings
	images   map[string]stored.Image
	// unsettled holds the resources that are not Ready.
	unsettled map[*Resource]bool
	// claims maps each vmid that a document names, or was given, to that document.
	claims map[int]spec.Ref
}

func keyOf(ref spec.Ref) string { return string(ref.Kind) + "/" + ref.Name }

// Load reads all that is stored. Each guest and Disk begins as Queued.
func Load(ctx context.Context, st *store.Store) (*State, error) {
	s := &State{
		records:    store.NewTable[record](st, documentsTable, stateVersion),
		guests:     store.NewTable[stored.GuestState](st, guestsTable, stateVersion),
		globals:    store.NewTable[settings](st, settingsTable, stateVersion),
		imageTable: store.NewTable[stored.Image](st, imagesTable, stateVersion),
		resources:  map[spec.Ref]*Resource{}, unsettled: map[*Resource]bool{},
	}
	s.batcher.Table = s.guests
	records, err := s.records.All(ctx)
	if err != nil {
		return nil, err
	}
	guests, err := s.guests.All(ctx)
	if err != nil {
		return nil, err
	}
	globals, err := s.globals.All(ctx)
	if err != nil {
		return nil, err
	}
	if s.images, err = s.imageTable.All(ctx); err != nil {
		return nil, err
	}
	s.settings = globals[settingsKey]
	if err := s.provideID(ctx); err != nil {
		return nil, err
	}

	var documents []*spec.Document
	var interner spec.Interner
	for key, stored := range records {
		document, err := spec.ParseStored(stored.Document)
		if err != nil {
			return nil, fmt.Errorf("%w: the document %s cannot be read: %w", store.ErrDamaged, key, err)
		}
		interner.Intern(document)
		r := &Resource{Ref: document.Ref, Entry: Entry{document, stored.Intent, stored.Again, max(stored.Generation, 1), stored.Orphaned}, guest: guests[key]}
		s.resources[r.Ref], r.shared = r, r.Generation
		s.putStatus(r, ConditionStatus(Queued))
		documents = append(documents, document)
	}
	// A document that a newer rule refuses is left out of the set, and says so.
	set, _ := spec.NewSet(documents)
	s.useSet(set)
	return s, nil
}

func (s *State) useSet(set *spec.Set) {
	s.set, s.claims = set, map[int]spec.Ref{}
	for ref, r := range s.resources {
		if r.guest.VMID != 0 {
			s.claims[r.guest.VMID] = ref
		}
	}
	for ref, guest := range set.Guests {
		if guest.VMID != 0 {
			s.claims[guest.VMID] = ref
		}
	}
}

// Commit stores changed entries, all or none, and makes set the present one if
// it is not nil. The caller holds Intake.
func (s *State) Commit(ctx context.Context, changed map[spec.Ref]Entry, removed []spec.Ref, set *spec.Set) error {
	put := make(map[string]record, len(changed))
	var fresh, remove []string
	for ref, e := range changed {
		put[keyOf(ref)] = record{Document: e.Document.JSON(), Intent: e.Intent, Again: e.Again, Generation: e.Generation, Orphaned: e.Orphaned}
		r := s.Resource(ref)
		if r == nil || r.Document != e.Document {
			// One document that cannot be read would keep every later start from loading the store.
			if _, err := spec.ParseStored(put[keyOf(ref)].Document); err != nil {
				return fmt.Errorf("%s could not be read back: %w", ref, err)
			}
		}
		if r == nil && IsPlanned(ref) {
			fresh = append(fresh, keyOf(ref))
		}
	}
	for _, ref := range removed {
		remove = append(remove, keyOf(ref))
	}
	// A crash may have left the state of an earlier document of the same name.
	if len(fresh) > 0 {
		if err := s.guests.Delete(ctx, fresh...); err != nil {
			return err
		}
	}
	if err := s.records.Update(ctx, put, remove); err != nil {
		return err
	}

	s.mu.Lock()
	for ref, e := range changed {
		r := s.resources[ref]
		if r == nil {
			r = &Resource{Ref: ref}
			s.resources[ref] = r
		}
		if e.Document != r.Document || e.Intent.Retried != r.Intent.Retried {
			r.version.Resets++
		}
		r.Entry = e
		s.requeue(r)
	}
	for _, ref := range removed {
		if r := s.resources[ref]; r != nil {
			delete(s.unsettled, r)
			delete(s.claims, r.guest.VMID)
			delete(s.resources, ref)
		}
	}
	if set != nil && len(changed) > 0 {
		s.useSet(set)
	} else if set != nil {
		s.set = set
	}
	s.mu.Unlock()
	if len(remove) > 0 {
		_ = s.guests.Delete(ctx, remove...) // What is left is deleted above, before it could count.
	}
	return nil
}

// Remember stores what a plan has learnt of a guest, if that is news.
func (s *State) Remember(ctx context.Context, r *Resource, guest stored.GuestState) error {
	s.mu.RLock()
	same := r.guest.Equal(guest)
	s.mu.RUnlock()
	if same {
		return nil
	}
	if err := s.batcher.Put(ctx, keyOf(r.Ref), guest); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claims[r.guest.VMID] == r.Ref {
		delete(s.claims, r.guest.VMID)
	}
	if r.guest = guest; guest.VMID != 0 {
		s.claims[guest.VMID] = r.Ref
	}
	return nil
}

// Intent returns what people have asked of a document.
func (s *State) Intent(ref spec.Ref) stored.Intent {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.intentLocked(ref)
}

func (s *State) intentLocked(ref spec.Ref) stored.Intent {
	if r := s.resources[ref]; r != nil {
		return r.Intent
	}
	return stored.Intent{}
}

// Entry reports false for a document that is not stored.
func (s *State) Entry(ref spec.Ref) (Entry, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.resources[ref]; r != nil {
		return r.Entry, true
	}
	return Entry{}, false
}

// Resource returns nil for a document that is not stored.
func (s *State) Resource(ref spec.Ref) *Resource {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.resources[ref]
}

// Refs returns every document's name, by kind and name.
func (s *State) Refs() []spec.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Keys(s.resources), CompareRefs)
}

// Documents returns every stored document.
func (s *State) Documents() map[spec.Ref]*spec.Document {
	s.mu.RLock()
	defer s.mu.RUnlock()
	documents := make(map[spec.Ref]*spec.Document, len(s.resources))
	for ref, r := range s.resources {
		documents[ref] = r.Document
	}
	return documents
}

// Set returns the documents, merged with their Profiles. It is never changed.
func (s *State) Set() *spec.Set {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.set
}

// Claimant returns the document that names a vmid, or was given it.
func (s *State) Claimant(vmid int) (spec.Ref, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	ref, ok := s.claims[vmid]
	return ref, ok
}

// Recall returns what Remember stored.
func (s *State) Recall(ref spec.Ref) stored.GuestState {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.resources[ref]; r != nil {
		return r.guest
	}
	return stored.GuestState{}
}

// KnownVMIDs returns the guests that the store knows of. Zero stands for none.
func (s *State) KnownVMIDs() (vmids []int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, r := range s.resources {
		vmids = append(vmids, r.guest.VMID, r.guest.Parking)
	}
	return vmids
}
