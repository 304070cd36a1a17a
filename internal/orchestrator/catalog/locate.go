package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
)

// route is the next job on the way to meeting a need.
type route struct {
	// to is the storage that is to get the file. Its reader does the work.
	to *storage
	// from lists the files that would do, best first: one that the reader can
	// prepare, or else those that other agents can send.
	from []*file
}

func (r route) copies() bool { return r.from[0].announcer != r.to.reader }

// SetRelease gives the major release of Proxmox VE. Before 9 a template must be compressed.
func (c *Catalog) SetRelease(major int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.compressesTar = major < 9
}

// Locate says how a need stands, and starts nothing.
func (c *Catalog) Locate(need supply.Need) supply.Delivery {
	c.mu.RLock()
	defer c.mu.RUnlock()
	state, _ := c.locate(need)
	return state
}

// locate returns a route whenever a job could bring the need nearer.
func (c *Catalog) locate(need supply.Need) (supply.Delivery, *route) {
	if f := c.ready(need); f != nil {
		return supply.Delivery{Location: supply.Location{
			Volume: f.Volume, VirtualSize: f.VirtualSize, Shared: f.storage.shared(), Stamp: string(f.Stamp), Witness: f.announcer,
		}}, nil
	}
	way, wait := c.plan(need)
	if wait != nil {
		return supply.Delivery{Wait: wait}, nil
	}
	if d := c.deliveries[deliveryID{need.Digest, need.Use, way.to.storageID}]; d != nil && d.state != nil {
		return supply.Delivery{Wait: d.state}, &way
	}
	return supply.Delivery{Wait: &status.Condition{Reason: status.ImagePreparing, Message: c.describe(way)}}, &way
}

// ready prefers a shared file, which stays in reach when the guest moves.
func (c *Catalog) ready(need supply.Need) (best *file) {
	for _, f := range c.index.byImage[need.Digest] {
		if f.ReadyFor != need.Use || need.Use == "" || (c.compressesTar && f.IsPlainTar()) || !c.reaches(need.Node, f.storage) || c.unavailable(f) != nil {
			continue
		}
		if f.storage.shared() {
			return f
		}
		best = cmp.Or(best, f)
	}
	return best
}

// reaches reports whether Proxmox on node can open a storage's files. A node whose
// storages are unknown is assumed to have every shared storage.
func (c *Catalog) reaches(node string, s *storage) bool {
	if !s.shared() {
		return s.node == node
	}
	a := c.agents[node]
	if a == nil || len(a.storages) == 0 {
		return true
	}
	m := a.storages[s.name]
	return m != nil && m.Shared && (m.usable() || !a.alive)
}

// unavailable says why no agent can read or confirm a file at present, or returns nil.
func (c *Catalog) unavailable(f *file) *status.Condition {
	reader := f.storage.reader
	m := c.mountOf(reader, f.Storage)
	switch {
	case !c.alive(reader):
		return silent(f.announcer, f.where()+" is out of reach")
	case !m.usable():
		return unusable(f.storage, m)
	case f.announcer != reader || f.storage.pending[f.Volume] || f.storage.files[f.Volume] != f:
		return &status.Condition{Reason: status.ImagePreparing, Message: f.where() + " is being written or read"}
	}
	return nil
}

func (c *Catalog) plan(need supply.Need) (route, *status.Condition) {
	if !c.isSettled() {
		return route{}, &status.Condition{Reason: status.ImagePreparing, Message: "waiting for the agents to list their files"}
	}
	sources, wait := c.sources(need)
	if wait != nil {
		return route{}, wait
	}
	to, wait := c.destination(need, sources)
	if wait != nil {
		return route{}, wait
	}
	if at := slices.IndexFunc(sources, func(f *file) bool { return f.announcer == to.reader }); at >= 0 {
		return route{to, sources[at : at+1]}, nil
	}
	senders := slices.DeleteFunc(slices.Clone(sources), func(f *file) bool { return c.agents[f.announcer].beat.Transfer == nil })
	if len(senders) == 0 {
		return route{}, &status.Condition{
			Reason:  status.ImageMissing,
			Message: fmt.Sprintf("%s cannot be copied to %s, since transfers are off on %s", sources[0].where(), need.Node, sources[0].announcer),
			Next:    fmt.Sprintf("turn them on in that agent's settings, or copy the file to %s yourself", need.Node),
		}
	}
	return route{to, senders}, nil
}

