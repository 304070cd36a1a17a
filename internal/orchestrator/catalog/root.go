package catalog

import (
	"context"
	"fmt"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/rootonly"
)

// setTimeout outlasts the time that an agent gives a request.
const setTimeout = 35 * time.Second

// RootList returns what a node's root allows.
func (c *Catalog) RootList(ctx context.Context, node string) (bus.RootList, error) {
	return ask(ctx, c, bus.AgentRootList, node, struct{}{})
}

// JudgeRoot says whether a node would make a change. One that cannot be asked would not,
// which holds up that change and no other.
func (c *Catalog) JudgeRoot(ctx context.Context, node string, change rootonly.Change) rootonly.Verdict {
	verdict, err := ask(ctx, c, bus.AgentRootJudge, node, change)
	if err != nil {
		return rootonly.Verdict{Cause: fmt.Sprintf("the list of %s cannot be read (%v)", node, err), Next: "check that pve-agent and pve-agent-root.socket run on " + node}
	}
	return verdict
}

// SetAsRoot has a node make a change.
func (c *Catalog) SetAsRoot(ctx context.Context, node string, request rootonly.Request) error {
	ctx, cancel := context.WithTimeout(ctx, setTimeout)
	defer cancel()
	_, err := bus.AgentRootSet.Ask(ctx, c.cfg.Conn, node, request)
	return err
}
