package state

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/plan"
	"pve-operator/internal/spec"
)

// ConditionStatus returns a status that says no more than a condition.
func ConditionStatus(c status.Condition) api.Status {
	return api.Status{Phase: c.Reason.Phase(), Reason: c.Reason, Message: c.Message, Next: c.Next}
}

// StatusOf words a plan as a status.
func StatusOf(p plan.Plan) api.Status {
	s := ConditionStatus(p.Condition)
	s.Notes, s.Changes, s.Since = p.Notes, p.Changes, p.FailedAt
	s.Image, s.Digest, s.File, s.Follows, s.Outdated = p.Image, p.Origin.Digest, p.Origin.File, p.Follows, p.Outdated
	s.Blocked, s.FailedDigest, s.Down, s.SoaksUntil = p.Blocked, p.FailedDigest, p.Down, p.SoaksUntil
	s.Requested, s.Target, s.GoingBack = string(p.Requested), p.Target, p.GoingBack
	s.Volume, s.SizeBytes, s.UsedBy = p.Volume, p.Size, p.UsedBy
	if g := p.Guest; g != nil {
		s.VMID, s.Node = g.VMID, g.Node
		if g.Mark.Kind.IsGuest() {
			s.Power, s.Addresses = "stopped", p.State.Addresses.Of(g)
			if g.Running {
				s.Power = "running"
			}
		}
	}
	if snapshot := p.Snapshot; snapshot != nil {
		s.Snapshot = &api.Snapshot{Name: snapshot.Name, Taken: snapshot.Taken, Until: p.SnapshotUntil}
	}
	if previous := p.Previous; previous != nil {
		s.Previous = &api.PreviousDisk{Digest: previous.Digest, File: previous.File, Volume: previous.ID, SizeBytes: previous.Size, Until: previous.Until}
	}
	return s
}

// putStatus reports whether the status changed. The caller holds the lock.
func (s *State) putStatus(r *Resource, next api.Status) bool {
	next.ObservedGeneration = cmp.Or(next.ObservedGeneration, r.status.ObservedGeneration)
	switch {
	case next.Phase == status.Failed && !next.Since.IsZero():
	case next.Reason == r.status.Reason:
		next.Since = r.status.Since
	default:
		next.Since = time.Now()
	}
	if reflect.DeepEqual(next, r.status) {
		return false
	}
	r.status = next
	if next.Phase == status.Ready || !r.isPlanned() {
		delete(s.unsettled, r)
	} else {
		s.unsettled[r] = true
	}
	return true
}

// SetStatus reports whether the status changed.
func (s *State) SetStatus(r *Resource, next api.Status) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resources[r.Ref] == r && s.putStatus(r, next)
}

// Conclude is SetStatus for a verdict, which holds only for the generation that it is about.
func (s *State) Conclude(r *Resource, planned Version, next api.Status) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.version.Generation == planned.Generation {
		next.ObservedGeneration = r.Generation
	}
	return s.resources[r.Ref] == r && (r.version.Generation == planned.Generation || next.Phase == status.Working) && s.putStatus(r, next)
}

// SetUnreachable says of every guest and Disk that Proxmox has not been seen yet.
func (s *State) SetUnreachable(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.resources {
		if IsPlanned(r.Ref) {
			s.putStatus(r, ConditionStatus(status.Condition{Reason: status.Unreachable, Message: err.Error(), Next: "pvectl doctor"}))
		}
	}
}

// describe is Describe for a caller that holds the lock.
func (s *State) describe(r *Resource) api.Resource {
	described := api.Resource{Ref: r.Ref, Status: r.status}
	described.Status.Paused = r.Intent.Paused || s.settings.Paused
	if r.Ref.Kind == spec.KindProfile {
		described.Status = ConditionStatus(status.Condition{Reason: status.Converged, Message: "stored"})
		described.Status.ObservedGeneration = r.Generation
	}
	described.Status.Generation, described.Status.Set, described.Status.Orphaned = r.Generation, r.Intent.Set, r.Orphaned
	if described.Status.Test = r.Document.IsTest(); r.Document.IsReplica() {
		want := cmp.Or(s.set.Guests[r.Ref], r.Document.Guest)
		described.Status.ReplicaOf, described.Status.Spare = want.Replica.Of, want.Replica.Spare
	} else if r.Document.IsFleet() && r.status.Replicas == nil {
		described.Status.Replicas = &api.Replicas{Wanted: *r.Document.Guest.Replicas}
	}
	if r.Again {
		described.Status.Notes = append([]string{fmt.Sprintf("its document counts as new once the %s is done; to cancel that: pvectl abort %s", r.Intent.Request.Type, r.Ref)}, r.status.Notes...)
	}
	return described
}

// Queued is the condition of a document that is yet to be planned for.
var Queued = status.Condition{Reason: status.Queued, Message: "about to be looked at"}

// Status returns the zero status for a document that is not stored.
func (s *State) Status(ref spec.Ref) api.Status {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.resources[ref]; r != nil {
		return r.status
	}
	return api.Status{}
}

// List returns the resources of one kind, or with "" all, in order.
func (s *State) List(kind spec.Kind) []api.Resource {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var chosen []*Resource
	for ref, r := range s.resources {
		if kind == "" || ref.Kind == kind {
			chosen = append(chosen, r)
		}
	}
	slices.SortFunc(chosen, func(a, b *Resource) int { return CompareRefs(a.Ref, b.Ref) })
	resources := make([]api.Resource, len(chosen))
	for i, r := range chosen {
		resources[i] = s.describe(r)
	}
	return resources
}

// Expect gives documents their statuses after an apply, so that a pvectl wait which follows
// does not take an earlier Ready for the result. Those in reset also retry their failed steps.
func (s *State) Expect(due map[spec.Ref]api.Status, reset map[spec.Ref]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ref, next := range due {
		r := s.resources[ref]
		if r == nil {
			continue
		}
		if reset[ref] {
			r.version.Resets++
			if r.interrupt != nil {
				r.interrupt() // The check may be the very thing that changed.
			}
		}
		if r.version.Generation++; r.status.Step == nil || r.status.Phase != status.Working {
			s.putStatus(r, next)
		}
	}
}

// Statuses yields each resource's status, under the state's lock.
func (s *State) Statuses() iter.Seq2[spec.Ref, *api.Status] {
	return s.statuses(maps.Values(s.resources))
}

// Unsettled is Statuses for the guests and Disks that are not Ready.
func (s *State) Unsettled() iter.Seq2[spec.Ref, *api.Status] {
	return s.statuses(maps.Keys(s.unsettled))
}

func (s *State) statuses(resources iter.Seq[*Resource]) iter.Seq2[spec.Ref, *api.Status] {
	return func(yield func(spec.Ref, *api.Status) bool) {
		s.mu.RLock()
		defer s.mu.RUnlock()
		for r := range resources {
			if !yield(r.Ref, &r.status) {
				return
			}
		}
	}
}

// Describe returns a resource as the API shows it.
func (s *State) Describe(r *Resource) api.Resource {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.describe(r)
}

// Get is Describe with the document, for a resource that may not exist.
func (s *State) Get(ref spec.Ref) (api.Resource, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	r := s.resources[ref]
	if r == nil {
		return api.Resource{}, false
	}
	described := s.describe(r)
	document := r.Document
	if want := s.set.Guests[ref]; want != nil && document.IsReplica() {
		document = &spec.Document{Ref: ref, Guest: want}
	}
	described.Document = document.Brief().JSON()
	return described, true
}
