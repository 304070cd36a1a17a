package pve

import (
	"context"
	"net/http"
	"slices"
)

// Snapshots returns the sorted names of a guest's snapshots.
func (c *Client) Snapshots(ctx context.Context, guest Address) ([]string, error) {
	rows, err := list[struct{ Name text }](ctx, c, guest.request("list the snapshots of", http.MethodGet, "/snapshot"))
	var names []string
	for _, row := range rows {
		if row.Name != "current" { // the entry that stands for the guest itself
			names = append(names, string(row.Name))
		}
	}
	slices.Sort(names)
	return names, err
}

// SnapshotConfig returns the options that a snapshot holds.
func (c *Client) SnapshotConfig(ctx context.Context, guest Address, name string) (map[string]string, error) {
	r := guest.request("read snapshot "+name+" of", http.MethodGet, "/config").with(form("snapshot", name))
	values, err := fetch[map[string]text](ctx, c, r)
	if err != nil {
		return nil, err
	}
	options := map[string]string{}
	for key, value := range values {
		if key != "digest" && key != "lxc" {
			options[key] = string(value)
		}
	}
	return options, nil
}

// TakeSnapshot takes one of each attached volume, or of none.
func (c *Client) TakeSnapshot(ctx context.Context, guest Address, name, description string) (Result, error) {
	return c.run(ctx, guest.request("take snapshot "+name+" of", http.MethodPost, "/snapshot").with(form("snapname", name, "description", description)))
}

// RollBack puts a guest's volumes and options back as a snapshot has them. Its notes and unused entries stay.
func (c *Client) RollBack(ctx context.Context, guest Address, name string) (Result, error) {
	return c.run(ctx, guest.request("roll back to snapshot "+name+" of", http.MethodPost, "/snapshot/{snapname}/rollback", name))
}

// DeleteSnapshot deletes one. With force it leaves the config even if a volume's part cannot be deleted.
func (c *Client) DeleteSnapshot(ctx context.Context, guest Address, name string, force bool) (Result, error) {
	return c.run(ctx, guest.request("delete snapshot "+name+" of", http.MethodDelete, "/snapshot/{snapname}", name).with(form("force", ifSet(force))))
}
