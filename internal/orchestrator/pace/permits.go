// Package pace decides who may go now: which guests may be down together, and
// how many slow steps a node or a storage gets at once.
//
// Nothing here blocks. Whoever is turned away is queued, and woken in order.
package pace

import (
	"container/list"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/spec"
)

// Permits keeps to each Image's maxUnavailable and soak, and to the groups.
type Permits struct {
	wake func(spec.Ref)

	mu       sync.Mutex
	rollouts map[string]spec.Rollout
	held     map[spec.Ref]step.Permit
	// holding and down count an Image's guests with any permit, and with Disrupt.
	holding, down map[string]int
	groups        map[string][]spec.Ref
	// soaks holds, by Image, the guests that have lately come back up.
	soaks   map[string]map[spec.Ref]soak
	queue   list.List
	waiting map[spec.Ref]*list.Element
	timer   *time.Timer
}

type waiter struct {
	ref    spec.Ref
	permit step.Permit
	// told is why it was last said to wait.
	told string
}

// informed is how many at the head of the queue are kept up to date on whom they
// wait for. The others get words that stay true.
const informed = 8

// NewPermits returns Permits that call wake, which must not block, for a guest
// whose permit has come.
func NewPermits(wake func(spec.Ref)) *Permits {
	return &Permits{
		wake: wake, held: map[spec.Ref]step.Permit{}, holding: map[string]int{}, down: map[string]int{},
		groups: map[string][]spec.Ref{}, soaks: map[string]map[spec.Ref]soak{}, waiting: map[spec.Ref]*list.Element{},
	}
}

// SetImages gives the pace of each Image.
func (p *Permits) SetImages(images map[string]*spec.Image) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rollouts = map[string]spec.Rollout{}
	for name, image := range images {
		p.rollouts[name] = image.Rollout
	}
	maps.DeleteFunc(p.soaks, func(name string, _ map[spec.Ref]soak) bool { return images[name] == nil })
	p.admit()
}

// Held returns how far a guest may go.
func (p *Permits) Held(ref spec.Ref) step.Level {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.held[ref].Level
}

// Take gives a guest a permit, or queues it and says why.
func (p *Permits) Take(ref spec.Ref, permit step.Permit) *status.Condition {
	p.mu.Lock()
	defer p.mu.Unlock()
	why := p.obstacle(ref, permit)
	if why == none {
		p.dequeue(ref)
		p.set(ref, permit)
		p.inform()
		return nil
	}
	if p.waiting[ref] == nil {
		p.waiting[ref] = p.queue.PushBack(waiter{})
	}
	condition := &status.Condition{Reason: status.AwaitingTurn, Message: "other guests of its image or group go first", Next: "pvectl get"}
	if slices.Contains(p.head(), p.waiting[ref]) {
		condition = p.explain(why, permit)
	}
	p.waiting[ref].Value = waiter{ref, permit, condition.Message}
	p.armTimer()
	return condition
}

func (p *Permits) head() (head []*list.Element) {
	for element := p.queue.Front(); element != nil && len(head) < informed; element = element.Next() {
		head = append(head, element)
	}
	return head
}

// inform wakes those at the head of the queue whose status is out of date.
func (p *Permits) inform() {
	for _, element := range p.head() {
		w := element.Value.(waiter)
		if why := p.obstacle(w.ref, w.permit); why != none && p.explain(why, w.permit).Message != w.told {
			p.wake(w.ref)
		}
	}
}

// Keep records a permit that a guest has whether or not there is room, as one
// that is down already does. It never lowers a permit.
func (p *Permits) Keep(ref spec.Ref, permit step.Permit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if permit.Level > p.held[ref].Level {
		p.set(ref, permit)
	}
}

// Rest records what a guest holds and asks for while it does nothing.
func (p *Permits) Rest(ref spec.Ref, permit, asks step.Permit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.held[ref]
	if asks.Level == step.NoPermit {
		p.dequeue(ref)
	} else if before.Level >= asks.Level {
		return // Its permit came while it was being planned for, and it has been woken.
	}
	p.set(ref, permit)
	if before != permit {
		p.admit()
	}
}

// Close stops the timer.
func (p *Permits) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue.Init()
	clear(p.waiting)
	p.armTimer()
}

// obstacle is what keeps a guest from its permit.
type obstacle int

