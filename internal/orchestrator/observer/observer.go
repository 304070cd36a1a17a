// Package observer keeps a picture of the cluster, at almost no cost to Proxmox:
// one list of all guests now and then, and a config only when it changed.
//
// Unknown is not absent. A guest leaves the picture only when Proxmox says that
// its vmid is free.
package observer

import (
	"cmp"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
)

// Config is what an Observer needs. Callbacks run with no lock held.
type Config struct {
	Client       *pve.Client
	Installation string
	Log          *slog.Logger
	// Survey, Sweep and Poll are as in the orchestrator's Timing.
	Survey, Sweep, Poll time.Duration
	// Coverage is what earlier runs had read.
	Coverage Coverage

	// Watched reports whether a node's agent tells of changed configs.
	Watched func(node string) bool
	// OnGuest hears of each guest that changed. One of the two may be nil.
	OnGuest func(before, after *cluster.Guest)
	// OnSurvey follows each list of the cluster, with the nodes that came or went.
	OnSurvey func(changedNodes []string)
}

// Observer is the picture. It is safe for concurrent use.
type Observer struct {
	cfg Config
	// reading lets one read of a guest run at a time, so a later one is never older.
	reading keyedMutex
	// surveying does the same for the lists.
	surveying latch.Mutex
	backlog   *backlog

	mu       sync.RWMutex
	guests   map[int]*entry
	unread   map[int]bool
	marked   index[spec.Ref]
	named    index[string]
	users    index[string]
	shapes   shapes
	nodes    map[string]bool
	heard    map[string]bool // a node that the list calls silent, and that answers all the same
	storages map[storageKey]cluster.Storage
	ha       map[int]cluster.HA
	sizes    map[string]cluster.Node
	jobs     map[int][]cluster.ReplicationJob
	coverage Coverage
	// failures counts the surveys that have failed in a row.
	failures int
}

type storageKey struct{ node, name string }

type entry struct {
	at pve.Address
	// guest is nil until its config has been read.
	guest *cluster.Guest
	// pool and power are from the list, unless we know better since told.
	pool  string
	power pve.Power
	told  time.Time
	// readAt is when a read last began, and unlisted when the list last lacked it.
	readAt, unlisted time.Time
}

// New returns an Observer that has seen nothing yet.
func New(cfg Config) *Observer {
	return &Observer{
		cfg: cfg, backlog: newBacklog(), coverage: cfg.Coverage,
		guests: map[int]*entry{}, unread: map[int]bool{},
		marked: index[spec.Ref]{}, named: index[string]{}, users: index[string]{}, shapes: shapes{},
		nodes: map[string]bool{}, heard: map[string]bool{}, sizes: map[string]cluster.Node{}, jobs: map[int][]cluster.ReplicationJob{},
	}
}

// AddressOf returns where the client finds a guest.
func AddressOf(g *cluster.Guest) pve.Address {
	return pve.Address{Node: g.Node, Type: g.Type, VMID: g.VMID}
}

// update stores a guest that has just been read, with what the lists say of it.
func (o *Observer) update(at pve.Address, g *cluster.Guest, read Parts, began time.Time) {
	o.mu.Lock()
	e := o.guests[at.VMID]
	if e == nil {
		e = &entry{}
		o.guests[at.VMID] = e
	}
	e.at, g.Pool = at, e.pool
	if read&ConfigPart != 0 {
		e.readAt = began
		o.shapes.share(g.Mark)
	}
	switch {
	case read&PowerPart != 0:
	case e.guest == nil:
		g.Running = isRunning(e.power)
	default:
		g.HA = e.guest.HA
	}
	if ha, ok := o.ha[at.VMID]; ok {
		g.HA = &ha
	}
	before := o.put(e, g)
	o.mu.Unlock()
	o.notifyIfChanged(before, g)
}

func isRunning(power pve.Power) bool {
	return power != pve.PowerStopped && power != pve.PowerUnknown && power != ""
}

