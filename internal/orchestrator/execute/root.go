package execute

import (
	"context"
	"errors"
	"fmt"

	"pve-operator/internal/bus"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
	"pve-operator/internal/rootonly"
)

// ErrRootSilent means that a node's agent, or its unit for root-only settings, gave no answer.
var ErrRootSilent = errors.New("the node did not answer")

// setAsRoot words a failure as that of a call to the API, whose code pct and qm run.
func (e *Executor) setAsRoot(ctx context.Context, s step.SetAsRoot) error {
	g := s.Guest
	op := fmt.Sprintf("set %s of %s as root on %s", s.Key, g, g.Node)
	err := e.Provider.SetAsRoot(ctx, g.Node, rootonly.Request{Installation: g.Mark.Installation, Guest: g.Type, VMID: g.VMID, Digest: g.Digest, Key: s.Key, To: s.To})
	switch refusal, answered := errors.AsType[*bus.AgentError](err); {
	case err == nil:
		return nil
	case !answered || refusal.Code == bus.AgentUnavailable:
		return fmt.Errorf("%s: %w: %w", op, ErrRootSilent, err)
	case refusal.Code == bus.AgentConflict:
		return &pve.Error{Kind: pve.StaleDigest, Op: op, Message: refusal.Message}
	default:
		return pve.CommandFailure(op, refusal.Message)
	}
}
