package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/internal/agent"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/image/imagetest"
)

// patience is how long a test waits for what should take a moment.
const patience = time.Minute

// cluster is a NATS server, and the orchestrator's end of it.
type cluster struct {
	testing.TB
	server *bustest.Server
	conn   *nats.Conn
}

func newCluster(tb testing.TB) *cluster {
	if t, ok := tb.(*testing.T); ok {
		t.Parallel()
	}
	server := bustest.Start(tb)
	return &cluster{tb, server, server.Connect()}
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
		Node: name, PVEDir: n.path("pve"), StateDir: n.path("state"), NATS: bus.Settings{URL: c.server.URL()},
		TransferListen: "127.0.0.1:0", Settle: 300 * time.Millisecond,
		Rescan: time.Hour, // so that a test fails if an event goes unnoticed
	}
	n.check(os.MkdirAll(n.path("local/import"), 0o755))
	n.storages("")
	n.guests(1, 1, "")
	c.Cleanup(func() { n.stop() })
	for _, subject := range []string{"pve.event." + name + ".>", bus.HeartbeatSubject(name)} {
		_, err := c.conn.Subscribe(subject, n.hear)
		n.check(err)
	}
	n.check(c.conn.Flush())
	return n
}

func startNode(tb testing.TB) *node { return newCluster(tb).node("pve1").start() }

func (n *node) hear(msg *nats.Msg) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var err error
	if _, isBeat := bus.ParseHeartbeatSubject(msg.Subject); isBeat {
		n.beat = bus.Heartbeat{}
		err = json.Unmarshal(msg.Data, &n.beat)
	} else {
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

// event returns the first event that matches and that was not returned before.
func (n *node) event(what string, match func(bus.AgentEvent) bool) (found bus.AgentEvent) {
	n.Helper()
	n.eventually(what, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		for i, event := range n.events {
			if !n.taken[i] && match(event) {
				n.taken[i], found = true, event
				return true
			}
		}
		return false
	})
	return found
}

func (n *node) file(kind bus.AgentEventKind, volume string) bus.ImageFile {
	n.Helper()
	return *n.event(fmt.Sprintf("%s of %s", kind, volume), func(e bus.AgentEvent) bool { return e.Kind == kind && e.File.Volume == volume }).File
}

func (n *node) storageIn(id string, state bus.StorageState) bus.InventoryPage {
	n.Helper()
	return *n.event(fmt.Sprintf("storage %s to be %s", id, state), func(e bus.AgentEvent) bool {
		return e.Inventory != nil && e.Inventory.Storage.ID == id && e.Inventory.Storage.State == state
	}).Inventory
}

// inventory asks for a storage's files, and returns them once none is pending.
func (n *node) inventory(id string) (files []bus.ImageFile) {
	n.Helper()
	n.mu.Lock()
	from := len(n.events)
	n.mu.Unlock()
	must(n, bus.AgentInventory, struct{}{})
	n.eventually("a settled inventory of "+id, func() bool {
		pending := 1 // until a first page
		for _, event := range n.heard()[from:] {
			page := event.Inventory
			if page == nil || page.Storage.ID != id || page.Storage.State != bus.StorageOnline {
				continue
			}
			if page.Page == 1 {
				files, pending = nil, 0
			}
			files, pending = append(files, page.Files...), pending+len(page.Pending)
			if page.Page == page.Pages && pending == 0 {
				return true
			}
		}
		return false
	})
	return files
}

func (n *node) heard() []bus.AgentEvent {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clip(n.events)
}

// history returns the kinds of all events about a volume so far.
func (n *node) history(volume string) (kinds []bus.AgentEventKind) {
	for _, event := range n.heard() {
		if event.File != nil && event.File.Volume == volume {
			kinds = append(kinds, event.Kind)
		}
	}
	return kinds
}

// outlast returns once a file that is dropped now has been announced. The agent
// has then had its chance to announce whatever came before.
func (n *node) outlast() {
	n.Helper()
	name := fmt.Sprintf("marker-%d.qcow2", time.Now().UnixNano())
	n.drop(name, disk(name))
	n.check(os.Remove(n.path("local/import/" + name)))
	n.file(bus.ImageRemoved, "local:import/"+name)
}

func (n *node) heartbeat(what string, match func(bus.Heartbeat) bool) (beat bus.Heartbeat) {
	n.Helper()
	n.eventually("a heartbeat saying "+what, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		beat = n.beat
		return beat.Run != "" && match(beat)
	})
	return beat
}

// metric sums the series of a counter or gauge that have all the label values.
func (n *node) metric(name string, labels ...string) (sum float64) {
	n.Helper()
	families, err := n.registry.Gather()
	n.check(err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			missing := slices.Clone(labels)
			for _, label := range series.GetLabel() {
				missing = slices.DeleteFunc(missing, func(value string) bool { return value == label.GetValue() })
			}
			if family.GetName() == "pveop_agent_"+name && len(missing) == 0 {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func ask[Request, Result any](n *node, call bus.AgentCall[Request, Result], request Request) (Result, error) {
	ctx, cancel := context.WithTimeout(n.Context(), patience)
	defer cancel()
	return call.Ask(ctx, n.conn, n.name, request)
}

func must[Request, Result any](n *node, call bus.AgentCall[Request, Result], request Request) Result {
	n.Helper()
	result, err := ask(n, call, request)
	n.check(err)
	return result
}

func refused[Request, Result any](n *node, call bus.AgentCall[Request, Result], request Request, code bus.AgentErrorCode, text string) {
	n.Helper()
	_, err := ask(n, call, request)
	wantRefusal(n, err, code, text)
}

func wantRefusal(tb testing.TB, err error, code bus.AgentErrorCode, text string) {
	tb.Helper()
	if refusal, ok := errors.AsType[*bus.AgentError](err); !ok || refusal == nil || refusal.Code != code || !strings.Contains(refusal.Message, text) {
		tb.Errorf("got %v (%#v), want the refusal %s with %q", err, refusal, code, text)
	}
}

func want[T any](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		tb.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func disk(text string) []byte { return imagetest.QCOW2([]byte(text), 1<<30) }

func kinds(list ...bus.AgentEventKind) []bus.AgentEventKind { return list }

func stamped(file bus.ImageFile) bus.StampedVolume {
	return bus.StampedVolume{Volume: file.Volume, Stamp: file.Stamp}
}
