package controller

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/plan/step"
)

// pruneSnippetsEvery is also how old a snippet must be, so that its guest's state has come to name it.
const pruneSnippetsEvery = time.Minute

func (p *pass) writeSnippets(ctx context.Context, write step.WriteSnippets) error {
	for name, text := range write.Files {
		request := bus.SnippetRequest{Storage: write.Storage, Name: name, Content: []byte(text)}
		snippet := catalog.Snippet{Storage: write.Storage, Name: name, Digest: image.DigestOf(sha256.Sum256(request.Content)), Nodes: write.Nodes, Guest: p.Ref, Sums: []string{write.Sum}}
		if err := p.catalog.RecordSnippet(ctx, snippet, p.state.Recall(p.Ref).Snippets); err != nil {
			return err
		}
		if err := p.catalog.WriteSnippet(ctx, write.Nodes, request); err != nil {
			return err
		}
	}
	return nil
}

// pruneSnippets deletes the snippets that we wrote and that nothing uses, until ctx ends.
// It looks at what is ours to know. Each agent then looks at every config, snapshots included.
func (c *Controller) pruneSnippets(ctx context.Context) {
	for clock.Sleep(ctx, pruneSnippetsEvery) {
		written := slices.DeleteFunc(c.catalog.Snippets(), func(s catalog.Snippet) bool {
			return time.Since(s.Written) < pruneSnippetsEvery || c.mayNeed(s)
		})
		if len(written) == 0 || c.someGuestIsUnknown() {
			continue
		}
		mentions := c.snippetMentions()
		c.catalog.PruneSnippets(ctx, slices.DeleteFunc(written, func(s catalog.Snippet) bool { return strings.Contains(mentions, ":snippets/"+s.Name) }))
	}
}

// mayNeed reports whether the guest that a snippet was written for counts on it, or is still on its way.
func (c *Controller) mayNeed(s catalog.Snippet) bool {
	phase := c.state.Status(s.Guest).Phase
	return slices.Contains(s.Sums, c.state.Recall(s.Guest).Snippets) || (phase != "" && phase != status.Ready)
}

func (c *Controller) someGuestIsUnknown() bool {
	return len(c.observer.Unread()) > 0 || c.observer.Any(func(g *cluster.Guest) bool { return g.Forbidden })
}

func isOperating(g *cluster.Guest) bool {
	return g.Mark != nil && (g.Mark.Operation != nil || g.Mark.Recreation != nil)
}

// snippetMentions returns the text of all that can name a snippet: the options of guests,
// what an undo would put back, and the documents that give one by its volume id.
func (c *Controller) snippetMentions() string {
	var text strings.Builder
	for _, g := range c.observer.All() {
		if text.WriteString(g.Config["cicustom"] + g.Pending["cicustom"]); isOperating(g) {
			text.WriteString(g.Mark.String())
		}
	}
	for _, guest := range c.state.Set().Guests {
		for _, volume := range guest.Settings["cicustom"] {
			text.WriteString(volume)
		}
	}
	return text.String()
}