// forget drops a vmid that is free.
func (o *Observer) forget(vmid int) {
	o.mu.Lock()
	e := o.guests[vmid]
	if e == nil {
		o.mu.Unlock()
		return
	}
	before := cmp.Or(o.put(e, nil), &cluster.Guest{VMID: vmid})
	delete(o.guests, vmid)
	o.mu.Unlock()
	o.notifyIfChanged(before, nil)
}

// put keeps the indexes in step, and returns what was there.
func (o *Observer) put(e *entry, g *cluster.Guest) *cluster.Guest {
	before := e.guest
	if before != nil {
		o.reindex(before, index[spec.Ref].remove, index[string].remove)
	}
	if e.guest = g; g != nil {
		o.reindex(g, index[spec.Ref].add, index[string].add)
	}
	delete(o.unread, e.at.VMID)
	return before
}

func (o *Observer) reindex(g *cluster.Guest, byRef func(index[spec.Ref], spec.Ref, int), byText func(index[string], string, int)) {
	if g.Mark != nil {
		byRef(o.marked, g.Mark.Ref(), g.VMID)
	}
	byText(o.named, g.Name(), g.VMID)
	for _, volume := range g.References() {
		byText(o.users, volume, g.VMID)
	}
}

func (o *Observer) notifyIfChanged(before, after *cluster.Guest) {
	if before == nil || after == nil || before.Digest != after.Digest || before.Node != after.Node || before.Running != after.Running ||
		!before.Started.Equal(after.Started) || before.Pool != after.Pool || before.Forbidden != after.Forbidden || !reflect.DeepEqual(before.HA, after.HA) {
		o.cfg.OnGuest(before, after)
	}
}

// Tell records what our own write has made of a guest's place, ahead of the list.
func (o *Observer) Tell(at pve.Address, pool string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	e := o.guests[at.VMID]
	if e == nil {
		e = &entry{}
		o.guests[at.VMID] = e
	}
	e.at, e.pool, e.told = at, pool, time.Now()
}

// All returns every guest that has been read, by vmid.
func (o *Observer) All() []*cluster.Guest {
	o.mu.RLock()
	defer o.mu.RUnlock()
	guests := make([]*cluster.Guest, 0, len(o.guests))
	for _, vmid := range slices.Sorted(maps.Keys(o.guests)) {
		if g := o.guests[vmid].guest; g != nil {
			guests = append(guests, g)
		}
	}
	return guests
}

// Where returns the guests that pass a test, in no order.
func (o *Observer) Where(test func(*cluster.Guest) bool) (guests []*cluster.Guest) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for _, e := range o.guests {
		if e.guest != nil && test(e.guest) {
			guests = append(guests, e.guest)
		}
	}
	return guests
}

// Any reports whether some guest that has been read passes a test.
func (o *Observer) Any(test func(*cluster.Guest) bool) bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for _, e := range o.guests {
		if e.guest != nil && test(e.guest) {
			return true
		}
	}
	return false
}

// Unread returns the listed guests whose configs have not been read.
func (o *Observer) Unread() []int {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return slices.Sorted(maps.Keys(o.unread))
}

// UnreadOnline returns those of Unread whose nodes answer.
func (o *Observer) UnreadOnline() (guests []pve.Address) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for vmid := range o.unread {
		if at := o.guests[vmid].at; o.nodes[at.Node] {
			guests = append(guests, at)
		}
	}
	return guests
}

// Nodes returns the cluster's nodes, online or not, by name.
func (o *Observer) Nodes() []string {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return slices.Sorted(maps.Keys(o.nodes))
}

// DiskStorages returns the storages of a node that can hold a guest's volumes now.
func (o *Observer) DiskStorages(node string) []string {
	o.mu.RLock()
	defer o.mu.RUnlock()
	var names []string
	for key, storage := range o.storages {
		if key.node == node && storage.Available && (slices.Contains(storage.Content, "images") || slices.Contains(storage.Content, "rootdir")) {
			names = append(names, key.name)
		}
	}
	slices.Sort(names)
	return names
}

func isOurGuest(g *cluster.Guest) bool {
	return g != nil && g.Mark != nil && g.Mark.Role == mark.RoleGuest
}
