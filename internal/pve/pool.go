package pve

import (
	"context"
	"net/http"
	"slices"
	"strconv"
)

// Pools returns the sorted names of the pools on which the token has
// Pool.Audit. Resources says which pool holds a guest.
func (c *Client) Pools(ctx context.Context) ([]string, error) {
	type row struct{ PoolID text }
	rows, err := list[row](ctx, c, newRequest("list the pools", http.MethodGet, "/pools"))
	names := convert(rows, func(r row) string { return string(r.PoolID) })
	slices.Sort(names)
	return names, err
}

// CreatePool makes a pool, or fails with Exists.
func (c *Client) CreatePool(ctx context.Context, pool, comment string) error {
	return c.do(ctx, newRequest("create pool "+pool, http.MethodPost, "/pools").with(form("poolid", pool, "comment", comment)))
}

// AddToPool puts a guest in a pool, out of any other. It succeeds for a guest that is already in it.
func (c *Client) AddToPool(ctx context.Context, pool string, vmid int) error {
	id := strconv.Itoa(vmid)
	r := newRequest("add guest "+id+" to pool "+pool, http.MethodPut, "/pools")
	err := c.do(ctx, r.with(form("poolid", pool, "vms", id, "allow-move", "1")))
	if says(err, "is already a pool member") {
		return nil
	}
	return err
}

// RemoveFromPool takes a guest out of a pool. It succeeds for a guest that is not in it.
func (c *Client) RemoveFromPool(ctx context.Context, pool string, vmid int) error {
	id := strconv.Itoa(vmid)
	r := newRequest("remove guest "+id+" from pool "+pool, http.MethodPut, "/pools")
	err := c.do(ctx, r.with(form("poolid", pool, "vms", id, "delete", "1")))
	if says(err, "is not a pool member") {
		return nil
	}
	return err
}
