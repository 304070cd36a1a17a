package pvesim

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"slices"
	"strings"
)

var contentField = formatted(listOf(func(content string) error {
	if contentFolders[content] == "" {
		return fail("invalid content type '%s'", content)
	}
	return nil
}))

var storageReaders = needs("/storage/{storage}", "Datastore.Audit", "Datastore.AllocateSpace")

func init() {
	handle("GET /storage", schema{"type": text()}, nil, (*Cluster).listStorageConfigs)
	handle("GET /storage/{storage}", nil, needs("/storage/{storage}", "Datastore.Allocate"), (*Cluster).readStorageConfig)
	settings := schema{"content": contentField, "nodes": text(), "disable": boolean(), "bwlimit": text()}
	administer := needs("/storage", "Datastore.Allocate")
	handle("POST /storage", settings.with(schema{"storage": storageField.required(), "type": text().required(), "path": text(), "shared": boolean()}),
		administer, (*Cluster).createStorageConfig)
	handle("PUT /storage/{storage}", settings.with(schema{"delete": text(), "digest": digestField}), administer, (*Cluster).updateStorageConfig)
	handle("DELETE /storage/{storage}", nil, administer, (*Cluster).deleteStorageConfig)
	handle("GET /nodes/{node}/storage", schema{"content": contentField, "storage": storageField, "enabled": boolean(), "format": boolean()},
		nil, (*Cluster).listStorages)
	handle("GET /nodes/{node}/storage/{storage}/status", nil, storageReaders, (*Cluster).storageStatus)
}

func (c *Cluster) visibleStorages(who identity) []*storage {
	return slices.DeleteFunc(c.sortedStorages(), func(s *storage) bool {
		return !c.allowedAny(who, s.aclPath(), "Datastore.Audit", "Datastore.AllocateSpace")
	})
}

// properties is a storage's section of storage.cfg, with the given path if it has one.
func (s *storage) properties(path string) params {
	properties := s.settings.clone()
	properties["content"] = strings.Join(s.Content, ",")
	if s.isFileBased() {
		properties["path"] = path
	}
	if s.Shared {
		properties["shared"] = "1"
	}
	if len(s.Nodes) > 0 {
		properties["nodes"] = strings.Join(s.Nodes, ",")
	}
	return properties
}

// storageConfigText is storage.cfg with the real folders of one node.
func (c *Cluster) storageConfigText(n *node) string {
	var text strings.Builder
	for _, s := range c.sortedStorages() {
		fmt.Fprintf(&text, "%s: %s\n", s.Type, s.ID)
		properties := s.properties(s.dir(n))
		for _, key := range properties.keys() {
			fmt.Fprintf(&text, "\t%s %s\n", key, properties[key])
		}
		text.WriteString("\n")
	}
	return text.String()
}

func (c *Cluster) storageConfigRow(s *storage) object {
	row := object{"storage": s.ID, "type": s.Type, "digest": fmt.Sprintf("%x", sha1.Sum([]byte(c.storageConfigText(c.nodes[0]))))}
	for key, value := range s.properties(s.mountPoint()) {
		row[key] = schema{"shared": boolean(), "disable": boolean(), "sparse": boolean(), volumeChain: boolean()}.typed(key, value)
	}
	return row
}

func (c *Cluster) listStorageConfigs(r *request) (any, error) {
	rows := []object{}
	for _, s := range c.visibleStorages(r.who) {
		if cmp.Or(r.params["type"], s.Type) == s.Type {
			rows = append(rows, c.storageConfigRow(s))
		}
	}
	return rows, nil
}

func (c *Cluster) readStorageConfig(r *request) (any, error) {
	s, err := c.storageConfig(r.params["storage"])
	if err != nil {
		return nil, err
	}
	return c.storageConfigRow(s), nil
}

// createStorageConfig ignores the path, so that no request makes it write outside Options.Dir.
func (c *Cluster) createStorageConfig(r *request) (any, error) {
	id := r.params["storage"]
	err := c.checkQuorum(r.node)
	if c.storages[id] != nil {
		err = fail("storage ID '%s' already defined", id)
	}
	if err == nil {
		err = c.addStorage(Storage{ID: id, Type: r.params["type"], Content: []string{"images"}, Shared: r.params.flag("shared")})
	}
	if err != nil {
		return nil, fail("create storage failed: %w", err)
	}
	return c.updateStorageConfig(r)
}

// deleteStorageConfig leaves the volumes.
func (c *Cluster) deleteStorageConfig(r *request) (any, error) {
	s, err := c.storageConfig(r.params["storage"])
	if err = cmp.Or(err, c.checkQuorum(r.node)); err != nil {
		return nil, fail("delete storage failed: %w", err)
	}
	delete(c.storages, s.ID)
	c.etcChanged()
	return nil, nil
}

func (c *Cluster) updateStorageConfig(r *request) (any, error) {
	s, err := c.storageConfig(r.params["storage"])
	if err = cmp.Or(err, c.checkQuorum(r.node)); err != nil {
		return nil, fail("update storage failed: %w", err)
	}
	for _, key := range splitList(r.params["delete"]) {
		if delete(s.settings, key); key == "nodes" {
			s.Nodes = nil
		}
	}
	for key, value := range r.params {
		switch key {
		case "content":
			s.Content = splitList(value)
		case "nodes":
			s.Nodes = splitList(value)
		case "disable", "bwlimit":
			s.settings[key] = value
		}
	}
	c.etcChanged()
	return object{"storage": s.ID, "type": s.Type}, c.makeFolders(s)
}

func (s *storage) statusRow(n *node) object {
	row := object{
		"type": s.Type, "content": strings.Join(s.Content, ","), "shared": bit(s.Shared),
		"enabled": bit(s.isEnabled(n)), "active": bit(s.isEnabled(n)), "total": 0, "avail": 0, "used": 0,
	}
	if s.isEnabled(n) {
		row["total"], row["avail"], row["used"] = storageSize, s.available(n), storageSize-s.available(n)
	}
	return row
}

func (c *Cluster) listStorages(r *request) (any, error) {
	rows, wanted := []object{}, splitList(r.params["content"])
	for _, s := range c.visibleStorages(r.who) {
		if cmp.Or(r.params["storage"], s.ID) != s.ID || r.params.flag("enabled") && !s.isEnabled(r.node) ||
			len(wanted) > 0 && !slices.ContainsFunc(wanted, s.holds) {
			continue
		}
		row := s.statusRow(r.node)
		row["storage"], row["used_fraction"] = s.ID, 1-float64(s.available(r.node))/float64(storageSize)
		if r.params.flag("format") {
			s.addFormats(row, c.options.Release)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (s *storage) addFormats(row object, release Release) {
	formats, valid := s.kind.formats(), object{}
	for _, format := range formats {
		valid[format] = 1
	}
	if row["format"] = []any{valid, formats[0]}; release != Release8 {
		row["formats"] = object{"supported": slices.Sorted(slices.Values(formats)), "default": formats[0]}
	}
}

func (c *Cluster) storageStatus(r *request) (any, error) {
	s := c.storages[r.params["storage"]]
	if s == nil {
		return nil, badParam("storage", "No such storage.")
	}
	return s.statusRow(r.node), nil
}