const (
	none obstacle = iota
	imageBusy
	groupBusy
	soaking
)

func (p *Permits) obstacle(ref spec.Ref, permit step.Permit) obstacle {
	image, limit := permit.Image, max(1, p.rollouts[permit.Image].MaxUnavailable)
	switch {
	case p.held[ref].Level >= permit.Level:
		return none
	case permit.Level == step.Disrupt && p.firstInGroup(permit) >= 0:
		return groupBusy
	case image == "":
		return none
	case permit.Level == step.Prepare:
		// As many are prepared as are down, so that the next can go at once.
		if permit.Urgent || p.holding[image] < 2*limit {
			return none
		}
		return imageBusy
	case p.down[image] >= limit:
		return imageBusy
	case permit.Urgent:
		return none
	}
	if count, _ := p.soaking(image); p.down[image]+count >= limit {
		return soaking
	}
	return none
}

func (p *Permits) explain(why obstacle, permit step.Permit) *status.Condition {
	condition := &status.Condition{Reason: status.AwaitingTurn, Next: "pvectl describe image " + permit.Image}
	switch why {
	case groupBusy:
		other := p.groups[permit.Group][p.firstInGroup(permit)]
		condition.Message, condition.Next = fmt.Sprintf("%s, of its group %s, goes first", other, permit.Group), "pvectl describe "+other.String()
	case soaking:
		_, other := p.soaking(permit.Image)
		until := p.endOf(permit.Image, p.soaks[permit.Image][other])
		condition.Message = fmt.Sprintf("the last guest of image %s soaks until %s", permit.Image, until.Format("2006-01-02 15:04:05 MST"))
		if p.soaks[permit.Image][other].unproven && time.Until(until) <= 0 {
			condition.Message, condition.Next = fmt.Sprintf("%s has yet to pass its check at the end of its soak", other), "pvectl describe "+other.String()
		}
	default:
		condition.Message = fmt.Sprintf("other guests of image %s go first", permit.Image)
		if other, found := p.firstDown(permit.Image); found {
			condition.Message, condition.Next = condition.Message+", such as "+other.String(), "pvectl describe "+other.String()
		}
	}
	return condition
}

// firstInGroup returns the place of a guest that keeps another of its group from a permit, or -1.
func (p *Permits) firstInGroup(permit step.Permit) int {
	return slices.IndexFunc(p.groups[permit.Group], func(other spec.Ref) bool { return !permit.Passing || !p.held[other].Failed })
}

func (p *Permits) isDown(ref spec.Ref) bool { return p.held[ref].Level == step.Disrupt }

// firstDown returns the first by name of an Image's guests that may be down.
func (p *Permits) firstDown(image string) (first spec.Ref, found bool) {
	for ref, permit := range p.held {
		if permit.Image == image && permit.Level == step.Disrupt && (!found || ref.Name < first.Name) {
			first, found = ref, true
		}
	}
	return first, found
}

func (p *Permits) set(ref spec.Ref, permit step.Permit) {
	p.count(ref, p.held[ref], -1)
	p.count(ref, permit, +1)
	if p.held[ref] = permit; permit.Level == step.NoPermit {
		delete(p.held, ref)
	}
}

func (p *Permits) count(ref spec.Ref, permit step.Permit, delta int) {
	if permit.Level >= step.Prepare {
		p.holding[permit.Image] += delta
	}
	if permit.Level != step.Disrupt {
		return
	}
	p.down[permit.Image] += delta
	switch {
	case permit.Group == "":
	case delta > 0:
		p.groups[permit.Group] = append(p.groups[permit.Group], ref)
	default:
		p.groups[permit.Group] = slices.DeleteFunc(p.groups[permit.Group], func(member spec.Ref) bool { return member == ref })
	}
}

func (p *Permits) dequeue(ref spec.Ref) {
	if element := p.waiting[ref]; element != nil {
		p.queue.Remove(element)
		delete(p.waiting, ref)
	}
}

// admit gives their permits to those in the queue for whom there is room now.
func (p *Permits) admit() {
	for element := p.queue.Front(); element != nil; {
		w := element.Value.(waiter)
		element = element.Next()
		if p.obstacle(w.ref, w.permit) == none {
			p.dequeue(w.ref)
			p.set(w.ref, w.permit)
			p.wake(w.ref)
		}
	}
	p.inform()
	p.armTimer()
}
