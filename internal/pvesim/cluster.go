package pvesim

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"pve-operator/internal/qemu"
)

// Release is a version of Proxmox VE that the simulator can play.
type Release string

// The releases that the simulator plays.
const (
	Release9 Release = "9.2"
	Release8 Release = "8.4"
)

// DefaultSpeed makes a lock wait or a round of statistics last half a second.
const DefaultSpeed = 20

// Options describe a cluster. Only Dir is required.
type Options struct {
	// Dir holds the storages, as NODE/STORAGE and shared/STORAGE.
	Dir string
	// Nodes is how many nodes there are, named pve1, pve2 and so on. The default is 1.
	Nodes int
	// Release defaults to Release9.
	Release Release
	// Storages come on top of local, data, fast and pve-shared.
	Storages []Storage
	// TaskTime is how long each task works. At zero, a task that need not wait
	// for anything has ended when its caller learns of it.
	TaskTime time.Duration
	// Speed divides Proxmox's own delays: lock waits, shutdown timeouts, the
	// lag of /cluster/resources. 1 is real time. The default is DefaultSpeed.
	Speed float64
	// QuickRestartLock keeps a VM's config locked for 30 s when it starts
	// straight after it stopped, as Proxmox does about every other time.
	QuickRestartLock bool
	// PostStopTime is how long after a container has stopped by itself Proxmox
	// writes back the config as it then was. Speed divides it. At zero it never does.
	PostStopTime time.Duration
	// Seed decides all that Proxmox leaves to chance.
	Seed uint64
	// Log receives a line for each request: METHOD PATH STATUS.
	Log io.Writer
	// Web answers the downloads that a node is asked to make. Without it they fail.
	Web http.RoundTripper
	// QEMU, if set, boots each VM that is started. Speed does not shorten a wait for such a guest.
	QEMU *qemu.Host
}

// Cluster is a simulated Proxmox cluster. Its methods are safe for concurrent use.
type Cluster struct {
	options Options
	started time.Time
	closing chan struct{}
	running sync.WaitGroup

	mu       sync.Mutex
	closed   bool
	random   *rand.Rand
	nodes    []*node
	guests   map[int]*guest
	storages map[string]*storage
	volumes  map[string]*volumeState // by real path
	tasks    map[string]*task        // by UPID
	flocks   map[flockKey]*flock
	lastPID  int
	// datacenter is datacenter.cfg.
	datacenter params
	// mappings holds the nodes of each resource mapping, by KIND/NAME.
	mappings map[string][]string

	omitBlockStats bool
	// leases holds the MACs that DHCP knows, oldest first.
	leases []string

	access     accessState
	membership membershipState
	statistics statistics
	traffic    traffic
	faults     faults
	history    history
	etc        etcFiles
}

type node struct {
	name    string
	number  int
	offline bool
	memory  int64
	bridges []string
	guests  map[int]*guest
	tasks   []*task // oldest first
	server  *http.Server
	url     string
}

// address is the node's IP address as the API reports it. Nothing listens there.
func (n *node) address() string { return "192.0.2." + strconv.Itoa(9+n.number) }

// New returns a cluster that opens no socket until Listen is called. Reach it
// through RoundTrip.
func New(options Options) (*Cluster, error) {
	if options.Dir == "" {
		return nil, errors.New("simulate a cluster: Options.Dir is empty; name a folder for the storages")
	}
	dir, err := filepath.Abs(options.Dir)
	if err != nil {
		return nil, fmt.Errorf("simulate a cluster: %w", err)
	}
	options.Dir = dir
	options.Nodes = max(options.Nodes, 1)
	options.Release = cmp.Or(options.Release, Release9)
	options.Speed = cmp.Or(options.Speed, DefaultSpeed)
	if options.Release != Release9 && options.Release != Release8 {
		return nil, fmt.Errorf("simulate a cluster: unknown release %q; choose %s or %s", options.Release, Release9, Release8)
	}
	c := &Cluster{
		options:    options,
		started:    time.Now(),
		closing:    make(chan struct{}),
		random:     rand.New(rand.NewPCG(options.Seed, 0)),
		guests:     map[int]*guest{},
		storages:   map[string]*storage{},
		volumes:    map[string]*volumeState{},
		tasks:      map[string]*task{},
		flocks:     map[flockKey]*flock{},
		lastPID:    1000,
		datacenter: params{},
	}
	for number := 1; number <= options.Nodes; number++ {
		c.nodes = append(c.nodes, &node{
			name: "pve" + strconv.Itoa(number), number: number, memory: nodeMemory, bridges: []string{"vmbr0", "vmbr1"}, guests: map[int]*guest{},
		})
	}
	for _, s := range append(standardStorages(), options.Storages...) {
		if err := c.addStorage(s); err != nil {
			return nil, fmt.Errorf("simulate storage %s: %w", s.ID, err)
		}
	}
	c.initAccess()
	c.initMembership()
	return c, nil
}

