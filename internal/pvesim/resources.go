package pvesim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	nodeCPUs   = 64
	nodeMemory = 1 * tib
)

func init() {
	handle("GET /version", nil, nil, (*Cluster).version)
	handle("GET /nodes/{node}/version", nil, nil, (*Cluster).version)
	handle("GET /nodes", nil, nil, (*Cluster).listNodes)
	handle("GET /nodes/{node}/network", schema{"type": text()}, nil, (*Cluster).listBridges)
	handle("GET /cluster/resources", schema{"type": oneOf("vm storage node sdn")}, nil, (*Cluster).listResources)
}

func (c *Cluster) version(*request) (any, error) {
	version := map[Release]string{Release9: "9.2.11", Release8: "8.4.14"}[c.options.Release]
	return object{"release": c.options.Release, "version": version, "repoid": "0000000000000000"}, nil
}

func (c *Cluster) listNodes(r *request) (any, error) {
	var rows []object
	for _, n := range c.nodes {
		row := c.nodeRow(r.who, n)
		row["ssl_fingerprint"] = fingerprint()
		rows = append(rows, row)
	}
	return rows, nil
}

func (c *Cluster) nodeRow(who identity, n *node) object {
	row := object{"id": "node/" + n.name, "node": n.name, "type": "node", "status": "offline"}
	if n.offline {
		return row
	}
	row["status"], row["level"] = "online", ""
	if c.allowedAny(who, "/nodes/"+n.name, "Sys.Audit") {
		var used int64
		for _, g := range n.guests {
			if g.reported != nil && g.reported.status == "running" {
				used += g.reported.memory
			}
		}
		maps.Copy(row, object{
			"cpu": 0, "maxcpu": nodeCPUs, "mem": used, "maxmem": n.memory, "disk": 0, "maxdisk": storageSize,
			"uptime": int(time.Since(c.started).Seconds()) + 1,
		})
	}
	return row
}

