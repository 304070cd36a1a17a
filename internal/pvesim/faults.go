package pvesim

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"time"
)

// Mishap is what goes wrong with a request.
type Mishap int

// The mishaps. After those that end in After, the request has acted.
const (
	FailBefore Mishap = iota
	FailAfter
	DropBefore
	DropAfter
)

// Mishaps lists them all, for a test that tries each.
var Mishaps = []Mishap{FailBefore, FailAfter, DropBefore, DropAfter}

func (m Mishap) String() string {
	return [...]string{"fail before", "fail after", "drop before", "drop after"}[m]
}

// Fault makes one request go wrong.
type Fault struct {
	// Match picks the requests that count. Nil picks all. See Matching and Request.IsWrite.
	Match func(Request) bool
	// Nth says which of them suffers, from 1. The default is the first.
	Nth    int
	Mishap Mishap
	// Status and Message are the error. The default is a 500 before the request
	// acts, and after it the 596 of a forwarding node that gave up.
	Status  int
	Message string
}

// Matching picks the requests whose "METHOD PATH" contains a match of a regular expression.
func Matching(pattern string) func(Request) bool {
	compiled := regexp.MustCompile(pattern)
	return func(r Request) bool { return compiled.MatchString(r.String()) }
}

// Inject arms a fault, and returns a function that tells whether it has struck.
func (c *Cluster) Inject(fault Fault) (struck func() bool) {
	var count atomic.Int64
	nth := int64(max(fault.Nth, 1))
	c.Intercept(func(r Request, next func() Response) Response {
		if fault.Match != nil && !fault.Match(r) || count.Add(1) != nth {
			return next()
		}
		return fault.strike(next)
	})
	return func() bool { return count.Load() >= nth }
}

func (f Fault) strike(act func() Response) Response {
	status, message := http.StatusInternalServerError, "simulated failure"
	if f.Mishap == FailAfter || f.Mishap == DropAfter {
		act()
		status, message = 596, "Connection timed out"
	}
	if f.Mishap == DropBefore || f.Mishap == DropAfter {
		return Response{Drop: true}
	}
	return Failure(cmp.Or(f.Status, status), cmp.Or(f.Message, message))
}

// Chaos gives a random mishap to that share of the requests that match, until
// stop is called. Options.Seed decides which. A nil match picks all.
func (c *Cluster) Chaos(share float64, match func(Request) bool) (stop func()) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(c.options.Seed, 1))
	return c.Intercept(func(r Request, next func() Response) Response {
		if match != nil && !match(r) {
			return next()
		}
		mu.Lock()
		spared, mishap := random.Float64() >= share, Mishaps[random.IntN(len(Mishaps))]
		mu.Unlock()
		if spared {
			return next()
		}
		return Fault{Mishap: mishap}.strike(next)
	})
}

// Fate is what happens to a task when it is midway: it holds its locks, an
// import has made its volume but no config names it, and a reassigned disk has
// left one VM but not reached the other.
type Fate struct {
	// Time is how long it works there.
	Time time.Duration
	// Until, if set, keeps it there until the channel is closed.
	Until <-chan struct{}
	// Kill then ends it with no clean-up, as a crash would.
	Kill bool
	// Error then fails it with this text, after its clean-up.
	Error string
	// StorageLockFails, from 1, is the first of its waits for a storage's lock
	// that times out. So do all later ones, those of its clean-up too.
	StorageLockFails int
	// FileSystemFails makes a container's resize only log that its file system did not grow.
	FileSystemFails bool
}

// Fates that were seen on busy storages.
var (
	// StorageBusy makes a qmdestroy end with a warning for each volume, which stays. A
	// vzdestroy fails. A qmtemplate fails after it has written template: 1.
	StorageBusy = Fate{StorageLockFails: 1}
	// LeaksFirstVolume makes a qmcreate or a vzcreate fail, and leave its first volume.
	LeaksFirstVolume = Fate{StorageLockFails: 2, Error: "can't lock file '/var/lock/pve-manager/pve-storage' - got timeout"}
)

type faults struct {
	// next holds the fates of coming tasks, by type.
	next      map[string][]Fate
	taskTimes map[string]time.Duration

	replicationTime time.Duration
}

