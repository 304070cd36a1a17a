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

	"pve-operator/internal/plan/step"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// Turns keeps to each Image's maxUnavailable and soak, and to the groups.
type Turns struct {
	wake func(spec.Ref)

	mu       sync.Mutex
	rollouts map[string]spec.Rollout
	held     map[spec.Ref]step.Permit
	// holding and down count an Image's guests with any turn, and with Disrupt.
	holding, down map[string]int
	groups        map[string][]spec.Ref
	// soaks holds, by Image, the guests that have lately come back up.
	soaks   map[string]map[spec.Ref]soak
	queue   list.List
	waiting map[spec.Ref]*list.Element
	timer   *time.Timer
}

type waiter struct {
	ref  spec.Ref
	turn step.Permit
	// told is why it was last said to wait.
	told string
}

// informed is how many at the head of the queue are kept up to date on whom they
// wait for. The others get words that stay true.
const informed = 8

// NewTurns returns Turns that call wake, which must not block, for a guest
// whose turn has come.
func NewTurns(wake func(spec.Ref)) *Turns {
	return &Turns{
		wake: wake, held: map[spec.Ref]step.Permit{}, holding: map[string]int{}, down: map[string]int{},
		groups: map[string][]spec.Ref{}, soaks: map[string]map[spec.Ref]soak{}, waiting: map[spec.Ref]*list.Element{},
	}
}

// SetImages gives the pace of each Image.
func (t *Turns) SetImages(images map[string]*spec.Image) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rollouts = map[string]spec.Rollout{}
	for name, image := range images {
		t.rollouts[name] = image.Rollout
	}
	maps.DeleteFunc(t.soaks, func(name string, _ map[spec.Ref]soak) bool { return images[name] == nil })
	t.admit()
}

// Held returns how far a guest may go.
func (t *Turns) Held(ref spec.Ref) step.Level {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.held[ref].Level
}

// Take gives a guest a turn, or queues it and says why.
func (t *Turns) Take(ref spec.Ref, turn step.Permit) *status.Condition {
	t.mu.Lock()
	defer t.mu.Unlock()
	why := t.obstacle(ref, turn)
	if why == none {
		t.dequeue(ref)
		t.set(ref, turn)
		t.inform()
		return nil
	}
	if t.waiting[ref] == nil {
		t.waiting[ref] = t.queue.PushBack(waiter{})
	}
	condition := &status.Condition{Reason: status.AwaitingTurn, Message: "other guests of its image or group go first", Next: "pvectl get"}
	if slices.Contains(t.head(), t.waiting[ref]) {
		condition = t.explain(why, turn)
	}
	t.waiting[ref].Value = waiter{ref, turn, condition.Message}
	t.armTimer()
	return condition
}

func (t *Turns) head() (head []*list.Element) {
	for element := t.queue.Front(); element != nil && len(head) < informed; element = element.Next() {
		head = append(head, element)
	}
	return head
}

// inform wakes those at the head of the queue whose status is out of date.
func (t *Turns) inform() {
	for _, element := range t.head() {
		w := element.Value.(waiter)
		if why := t.obstacle(w.ref, w.turn); why != none && t.explain(why, w.turn).Message != w.told {
			t.wake(w.ref)
		}
	}
}

// Keep records a turn that a guest has whether or not there is room, as one
// that is down already does. It never lowers a turn.
func (t *Turns) Keep(ref spec.Ref, turn step.Permit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if turn.Level > t.held[ref].Level {
		t.set(ref, turn)
	}
}

// Rest records what a guest holds and asks for while it does nothing.
func (t *Turns) Rest(ref spec.Ref, turn, asks step.Permit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.held[ref]
	if asks.Level == step.NoPermit {
		t.dequeue(ref)
	} else if before.Level >= asks.Level {
		return // Its turn came while it was being planned for, and it has been woken.
	}
	t.set(ref, turn)
	if before != turn {
		t.admit()
	}
}

// Close stops the timer.
func (t *Turns) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queue.Init()
	clear(t.waiting)
	t.armTimer()
}

