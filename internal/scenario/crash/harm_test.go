package crash

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// harm is what happens at one request.
type harm string

const (
	unharmed    harm = "unharmed"
	fail        harm = "fail"
	loseReply   harm = "lose reply"
	crashBefore harm = "crash before"
	crashAfter  harm = "crash after"
	// crashBlind is crashAfter, and the next orchestrator's first read of a guest fails.
	crashBlind harm = "crash and misread"
	// refuse fails a write until the orchestrator gives up on it.
	refuse harm = "refuse"
	// loseStore is crashAfter, with all that NATS had stored gone too.
	loseStore harm = "lose store"
	// killTask ends the write's task midway, as a crash of Proxmox would.
	killTask harm = "kill task"
)

const refusals = 3

// point names a request in a way that holds from one run to the next, although
// reads run side by side: the nth of its kind after so many writes.
type point struct {
	writes  int
	request string
	nth     int
	isWrite bool
}

func (p point) String() string {
	if p.isWrite {
		return fmt.Sprintf("write %d", p.writes+1)
	}
	return fmt.Sprintf("read %s %d after write %d", p.request, p.nth, p.writes)
}

// A scheme says what happens to each request of one trial.
type scheme func(at point, request string) harm

func spare(point, string) harm { return unharmed }

func once(h harm, at point) scheme {
	var refused string
	var left int
	return func(here point, request string) harm {
		switch {
		case here == at && h == refuse:
			refused, left = request, refusals-1
			return refuse
		case here == at:
			return h
		case left > 0 && request == refused:
			left--
			return fail
		}
		return unharmed
	}
}

// barrage harms every write twice: first so that it does not act, and then, at
// its next try, so that it does.
func barrage(first, then harm) scheme {
	// A guest that dies soon after each start would be started for ever, were the
	// orchestrator never to learn of one start.
	const harmedStarts = 4
	tries := map[string]int{}
	return func(at point, request string) harm {
		tries[request]++
		switch n := tries[request]; {
		case !at.isWrite, strings.HasSuffix(request, "/start") && n > harmedStarts:
			return unharmed
		case n%2 == 1:
			return first
		}
		return then
	}
}

// reassignment matches a request whose task writes two configs. If it dies between
// them, its volume is in neither.
var reassignment = regexp.MustCompile(`^POST .*/move_(disk|volume)$`)

// breakReassignments kills as many reassignments in a row as there are among some tasks.
func breakReassignments(tasks map[point]string) (s scheme, count int) {
	for _, request := range tasks {
		if reassignment.MatchString(request) {
			count++
		}
	}
	left := count
	return func(_ point, request string) harm {
		if left == 0 || !reassignment.MatchString(request) {
			return unharmed
		}
		left--
		return killTask
	}, count
}

// saboteur counts the orchestrator's requests, and harms them by a scheme.
type saboteur struct {
	rig    *rig.Rig
	scheme scheme
	// done gets each harm a moment after it was done.
	done chan harm

	mu     sync.Mutex
	seen   []point
	tasks  map[point]string
	writes int
	counts map[string]int
}

func sabotage(r *rig.Rig, scheme scheme) *saboteur {
	s := &saboteur{rig: r, scheme: scheme, done: make(chan harm, 1000), counts: map[string]int{}, tasks: map[point]string{}}
	r.Sim.Intercept(s.intercept)
	return s
}

// latency lets NATS deliver what was sent before a request does its harm.
const latency = time.Millisecond

var taskID = regexp.MustCompile(`UPID:[^/]*`)

func (s *saboteur) intercept(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
	time.Sleep(latency)
	here, h := s.judge(request)
	switch h {
	case fail, refuse:
		return pvesim.Failure(500, "simulated failure")
	case loseReply:
		next()
	case crashBefore:
		s.rig.Crash()
	case crashAfter, crashBlind, loseStore:
		s.rig.Crash()
		next()
	case killTask:
		s.rig.Sim.NextTask("", pvesim.Fate{Time: latency, Kill: true})
		return next()
	case unharmed:
		response := next()
		if request.IsWrite() && taskID.Match(response.Body) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.tasks[here] = request.String()
		}
		return response
	}
	return pvesim.Response{Drop: true}
}

func (s *saboteur) judge(request pvesim.Request) (point, harm) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := taskID.ReplaceAllString(request.String(), "UPID")
	here := point{writes: s.writes, isWrite: request.IsWrite()}
	if here.isWrite {
		s.writes++
		clear(s.counts)
	} else {
		s.counts[name]++
		here.request, here.nth = name, s.counts[name]
	}
	s.seen = append(s.seen, here)
	h := s.scheme(here, name)
	if h != unharmed {
		s.rig.Note("HARM: %s at %s", h, request)
		time.AfterFunc(2*latency, func() { s.done <- h })
	}
	return here, h
}

// points returns the requests so far, and the text of those that began a task.
func (s *saboteur) points() ([]point, map[point]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen, maps.Clone(s.tasks)
}
