package state

import (
	"fmt"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/spec"
)

// A fleet has no steps of its own: its status sums up its replicas'.

// isPlanned is IsPlanned for a resource, which may be a fleet. The caller holds the lock.
func (r *Resource) isPlanned() bool { return IsPlanned(r.Ref) && !r.Document.IsFleet() }

// IsFleet reports whether a stored document has replicas.
func (s *State) IsFleet(ref spec.Ref) bool {
	e, _ := s.Entry(ref)
	return e.Document.IsFleet()
}

// Members returns a fleet's replicas in order, spare ones too.
func (s *State) Members(fleet spec.Ref) []spec.Ref {
	if f := s.Set().Fleets[fleet]; f != nil {
		return f.Members
	}
	return nil
}

// SumFleets brings each fleet's status up to date, and returns those that changed.
func (s *State) SumFleets() (changed []*Resource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ref, fleet := range s.set.Fleets {
		if r := s.resources[ref]; r != nil && s.putStatus(r, s.sum(r, fleet)) {
			changed = append(changed, r)
		}
	}
	return changed
}

func (s *State) sum(r *Resource, fleet *spec.Fleet) api.Status {
	counts, present := api.Replicas{Wanted: *fleet.Replicas}, 0
	var telling *Resource
	for _, ref := range fleet.Members {
		member := s.resources[ref]
		spare := member.Document.Guest.Replica.Index > counts.Wanted
		switch ready := member.status.Phase == status.Ready; {
		case spare:
			counts.Spare++
		case ready:
			counts.Ready++
			fallthrough
		default:
			present++
		}
		if weight(&member.status) > 0 && (telling == nil || weight(&member.status) > weight(&telling.status)) {
			telling = member
		}
	}
	condition := status.Condition{Reason: status.Converged, Message: fmt.Sprintf("%d of %d replicas are Ready", counts.Ready, counts.Wanted)}
	switch {
	case telling != nil:
		condition.Reason, condition.Next = telling.status.Reason, telling.status.Next
		if telling.status.Phase != status.Working {
			condition.Message += fmt.Sprintf("; %s: %s", telling.Ref, telling.status.Message)
		}
	case present < counts.Wanted:
		condition.Reason, condition.Next = status.GuestGone, "apply its document again"
		condition.Message += ", and the others were deleted or released"
	}
	sum := ConditionStatus(condition)
	if sum.Replicas, sum.ObservedGeneration = &counts, r.Generation; r.Intent.Request.Leaves() {
		sum.Requested = string(r.Intent.Request.Type)
	}
	return sum
}

// weight says how much a replica's status tells of its fleet. One that works
// comes before one that waits, since it may end that wait.
func weight(s *api.Status) int {
	switch {
	case s.Phase == status.Ready:
		return 0
	case s.Phase == status.Working && s.Reason != status.Queued:
		return 5
	case s.Phase == status.Working:
		return 4
	case s.Phase == status.Failed:
		return 3
	case s.Reason != status.AwaitingTurn:
		return 2
	}
	return 1
}
