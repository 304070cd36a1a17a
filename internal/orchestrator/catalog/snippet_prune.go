package catalog

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

// Snippet is the record of a file that we had agents write. Nothing else proves that one
// is ours: another cluster that shares the storage names its files as we do.
type Snippet struct {
	Storage string       `json:"storage"`
	Name    string       `json:"name"`
	Digest  image.Digest `json:"digest"`
	// Nodes may still have it.
	Nodes []string `json:"nodes"`
	// Guest counts on the file for as long as its state has one of Sums.
	Guest   spec.Ref  `json:"guest"`
	Sums    []string  `json:"sums"`
	Written time.Time `json:"written"`

	// keptAt is when an agent last would not delete it.
	keptAt time.Time
}

// Volume returns the snippet's volume id.
func (s Snippet) Volume() string { return s.Storage + ":snippets/" + s.Name }

// maxPrunedSnippets keeps one request well within a NATS message.
const maxPrunedSnippets = 1000

// deletions holds the snippets that agents are being asked to delete. The Catalog's lock guards it.
type deletions struct {
	volumes map[string]bool
	done    chan struct{}
}

// RecordSnippet comes before each write of a snippet. inForce is the sum that its guest's
// state has now, which stays if the write fails.
func (c *Catalog) RecordSnippet(ctx context.Context, s Snippet, inForce string) error {
	c.mu.Lock()
	for c.deletingSnippets.volumes[s.Volume()] {
		done := c.deletingSnippets.done
		c.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
		c.mu.Lock()
	}
	defer c.mu.Unlock()
	before := c.records.snippets[s.Volume()]
	if slices.Contains(before.Sums, inForce) && !slices.Contains(s.Sums, inForce) {
		s.Sums = append(slices.Clip(s.Sums), inForce)
	}
	s.Nodes, s.Written = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Nodes, before.Nodes)))), time.Now()
	c.rememberSnippet(s)
	return nil
}

func (c *Catalog) rememberSnippet(s Snippet) {
	if key := hashedKey("snippet", s.Volume()); len(s.Nodes) == 0 {
		delete(c.records.snippets, s.Volume())
		c.save(key, nil)
	} else {
		c.records.snippets[s.Volume()] = s
		c.save(key, &record{Snippet: &s})
	}
}

// Snippets returns the records, less those of files that an agent has lately found in use.
func (c *Catalog) Snippets() []Snippet {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(c.records.snippets)), func(s Snippet) bool { return time.Since(s.keptAt) < pruneRetryAfter })
}

// PruneSnippets has some of Snippets deleted on each node that has them, unless they were
// written again since. A node whose agent is silent is left for a later call. Only one call may run at a time.
func (c *Catalog) PruneSnippets(ctx context.Context, unused []Snippet) {
	var wg sync.WaitGroup
	for at, snippets := range c.beginDeleting(unused[:min(len(unused), maxPrunedSnippets)]) {
		wg.Go(func() {
			result, err := ask(ctx, c, bus.AgentPruneSnippets, at.node, bus.PruneSnippetsRequest{Storage: at.name, Snippets: snippets})
			if err != nil && ctx.Err() == nil {
				c.cfg.Log.Info("kept old snippets", "node", at.node, "storage", at.name, "why", err)
			}
			c.notePruned(at, snippets, result.Done)
		})
	}
	wg.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.deletingSnippets.done)
	c.deletingSnippets = deletions{}
}

func (c *Catalog) beginDeleting(unused []Snippet) map[storageID]map[string]image.Digest {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deletingSnippets = deletions{volumes: map[string]bool{}, done: make(chan struct{})}
	requests := map[storageID]map[string]image.Digest{}
	for _, s := range unused {
		if !c.records.snippets[s.Volume()].Written.Equal(s.Written) {
			continue
		}
		if members := slices.DeleteFunc(slices.Clone(s.Nodes), func(node string) bool { return c.agents[node] == nil }); len(members) < len(s.Nodes) {
			s.Nodes = members // The others have left the cluster.
			c.rememberSnippet(s)
		}
		for _, node := range s.Nodes {
			at := storageID{node, s.Storage}
			if !c.alive(node) {
				continue
			}
			if requests[at] == nil {
				requests[at] = map[string]image.Digest{}
			}
			requests[at][s.Name], c.deletingSnippets.volumes[s.Volume()] = s.Digest, true
		}
	}
	return requests
}

func (c *Catalog) notePruned(at storageID, asked map[string]image.Digest, done []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range asked {
		s := c.records.snippets[Snippet{Storage: at.name, Name: name}.Volume()]
		if slices.Contains(done, name) {
			s.Nodes = slices.DeleteFunc(slices.Clone(s.Nodes), func(node string) bool { return node == at.node })
			c.rememberSnippet(s)
		} else {
			s.keptAt = time.Now()
			c.records.snippets[s.Volume()] = s
		}
	}
}
