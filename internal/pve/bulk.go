package pve

import (
	"context"
	"net/http"
	"time"
)

// Bulk is a type of task that acts on all the guests of a node.
type Bulk string

// What a node does as it boots and as it shuts down, and the web UI on request.
const (
	StartAll Bulk = "startall"
	StopAll  Bulk = "stopall"
)

// LatestBulk reports whether such a task runs on a node and, if not, when the
// last one ended: the zero time if none is known. It needs Sys.Audit on the node.
func (c *Client) LatestBulk(ctx context.Context, node string, bulk Bulk) (runs bool, ended time.Time, err error) {
	// Tasks that run are listed first, and then the others from the newest on.
	r := newRequest("list the tasks on "+node, http.MethodGet, "/nodes/{node}/tasks", node).
		with(form("source", "all", "typefilter", string(bulk), "limit", "1"))
	rows, err := list[struct{ EndTime number }](ctx, c, r)
	switch {
	case err != nil || len(rows) == 0:
		return false, time.Time{}, err
	case rows[0].EndTime == 0:
		return true, time.Time{}, nil
	}
	return false, time.Unix(int64(rows[0].EndTime), 0), nil
}
