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

// shelfID names one set of files: a node's own storage or, with no node, a shared one.
type shelfID struct{ node, storage string }

func shelfOf(node string, storage bus.NodeStorage) shelfID {
	if storage.Shared {
		node = ""
	}
	return shelfID{node, storage.ID}
}

func (id shelfID) shared() bool { return id.node == "" }

func (id shelfID) String() string {
	if id.shared() {
		return "shared storage " + id.storage
	}
	return "storage " + id.storage + " on " + id.node
}

// shelf is the last that was heard of a storage's files. It outlasts a silent
// agent and a lost mount.
type shelf struct {
	shelfID
	// reader is the agent whose word counts; empty while a shared storage has none.
	reader string
	files  map[string]*holding
	// pending holds the volume ids that are being written, or not read yet.
	pending map[string]bool
}

// holding is a file on a shelf.
type holding struct {
	bus.ImageFile
	shelf *shelf
	// witness is the agent that announced it, and whose stamp it bears.
	witness string
}

// listing is an inventory whose pages are still arriving.
type listing struct {
	storage string
	page    int
	files   []bus.ImageFile
	pending []string
}

var errTooManyFiles = fmt.Errorf("it names more than %d files", maxFilesPerNode)

func (c *Catalog) noteStorage(a *agent, storage bus.NodeStorage, now time.Time) {
	m := a.storages[storage.ID]
	if m != nil && (storage.State == bus.StorageGone || storage.Shared != m.Shared) {
		c.dropStorage(a, m)
		m = nil
	}
	if storage.State == bus.StorageGone || m == nil && len(a.storages) >= maxStorages {
		return
	}
	if m == nil {
		m = &mount{}
		a.storages[storage.ID] = m
	}
	if m.State != storage.State {
		m.since, m.listed = now, false
	}
	if m.State != storage.State || !slices.Equal(m.Content, storage.Content) {
		c.news.reach = true
	}
	storage.Reason = clip(storage.Reason)
	m.NodeStorage = storage
	if id := shelfOf(a.node, storage); c.shelves[id] == nil {
		c.shelves[id] = &shelf{shelfID: id, reader: id.node, files: map[string]*holding{}, pending: map[string]bool{}}
	}
}

func (c *Catalog) dropStorage(a *agent, m *mount) {
	delete(a.storages, m.ID)
	c.news.files, c.news.reach = true, true
	id := shelfOf(a.node, m.NodeStorage)
	if len(c.nodesOf(id)) == 0 {
		delete(c.shelves, id)
	}
}

// nodesOf returns the nodes that have a shelf among their storages, in order.
func (c *Catalog) nodesOf(id shelfID) []string {
	var nodes []string
	for node, a := range c.agents {
		if m := a.storages[id.storage]; m != nil && shelfOf(node, m.NodeStorage) == id {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

func (c *Catalog) takeFile(a *agent, file bus.ImageFile, removed bool) error {
	if err := checkFile(&file, file.Storage); err != nil {
		return err
	}
	m := a.storages[file.Storage]
	if m == nil {
		a.lost = true
		return nil
	}
	s := c.shelves[shelfOf(a.node, m.NodeStorage)]
	switch {
	case s.reader != a.node:
		return nil
	case removed:
		c.remove(s, file.Volume)
	case s.files[file.Volume] == nil && c.countFiles(a, nil) >= maxFilesPerNode:
		return errTooManyFiles
	default:
		c.place(s, file)
	}
	if s.pending[file.Volume] {
		delete(s.pending, file.Volume)
		c.news.files, c.news.digests[file.Identity()] = true, true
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
		a.lost = true
		return nil
	}
	var faults error
	for _, file := range page.Files {
		if err := checkFile(&file, list.storage); err != nil {
			faults = err
			continue
		}
		list.files = append(list.files, file)
	}
	list.page, list.pending = page.Page, append(list.pending, page.Pending...)
	others := c.countFiles(a, c.shelves[shelfOf(a.node, page.Storage)])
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
	s := c.shelves[shelfOf(a.node, last.Storage)]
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
		c.news.files, c.news.reach = true, true
	}
	m.listed, s.pending = true, pending

	// Files that came unseen are taken to have come in the order of their times.
	slices.SortStableFunc(list.files, func(x, y bus.ImageFile) int { return x.Modified.Compare(y.Modified) })
	present := maps.Clone(pending)
	for _, file := range list.files {
		present[file.Volume] = true
		c.place(s, file)
	}
	for volume := range s.files {
		if !present[volume] {
			c.remove(s, volume)
		}
	}
	if len(pending) == 0 {
		c.rememberShelf(s.shelfID)
	}
}

func (c *Catalog) place(s *shelf, file bus.ImageFile) {
	if old := s.files[file.Volume]; old != nil && old.witness == s.reader && reflect.DeepEqual(old.ImageFile, file) {
		return
	}
	c.remove(s, file.Volume)
	s.files[file.Volume] = &holding{ImageFile: file, shelf: s, witness: s.reader}
	c.news.files, c.news.digests[file.Identity()] = true, true
	c.rememberArrival(file, s.shelfID)
}

func (c *Catalog) remove(s *shelf, volume string) {
	if old := s.files[volume]; old != nil {
		delete(s.files, volume)
		c.news.files, c.news.digests[old.Identity()] = true, true
	}
}

// countFiles counts what an agent has announced, on all shelves but one.
func (c *Catalog) countFiles(a *agent, except *shelf) (count int) {
	for _, m := range a.storages {
		if s := c.shelves[shelfOf(a.node, m.NodeStorage)]; s != except && s.reader == a.node {
			count += len(s.files) + len(s.pending)
		}
	}
	return count
}
