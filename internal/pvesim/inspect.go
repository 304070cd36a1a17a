package pvesim

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Guest is a copy of what the cluster knows about a guest.
type Guest struct {
	VMID int
	// Type is qemu or lxc.
	Type, Node, Pool string
	// Name is a VM's name or a container's hostname.
	Name    string
	Running bool
	Digest  string
	// Config is in force. Pending holds the values that wait, and Deletes the keys whose removal does.
	Config, Pending map[string]string
	Deletes         []string
	Snapshots       []string
	// RawLXC are a container's lxc.* lines, as its config file has them.
	RawLXC []string
	// Volumes holds the volume id in each slot of Config, unused ones too.
	Volumes map[string]string
}

// Guest returns a guest, if there is one with that vmid.
func (c *Cluster) Guest(vmid int) (Guest, bool) {
	c.lock()
	defer c.unlock()
	if g := c.guests[vmid]; g != nil {
		return c.view(g), true
	}
	return Guest{}, false
}

// Guests returns all guests, by vmid.
func (c *Cluster) Guests() []Guest {
	c.lock()
	defer c.unlock()
	var guests []Guest
	for _, g := range sortedGuests(c.guests) {
		guests = append(guests, c.view(g))
	}
	return guests
}

func (c *Cluster) view(g *guest) Guest {
	view := Guest{
		VMID: g.id, Type: string(g.kind), Node: g.node.name, Pool: c.poolOf(g.id), Name: g.config[g.kind.pick("name", "hostname")],
		Running: g.isRunning(), Digest: g.digest, Config: g.config.clone(), Pending: g.pending.clone(),
		Deletes: slices.Sorted(maps.Keys(g.deletes)), Snapshots: slices.Sorted(maps.Keys(g.snapshots)), Volumes: map[string]string{},
	}
	for _, line := range g.rawLXC {
		view.RawLXC = append(view.RawLXC, line[0]+": "+line[1])
	}
	for _, d := range g.driver().disks(g.config) {
		if volidPattern.MatchString(d.volid) {
			view.Volumes[d.key] = d.volid
		}
	}
	return view
}

func (c *Cluster) mustGuest(vmid int) *guest {
	g := c.guests[vmid]
	if g == nil {
		panic(fmt.Sprintf("pvesim: no guest %d", vmid))
	}
	return g
}

// Volume is a guest volume that exists.
type Volume struct {
	// Node is empty on a shared storage.
	Node, VolID string
	Owner       int
	Size        int64
	// Path is its real file.
	Path string
}

// Volumes returns every guest volume, whether or not a config names it.
func (c *Cluster) Volumes() []Volume {
	c.lock()
	defer c.unlock()
	var volumes []Volume
	for _, s := range c.sortedStorages() {
		for _, n := range c.nodes {
			nodeName := n.name
			if s.Shared {
				nodeName = ""
			}
			for _, v := range c.guestVolumes(n, s, 0) {
				volumes = append(volumes, Volume{nodeName, v.id(), v.owner, v.size(), v.file()})
			}
			if s.Shared {
				break
			}
		}
	}
	return volumes
}

// HasReplica reports whether a node has a replica of the volume in a guest's slot.
// Another volume that once had the same name does not count.
func (c *Cluster) HasReplica(nodeName string, vmid int, slot string) bool {
	c.lock()
	defer c.unlock()
	g, n := c.mustGuest(vmid), c.mustNode(nodeName)
	v, err := c.existingVolume(g.node, c.view(g).Volumes[slot])
	return err == nil && n != g.node && v.storage.replicates() && v.on(n).exists() && v.sharesSnapshot(v.on(n))
}

// VolumePath returns the real file behind any volume id, such as
// local:import/a.qcow2. The file need not exist.
func (c *Cluster) VolumePath(nodeName, volid string) (string, error) {
	c.lock()
	defer c.unlock()
	v, err := c.locate(c.mustNode(nodeName), volid)
	if err != nil {
		return "", err
	}
	return v.file(), nil
}

// Head returns the data in the first MiB of the volume in a guest's slot, or nil if there is none.
func (c *Cluster) Head(vmid int, slot string) []byte {
	c.lock()
	defer c.unlock()
	if g := c.guests[vmid]; g != nil {
		if v, err := c.volume(g.node, c.view(g).Volumes[slot]); err == nil {
			return readHead(v.file())
		}
	}
	return nil
}

// Task is a task as a test sees it.
type Task struct {
	UPID, Node, Type, ID, User string
	Started                    time.Time
	// Exit is empty while the task runs.
	Exit string
	Log  []string
}

// Tasks returns the tasks that the nodes remember, oldest first.
func (c *Cluster) Tasks() []Task {
	c.lock()
	defer c.unlock()
	var all []*task
	for _, n := range c.nodes {
		all = append(all, n.tasks...)
	}
	slices.SortFunc(all, func(a, b *task) int { return a.pid - b.pid })
	tasks := make([]Task, len(all))
	for i, t := range all {
		tasks[i] = t.view()
	}
	return tasks
}

func (t *task) view() Task {
	return Task{t.upid, t.node.name, t.kind, t.id, string(t.who), t.started, t.exit, slices.Clone(t.log)}
}

// AwaitTask waits until a task has ended. It returns the zero Task for an unknown UPID.
func (c *Cluster) AwaitTask(upid string) Task {
	c.lock()
	defer c.unlock()
	t := c.tasks[upid]
	if t == nil {
		return Task{}
	}
	_, _ = c.newWorker(nil, rootUser).wait(forever, t.done) // a closed cluster gives the task as it is
	return t.view()
}
