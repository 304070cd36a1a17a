package pve

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Proxmox lists 50 tasks unless told otherwise.
const maxListedTasks = "10000"

// ActiveTasks lists the tasks that run on a node. Without Sys.Audit on the node
// it lists the token's own only.
func (c *Client) ActiveTasks(ctx context.Context, node string) ([]Task, error) {
	r := newRequest("list the tasks on "+node, http.MethodGet, "/nodes/{node}/tasks", node).
		with(form("source", "active", "limit", maxListedTasks))
	rows, err := list[struct {
		UPID    UPID
		EndTime number
	}](ctx, c, r)
	var tasks []Task
	for _, row := range rows {
		task, err := row.UPID.Parse()
		if err != nil {
			return nil, r.unreadable(err.Error())
		}
		if row.EndTime == 0 {
			tasks = append(tasks, task)
		}
	}
	return tasks, err
}

// GuestTasks lists the tasks on a guest that its node still remembers, running
// or not. Without Sys.Audit on the node it lists the token's own only.
func (c *Client) GuestTasks(ctx context.Context, guest Address) ([]Task, error) {
	r := newRequest("list the tasks of "+guest.String(), http.MethodGet, "/nodes/{node}/tasks", guest.Node).
		with(form("source", "all", "vmid", strconv.Itoa(guest.VMID), "limit", maxListedTasks))
	rows, err := list[struct {
		UPID   UPID
		Status text
	}](ctx, c, r)
	tasks := make([]Task, len(rows))
	for i, row := range rows {
		var unreadable error
		if tasks[i], unreadable = row.UPID.Parse(); unreadable != nil {
			return nil, r.unreadable(unreadable.Error())
		}
		tasks[i].Succeeded = row.Status == "OK" || strings.HasPrefix(string(row.Status), "WARNINGS:")
	}
	return tasks, err
}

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
	if err != nil || len(rows) == 0 {
		return false, time.Time{}, err
	}
	return rows[0].EndTime == 0, rows[0].EndTime.time(), nil
}
