package controller

import (
	"encoding/json"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/spec"
)

// Announce publishes the status of a resource that the controller does not reconcile.
func (c *Controller) Announce(r *state.Resource) { c.announce(r) }

// announce publishes a resource's status. A lost message only delays whoever waits.
func (c *Controller) announce(r *state.Resource) {
	described := c.state.Describe(r)
	if body, err := json.Marshal(described); err == nil {
		_ = c.cfg.Conn.Publish(bus.StatusSubject(r.Ref), body)
	}
	for waiter := range c.waiters.take(r.Ref) {
		c.queue.wake(waiter)
	}
	if r.Ref.Kind.IsGuest() && described.Status.Replicas == nil {
		c.pending.rollouts()
	} else if r.Ref.Kind == spec.KindImage {
		c.auditRollout(r, described.Status)
	}
}

// auditRollout puts each change of an Image's rollout in the audit trail.
func (c *Controller) auditRollout(r *state.Resource, s bus.Status) {
	point := string(s.Reason) + " " + string(s.Digest)
	// The first status of a term is how things stood already.
	if before := c.workOf(r).audited; before != "" && before != point {
		c.store.History().Record(bus.Audit{Type: bus.AuditRollout, Kind: r.Ref.Kind, Name: r.Ref.Name, Message: string(s.Reason) + ": " + s.Message})
	}
	c.workOf(r).audited = point
}
