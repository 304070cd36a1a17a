package catalog

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"pve-operator/internal/bus"
)

// storageID names one set of files: a node's own storage or, with no node, a shared one.
type storageID struct{ node, name string }

func storageIDOf(node string, reported bus.NodeStorage) storageID {
	if reported.Shared {
		node = ""
	}
	return storageID{node, reported.ID}
}

func (id storageID) shared() bool { return id.node == "" }

func (id storageID) String() string {
	if id.shared() {
		return "shared storage " + id.name
	}
	return "storage " + id.name + " on " + id.node
}

// storage holds the files last announced for a storage. It outlasts a silent agent and a lost mount.
type storage struct {
	storageID
	// reader is the agent whose announcements are used; empty while a shared storage has none.
	reader string
	files  map[string]*file
	// pending holds the volume ids that are being written, or not read yet.
	pending map[string]bool
}

// file is an image file on a storage.
type file struct {
	bus.ImageFile
	storage *storage
	// announcer is the node whose agent announced the file, and made its stamp.
	announcer string
}

// listing is an inventory whose pages are still arriving.
type listing struct {
	storage string
	page    int
	files   []bus.ImageFile
	pending []string
}

var errTooManyFiles = fmt.Errorf("it names more than %d files", maxFilesPerNode)

func (c *Catalog) noteStorage(a *agent, reported bus.NodeStorage, now time.Time) {
	m := a.storages[reported.ID]
	if m != nil && (reported.State == bus.StorageGone || reported.Shared != m.Shared) {
		c.dropStorage(a, m)
		m = nil
	}
	if reported.State == bus.StorageGone || m == nil && len(a.storages) >= maxStorages {
		return
	}
	if m == nil {
		m = &mount{}
		a.storages[reported.ID] = m
	}
	if m.State != reported.State {
		m.since, m.listed = now, false
	}
	if m.State != reported.State || !slices.Equal(m.Content, reported.Content) {
		c.changes.reachability = true
	}
	reported.Reason = clip(reported.Reason)
	m.NodeStorage = reported
	if id := storageIDOf(a.node, reported); c.storages[id] == nil {
		c.storages[id] = &storage{storageID: id, reader: id.node, files: map[string]*file{}, pending: map[string]bool{}}
	}
}

func (c *Catalog) dropStorage(a *agent, m *mount) {
	delete(a.storages, m.ID)
	c.changes.files, c.changes.reachability = true, true
	id := storageIDOf(a.node, m.NodeStorage)
	if len(c.nodesOf(id)) == 0 {
		delete(c.storages, id)
	}
}

// nodesOf returns the nodes that have a storage among their storages, in order.
func (c *Catalog) nodesOf(id storageID) []string {
	var nodes []string
	for node, a := range c.agents {
		if m := a.storages[id.name]; m != nil && storageIDOf(node, m.NodeStorage) == id {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

func (c *Catalog) takeFile(a *agent, announced bus.ImageFile, removed bool) error {
	if err := checkFile(&announced, announced.Storage); err != nil {
		return err
	}
	m := a.storages[announced.Storage]
	if m == nil {
		a.missedEvents = true
		return nil
	}
	s := c.storages[storageIDOf(a.node, m.NodeStorage)]
	switch {
	case s.reader != a.node:
		return nil
	case removed:
		c.removeFile(s, announced.Volume)
	case s.files[announced.Volume] == nil && c.countFiles(a, nil) >= maxFilesPerNode:
		return errTooManyFiles
	default:
		c.putFile(s, announced)
	}
	if s.pending[announced.Volume] {
		delete(s.pending, announced.Volume)
		c.changes.files, c.changes.digests[announced.Identity()] = true, true
	}
	return nil
}

func (c *Catalog) takePage(a *agent, page bus.InventoryPage) error {
	list := a.pages
	a.pages = nil
	if err := checkStorages(page.Storage); err != nil {
		return err
	}
	if page.Page == 1 {
		list = &listing{storage: page.Storage.ID}
	}
	if list == nil || list.storage != page.Storage.ID || page.Page != list.page+1 {
		a.missedEvents = true
		return nil
	}
	var faults error
	for _, announced := range page.Files {
		if err := checkFile(&announced, list.storage); err != nil {
			faults = err
			continue
		}
		list.files = append(list.files, announced)
	}
	list.page, list.pending = page.Page, append(list.pending, page.Pending...)
	others := c.countFiles(a, c.storages[storageIDOf(a.node, page.Storage)])
	switch {
	case others+len(list.files)+len(list.pending) > maxFilesPerNode:
		return errors.Join(faults, errTooManyFiles)
	case page.Page < page.Pages:
		a.pages = list
	default:
		c.takeListing(a, page, list)
	}
	return faults
}

func (c *Catalog) takeListing(a *agent, last bus.InventoryPage, list *listing) {
	for id, m := range a.storages {
		if id != last.Storage.ID && !slices.Contains(last.Storages, id) {
			c.dropStorage(a, m)
		}
	}
	c.noteStorage(a, last.Storage, time.Now())
	m := a.storages[last.Storage.ID]
	if m == nil || m.State != bus.StorageOnline {
		return
	}
	s := c.storages[storageIDOf(a.node, last.Storage)]
	if s.reader == "" { // it kept its assignment while the orchestrator restarted
		s.reader = a.node
	}
	if s.reader != a.node {
		return
	}
	pending := map[string]bool{}
	for _, volume := range list.pending {
		pending[volume] = true
	}
	if !m.listed || !maps.Equal(pending, s.pending) {
		c.changes.files, c.changes.reachability = true, true
	}
	m.listed, s.pending = true, pending

	// Files that arrived without an event are ordered by their modification times.
	slices.SortStableFunc(list.files, func(x, y bus.ImageFile) int { return x.Modified.Compare(y.Modified) })
	present := maps.Clone(pending)
	for _, announced := range list.files {
		present[announced.Volume] = true
		c.putFile(s, announced)
	}
	for volume := range s.files {
		if !present[volume] {
			c.removeFile(s, volume)
		}
	}
	if len(pending) == 0 {
		c.rememberStorage(s.storageID)
	}
}

func (c *Catalog) putFile(s *storage, announced bus.ImageFile) {
	if old := s.files[announced.Volume]; old != nil && old.announcer == s.reader && reflect.DeepEqual(old.ImageFile, announced) {
		return
	}
	c.removeFile(s, announced.Volume)
	s.files[announced.Volume] = &file{ImageFile: announced, storage: s, announcer: s.reader}
	c.changes.files, c.changes.digests[announced.Identity()] = true, true
	if !c.isDeleted(s.files[announced.Volume]) {
		c.rememberArrival(announced, s.storageID)
	}
}

func (c *Catalog) removeFile(s *storage, volume string) {
	if old := s.files[volume]; old != nil {
		delete(s.files, volume)
		c.changes.files, c.changes.digests[old.Identity()] = true, true
	}
}

// countFiles counts what an agent has announced, on all storages but one.
func (c *Catalog) countFiles(a *agent, except *storage) (count int) {
	for _, m := range a.storages {
		if s := c.storages[storageIDOf(a.node, m.NodeStorage)]; s != except && s.reader == a.node {
			count += len(s.files) + len(s.pending)
		}
	}
	return count
}