// NextTask sets the fate of the next task of a type such as qmconfig, or with
// "" of any type. Several calls form a queue.
func (c *Cluster) NextTask(taskType string, fate Fate) {
	c.lock()
	defer c.unlock()
	if c.faults.next == nil {
		c.faults.next = map[string][]Fate{}
	}
	c.faults.next[taskType] = append(c.faults.next[taskType], fate)
}

// SetTaskTime sets how long later tasks of a type work, or with "" all others.
func (c *Cluster) SetTaskTime(taskType string, d time.Duration) {
	c.lock()
	defer c.unlock()
	if c.faults.taskTimes == nil {
		c.faults.taskTimes = map[string]time.Duration{}
	}
	c.faults.taskTimes[taskType] = d
}

// SetReplicationTime sets how long later runs of replication jobs take to send their volumes.
func (c *Cluster) SetReplicationTime(d time.Duration) {
	c.lock()
	defer c.unlock()
	c.faults.replicationTime = d
}

// takeFate removes the fate that is queued for a new task. Without one, the task only takes its time.
func (c *Cluster) takeFate(t *task) Fate {
	types := []string{t.kind, ""}
	for _, kind := range types {
		if queue := c.faults.next[kind]; len(queue) > 0 {
			c.faults.next[kind] = queue[1:]
			return queue[0]
		}
	}
	for _, kind := range types {
		if d, set := c.faults.taskTimes[kind]; set {
			return Fate{Time: d}
		}
	}
	return Fate{Time: c.options.TaskTime}
}

// KillTask ends a running task with no clean-up, and reports whether there was one.
func (c *Cluster) KillTask(upid string) bool {
	c.lock()
	t := c.tasks[upid]
	running := t != nil && t.isRunning() && !c.closed
	if running {
		t.kill()
	}
	c.unlock()
	if running {
		<-t.done
	}
	return running
}

// HoldFlock holds a guest's lock file, which the API does not show, until release is called.
func (c *Cluster) HoldFlock(vmid int) (release func()) {
	return c.hold(func() flockKey {
		g := c.mustGuest(vmid)
		return flockKey{g.node, g.kind.lockFile(vmid)}
	})
}

// HoldStorage holds the lock for allocating and freeing on a storage, until release is called.
func (c *Cluster) HoldStorage(nodeName, storageID string) (release func()) {
	return c.hold(func() flockKey { return c.mustStorage(storageID).lockKey(c.mustNode(nodeName)) })
}

func (c *Cluster) hold(find func() flockKey) func() {
	c.lock()
	defer c.unlock()
	key, w := find(), c.newWorker(nil, rootUser)
	for c.flocks[key] != nil {
		if _, err := w.wait(forever, c.flocks[key].released); err != nil {
			return func() {}
		}
	}
	release := c.takeFlock(key, w)
	return sync.OnceFunc(func() {
		c.lock()
		defer c.unlock()
		release()
	})
}

// SetLock sets the lock in a guest's config, such as backup, or with "" clears it.
func (c *Cluster) SetLock(vmid int, lock string) error {
	c.lock()
	defer c.unlock()
	return c.setLock(c.mustGuest(vmid), lock)
}

// SetFree leaves a storage that many bytes, which new volumes use up: on LVM and on ZFS
// that is not sparse with their size, and elsewhere with their data. 0 fills it, and
// a negative number lifts the limit.
func (c *Cluster) SetFree(nodeName, storageID string, bytes int64) {
	c.lock()
	defer c.unlock()
	s := c.mustStorage(storageID)
	dir := s.dir(c.mustNode(nodeName))
	if s.free[dir] = bytes; bytes < 0 {
		delete(s.free, dir)
	}
}

// GrowVolume enlarges the volume in a guest's slot as lvextend would, so the config keeps its size.
func (c *Cluster) GrowVolume(vmid int, slot string, size int64) error {
	return c.withKnownGuest(vmid, func(_ *worker, g *guest) error {
		v, err := c.existingVolume(g.node, c.view(g).Volumes[slot])
		if err != nil {
			return err
		}
		return v.grow(max(size, v.size()))
	})
}

// Crash stops a guest from inside, so nothing that is pending is applied.
func (c *Cluster) Crash(vmid int) {
	c.lock()
	defer c.unlock()
	if g := c.mustGuest(vmid); g.isRunning() {
		c.powerOff(g)
		c.wakeHA()
	}
}
