package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/bus"
)

const snippetContent = "snippets"

// SnippetStorage returns a storage that takes snippets on all the nodes, a shared one if
// it can. A node whose storages are unknown is assumed to have it too.
func (c *Catalog) SnippetStorage(nodes []string) (string, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	known := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return c.agents[node] == nil || len(c.agents[node].storages) == 0 })
	if len(known) == 0 {
		return "", fmt.Errorf("no agent has told the storages of %s; check that pve-agent runs there", strings.Join(nodes, ", "))
	}
	var own string
	for _, m := range inOrder(c.agents[known[0]].storages) {
		lacking := slices.ContainsFunc(known, func(node string) bool {
			other := c.mountOf(node, m.ID)
			return other == nil || !other.takes(snippetContent)
		})
		switch {
		case lacking:
		case m.Shared:
			return m.ID, nil
		case own == "":
			own = m.ID
		}
	}
	if own == "" {
		return "", fmt.Errorf("no storage takes snippets on %s; add snippets to a storage's content types, under Datacenter > Storage", strings.Join(known, ", "))
	}
	return own, nil
}

// WriteSnippet puts STORAGE:snippets/NAME in reach of all the nodes. An empty
// storage is the one that SnippetStorage returns.
func (c *Catalog) WriteSnippet(ctx context.Context, nodes []string, request bus.SnippetRequest) (err error) {
	if len(request.Content) > bus.MaxSnippetSize {
		return fmt.Errorf("snippet %s has %d bytes, above the limit of %d KiB; have it fetch the rest", request.Name, len(request.Content), bus.MaxSnippetSize>>10)
	}
	if request.Storage == "" {
		if request.Storage, err = c.SnippetStorage(nodes); err != nil {
			return err
		}
	}
	for _, node := range c.snippetWriters(nodes, request.Storage) {
		if _, failure := ask(ctx, c, bus.AgentSnippet, node, request); failure != nil {
			err = errors.Join(err, fmt.Errorf("write snippet %s: %w", request.Name, failure))
		}
	}
	return err
}

// LacksSnippet reports whether a node's agent says that STORAGE:snippets/NAME is not there.
func (c *Catalog) LacksSnippet(ctx context.Context, node, volume string) bool {
	storage, name, _ := strings.Cut(volume, ":snippets/")
	result, err := ask(ctx, c, bus.AgentFindSnippet, node, bus.FindSnippetRequest{Storage: storage, Name: name})
	return err == nil && result.Missing
}

func (c *Catalog) snippetWriters(nodes []string, storage string) []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if s := c.storages[storageID{name: storage}]; s != nil && c.unwritable(s) == nil {
		return []string{s.reader}
	}
	return nodes
}