// obstacle is what keeps a guest from its turn.
type obstacle int

const (
	none obstacle = iota
	imageBusy
	groupBusy
	soaking
)

func (t *Turns) obstacle(ref spec.Ref, turn step.Permit) obstacle {
	image, limit := turn.Image, max(1, t.rollouts[turn.Image].MaxUnavailable)
	switch {
	case t.held[ref].Level >= turn.Level:
		return none
	case turn.Level == step.Disrupt && len(t.groups[turn.Group]) > 0:
		return groupBusy
	case image == "":
		return none
	case turn.Level == step.Prepare:
		// As many are prepared as are down, so that the next can go at once.
		if turn.Urgent || t.holding[image] < 2*limit {
			return none
		}
		return imageBusy
	case t.down[image] >= limit:
		return imageBusy
	case turn.Urgent:
		return none
	}
	if count, _ := t.soaking(image); t.down[image]+count >= limit {
		return soaking
	}
	return none
}

func (t *Turns) explain(why obstacle, turn step.Permit) *status.Condition {
	condition := &status.Condition{Reason: status.AwaitingTurn, Next: "pvectl describe image " + turn.Image}
	switch why {
	case groupBusy:
		other := t.groups[turn.Group][0]
		condition.Message, condition.Next = fmt.Sprintf("%s, of its group %s, goes first", other, turn.Group), "pvectl describe "+other.String()
	case soaking:
		_, other := t.soaking(turn.Image)
		until := t.endOf(turn.Image, t.soaks[turn.Image][other])
		condition.Message = fmt.Sprintf("the last guest of image %s soaks until %s", turn.Image, until.Format("2006-01-02 15:04:05 MST"))
		if t.soaks[turn.Image][other].unproven && time.Until(until) <= 0 {
			condition.Message, condition.Next = fmt.Sprintf("%s has yet to pass its check at the end of its soak", other), "pvectl describe "+other.String()
		}
	default:
		condition.Message = fmt.Sprintf("other guests of image %s go first", turn.Image)
		if other, found := t.firstDown(turn.Image); found {
			condition.Message, condition.Next = condition.Message+", such as "+other.String(), "pvectl describe "+other.String()
		}
	}
	return condition
}

func (t *Turns) isDown(ref spec.Ref) bool { return t.held[ref].Level == step.Disrupt }

// firstDown returns the first by name of an Image's guests that may be down.
func (t *Turns) firstDown(image string) (first spec.Ref, found bool) {
	for ref, turn := range t.held {
		if turn.Image == image && turn.Level == step.Disrupt && (!found || ref.Name < first.Name) {
			first, found = ref, true
		}
	}
	return first, found
}

func (t *Turns) set(ref spec.Ref, turn step.Permit) {
	t.count(ref, t.held[ref], -1)
	t.count(ref, turn, +1)
	if t.held[ref] = turn; turn.Level == step.NoPermit {
		delete(t.held, ref)
	}
}

func (t *Turns) count(ref spec.Ref, turn step.Permit, delta int) {
	if turn.Level >= step.Prepare {
		t.holding[turn.Image] += delta
	}
	if turn.Level != step.Disrupt {
		return
	}
	t.down[turn.Image] += delta
	switch {
	case turn.Group == "":
	case delta > 0:
		t.groups[turn.Group] = append(t.groups[turn.Group], ref)
	default:
		t.groups[turn.Group] = slices.DeleteFunc(t.groups[turn.Group], func(member spec.Ref) bool { return member == ref })
	}
}

func (t *Turns) dequeue(ref spec.Ref) {
	if element := t.waiting[ref]; element != nil {
		t.queue.Remove(element)
		delete(t.waiting, ref)
	}
}

// admit gives their turns to those in the queue for whom there is room now.
func (t *Turns) admit() {
	for element := t.queue.Front(); element != nil; {
		w := element.Value.(waiter)
		element = element.Next()
		if t.obstacle(w.ref, w.turn) == none {
			t.dequeue(w.ref)
			t.set(w.ref, w.turn)
			t.wake(w.ref)
		}
	}
	t.inform()
	t.armTimer()
}
