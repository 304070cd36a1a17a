package plantest

import (
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Cluster is an input.Cluster.
type Cluster struct {
	Guests map[int]*cluster.Guest
	// Foreign has the text of each guest's Foreign, which JSON cannot hold.
	Foreign map[int]string `json:",omitempty"`
	// InUse are further vmids that are taken.
	InUse map[int]bool `json:",omitempty"`
	// Hidden has, by document, the node that may hold its guest unseen.
	Hidden map[string]string `json:",omitempty"`
	// Nodes says of each whether it is online. Storages go by "node/name".
	Nodes    map[string]bool
	Storages map[string]cluster.Storage       `json:",omitempty"`
	Sizes    map[string]cluster.Node          `json:",omitempty"`
	Jobs     map[int][]cluster.ReplicationJob `json:",omitempty"`
}

func (c *Cluster) Guest(vmid int) *cluster.Guest {
	g := c.Guests[vmid]
	if text := c.Foreign[vmid]; text != "" {
		g = new(*g)
		g.Foreign = errorOf(text)
	}
	return g
}

func (c *Cluster) those(holds func(*cluster.Guest) bool) (guests []*cluster.Guest) {
	for _, vmid := range slices.Sorted(maps.Keys(c.Guests)) {
		if g := c.Guest(vmid); holds(g) {
			guests = append(guests, g)
		}
	}
	return guests
}

func (c *Cluster) Marked(ref spec.Ref) []*cluster.Guest {
	return c.those(func(g *cluster.Guest) bool { return g.Mark != nil && g.Mark.Ref() == ref })
}

func (c *Cluster) Named(name string) []*cluster.Guest {
	return c.those(func(g *cluster.Guest) bool { return strings.EqualFold(g.Name(), name) })
}

func (c *Cluster) Users(volume string) []*cluster.Guest {
	return c.those(func(g *cluster.Guest) bool { return slices.Contains(g.References(), volume) })
}

func (c *Cluster) Taken(vmid int) bool        { return c.InUse[vmid] || c.Guests[vmid] != nil }
func (c *Cluster) Hiding(ref spec.Ref) string { return c.Hidden[ref.String()] }
func (c *Cluster) Online(node string) bool    { return c.Nodes[node] }

func (c *Cluster) Replication(vmid int) []cluster.ReplicationJob { return c.Jobs[vmid] }

func (c *Cluster) Node(name string) (cluster.Node, bool) {
	_, has := c.Nodes[name]
	return c.Sizes[name], has
}

func (c *Cluster) Storage(node, name string) (cluster.Storage, bool) {
	storage, known := c.Storages[key(node, name)]
	return storage, known
}

// Images is an input.Images. Each map goes by the arguments of its method, joined with "/".
type Images struct {
	Choices    map[string]supply.Choice   `json:",omitempty"`
	Deliveries map[string]supply.Delivery `json:",omitempty"`
	Digests    map[string]image.Digest    `json:",omitempty"`
	OCIs       map[string]*image.OCI      `json:",omitempty"`
	Intents    map[string]stored.Intent   `json:",omitempty"`
	Halts      map[string]string          `json:",omitempty"`
	Snippets   map[string]SnippetPlace    `json:",omitempty"`
}

// SnippetPlace is where a node's snippets go, or why there is no such place.
type SnippetPlace struct {
	Storage string
	Nodes   []string
	Error   string `json:",omitempty"`
}

func key(parts ...string) string { return strings.Join(parts, "/") }

func needKey(need supply.Need) string { return key(string(need.Digest), need.Node, string(need.Use)) }

func (i *Images) Choose(name string) supply.Choice        { return i.Choices[name] }
func (i *Images) Locate(need supply.Need) supply.Delivery { return i.Deliveries[needKey(need)] }
func (i *Images) OCI(digest image.Digest) *image.OCI      { return i.OCIs[string(digest)] }
func (i *Images) Intent(name string) stored.Intent        { return i.Intents[name] }

func (i *Images) Identify(node, volume string) (image.Digest, bool) {
	digest, known := i.Digests[key(node, volume)]
	return digest, known
}

func (i *Images) HaltedBy(name string, digest image.Digest) string {
	return i.Halts[key(name, string(digest))]
}

func (i *Images) SnippetPlace(node string) (string, []string, error) {
	place := i.Snippets[node]
	return place.Storage, place.Nodes, errorOf(place.Error)
}
