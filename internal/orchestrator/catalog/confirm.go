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
	witness := c.witnessOf(at)
	answer, err := ask(ctx, c, bus.AgentConfirm, witness, bus.StampedVolume{Volume: at.Volume, Stamp: bus.FileStamp(at.Stamp)})
	switch {
	case err != nil:
		return fmt.Errorf("confirm that %s did not change: %w", at.Volume, err)
	case answer.Unchanged:
		return nil
	}
	c.doubt(at)
	return fmt.Errorf("%w: %s on %s: %s", ErrChanged, at.Volume, witness, clip(answer.Reason))
}

// witnessOf allows for a shared storage's new reader. That one can only err
// towards "changed", which costs one more import.
func (c *Catalog) witnessOf(at supply.Location) string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if s := c.shelfWith(at.Witness, at.Volume); s != nil && c.alive(s.reader) {
		return s.reader
	}
	return at.Witness
}

// doubt keeps a file from being located again while it is still being written:
// its agent says nothing of that until the end, or until it is asked.
func (c *Catalog) doubt(at supply.Location) {
	c.update(func() {
		s := c.shelfWith(at.Witness, at.Volume)
		if s == nil {
			return
		}
		if h := s.files[at.Volume]; h != nil && string(h.Stamp) == at.Stamp {
			s.pending[at.Volume], c.news.digests[h.Identity()] = true, true
			if m := c.mountOf(s.reader, s.storage); m != nil {
				m.listed = false
			}
		}
	})
}
