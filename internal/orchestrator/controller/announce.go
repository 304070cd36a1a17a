package controller

import (
	"encoding/json"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Announce publishes a resource's status. A lost message only delays whoever waits.
func (c *Controller) Announce(r *state.Resource) {
	described := c.state.Describe(r)
	c.publish(described)
	if r.Ref.Kind.IsGuest() && described.Status.Replicas == nil {
		c.pending.rollouts()
	} else if r.Ref.Kind == spec.KindImage {
		c.auditRollout(r, described.Status)
	}
}

func (c *Controller) publish(described api.Resource) {
	if body, err := json.Marshal(described); err == nil {
		_ = c.cfg.Conn.Publish(api.StatusSubject(described.Ref), body)
	}
	c.wakeWaitersOf(described.Ref)
}

// announceGone publishes the last status of a document that has left the store.
func (c *Controller) announceGone(ref spec.Ref, e state.Entry) {
	condition := status.Condition{Reason: status.Deleted, Message: "it was deleted"}
	if e.Intent.Request.Type == stored.Release {
		condition = status.Condition{Reason: status.Released, Message: "it was released"}
	}
	last := state.ConditionStatus(condition)
	last.Since, last.Generation, last.ObservedGeneration, last.Set = time.Now(), e.Generation, e.Generation, e.Intent.Set
	c.publish(api.Resource{Ref: ref, Status: last})
	c.store.History().Record(api.Audit{Type: api.AuditGone, Kind: ref.Kind, Name: ref.Name, Message: condition.Message, Set: e.Intent.Set, Generation: e.Generation})
}

// auditRollout puts each change of an Image's rollout in the audit trail.
func (c *Controller) auditRollout(r *state.Resource, s api.Status) {
	point := string(s.Reason) + " " + string(s.Digest)
	// The first status of a term is how things stood already.
	if before := c.workOf(r).audited; before != "" && before != point {
		c.store.History().Record(api.Audit{Type: api.AuditRollout, Kind: r.Ref.Kind, Name: r.Ref.Name, Message: string(s.Reason) + ": " + s.Message})
	}
	c.workOf(r).audited = point
}
