package orchestrator

import (
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/plan"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

func conditionStatus(c status.Condition) bus.Status {
	return bus.Status{Phase: c.Reason.Phase(), Reason: c.Reason, Message: c.Message, Next: c.Next}
}

// statusOf words a plan as a status.
func statusOf(p plan.Plan) bus.Status {
	s := conditionStatus(p.Condition)
	s.Notes, s.Changes, s.Since = p.Notes, p.Changes, p.FailedAt
	s.Image, s.Digest, s.File, s.Follows, s.Outdated = p.Image, p.Origin.Digest, p.Origin.File, p.Follows, p.Outdated
	s.Blocked, s.FailedDigest, s.Down, s.SoaksUntil = p.Blocked, p.FailedDigest, p.Down, p.SoaksUntil
	s.Requested, s.Target, s.GoingBack = string(p.Requested), p.Target, p.GoingBack
	s.Volume, s.SizeBytes, s.UsedBy = p.Volume, p.Size, p.UsedBy
	if g := p.Guest; g != nil {
		s.VMID, s.Node = g.VMID, g.Node
		if g.Mark.Kind.IsGuest() {
			s.Power = "stopped"
			if g.Running {
				s.Power = "running"
			}
		}
	}
	if previous := p.Previous; previous != nil {
		s.Previous = &bus.PreviousDisk{Digest: previous.Digest, File: previous.File, Volume: previous.ID, SizeBytes: previous.Size, Until: previous.Until}
	}
	return s
}

// putStatus reports whether the status changed. The caller holds the lock.
func (s *state) putStatus(r *resource, next bus.Status) bool {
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
	if next.Phase == status.Ready || !isPlanned(r.ref) {
		delete(s.unsettled, r)
	} else {
		s.unsettled[r] = true
	}
	return true
}

func (s *state) setStatus(r *resource, next bus.Status) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resources[r.ref] == r && s.putStatus(r, next)
}

// conclude is setStatus for a verdict, which holds only for the generation that it is about.
func (s *state) conclude(r *resource, generation int, next bus.Status) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resources[r.ref] == r && (r.generation == generation || next.Phase == status.Working) && s.putStatus(r, next)
}

// blind says of every guest and Disk that Proxmox has not been seen yet.
func (s *state) blind(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.resources {
		if isPlanned(r.ref) {
			s.putStatus(r, conditionStatus(status.Condition{Reason: status.Unreachable, Message: err.Error(), Next: "pvectl doctor"}))
		}
	}
}

// describe returns a resource as the API shows it. The caller holds the lock.
func (s *state) describe(r *resource) bus.Resource {
	described := bus.Resource{Ref: r.ref, Status: r.status}
	described.Status.Paused = r.intent.Paused || s.settings.Paused
	if r.ref.Kind == spec.KindProfile {
		described.Status = conditionStatus(status.Condition{Reason: status.Converged, Message: "stored"})
	}
	if r.again {
		described.Status.Notes = append([]string{fmt.Sprintf("its document counts as new once the %s is done; to cancel that: pvectl abort %s", r.intent.Request.Type, r.ref)}, r.status.Notes...)
	}
	return described
}

// announce publishes a resource's status. A lost message only delays whoever waits.
func (l *leader) announce(r *resource) {
	l.state.mu.RLock()
	described := l.state.describe(r)
	l.state.mu.RUnlock()
	if body, err := json.Marshal(described); err == nil {
		_ = l.cfg.Conn.Publish(bus.StatusSubject(r.ref), body)
	}
	if r.ref.Kind.IsGuest() {
		l.stirs.rollouts()
	} else if r.ref.Kind == spec.KindImage {
		l.chronicle(r, described.Status)
	}
}

// chronicle puts the turning points of an Image's rollout in the audit trail.
func (l *leader) chronicle(r *resource, s bus.Status) {
	point := string(s.Reason) + " " + string(s.Digest)
	// The first status of a term is how things stood already.
	if before := r.work.chronicled; before != "" && before != point {
		l.store.History().Record(bus.Audit{Type: bus.AuditRollout, Kind: r.ref.Kind, Name: r.ref.Name, Message: string(s.Reason) + ": " + s.Message})
	}
	r.work.chronicled = point
}
