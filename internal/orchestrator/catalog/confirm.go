package catalog

import (
	"context"
	"errors"
	"fmt"

	"pve-operator/internal/bus"
	"pve-operator/internal/image/supply"
)

// ErrChanged means that a file is no longer the one that was located.
var ErrChanged = errors.New("the image file changed")

// Confirm returns nil if the file is as it was when it was located, an
// ErrChanged if it is not, and any other error if no agent can tell.
func (c *Catalog) Confirm(ctx context.Context, at supply.Location) error {
	node := c.confirmingNode(at)
	answer, err := ask(ctx, c, bus.AgentConfirm, node, bus.StampedVolume{Volume: at.Volume, Stamp: bus.FileStamp(at.Stamp)})
	switch {
	case err != nil:
		return fmt.Errorf("confirm that %s did not change: %w", at.Volume, err)
	case answer.Unchanged:
		return nil
	}
	c.markPending(at)
	return fmt.Errorf("%w: %s on %s: %s", ErrChanged, at.Volume, node, clip(answer.Reason))
}

// confirmingNode returns the storage's present reader, which may not be the agent that
// announced the file. A new reader can report a change by mistake, which costs one more
// import, but never misses one.
func (c *Catalog) confirmingNode(at supply.Location) string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if s := c.storageOfVolume(at.Witness, at.Volume); s != nil && c.alive(s.reader) {
		return s.reader
	}
	return at.Witness
}

// markPending keeps a file from being located again while it is still being written:
// its agent says nothing of that until the end, or until it is asked.
func (c *Catalog) markPending(at supply.Location) {
	c.update(func() {
		s := c.storageOfVolume(at.Witness, at.Volume)
		if s == nil {
			return
		}
		if f := s.files[at.Volume]; f != nil && string(f.Stamp) == at.Stamp {
			s.pending[at.Volume], c.changes.digests[f.Identity()] = true, true
			if m := c.mountOf(s.reader, s.name); m != nil {
				m.listed = false
			}
		}
	})
}
