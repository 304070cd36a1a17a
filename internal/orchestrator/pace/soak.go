package pace

import (
	"maps"
	"time"

	"pve-operator/internal/spec"
)

// soak is the place that a guest keeps among its Image's maxUnavailable after it
// has come back up.
type soak struct {
	since time.Time
	// unproven keeps the place beyond its time, until the guest has been checked again.
	unproven bool
}

// Finished records that a guest of an Image came back up, which begins a soak.
func (t *Turns) Finished(ref spec.Ref, image string, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.soaks[image][ref]
	s.since = at
	t.setSoak(ref, image, s)
}

// Unproven records whether a guest still owes the check at the end of its soak.
func (t *Turns) Unproven(ref spec.Ref, image string, unproven bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	freed := false
	for name, soaks := range t.soaks { // Its document may name another Image by now.
		if s := soaks[ref]; s.unproven && (!unproven || name != image) {
			t.setSoak(ref, name, soak{since: s.since})
			freed = true
		}
	}
	if unproven {
		t.setSoak(ref, image, soak{since: t.soaks[image][ref].since, unproven: true})
	}
	if freed {
		t.admit()
	}
}

func (t *Turns) setSoak(ref spec.Ref, image string, s soak) {
	if t.isOver(image, s) {
		delete(t.soaks[image], ref)
		return
	}
	if t.soaks[image] == nil {
		t.soaks[image] = map[spec.Ref]soak{}
	}
	t.soaks[image][ref] = s
}

func (t *Turns) endOf(image string, s soak) time.Time { return s.since.Add(t.rollouts[image].Soak) }

func (t *Turns) isOver(image string, s soak) bool {
	return !s.unproven && !time.Now().Before(t.endOf(image, s))
}

// soaking counts an Image's guests that soak and are not down, and returns the
// one whose soak ends first.
func (t *Turns) soaking(image string) (count int, first spec.Ref) {
	soaks := t.soaks[image]
	maps.DeleteFunc(soaks, func(_ spec.Ref, s soak) bool { return t.isOver(image, s) })
	for ref, s := range soaks {
		if t.isDown(ref) {
			continue
		}
		if count++; count == 1 || s.since.Before(soaks[first].since) {
			first = ref
		}
	}
	return count, first
}

// armTimer has admit run when the next soak ends.
func (t *Turns) armTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
	if t.queue.Len() == 0 {
		return
	}
	var next time.Time
	for image, soaks := range t.soaks {
		for _, s := range soaks {
			if end := t.endOf(image, s); time.Until(end) > 0 && (next.IsZero() || end.Before(next)) {
				next = end
			}
		}
	}
	if !next.IsZero() {
		t.timer = time.AfterFunc(time.Until(next), func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.admit()
		})
	}
}
