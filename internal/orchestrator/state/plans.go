package state

import (
	"context"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/spec"
)

// What ties a plan to the state that it was made for.

// Version says which state of a resource a plan was made for.
type Version struct {
	// Generation counts the changes of its Entry, and Resets those that are worth a
	// new try of a failed step.
	Generation, Resets int
}

// Input returns what the store gives to the planner's input.
func (s *State) Input(r *Resource) (input.Input, Version) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return input.Input{
		Ref: r.Ref, Set: s.set, Intent: r.Intent, Stored: r.guest, Paused: r.Intent.Paused || s.settings.Paused,
		Leaving: func(ref spec.Ref) bool { return s.Intent(ref).Request.Leaves() },
		Recall:  s.Recall, Drained: s.settings.Drained,
	}, r.version
}

// Requeue makes the statuses of some documents stale, after a change that concerns them.
func (s *State) Requeue(refs []spec.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ref := range refs {
		if r := s.resources[ref]; r != nil {
			s.requeue(r)
		}
	}
}

// requeue makes a status stale, so that nobody takes it for the verdict on a change.
func (s *State) requeue(r *Resource) {
	r.version.Generation++
	if (IsPlanned(r.Ref) || r.Ref.Kind == spec.KindNotifier) && r.status.Phase != status.Working {
		next := r.status
		next.Phase, next.Reason, next.Message, next.Next, next.Step = status.Working, Queued.Reason, Queued.Message, "", nil
		s.putStatus(r, next)
	}
}

// SetInterrupt says how to end a resource's health check, and reports whether its
// document has changed since the version that was planned for.
func (s *State) SetInterrupt(r *Resource, planned Version, interrupt context.CancelFunc) (overtaken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.interrupt = interrupt
	return r.version.Generation != planned.Generation
}

// Interrupt ends a document's health check, if one is running.
func (s *State) Interrupt(ref spec.Ref) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.resources[ref]; r != nil && r.interrupt != nil {
		r.interrupt()
	}
}

// Share records that the catalog has the present documents of some Images. The caller holds Intake.
func (s *State) Share(refs []spec.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ref := range refs {
		s.resources[ref].shared = s.resources[ref].Generation
	}
}

// Shared returns the generation that an Image's status is about, if it is summed up after this call.
func (s *State) Shared(ref spec.Ref) int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.resources[ref]; r != nil {
		return r.shared
	}
	return 0
}

// Peer returns how a guest stands, for another that waits for it.
func (s *State) Peer(ref spec.Ref) input.Peer {
	s.mu.RLock()
	defer s.mu.RUnlock()
	r := s.resources[ref]
	if r == nil {
		return input.Peer{}
	}
	have := &r.status
	return input.Peer{Reason: have.Reason, Running: have.Power == "running", Digest: have.Digest, Newest: r.newest,
		Busy: have.Down || have.Target != "" || have.GoingBack, Soaks: !have.SoaksUntil.IsZero(), Outdated: have.Outdated}
}

// SetNewest records what a guest's Image meant in the plan that its status is now about.
func (s *State) SetNewest(r *Resource, digest image.Digest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.newest = digest
}
