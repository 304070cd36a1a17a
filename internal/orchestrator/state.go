package orchestrator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// stateVersion is the format of the three tables below.
const stateVersion = 1

// record is what is stored of one document.
type record struct {
	Document json.RawMessage `json:"document"`
	Intent   stored.Intent   `json:"intent"`
	// Again is true for a document that was applied while it was being deleted.
	Again bool `json:"again,omitempty"`
}

// entry is one document as people last left it.
type entry struct {
	document *spec.Document
	intent   stored.Intent
	again    bool
}

// resource is a document, and how it stands. The state's lock guards all but work.
type resource struct {
	ref spec.Ref
	entry
	known  stored.GuestState
	status bus.Status
	// generation counts the changes of entry, and forgiven those that are worth a
	// new try of a failed step.
	generation, forgiven int
	// interrupt ends a health check that is running.
	interrupt context.CancelFunc

	// work belongs to whichever goroutine reconciles the document.
	work work
}

// state is the store, and its copy in memory.
type state struct {
	records  *store.Table[record]
	memories *store.Table[stored.GuestState]
	globals  *store.Table[settings]
	// learning gathers the writes to memories.
	learning store.Batcher[stored.GuestState]
	// intake is held from judging a change of documents until it is stored.
	intake latch.Mutex
	saving latch.Mutex

	mu        sync.RWMutex
	resources map[spec.Ref]*resource
	// set is replaced whole, never changed.
	set      *spec.Set
	settings settings
	// unsettled holds the resources that are not Ready.
	unsettled map[*resource]bool
	// claims maps each vmid that a document names, or was given, to that document.
	claims       map[int]spec.Ref
	tokenExpires time.Time
}

func keyOf(ref spec.Ref) string { return string(ref.Kind) + "/" + ref.Name }

func isSuperseded(err error) bool { return errors.Is(err, store.ErrSuperseded) }

func loadState(ctx context.Context, st *store.Store) (*state, error) {
	s := &state{
		records:   store.NewTable[record](st, "documents", stateVersion),
		memories:  store.NewTable[stored.GuestState](st, "guests", stateVersion),
		globals:   store.NewTable[settings](st, "settings", stateVersion),
		resources: map[spec.Ref]*resource{}, unsettled: map[*resource]bool{},
	}
	s.learning.Table = s.memories
	records, err := s.records.All(ctx)
	if err != nil {
		return nil, err
	}
	memories, err := s.memories.All(ctx)
	if err != nil {
		return nil, err
	}
	globals, err := s.globals.All(ctx)
	if err != nil {
		return nil, err
	}
	s.settings = globals[settingsKey]

	var documents []*spec.Document
	var interner spec.Interner
	for key, stored := range records {
		document, err := spec.ParseStored(stored.Document)
		if err != nil {
			return nil, fmt.Errorf("%w: the document %s cannot be read: %w", store.ErrDamaged, key, err)
		}
		interner.Intern(document)
		r := &resource{ref: document.Ref, entry: entry{document, stored.Intent, stored.Again}, known: memories[key]}
		s.resources[r.ref] = r
		s.putStatus(r, conditionStatus(queued))
		documents = append(documents, document)
	}
	// A document that a newer rule refuses is left out of the set, and says so.
	set, _ := spec.NewSet(documents)
	s.useSet(set)
	return s, nil
}

func (s *state) useSet(set *spec.Set) {
	s.set, s.claims = set, map[int]spec.Ref{}
	for ref, r := range s.resources {
		if r.known.VMID != 0 {
			s.claims[r.known.VMID] = ref
		}
	}
	for ref, guest := range set.Guests {
		if guest.VMID != 0 {
			s.claims[guest.VMID] = ref
		}
	}
}

// commit stores changed entries, all or none, and makes set the present one if
// it is not nil. The caller holds intake.
func (s *state) commit(ctx context.Context, changed map[spec.Ref]entry, removed []spec.Ref, set *spec.Set) error {
	put := make(map[string]record, len(changed))
	var fresh, remove []string
	for ref, e := range changed {
		put[keyOf(ref)] = record{Document: e.document.JSON(), Intent: e.intent, Again: e.again}
		if s.resource(ref) == nil && isPlanned(ref) {
			fresh = append(fresh, keyOf(ref))
		}
	}
	for _, ref := range removed {
		remove = append(remove, keyOf(ref))
	}
	// A crash may have left the memory of an earlier document of the same name.
	if len(fresh) > 0 {
		if err := s.memories.Delete(ctx, fresh...); err != nil {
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
			r = &resource{ref: ref}
			s.resources[ref] = r
		}
		if e.document != r.document || e.intent.Retried != r.intent.Retried {
			r.forgiven++
		}
		r.entry = e
		s.requeue(r)
	}
	for _, ref := range removed {
		if r := s.resources[ref]; r != nil {
			delete(s.unsettled, r)
			delete(s.claims, r.known.VMID)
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
		_ = s.memories.Delete(ctx, remove...) // What is left is deleted above, before it could count.
	}
	return nil
}

// requeue makes a status stale, so that nobody takes it for the verdict on a change.
func (s *state) requeue(r *resource) {
	r.generation++
	if isPlanned(r.ref) && r.status.Phase != status.Working {
		next := r.status
		next.Phase, next.Reason, next.Message, next.Next, next.Step = status.Working, queued.Reason, queued.Message, "", nil
		s.putStatus(r, next)
	}
}

func (s *state) remember(ctx context.Context, r *resource, known stored.GuestState) error {
	s.mu.RLock()
	same := r.known.Equal(known)
	s.mu.RUnlock()
	if same {
		return nil
	}
	if err := s.learning.Put(ctx, keyOf(r.ref), known); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claims[r.known.VMID] == r.ref {
		delete(s.claims, r.known.VMID)
	}
	if r.known = known; known.VMID != 0 {
		s.claims[known.VMID] = r.ref
	}
	return nil
}

func imageRef(name string) spec.Ref { return spec.Ref{Kind: spec.KindImage, Name: name} }

func (s *state) intent(ref spec.Ref) stored.Intent {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.intentLocked(ref)
}

func (s *state) intentLocked(ref spec.Ref) stored.Intent {
	if r := s.resources[ref]; r != nil {
		return r.intent
	}
	return stored.Intent{}
}

func (s *state) entry(ref spec.Ref) (entry, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.resources[ref]; r != nil {
		return r.entry, true
	}
	return entry{}, false
}

func (s *state) resource(ref spec.Ref) *resource {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.resources[ref]
}

// refs returns every document's name, by kind and name.
func (s *state) refs() []spec.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Keys(s.resources), compareRefs)
}

var kindOrder = []spec.Kind{spec.KindProfile, spec.KindImage, spec.KindDisk, spec.KindVM, spec.KindContainer}

func compareRefs(a, b spec.Ref) int {
	if a.Kind == b.Kind {
		return strings.Compare(a.Name, b.Name)
	}
	return cmp.Compare(slices.Index(kindOrder, a.Kind), slices.Index(kindOrder, b.Kind))
}

// documents returns every stored document.
func (s *state) documents() map[spec.Ref]*spec.Document {
	s.mu.RLock()
	defer s.mu.RUnlock()
	documents := make(map[spec.Ref]*spec.Document, len(s.resources))
	for ref, r := range s.resources {
		documents[ref] = r.document
	}
	return documents
}

func (s *state) documentSet() *spec.Set {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.set
}

func (s *state) claimant(vmid int) (spec.Ref, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	ref, ok := s.claims[vmid]
	return ref, ok
}

func (s *state) setTokenExpiry(at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tokenExpires = at
}