// sources returns the files of an image that can be read now, originals first.
func (c *Catalog) sources(need supply.Need) ([]*file, *status.Condition) {
	var originals, derived []*file
	var wait *status.Condition
	for _, f := range c.index.byImage[need.Digest] {
		switch obstacle := c.unavailable(f); {
		case obstacle != nil:
			wait = cmp.Or(wait, obstacle)
		case f.Format.Use() != need.Use:
			return nil, &status.Condition{
				Reason:  status.ImageRejected,
				Message: fmt.Sprintf("%s is %s, not %s", f.Name, f.Format.Use().Noun(), need.Use.Noun()),
				Next:    "change the Image's match, or name another Image",
			}
		case f.Derived():
			derived = append(derived, f)
		default:
			originals = append(originals, f)
		}
	}
	if sources := slices.Concat(originals, derived); len(sources) > 0 {
		return sources, nil
	}
	if wait != nil {
		return nil, wait
	}
	name := cmp.Or(c.records.arrivals[need.Digest].File, "the image")
	for _, a := range inOrder(c.agents) {
		if !a.alive && a.contact.IsZero() {
			return nil, silent(a.node, fmt.Sprintf("no other node has %s (%s)", name, need.Digest.Short()))
		}
	}
	return nil, &status.Condition{
		Reason:  status.ImageMissing,
		Message: fmt.Sprintf("no node has %s (%s) any more", name, need.Digest.Short()),
		Next:    "put the file back, publish a newer one, or pin the Image to one that is there",
	}
}

// destination picks the storage that is to hold the usable file.
func (c *Catalog) destination(need supply.Need, sources []*file) (*storage, *status.Condition) {
	var best *storage
	var bestRank int
	var wait *status.Condition
	for _, s := range c.storages {
		if !c.reaches(need.Node, s) || !c.takes(s, need.Use) {
			continue
		}
		if obstacle := c.unwritable(s); obstacle != nil {
			if wait == nil || obstacle.Message < wait.Message {
				wait = obstacle
			}
			continue
		}
		rank := c.suitability(s, need, sources)
		if best == nil || rank > bestRank || rank == bestRank && s.name < best.name {
			best, bestRank = s, rank
		}
	}
	switch {
	case best != nil:
		return best, nil
	case !c.alive(need.Node):
		return nil, silent(need.Node, sources[0].Name+" cannot be made ready there")
	}
	return nil, cmp.Or(wait, noStorage(need.Use, " of "+need.Node))
}

// suitability ranks a destination. Each merit outweighs all those after it.
func (c *Catalog) suitability(s *storage, need supply.Need, sources []*file) (rank int) {
	d := c.deliveries[deliveryID{need.Digest, need.Use, s.storageID}]
	free := c.mountOf(s.reader, s.name).Free
	for _, merit := range []bool{
		// A copy under way uses up the very room for which its storage was picked.
		d != nil && (d.state == nil || d.state.Reason != status.StorageUnusable),
		free == 0 || free > sources[0].Size,
		slices.ContainsFunc(sources, func(f *file) bool { return f.storage == s }),
		!s.shared(),
		s.name == sources[0].Storage,
	} {
		if rank *= 2; merit {
			rank++
		}
	}
	return rank
}

func (c *Catalog) takes(s *storage, use image.Use) bool {
	m := c.mountOf(s.reader, s.name)
	return m != nil && m.takes(string(use))
}

func (c *Catalog) unwritable(s *storage) *status.Condition {
	if !c.alive(s.reader) {
		return silent(s.reader, "nothing can be written to "+s.String())
	}
	if m := c.mountOf(s.reader, s.name); !m.usable() {
		return unusable(s, m)
	}
	return nil
}

func silent(node, consequence string) *status.Condition {
	return &status.Condition{
		Reason:  status.AgentSilent,
		Message: fmt.Sprintf("the agent on %s is not heard from, and %s", node, consequence),
		Next:    fmt.Sprintf("on %s, run: systemctl restart pve-agent; if it stays silent, its journal says why", node),
	}
}

func unusable(s *storage, m *mount) *status.Condition {
	wait := &status.Condition{Reason: status.StorageUnusable, Message: s.String() + " cannot be read", Next: fmt.Sprintf("mount or enable it; on %s, this shows how it stands: pvesm status", s.reader)}
	if m != nil && m.Reason != "" {
		wait.Message += ": " + m.Reason
	}
	return wait
}

func noStorage(use image.Use, where string) *status.Condition {
	return &status.Condition{
		Reason:  status.StorageUnusable,
		Message: fmt.Sprintf("no storage%s has the content type %s", where, use),
		Next:    fmt.Sprintf("add %s to a storage's content types, under Datacenter > Storage", use),
	}
}