// Start returns a cluster whose first node serves HTTPS on a free loopback port.
func Start(options Options) (*Cluster, error) {
	c, err := New(options)
	if err != nil {
		return nil, err
	}
	if _, err := c.Listen(c.nodes[0].name); err != nil {
		return nil, err
	}
	return c, nil
}

// Close stops the servers and ends all tasks. It leaves the files.
func (c *Cluster) Close() {
	c.lock()
	if c.closed {
		c.unlock()
		return
	}
	c.closed = true
	close(c.closing)
	c.unlock()
	for _, n := range c.nodes {
		if n.server != nil {
			_ = n.server.Close() // nothing is left to do about a socket that will not close
		}
	}
	c.running.Wait()
}

// Nodes returns the names of the nodes.
func (c *Cluster) Nodes() []string {
	names := make([]string, len(c.nodes))
	for i, n := range c.nodes {
		names[i] = n.name
	}
	return names
}

// lock takes the mutex, and does the round of statistics that may be due.
func (c *Cluster) lock() {
	c.mu.Lock()
	c.collectStatistics()
}

func (c *Cluster) unlock() { c.mu.Unlock() }

// node returns nil for a name that is no member's.
func (c *Cluster) node(name string) *node {
	number, err := strconv.Atoi(strings.TrimPrefix(name, "pve"))
	if err != nil || number < 1 || number > len(c.nodes) || c.nodes[number-1].name != name {
		return nil
	}
	return c.nodes[number-1]
}

// mustNode is for the test API, where an unknown node is a mistake in the test.
func (c *Cluster) mustNode(name string) *node {
	n := c.node(name)
	if n == nil {
		panic(fmt.Sprintf("pvesim: no node %q; the nodes are pve1 to pve%d", name, len(c.nodes)))
	}
	return n
}

// scaled turns one of Proxmox's own delays into the time that it takes here.
func (c *Cluster) scaled(delay time.Duration) time.Duration {
	return time.Duration(float64(delay) / c.options.Speed)
}

// after runs act under the mutex once one of Proxmox's delays has passed,
// unless the cluster closes first.
func (c *Cluster) after(delay time.Duration, act func()) {
	c.spawn(func() {
		if c.pause(c.scaled(delay)) {
			c.lock()
			defer c.unlock()
			act()
		}
	})
}

// spawn starts a goroutine that Close waits for.
func (c *Cluster) spawn(run func()) {
	if !c.closed {
		c.running.Go(run)
	}
}

// pause sleeps without the mutex, and reports whether the cluster is still open.
func (c *Cluster) pause(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-c.closing:
		return false
	}
}

func (c *Cluster) nextPID() int {
	c.lastPID++
	return c.lastPID
}

func (c *Cluster) newUUID() string {
	a, b := c.random.Uint64(), c.random.Uint64()
	return fmt.Sprintf("%08x-%04x-4%03x-a%03x-%012x", a>>32, a>>16&0xffff, a&0xfff, b>>52, b&(1<<48-1))
}

func (c *Cluster) newMAC() string {
	n := c.random.Uint32()
	return fmt.Sprintf("BC:24:11:%02X:%02X:%02X", byte(n>>16), byte(n>>8), byte(n))
}
