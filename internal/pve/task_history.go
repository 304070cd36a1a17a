package pve

import (
	"context"
	"net/http"
	"strconv"
	"strings"
)

// GuestTasks lists the tasks on a guest that its node still remembers, running
// or not. Without Sys.Audit on the node it lists the token's own only.
func (c *Client) GuestTasks(ctx context.Context, guest Address) ([]Task, error) {
	r := newRequest("list the tasks of "+guest.String(), http.MethodGet, "/nodes/{node}/tasks", guest.Node).
		with(form("source", "all", "vmid", strconv.Itoa(guest.VMID), "limit", maxActiveTasks))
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
