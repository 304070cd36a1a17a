package orchestrator

import (
	"context"
	"maps"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/observer"
)

// settings is what is stored of the installation as a whole.
type settings struct {
	Paused   bool                  `json:"paused,omitempty"`
	Coverage observer.Coverage     `json:"coverage,omitzero"`
	Halts    map[image.Digest]halt `json:"halts,omitempty"`
}

// halt is an image's failure. It is copied from the notes of the guest that it
// failed on, so that it outlasts that guest.
type halt struct {
	Guest string    `json:"guest"`
	At    time.Time `json:"at"`
}

const settingsKey = "settings"

// changeSettings stores a changed copy of the settings.
func (s *state) changeSettings(ctx context.Context, change func(*settings)) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.RLock()
	next := s.settings
	next.Halts = maps.Clone(next.Halts)
	s.mu.RUnlock()
	change(&next)
	if err := s.globals.Put(ctx, settingsKey, next); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings.Paused, s.settings.Coverage = next.Paused, next.Coverage
	return nil
}

// noteHalt reports whether a failure is news. It counts at once, and is stored later.
func (s *state) noteHalt(digest image.Digest, h halt) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !h.At.After(s.settings.Halts[digest].At) {
		return false
	}
	if s.settings.Halts == nil {
		s.settings.Halts = map[image.Digest]halt{}
	}
	s.settings.Halts[digest] = h
	return true
}

func (s *state) haltedBy(name string, digest image.Digest) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if h, ok := s.settings.Halts[digest]; ok && !s.intentLocked(imageRef(name)).Retried.After(h.At) {
		return h.Guest
	}
	return ""
}

func (s *state) allPaused() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.settings.Paused
}
