package pve

import (
	"context"
	"net/http"
	"slices"

	"pve-operator/internal/pve/option"
)

// Config is a guest's options. A password reads back as asterisks.
type Config struct {
	// Current is what is in force.
	Current map[string]string
	// Pending has the values that wait for a restart, and Deleted the keys that
	// will go then, sorted.
	Pending map[string]string
	Deleted []string
	// Digest covers the whole config file, snapshots included, but not the
	// power state.
	Digest string
}

// Config reads a guest's current and pending options in one request, so both
// belong to the digest.
func (c *Client) Config(ctx context.Context, guest Address) (Config, error) {
	r := guest.request("read the config of", http.MethodGet, "/pending")
	rows, err := list[struct {
		Key            string
		Value, Pending *text
		Delete         flag
	}](ctx, c, r)
	if err != nil {
		return Config{}, err
	}
	config := Config{Current: make(map[string]string, len(rows)), Pending: map[string]string{}}
	for _, row := range rows {
		if row.Value != nil {
			config.Current[row.Key] = string(*row.Value)
		}
		if row.Pending != nil {
			config.Pending[row.Key] = string(*row.Pending)
		}
		if row.Delete {
			config.Deleted = append(config.Deleted, row.Key)
		}
	}
	slices.Sort(config.Deleted)
	config.Digest = config.Current["digest"]
	delete(config.Current, "digest")
	if config.Digest == "" {
		return Config{}, r.unreadable("it holds no digest")
	}
	return config, nil
}

// RawLXC returns a container's lxc.* lines, such as "lxc.idmap: u 0 100000 65536".
// The API cannot write them, and Config leaves them out.
func (c *Client) RawLXC(ctx context.Context, container Address) ([]string, error) {
	r := container.request("read the config of", http.MethodGet, "/config").with(form("current", "1"))
	config, err := fetch[struct{ LXC [][2]text }](ctx, c, r)
	return convert(config.LXC, func(pair [2]text) string { return string(pair[0] + ": " + pair[1]) }), err
}

// Update is one change to a guest's options.
type Update struct {
	// Set has values as the API takes them.
	Set map[string]string
	// Delete detaches a disk, but frees the volume of an unusedN.
	Delete []string
	// Revert cancels pending changes.
	Revert []string
	Digest string
	// Slow runs a VM's change as a task, free of the 30 s limit on a request.
	// Use it to allocate, import, hotplug or free a volume.
	Slow bool
}

// Update changes a guest's options. It is not atomic: after an error that
// MayHaveActed, some of them may be pending. An empty update sends nothing.
func (c *Client) Update(ctx context.Context, guest Address, u Update) (Result, error) {
	if len(u.Set)+len(u.Delete)+len(u.Revert) == 0 {
		return Result{}, nil
	}
	params := form("delete", commas(u.Delete), "revert", commas(u.Revert), "digest", u.Digest)
	method := http.MethodPut
	if u.Slow && guest.Type == option.VM {
		method = http.MethodPost
	}
	return c.runWithOptions(ctx, guest.request("change", method, "/config").with(params).in(keyByKey), u.Set)
}

// commands are parameters that share a namespace with a guest's options but
// steer the call. With force, a delete frees the volume and a restore wipes the
// guest, so they never pass as options.
var commands = []string{"force", "delete", "revert", "digest", "skiplock", "background_delay", "node", "vmid"}

func (c *Client) runWithOptions(ctx context.Context, r request, options map[string]string) (Result, error) {
	for key, value := range options {
		if slices.Contains(commands, key) {
			return Result{}, &Error{Kind: Invalid, Op: r.op, Message: key + " is not an option of a guest; remove it"}
		}
		r.params.Set(key, value)
	}
	return c.run(ctx, r)
}

// RegenerateCloudInit writes a VM's cloud-init drive anew from its options.
func (c *Client) RegenerateCloudInit(ctx context.Context, vm Address) error {
	return c.do(ctx, vm.request("regenerate the cloud-init drive of", http.MethodPut, "/cloudinit"))
}
