package state

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/plan/stored"
)

// settings is what is stored of the installation as a whole.
type settings struct {
	// ID tells this store from any other, in the notes of the guests that it changes.
	ID       string                `json:"id,omitempty"`
	Paused   bool                  `json:"paused,omitempty"`
	Coverage observer.Coverage     `json:"coverage,omitzero"`
	Halts    map[image.Digest]Halt `json:"halts,omitempty"`
	// Limited are the sets that limited credentials have changed. A halt that comes
	// from one of them holds only in it, under the key DIGEST@SET.
	Limited []string `json:"limited,omitempty"`
	// Drained are the nodes that our guests keep off, in order.
	Drained []string `json:"drained,omitempty"`
	// Leaks are the volumes that Proxmox left in no config.
	Leaks []api.DetachedVolume `json:"leaks,omitempty"`
}

// Halt is an image's failure. It is copied from the notes of the guest that it
// failed on, so that it outlasts that guest.
type Halt struct {
	Guest string    `json:"guest"`
	At    time.Time `json:"at"`
}

const settingsKey = "settings"

// changeSettings stores a changed copy of the settings.
func (s *State) changeSettings(ctx context.Context, change func(*settings)) error {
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
	s.settings.Limited = next.Limited
	s.settings.Paused, s.settings.Coverage, s.settings.Leaks, s.settings.Drained = next.Paused, next.Coverage, next.Leaks, next.Drained
	return nil
}

// provideID gives a store its id, at its first use.
func (s *State) provideID(ctx context.Context) error {
	if s.settings.ID != "" {
		return nil
	}
	const length = 12
	s.settings.ID = strings.ToLower(rand.Text()[:length])
	return s.globals.Put(ctx, settingsKey, s.settings)
}

// ID returns the store's id, which never changes.
func (s *State) ID() string { return s.settings.ID }

// NoteHalt reports whether a failure in a set is news. It counts at once, and is stored later.
func (s *State) NoteHalt(set string, digest image.Digest, h Halt) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.settings.Limited, set) {
		digest = haltKey(set, digest)
	}
	if !h.At.After(s.settings.Halts[digest].At) {
		return false
	}
	if s.settings.Halts == nil {
		s.settings.Halts = map[image.Digest]Halt{}
	}
	s.settings.Halts[digest] = h
	return true
}

// HaltedBy names the guest on which a digest failed, or is "" once its Image was retried.
func (s *State) HaltedBy(name string, digest image.Digest) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	intent := s.intentLocked(ImageRef(name))
	for _, key := range []image.Digest{digest, haltKey(intent.Set, digest)} {
		if h, ok := s.settings.Halts[key]; ok && !intent.Retried.After(h.At) {
			return h.Guest
		}
	}
	return ""
}

func haltKey(set string, digest image.Digest) image.Digest { return digest + "@" + image.Digest(set) }

// AddLimited stores that limited credentials change some sets.
func (s *State) AddLimited(ctx context.Context, sets []string) error {
	s.mu.RLock()
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.settings.Limited, sets))))
	known := len(all) == len(s.settings.Limited)
	s.mu.RUnlock()
	if known {
		return nil
	}
	return s.changeSettings(ctx, func(next *settings) { next.Limited = all })
}

// AllPaused reports whether everything is paused.
func (s *State) AllPaused() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.settings.Paused
}

// SetPaused pauses or resumes everything.
func (s *State) SetPaused(ctx context.Context, paused bool) error {
	return s.changeSettings(ctx, func(next *settings) { next.Paused = paused })
}

// Drained returns the nodes that our guests keep off.
func (s *State) Drained() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.settings.Drained
}

// SetDrained stores the drained nodes, if they have changed.
func (s *State) SetDrained(ctx context.Context, nodes []string) error {
	if slices.Equal(nodes, s.Drained()) {
		return nil
	}
	return s.changeSettings(ctx, func(next *settings) { next.Drained = nodes })
}

// Coverage returns what the observer had read when it was last stored.
func (s *State) Coverage() observer.Coverage {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.settings.Coverage
}

// SetCoverage stores what the observer has read.
func (s *State) SetCoverage(ctx context.Context, coverage observer.Coverage) error {
	return s.changeSettings(ctx, func(next *settings) { next.Coverage = coverage })
}

// StoreHalts stores the halts that NoteHalt was told of.
func (s *State) StoreHalts(ctx context.Context) error {
	return s.changeSettings(ctx, func(*settings) {})
}

// LatestHalt returns when the last halt came about.
func (s *State) LatestHalt() (latest time.Time) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, h := range s.settings.Halts {
		latest = stored.Latest(latest, h.At)
	}
	return latest
}

// Leaks returns the volumes that Proxmox left in no config.
func (s *State) Leaks() []api.DetachedVolume {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.settings.Leaks
}

// ChangeLeaks adds the leaked volumes that were found, and drops those that are gone.
func (s *State) ChangeLeaks(ctx context.Context, found, gone []api.DetachedVolume) error {
	return s.changeSettings(ctx, func(next *settings) {
		next.Leaks = append(slices.DeleteFunc(slices.Clone(next.Leaks), func(old api.DetachedVolume) bool {
			return slices.ContainsFunc(slices.Concat(found, gone), func(v api.DetachedVolume) bool { return v.Volume == old.Volume && v.Node == old.Node })
		}), found...)
	})
}
