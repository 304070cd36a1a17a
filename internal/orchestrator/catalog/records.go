package catalog

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
	"pve-operator/internal/image"
)

// Store keeps records across restarts.
type Store interface {
	Load(ctx context.Context) (map[string][]byte, error)
	Save(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
}

const (
	recordVersion = 1
	// choiceRules counts the changes to the rules by which files are chosen.
	choiceRules = 1
	// maxArrivals bounds the digests that are remembered beyond their files.
	maxArrivals      = 20_000
	finalSaveTimeout = 2 * time.Second
)

// record is one stored value. Exactly one field beside Version is set.
type record struct {
	Version  int             `json:"version"`
	Node     string          `json:"node,omitempty"`
	Storage  *storageRecord  `json:"storage,omitempty"`
	Arrival  *arrival        `json:"arrival,omitempty"`
	Image    *imageRecord    `json:"image,omitempty"`
	Snippet  *Snippet        `json:"snippet,omitempty"`
	Signed   *signedRecord   `json:"signed,omitempty"`
	Unpacked *unpackedRecord `json:"unpacked,omitempty"`
	Deleted  *tombstone      `json:"deleted,omitempty"`
}

// storageRecord says that a storage has once been read in full.
type storageRecord struct {
	Node    string `json:"node,omitempty"`
	Storage string `json:"id"`
}

// arrival is when a digest was first seen, on any node.
type arrival struct {
	Digest image.Digest `json:"digest"`
	File   string       `json:"file"`
	Time   time.Time    `json:"time"`
	// Storage is where that was; empty if the file was an agent's copy.
	Storage string `json:"storage,omitempty"`
}

type imageRecord struct {
	Name     string      `json:"name"`
	Chosen   currentFile `json:"chosen,omitzero"`
	Download download    `json:"download,omitzero"`
	// Home is the storage on which the Image resolved, and with which it stays.
	Home string `json:"home,omitempty"`
	// Rules is the choiceRules of the release that wrote the record.
	Rules int `json:"rules,omitempty"`
	// Inherited is set while Chosen stems from other rules. Files that had arrived by
	// then were passed over under those, and do not win by themselves.
	Inherited time.Time `json:"inherited,omitzero"`
}

type records struct {
	nodes      map[string]bool
	storages   map[storageID]bool
	arrivals   map[image.Digest]arrival
	images     map[string]imageRecord
	snippets   map[string]Snippet
	signers    map[image.Digest][]image.Signer
	unpacked   map[image.Digest][]image.Digest
	tombstones map[string]*tombstone

	knewAgents  bool // at the start
	lastArrival time.Time
	// unsaved holds the changes that Store has not taken yet; nil deletes.
	unsaved map[string]*record
}

func (c *Catalog) load(ctx context.Context) error {
	r := &c.records
	stored, err := c.cfg.Store.Load(ctx)
	if err != nil {
		return err
	}
	for key, value := range stored {
		var entry record
		switch err := json.Unmarshal(value, &entry); {
		case entry.Version > recordVersion:
			return fmt.Errorf("record %s has format %d, and this release reads up to %d; run the newer release again", key, entry.Version, recordVersion)
		case err != nil:
			c.cfg.Log.Warn("passed over a damaged record of the catalog", "key", key, "error", err)
		case entry.Node != "":
			r.nodes[entry.Node], r.knewAgents = true, true
			c.agents[entry.Node] = newAgent(entry.Node)
		case entry.Storage != nil:
			r.storages[storageID{entry.Storage.Node, entry.Storage.Storage}] = true
		case entry.Arrival != nil:
			r.arrivals[entry.Arrival.Digest] = *entry.Arrival
			r.lastArrival = later(r.lastArrival, entry.Arrival.Time)
		case entry.Image != nil:
			r.images[entry.Image.Name] = *entry.Image
		case entry.Snippet != nil:
			r.snippets[entry.Snippet.Volume()] = *entry.Snippet
		case entry.Deleted != nil:
			r.tombstones[entry.Deleted.key()] = entry.Deleted
		case entry.Unpacked != nil:
			r.unpacked[entry.Unpacked.From] = append(r.unpacked[entry.Unpacked.From], entry.Unpacked.Digest)
		case entry.Signed != nil:
			r.signers[entry.Signed.Digest] = append(r.signers[entry.Signed.Digest], entry.Signed.Signer)
		}
	}
	for _, entry := range r.images {
		if entry.Rules < choiceRules && entry.Chosen.Digest != "" {
			entry.Inherited = later(r.lastArrival, entry.Chosen.Arrived)
			c.rememberImage(entry)
		}
	}
	return nil
}

func (c *Catalog) rememberNode(node string) {
	if !c.records.nodes[node] {
		c.records.nodes[node] = true
		c.save(hashedKey("node", node), &record{Node: node})
	}
}

func (c *Catalog) forgetNode(node string) {
	if c.records.nodes[node] {
		delete(c.records.nodes, node)
		c.save(hashedKey("node", node), nil)
	}
}

func (c *Catalog) rememberStorage(id storageID) {
	if !c.records.storages[id] {
		c.records.storages[id] = true
		c.save(hashedKey("storage", id.node+"/"+id.name), &record{Storage: &storageRecord{id.node, id.name}})
	}
}

func (c *Catalog) rememberImage(entry imageRecord) {
	if entry.Rules = choiceRules; !reflect.DeepEqual(c.records.images[entry.Name], entry) {
		c.records.images[entry.Name] = entry
		c.save("image."+entry.Name, &record{Image: &entry})
	}
}

func (c *Catalog) forgetImage(name string) {
	delete(c.records.images, name)
	c.save("image."+name, nil)
}

// rememberArrival dates a digest that is seen for the first time. On a storage's first
// listing it uses the file's modification time. After that it uses the clock, since cp -p
// and wget set a file's time.
func (c *Catalog) rememberArrival(announced bus.ImageFile, on storageID) {
	r := &c.records
	if _, known := r.arrivals[announced.Digest]; known || announced.Derived() || !isDigest(announced.Digest) {
		return
	}
	when := later(time.Now().Round(0), r.lastArrival.Add(time.Nanosecond)) // even if the clock was set back
	if !r.storages[on] && announced.Modified.Before(when) {
		when = announced.Modified
	}
	entry := arrival{Digest: announced.Digest, File: announced.Name, Time: when.UTC()}
	if announced.Made == nil || announced.Made.By != bus.MadeByCopy {
		entry.Storage = on.name
	}
	r.arrivals[announced.Digest], r.lastArrival = entry, later(r.lastArrival, when)
	c.save(arrivalKey(announced.Digest), &record{Arrival: &entry})
}

// forgetOldArrivals drops the oldest of the digests that no file has any more.
func (c *Catalog) forgetOldArrivals() {
	r := &c.records
	if len(r.arrivals) <= len(c.index.byImage)+maxArrivals {
		return
	}
	absent := slices.DeleteFunc(slices.Collect(maps.Values(r.arrivals)), func(a arrival) bool { return c.index.byImage[a.Digest] != nil })
	slices.SortFunc(absent, func(a, b arrival) int { return a.Time.Compare(b.Time) })
	for _, old := range absent[:len(absent)/2] {
		c.forgetDigest(old.Digest)
	}
}

// forgetDigest drops when an image arrived, who signed it, and what it unpacks to.
func (c *Catalog) forgetDigest(digest image.Digest) {
	delete(c.records.arrivals, digest)
	c.save(arrivalKey(digest), nil)
	for _, signer := range c.records.signers[digest] {
		c.save(signedRecord{digest, signer}.key(), nil)
	}
	delete(c.records.signers, digest)
	for _, unpacked := range c.records.unpacked[digest] {
		c.save(unpackedRecord{digest, unpacked}.key(), nil)
	}
	delete(c.records.unpacked, digest)
}

func (c *Catalog) save(key string, entry *record) {
	if entry != nil {
		entry.Version = recordVersion
	}
	c.records.unsaved[key] = entry
	c.unsaved.Notify()
}

func (c *Catalog) keepSaving(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		if err := c.flush(ctx); err != nil && ctx.Err() == nil {
			failures++
			c.cfg.Log.Warn("could not save the catalog; trying again", "error", err)
			clock.Sleep(ctx, clock.Backoff(time.Second, time.Minute, failures))
			continue
		}
		failures = 0
		select {
		case <-ctx.Done():
		case <-c.unsaved:
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalSaveTimeout)
	defer cancel()
	if err := c.flush(ctx); err != nil {
		c.cfg.Log.Warn("could not save the catalog before stopping", "error", err)
	}
}

func (c *Catalog) flush(ctx context.Context) error {
	c.mu.RLock()
	batch := maps.Clone(c.records.unsaved)
	c.mu.RUnlock()
	// In this order an Image's choice goes first, and a storage counts as read
	// only after its files' arrivals are safe.
	for _, key := range slices.Sorted(maps.Keys(batch)) {
		if err := c.write(ctx, key, batch[key]); err != nil {
			return err
		}
		c.mu.Lock()
		if c.records.unsaved[key] == batch[key] {
			delete(c.records.unsaved, key)
		}
		c.mu.Unlock()
	}
	return nil
}

func (c *Catalog) write(ctx context.Context, key string, entry *record) error {
	if entry == nil {
		return c.cfg.Store.Delete(ctx, key)
	}
	value, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	return c.cfg.Store.Save(ctx, key, value)
}

func arrivalKey(digest image.Digest) string { return "seen." + digest.Hex() }

// hashedKey returns a short key for a name of any length.
func hashedKey(kind, name string) string {
	return fmt.Sprintf("%s.%.16x", kind, sha256.Sum256([]byte(name)))
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
