package state

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"pve-operator/internal/plan/stored"
)

const imagesTable = "images"

// Image returns what is remembered of an Image's tests and promotions.
func (s *State) Image(name string) stored.Image {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.images[name]
}

// ImageNames returns the Images of which something is remembered.
func (s *State) ImageNames() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Keys(s.images))
}

// SetImage stores what Image returns, and reports whether it was news. The caller holds Intake.
func (s *State) SetImage(ctx context.Context, name string, next stored.Image) (changed bool, err error) {
	if reflect.DeepEqual(s.Image(name), next) {
		return false, nil
	}
	empty := reflect.ValueOf(next).IsZero()
	if empty {
		err = s.imageTable.Delete(ctx, name)
	} else {
		err = s.imageTable.Put(ctx, name, next)
	}
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.images[name] = next; empty {
		delete(s.images, name)
	}
	return true, nil
}
