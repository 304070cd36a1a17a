package observer

import (
	"maps"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/spec"
)

// View calls look with a picture that holds still until it returns.
func (o *Observer) View(look func(input.Cluster)) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	look(view{o})
}

// Guest returns one guest, or nil.
func (o *Observer) Guest(vmid int) (g *cluster.Guest) {
	o.View(func(view input.Cluster) { g = view.Guest(vmid) })
	return g
}

// Marked returns the guests that bear our mark for a document.
func (o *Observer) Marked(ref spec.Ref) (guests []*cluster.Guest) {
	o.View(func(view input.Cluster) { guests = view.Marked(ref) })
	return guests
}

// Taken reports whether some guest is known to have the vmid.
func (o *Observer) Taken(vmid int) (taken bool) {
	o.View(func(view input.Cluster) { taken = view.Taken(vmid) })
	return taken
}

// Unmarked reports whether a vmid is taken by a guest that shows no mark of ours,
// which may be because it has not been read.
func (o *Observer) Unmarked(vmid int) bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	e := o.guests[vmid]
	return e != nil && (e.guest == nil || e.guest.Mark == nil)
}

type view struct{ o *Observer }

func (v view) Guest(vmid int) *cluster.Guest {
	if e := v.o.guests[vmid]; e != nil {
		return e.guest
	}
	return nil
}

func (v view) Taken(vmid int) bool                  { return v.o.guests[vmid] != nil }
func (v view) Marked(ref spec.Ref) []*cluster.Guest { return v.all(v.o.marked[ref]) }
func (v view) Named(name string) []*cluster.Guest   { return v.all(v.o.named[name]) }
func (v view) Users(id string) []*cluster.Guest     { return v.all(v.o.users[id]) }

func (v view) Replication(vmid int) []cluster.ReplicationJob { return v.o.jobs[vmid] }

func (v view) all(vmids []int) []*cluster.Guest {
	guests := make([]*cluster.Guest, len(vmids))
	for i, vmid := range vmids {
		guests[i] = v.Guest(vmid)
	}
	return guests
}

func (v view) Node(name string) (cluster.Node, bool) {
	_, ok := v.o.nodes[name]
	return v.o.sizes[name], ok
}

func (v view) Online(node string) bool {
	return v.o.failures < blindAfter && (v.o.nodes[node] || v.o.heard[node])
}

func (v view) Storage(node, name string) (cluster.Storage, bool) {
	storage, ok := v.o.storages[storageKey{node, name}]
	return storage, ok
}

func (v view) Hiding(ref spec.Ref) string {
	coverage := v.o.coverage
	if vmid := coverage.Undocumented[ref.String()]; v.o.unread[vmid] {
		return v.o.guests[vmid].at.Node
	}
	hiding := ""
	for vmid := range v.o.unread {
		if node := v.o.guests[vmid].at.Node; !slices.Contains(coverage.Nodes, node) {
			hiding = max(hiding, node)
		}
	}
	return hiding
}

// Coverage is how far the marks in the cluster are known to our store. With it,
// a node that is down at our start does not keep new guests from being made.
type Coverage struct {
	// Nodes have had all their guests read once.
	Nodes []string `json:"nodes,omitempty"`
	// Undocumented are the vmids of marked guests that had no document then.
	Undocumented map[string]int `json:"strays,omitempty"`
}

// Cover adds the nodes that have been read in full, and reports whether there were any.
func (o *Observer) Cover(hasDocument func(spec.Ref) bool) (Coverage, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	fresh := maps.Clone(o.nodes)
	for vmid := range o.unread {
		delete(fresh, o.guests[vmid].at.Node)
	}
	maps.DeleteFunc(fresh, func(node string, _ bool) bool { return slices.Contains(o.coverage.Nodes, node) })
	if len(fresh) == 0 {
		return o.coverage, false
	}
	coverage := Coverage{Nodes: slices.AppendSeq(slices.Clone(o.coverage.Nodes), maps.Keys(fresh)), Undocumented: map[string]int{}}
	maps.Copy(coverage.Undocumented, o.coverage.Undocumented)
	for ref, vmids := range o.marked {
		if !hasDocument(ref) {
			coverage.Undocumented[ref.String()] = vmids[0]
		}
	}
	o.coverage = coverage
	return coverage, true
}
