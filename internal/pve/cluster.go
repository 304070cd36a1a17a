package pve

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"pve-operator/internal/pve/option"
)

// Version is the release of the node that answered.
type Version struct {
	Major, Minor int
	// Full is pve-manager's version, such as 9.2.11.
	Full string
}

func (v Version) String() string { return v.Full }

// AtLeast reports whether v is the given release or a later one.
func (v Version) AtLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

// Version needs no privilege, so it also serves to check address and token.
func (c *Client) Version(ctx context.Context) (Version, error) {
	r := newRequest("read Proxmox's version", http.MethodGet, "/version")
	answer, err := fetch[struct{ Version text }](ctx, c, r)
	if err != nil {
		return Version{}, err
	}
	v := Version{Full: string(answer.Version)}
	if _, err := fmt.Sscanf(v.Full, "%d.%d", &v.Major, &v.Minor); err != nil {
		return Version{}, r.unreadable("the version is " + strconv.Quote(v.Full))
	}
	return v, nil
}

// Resources is the cluster at a glance, sorted. It silently leaves out what the
// token may not see; VMIDFree tells whether a guest is really gone.
type Resources struct {
	Guests   []Guest
	Nodes    []Node
	Storages []Storage
}

// Power is a guest's power state as its node last reported it.
type Power string

// The usual power states. A VM may also show one of QEMU's, such as paused.
const (
	PowerRunning Power = "running"
	PowerStopped Power = "stopped"
	// PowerUnknown is the state of a new guest, and of those on a silent node.
	PowerUnknown Power = "unknown"
)

// Guest is one row of Resources. Name, Status and Template lag by up to 10 s,
// and a new guest has none of them.
type Guest struct {
	Address
	Name     string
	Status   Power
	Template bool
	Lock     string
	Pool     string
	// HAState is empty for a guest that is not in HA.
	HAState string
}

// Node is one row of Resources.
type Node struct {
	Name string
	// Status is online, offline or unknown.
	Status string
	// CPUs and Memory are zero where the token may not see them.
	CPUs   int
	Memory option.Size
}

// Online reports whether the node is known to be up.
func (n Node) Online() bool { return n.Status == "online" }

// Resources lists guests, nodes and storages in one request.
func (c *Client) Resources(ctx context.Context) (Resources, error) {
	var row, blank struct {
		Type, Node, Name, Status, Lock, Pool, HAState text
		Storage, PluginType, Content                  text
		VMID, Disk, MaxDisk, MaxMem                   number
		MaxCPU                                        number
		Template, Shared                              flag
	}
	into := fields{
		"type": &row.Type, "node": &row.Node, "name": &row.Name, "status": &row.Status, "lock": &row.Lock, "pool": &row.Pool,
		"hastate": &row.HAState, "storage": &row.Storage, "plugintype": &row.PluginType, "content": &row.Content,
		"vmid": &row.VMID, "disk": &row.Disk, "maxdisk": &row.MaxDisk, "template": &row.Template, "shared": &row.Shared,
		"maxcpu": &row.MaxCPU, "maxmem": &row.MaxMem,
	}
	all := Resources{Guests: slices.Grow([]Guest(nil), int(c.listed.Load()))}
	err := c.scan(ctx, newRequest("list the cluster's resources", http.MethodGet, "/cluster/resources"), into, func() {
		switch row.Type {
		case text(option.VM), text(option.Container):
			all.Guests = append(all.Guests, Guest{
				Address: Address{Node: string(row.Node), Type: option.GuestType(row.Type), VMID: int(row.VMID)},
				Name:    string(row.Name), Status: cmp.Or(Power(row.Status), PowerUnknown), Template: bool(row.Template),
				Lock: string(row.Lock), Pool: string(row.Pool), HAState: string(row.HAState),
			})
		case "node":
			all.Nodes = append(all.Nodes, Node{Name: string(row.Node), Status: string(row.Status), CPUs: int(row.MaxCPU), Memory: option.Size(row.MaxMem)})
		case "storage":
			all.Storages = append(all.Storages, Storage{
				Name: string(row.Storage), Node: string(row.Node), Plugin: string(row.PluginType),
				Content: contentTypes(row.Content), Shared: bool(row.Shared), Available: row.Status == "available",
				Total: option.Size(row.MaxDisk), Free: option.Size(max(row.MaxDisk-row.Disk, 0)),
			})
		}
		row = blank
	})
	if err != nil {
		return Resources{}, err
	}
	c.listed.Store(int64(len(all.Guests)))
	slices.SortFunc(all.Guests, func(a, b Guest) int { return cmp.Compare(a.VMID, b.VMID) })
	slices.SortFunc(all.Nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(all.Storages, func(a, b Storage) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Name, b.Name)) })
	return all, nil
}

// Quorate reports whether the node that answered can write, which a node
// outside any cluster always can. After a no, later calls use the next URL,
// which may lead to the majority. It needs Sys.Audit on /.
func (c *Client) Quorate(ctx context.Context) (bool, error) {
	asked := int(c.preferred.Load())
	rows, err := list[struct {
		Type    text
		Quorate flag
	}](ctx, c, newRequest("read the cluster's status", http.MethodGet, "/cluster/status"))
	for _, row := range rows {
		if row.Type == "cluster" && !row.Quorate {
			c.leaveURL(asked)
			return false, nil
		}
	}
	return err == nil, err
}

// VMIDFree reports whether no guest has the vmid, whatever the token may see.
// A free vmid may still own volumes.
func (c *Client) VMIDFree(ctx context.Context, vmid int) (bool, error) {
	id := strconv.Itoa(vmid)
	err := c.do(ctx, newRequest("check vmid "+id, http.MethodGet, "/cluster/nextid").with(form("vmid", id)))
	if KindOf(err) == Exists {
		return false, nil
	}
	return err == nil, err
}

// NextID returns the lowest free vmid. It reserves nothing.
func (c *Client) NextID(ctx context.Context) (int, error) {
	vmid, err := fetch[number](ctx, c, newRequest("find a free vmid", http.MethodGet, "/cluster/nextid"))
	return int(vmid), err
}

// Bridges lists a node's bridges and vnets, as far as the token may use them.
func (c *Client) Bridges(ctx context.Context, node string) ([]string, error) {
	type row struct{ Iface text }
	r := newRequest("list the bridges of "+node, http.MethodGet, "/nodes/{node}/network", node).with(form("type", "any_bridge"))
	rows, err := list[row](ctx, c, r)
	return convert(rows, func(r row) string { return string(r.Iface) }), err
}
