package pvesim

import (
	"maps"
	"slices"
	"strings"
)

// mappingEntries holds what follows the node in an entry of each kind of resource mapping.
var mappingEntries = map[string]string{"pci": "id=10de:1eb8,path=0000:01:00.0", "usb": "id=0781:5581", "dir": "path=/srv/share"}

func init() {
	for kind := range mappingEntries {
		handle("GET /cluster/mapping/"+kind, nil, nil, func(c *Cluster, r *request) (any, error) { return c.listMappings(r, kind), nil })
	}
}

// AddMapping makes a resource mapping of a kind, pci, usb or dir, with a device on each of some nodes.
func (c *Cluster) AddMapping(kind, name string, nodes ...string) {
	c.lock()
	defer c.unlock()
	if c.mappings == nil {
		c.mappings = map[string][]string{}
	}
	c.mappings[kind+"/"+name] = nodes
}

// listMappings silently leaves out those that the caller may not see.
func (c *Cluster) listMappings(r *request, kind string) []object {
	rows := []object{}
	for _, id := range slices.Sorted(maps.Keys(c.mappings)) {
		name, ofKind := strings.CutPrefix(id, kind+"/")
		if !ofKind || !c.allowedAny(r.who, "/mapping/"+id, "Mapping.Modify", "Mapping.Use", "Mapping.Audit") {
			continue
		}
		entries := []string{}
		for _, node := range c.mappings[id] {
			entries = append(entries, "node="+node+","+mappingEntries[kind])
		}
		rows = append(rows, object{"id": name, "map": entries})
	}
	return rows
}

// unmappedOn lists the keys whose mapping has no device on a node. One that was never added has one everywhere.
func (c *Cluster) unmappedOn(g *guest, n *node) (keys []string) {
	mapped := g.mappedDevices()
	for _, key := range mapped.keys() {
		kind := map[string]string{"hostpci": "pci", "usb": "usb", "virtiofs": "dir"}[family(key)]
		if nodes, added := c.mappings[kind+"/"+mapped[key]]; added && !slices.Contains(nodes, n.name) {
			keys = append(keys, key)
		}
	}
	return keys
}
