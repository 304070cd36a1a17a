package pve

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"pve-operator/internal/pve/option"
)

// Status is a guest's state at this moment.
type Status struct {
	// Running is true for a paused VM too.
	Running bool
	// QMPStatus is QEMU's finer state, such as paused or io-error.
	QMPStatus string
	Lock      string
	Uptime    time.Duration
	// HAManaged means that Start, Shutdown and Migrate only file a request.
	HAManaged bool
	Counters  Counters
}

// Status asks the guest's node, so unlike Resources it does not lag.
func (c *Client) Status(ctx context.Context, guest Address) (Status, error) {
	r := guest.request("read the status of", http.MethodGet, "/status/current")
	s, err := fetch[struct {
		Status, QMPStatus, Lock text
		Uptime                  number
		HA                      struct{ Managed flag }
		counterFields
	}](ctx, c, r)
	if err != nil {
		return Status{}, err
	}
	if s.Status != "running" && s.Status != "stopped" {
		return Status{}, r.unreadable("the status is " + strconv.Quote(string(s.Status)))
	}
	return Status{
		Running: s.Status == "running", QMPStatus: string(s.QMPStatus), Lock: string(s.Lock),
		Uptime: time.Duration(s.Uptime) * time.Second, HAManaged: bool(s.HA.Managed), Counters: s.counters(),
	}, nil
}

// Create makes a guest from options and create-only parameters, such as pool
// and ostemplate. It fails with Exists if the vmid is taken.
func (c *Client) Create(ctx context.Context, guest Address, params map[string]string) (Result, error) {
	r := newRequest("create "+guest.String(), http.MethodPost, "/nodes/{node}/"+string(guest.Type), guest.Node)
	r.guests = []int{guest.VMID}
	return c.runWithOptions(ctx, r.with(form("vmid", guest.id())).in(manySteps), params)
}

// Clone describes the copy to make of a guest.
type Clone struct {
	VMID int
	// Node is where the copy goes if not beside its source, which then needs
	// shared storage.
	Node string
	// Name is a VM's name or a container's hostname.
	Name        string
	Description string
	Pool        string
	// Full copies the volumes, to Storage if that is set. Otherwise the copy is
	// linked to its source, which must be a template.
	Full     bool
	Storage  string
	Snapshot string
	// BandwidthLimit is in KiB/s.
	BandwidthLimit int
}

// Clone copies a guest.
func (c *Client) Clone(ctx context.Context, source Address, to Clone) (Result, error) {
	if to.Node == source.Node {
		to.Node = ""
	}
	r := source.request("clone", http.MethodPost, "/clone").in(manySteps).with(form(
		"newid", strconv.Itoa(to.VMID), "target", to.Node, source.pick("name", "hostname"), to.Name,
		"description", to.Description, "pool", to.Pool, "full", bit(to.Full), "storage", to.Storage,
		"snapname", to.Snapshot, "bwlimit", ifPositive(to.BandwidthLimit),
	))
	r.op += " to " + strconv.Itoa(to.VMID)
	r.guests = append(r.guests, to.VMID)
	return c.run(ctx, r)
}

// Start starts a guest, or fails with AlreadyRunning. Under HA it returns
// before anything happens: poll Status.
func (c *Client) Start(ctx context.Context, guest Address) (Result, error) {
	return c.run(ctx, guest.request("start", http.MethodPost, "/status/start"))
}

// Shutdown asks a guest to power off. After timeout (0 is Proxmox's 60 s) it
// cuts the power if force is set, and else fails with Timeout. A guest that is
// already off is a success. Under HA it returns before anything happens, and
// the power is cut at the timeout whatever force says.
func (c *Client) Shutdown(ctx context.Context, guest Address, timeout time.Duration, force bool) (Result, error) {
	params := form("timeout", seconds(timeout), "forceStop", ifSet(force))
	result, err := c.run(ctx, guest.request("shut down", http.MethodPost, "/status/shutdown").with(params))
	if KindOf(err) == NotRunning { // only containers complain
		return result, nil
	}
	return result, err
}

// Stop cuts a guest's power. A guest that is already off is a success.
func (c *Client) Stop(ctx context.Context, guest Address) (Result, error) {
	result, err := c.run(ctx, guest.request("stop", http.MethodPost, "/status/stop"))
	if KindOf(err) == NotRunning {
		return result, nil
	}
	return result, err
}

// Destroy removes a stopped guest and frees the volumes that it owns and its
// config lists. It leaves unreferenced volumes and backup jobs alone, and so
// fails for a guest in HA or replication.
func (c *Client) Destroy(ctx context.Context, guest Address) (Result, error) {
	return c.run(ctx, guest.request("destroy", http.MethodDelete, ""))
}

// MakeTemplate turns a stopped guest into a template, for good. With a slot it converts
// only that disk, also of a VM that is a template already.
func (c *Client) MakeTemplate(ctx context.Context, guest Address, slot string) (Result, error) {
	r := guest.request("make a template of", http.MethodPost, "/template").with(form("disk", slot))
	result, err := c.run(ctx, r)
	if err != nil || guest.Type == option.VM {
		return result, err
	}

	// For a container Proxmox starts a task and does not say which.
	converted := false
	err = c.poll(ctx, r, 0, func() (bool, error) {
		tasks, err := c.ActiveTasks(ctx, guest.Node)
		if err != nil || slices.ContainsFunc(tasks, func(t Task) bool { return t.Type == "vztemplate" && t.Concerns(guest.VMID) }) {
			return false, err
		}
		config, err := c.Config(ctx, guest)
		converted = config.Current["template"] == "1"
		return true, err
	})
	switch {
	case err != nil:
		return result, lostTrack(r, err)
	case !converted:
		return result, &Error{Kind: Other, Op: r.op, MayHaveActed: true, Message: "its task failed; see the container's task history"}
	}
	return result, nil
}

// Migration describes a guest's move to another node.
type Migration struct {
	Node string
	// Running must be set for a guest that runs. A VM then moves live, while a
	// container is shut down within Timeout and started on the other node.
	Running bool
	Timeout time.Duration
	// Storage takes the local volumes. By default each keeps its storage's name.
	Storage string
}

// Migrate moves a guest with its local volumes, which may get new names. Under
// HA it may return before the guest has moved.
func (c *Client) Migrate(ctx context.Context, guest Address, to Migration) (Result, error) {
	params := form("target", to.Node, "targetstorage", to.Storage, "online", ifSet(to.Running), "with-local-disks", ifSet(to.Running))
	if guest.Type == option.Container {
		params = form("target", to.Node, "target-storage", to.Storage, "restart", ifSet(to.Running), "timeout", seconds(to.Timeout))
	}
	r := guest.request("migrate", http.MethodPost, "/migrate").with(params).in(manySteps)
	r.op += " to " + to.Node
	return c.run(ctx, r)
}

// LocalDevices returns the options for which Proxmox would not migrate a VM to a node.
func (c *Client) LocalDevices(ctx context.Context, vm Address, node string) ([]string, error) {
	answer, err := fetch[struct {
		Local  []text `json:"local_resources"`
		Denied map[string]struct {
			Unmapped []text `json:"unavailable-resources"`
		} `json:"not_allowed_nodes"`
	}](ctx, c, vm.request("check the migration of", http.MethodGet, "/migrate"))
	keys := convert(slices.Concat(answer.Local, answer.Denied[node].Unmapped), func(key text) string { return string(key) })
	return slices.Compact(slices.Sorted(slices.Values(keys))), err
}
