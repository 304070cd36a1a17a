package agent_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/internal/agent"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
)

// patience is how long a test waits for what should take a moment.
const patience = time.Minute

// cluster is a NATS server, and the orchestrator's end of it.
type cluster struct {
	testing.TB
	server *bustest.Server
	url    string
	conn   *nats.Conn
}

func newCluster(tb testing.TB) *cluster {
	if t, ok := tb.(*testing.T); ok {
		t.Parallel()
	}
	server := bustest.Start(tb)
	return &cluster{tb, server, server.URL(), server.Connect()}
}

// node is one agent, with an /etc/pve and a storage named local of its own.
type node struct {
	*cluster
	name, dir string
	config    agent.Config
	registry  *prometheus.Registry
	stop      func()

	mu     sync.Mutex
	events []bus.AgentEvent
	taken  map[int]bool
	beat   bus.Heartbeat
}

// node returns a node whose agent has not started yet.
func (c *cluster) node(name string) *node {
	n := &node{cluster: c, name: name, dir: c.TempDir(), taken: map[int]bool{}, stop: func() {}}
	n.config = agent.Config{
		Node: name, PVEDir: n.path("pve"), StateDir: n.path("state"), NATS: bus.Settings{URL: c.url},
		TransferListen: "127.0.0.1:0", Settle: 300 * time.Millisecond,
		Rescan: time.Hour, // so that a test fails if an event goes unnoticed
	}
	n.check(os.MkdirAll(n.path("local/import"), 0o755))
	n.storages("")
	n.guests(1, 1, "")
	c.Cleanup(func() { n.stop() })
	// One subscription keeps events and heartbeats in their order.
	_, err := c.conn.Subscribe("pve.>", n.hear)
	n.check(err)
	n.check(c.conn.Flush())
	return n
}

func startNode(tb testing.TB) *node { return newCluster(tb).node("pve1").start() }

func (n *node) hear(msg *nats.Msg) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var err error
	if msg.Subject == bus.HeartbeatSubject(n.name) {
		n.beat = bus.Heartbeat{}
		err = json.Unmarshal(msg.Data, &n.beat)
	} else if node, _, ok := bus.ParseAgentEventSubject(msg.Subject); ok && node == n.name {
		n.events = append(n.events, bus.AgentEvent{})
		err = json.Unmarshal(msg.Data, &n.events[len(n.events)-1])
	}
	if err != nil {
		n.Errorf("%s: %v", msg.Subject, err)
	}
}

// start runs the agent, and returns once it has listed the storage named local.
func (n *node) start() *node {
	n.Helper()
	n.launch()
	n.storageIn("local", bus.StorageOnline)
	return n
}

func (n *node) launch() {
	n.forget()
	n.registry = prometheus.NewRegistry()
	config := n.config
	config.Metrics = n.registry
	if _, isTest := n.TB.(*testing.T); isTest && config.Log == nil {
		config.Log = slog.New(slog.NewTextHandler(n.Output(), nil)).With("node", n.name)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- agent.Run(ctx, config) }()
	n.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			n.Errorf("Run: %v", err)
		}
	})
}

func (n *node) restart() {
	n.Helper()
	n.shutDown()
	n.start()
}

// shutDown stops the agent, and returns once all that it said has been heard.
func (n *node) shutDown() {
	n.Helper()
	n.stop()
	n.heartbeat("that it leaves", func(beat bus.Heartbeat) bool { return beat.Leaving })
}

func (n *node) forget() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events, n.taken, n.beat = nil, map[int]bool{}, bus.Heartbeat{}
}

func (c *cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) eventually(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("waited in vain for %s", what)
		}
	}
}

func (n *node) path(name string) string { return filepath.Join(n.dir, name) }

// write writes a file in place, as cp does.
func (n *node) write(name string, data []byte) {
	n.Helper()
	n.check(os.MkdirAll(filepath.Dir(n.path(name)), 0o755))
	n.check(os.WriteFile(n.path(name), data, 0o644))
}

// replace writes a file by renaming, as pmxcfs shows it.
func (n *node) replace(name, text string) {
	n.Helper()
	n.write("next", []byte(text))
	n.check(os.MkdirAll(filepath.Dir(n.path(name)), 0o755))
	n.check(os.Rename(n.path("next"), n.path(name)))
}

// storages writes a storage.cfg with local and more, in which DIR is the node's folder.
func (n *node) storages(more string) {
	n.Helper()
	const local = "dir: local\n\tpath DIR/local\n\tcontent import,iso,vztmpl,snippets,images\n\n"
	n.replace("pve/storage.cfg", strings.ReplaceAll(local+more, "DIR", n.dir))
}

func (n *node) guests(startTime, version int, ids string) {
	n.Helper()
	n.replace("pve/.vmlist", fmt.Sprintf(`{"version": %d, "ids": {%s}}`, version, ids))
	n.replace("pve/.version", fmt.Sprintf(`{"starttime": %d, "clinfo": 3, "vmlist": %d}`, startTime, version))
}

// drop copies a file into local's import folder, and returns its announcement.
func (n *node) drop(name string, data []byte) bus.ImageFile {
	n.Helper()
	n.write("local/import/"+name, data)
	return n.file(bus.ImageAdded, "local:import/"+name)
}
