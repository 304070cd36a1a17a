package spec

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/pve/option"
)

// The fields that are about several guests or nodes.

// anyNode is the word for every node. A node of that name goes in a list.
const anyNode = "any"

func (r *reader) node(n *node, g *Guest) {
	switch {
	case n.shape == scalar && strings.EqualFold(strings.TrimSpace(n.text), anyNode):
		g.Among.Any = true
	case n.shape == scalar && strings.Contains(n.text, ","):
		r.fail(n, "write several nodes as a list, such as [pve1, pve2]")
	case n.shape != list:
		g.Node = r.name(n, nodeName)
	case len(n.children) == 0:
		r.fail(n, "the list is empty; name some nodes, or write node: any")
	default:
		for _, item := range n.children {
			g.Among.Nodes = append(g.Among.Nodes, r.name(item, nodeName))
		}
		slices.Sort(g.Among.Nodes)
		g.Among.Nodes = slices.Compact(g.Among.Nodes)
	}
}

func (g *Guest) nodeTree() *node {
	switch {
	case g.Among.Any:
		return text(anyNode)
	case len(g.Among.Nodes) > 0:
		return inlineList(g.Among.Nodes)
	}
	return text(g.Node)
}

func (r *reader) after(root *node) (refs []Ref) {
	items := root.children
	if root.shape != list {
		items = []*node{root}
	}
	refs = []Ref{} // An empty list undoes that of a Profile.
	for _, n := range items {
		text := r.line(n)
		word, name, _ := strings.Cut(strings.Replace(text, " ", "/", 1), "/")
		kind, err := ParseKind(word)
		switch {
		case text == "":
		case err != nil || !kind.IsGuest() || !documentName.pattern.MatchString(name):
			r.fail(n, "%s is not a guest; write its kind and name, such as vm/dns or container/dns", quote(text))
		default:
			refs = append(refs, Ref{Kind: kind, Name: name})
		}
	}
	slices.SortFunc(refs, func(a, b Ref) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(refs)
}

func (g *Guest) afterTree() *node {
	if g.After == nil {
		return nil
	}
	n := &node{shape: list, inline: true}
	for _, ref := range g.After {
		n.adopt(text(ref.Kind.Word() + "/" + ref.Name))
	}
	return n
}

// notInEach are the fields that all replicas share.
var notInEach = []string{"kind", "name", "version", "profile", "replicas", "each"}

func (r *reader) each(root *node, guestType option.GuestType) (each map[int]*Guest) {
	number := func(n *node) string {
		index, err := parseInteger(strings.TrimPrefix(n.key, r.ref.Name+"-"), 1, MaxReplicas)
		if err != nil {
			r.failKey(n, "this is not a replica's number; they count from 1, as in each: {1: {config: {cores: 4}}}")
			return ""
		}
		return strconv.Itoa(index)
	}
	for key, n := range r.entries(root, number) {
		if i := slices.IndexFunc(notInEach, func(field string) bool { return n.child(field) != nil }); i >= 0 {
			r.failKey(n.child(notInEach[i]), "one replica cannot have its own; leave it out here")
			continue
		}
		index, _ := strconv.Atoi(key)
		put(&each, index, r.guest(n, guestType))
	}
	return each
}

func (g *Guest) eachTree(style notation) *node {
	n := blockMap()
	for _, index := range slices.Sorted(maps.Keys(g.Each)) {
		fields := blockMap()
		g.Each[index].addTo(fields, style)
		n.with(strconv.Itoa(index), fields)
	}
	return n.orNil()
}

// replicaOfField is in the store alone. No file may have it.
const replicaOfField = "replicaOf"

func storedReplica(root *node) (*Document, error) {
	var r reader
	if name := root.child("name"); name != nil {
		if d := AsReplica(Ref{Kind: r.kind(root), Name: name.text}); d != nil && d.Guest.Replica.Of == root.child(replicaOfField).text {
			return d, nil
		}
	}
	return nil, errors.New("the stored replica is not named for its fleet")
}
