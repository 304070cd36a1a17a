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
func (p *Permits) Finished(ref spec.Ref, image string, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.soaks[image][ref]
	s.since = at
	p.setSoak(ref, image, s)
}

// Unproven records whether a guest still owes the check at the end of its soak.
func (p *Permits) Unproven(ref spec.Ref, image string, unproven bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	freed := false
	for name, soaks := range p.soaks { // Its document may name another Image by now.
		if s := soaks[ref]; s.unproven && (!unproven || name != image) {
			p.setSoak(ref, name, soak{since: s.since})
			freed = true
		}
	}
	if unproven {
		p.setSoak(ref, image, soak{since: p.soaks[image][ref].since, unproven: true})
	}
	if freed {
		p.admit()
	}
}

func (p *Permits) setSoak(ref spec.Ref, image string, s soak) {
	if p.isOver(image, s) {
		delete(p.soaks[image], ref)
		return
	}
	if p.soaks[image] == nil {
		p.soaks[image] = map[spec.Ref]soak{}
	}
	p.soaks[image][ref] = s
}

func (p *Permits) endOf(image string, s soak) time.Time { return s.since.Add(p.rollouts[image].Soak) }

func (p *Permits) isOver(image string, s soak) bool {
	return !s.unproven && !time.Now().Before(p.endOf(image, s))
}

// soaking counts an Image's guests that soak and are not down, and returns the
// one whose soak ends first.
func (p *Permits) soaking(image string) (count int, first spec.Ref) {
	soaks := p.soaks[image]
	maps.DeleteFunc(soaks, func(_ spec.Ref, s soak) bool { return p.isOver(image, s) })
	for ref, s := range soaks {
		if p.isDown(ref) {
			continue
		}
		if count++; count == 1 || s.since.Before(soaks[first].since) {
			first = ref
		}
	}
	return count, first
}

// armTimer has admit run when the next soak ends.
func (p *Permits) armTimer() {
	if p.timer != nil {
		p.timer.Stop()
	}
	if p.queue.Len() == 0 {
		return
	}
	var next time.Time
	for image, soaks := range p.soaks {
		for _, s := range soaks {
			if end := p.endOf(image, s); time.Until(end) > 0 && (next.IsZero() || end.Before(next)) {
				next = end
			}
		}
	}
	if !next.IsZero() {
		p.timer = time.AfterFunc(time.Until(next), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.admit()
		})
	}
}