// listBridges silently leaves out those that the caller may neither see nor use.
func (c *Cluster) listBridges(r *request) (any, error) {
	rows := []object{}
	if !slices.Contains([]string{"", "bridge", "any_bridge", "any_local_bridge", "include_sdn"}, r.params["type"]) {
		return rows, nil
	}
	for i, name := range r.node.bridges {
		row := object{
			"iface": name, "type": "bridge", "active": 1, "autostart": 1, "priority": 3 + i, "families": []string{"inet"},
			"method": "manual", "method6": "manual", "bridge_fd": 0, "bridge_ports": "", "bridge_stp": "off",
		}
		if i == 0 {
			maps.Copy(row, object{"method": "static", "address": r.node.address(), "netmask": "24", "cidr": r.node.address() + "/24"})
		}
		if c.allowedAny(r.who, "/sdn/zones/localnetwork/"+name, "SDN.Audit", "SDN.Use") {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

// SetBridges replaces a node's bridges, which are vmbr0 and vmbr1.
func (c *Cluster) SetBridges(nodeName string, names ...string) {
	c.lock()
	defer c.unlock()
	c.mustNode(nodeName).bridges = names
}

// SetNodeMemory replaces the 1 TiB that a node reports. What it reports as used is the memory of its running guests.
func (c *Cluster) SetNodeMemory(nodeName string, bytes int64) {
	c.lock()
	defer c.unlock()
	c.mustNode(nodeName).memory = bytes
}

// listResources silently leaves out what the caller may not see.
func (c *Cluster) listResources(r *request) (any, error) {
	wants := func(kind string) bool { return cmp.Or(r.params["type"], kind) == kind }
	rows := []any{}
	if wants("pool") {
		for _, row := range c.poolResources(r.who) {
			rows = append(rows, row)
		}
	}
	if wants("vm") {
		for _, g := range sortedGuests(c.guests) {
			if c.allowedAny(r.who, g.aclPath(), "VM.Audit") {
				rows = append(rows, c.guestResource(g))
			}
		}
	}
	storages := c.sortedStorages()
	for _, n := range c.nodes {
		if wants("node") {
			row := c.nodeRow(r.who, n)
			row["cgroup-mode"] = 2
			rows = append(rows, row)
		}
		for _, s := range storages {
			if wants("storage") && s.isEnabled(n) && c.allowedAny(r.who, s.aclPath(), "Datastore.Audit") {
				rows = append(rows, s.resource(n))
			}
		}
		if wants("sdn") && c.options.Release == Release9 && c.allowedAny(r.who, "/sdn/zones/localnetwork", "SDN.Audit") {
			rows = append(rows, object{
				"id": "network/" + n.name + "/zone/localnetwork", "type": "network", "node": n.name,
				"network": "localnetwork", "network-type": "zone", "status": "ok",
			})
		}
	}
	return rows, nil
}

// guestResource is a struct, since a list may have ten thousand of them.
type guestResource struct {
	ID      string    `json:"id"`
	Type    guestKind `json:"type"`
	VMID    int       `json:"vmid"`
	Node    string    `json:"node"`
	Status  string    `json:"status"`
	Tags    string    `json:"tags,omitempty"`
	Lock    string    `json:"lock,omitempty"`
	Pool    string    `json:"pool,omitempty"`
	HAState string    `json:"hastate,omitempty"`
	*guestUsage
}

type guestUsage struct {
	Name      string  `json:"name"`
	Template  int     `json:"template"`
	Uptime    int     `json:"uptime"`
	MaxCPU    float64 `json:"maxcpu"`
	MaxMem    int64   `json:"maxmem"`
	MaxDisk   int64   `json:"maxdisk"`
	CPU       int     `json:"cpu"`
	Disk      int     `json:"disk"`
	DiskRead  int     `json:"diskread"`
	DiskWrite int     `json:"diskwrite"`
	Mem       int     `json:"mem"`
	MemHost   int     `json:"memhost"`
	NetIn     int     `json:"netin"`
	NetOut    int     `json:"netout"`
}

// guestResource takes the place, tags, lock and pool from the live files, and the rest from the last report.
func (c *Cluster) guestResource(g *guest) guestResource {
	row := guestResource{
		ID: string(g.kind) + "/" + strconv.Itoa(g.id), Type: g.kind, VMID: g.id, Node: g.node.name, Status: "unknown",
		Tags: g.config["tags"], Lock: g.config["lock"], Pool: c.poolOf(g.id), HAState: c.haListedState(g.id),
	}
	if seen := g.reported; seen != nil && !g.node.offline {
		row.Status = seen.status
		row.guestUsage = &guestUsage{Name: seen.name, Template: bit(seen.template), MaxCPU: seen.cpus, MaxMem: seen.memory, MaxDisk: seen.maxDisk}
		if !seen.started.IsZero() {
			row.Uptime = int(time.Since(seen.started).Seconds())
		}
	}
	return row
}

// guestRow has the fields that both kinds show in a node's list and in status/current.
func (c *Cluster) guestRow(g *guest) object {
	s := g.driver().sizing(g)
	row := object{
		"vmid": g.id, "name": s.name, "status": g.status(), "uptime": g.uptime(),
		"cpus": s.cpus, "maxmem": s.memory, "maxdisk": s.maxDisk, "cpu": 0, "mem": 0, "disk": 0, "netin": 0, "netout": 0,
	}
	for _, key := range []string{"tags", "lock"} {
		if g.config.has(key) {
			row[key] = g.config[key]
		}
	}
	if g.config.flag("template") {
		row["template"] = 1
	}
	if g.isRunning() {
		row["pid"] = g.process.pid
		for _, resource := range []string{"cpu", "io", "memory"} {
			row["pressure"+resource+"full"], row["pressure"+resource+"some"] = 0, 0
		}
	}
	return row
}

func (s *storage) resource(n *node) object {
	row := object{
		"id": "storage/" + n.name + "/" + s.ID, "type": "storage", "storage": s.ID, "node": n.name, "status": "unknown",
		"plugintype": s.Type, "content": strings.Join(s.Content, ","), "shared": bit(s.Shared),
	}
	if !n.offline {
		row["status"], row["maxdisk"], row["disk"] = "available", storageSize, storageSize-s.available(n)
	}
	return row
}
