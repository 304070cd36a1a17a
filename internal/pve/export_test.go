package pve

import (
	"context"
	"net/http"
)

// StopTask interrupts a task, as an administrator would.
func (c *Client) StopTask(ctx context.Context, upid UPID) error {
	task, err := upid.Parse()
	if err != nil {
		return err
	}
	return c.do(ctx, task.request("stop", http.MethodDelete, ""))
}
