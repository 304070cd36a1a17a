package catalog_test

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/spec"
)

// silence is longer than an agent may go unheard.
const silence = 12 * time.Second

// memoryStore is a catalog.Store that can be made to fail.
type memoryStore struct {
	mu      sync.Mutex
	records map[string][]byte
	down    bool
}

var validKey = regexp.MustCompile(`^[-\w]+(\.[-\w]+)*$`)

func (m *memoryStore) Load(context.Context) (map[string][]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.records), nil
}

func (m *memoryStore) Save(_ context.Context, key string, value []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down || !validKey.MatchString(key) {
		return errors.New("refused")
	}
	m.records[key] = value
	return nil
}

func (m *memoryStore) Delete(_ context.Context, key string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.records, key)
	return nil
}

// rig is a Catalog with what it has called back.
type rig struct {
	*catalog.Catalog
	t       *testing.T
	connect func() *nats.Conn
	store   *memoryStore
	docs    []spec.Image
	stop    func()

	mu      sync.Mutex
	changed []string
	guests  map[string][]bus.GuestChanges
	alive   map[string]bool
	audits  []api.Audit
	secret  string
	inUse   []image.Digest
}

func newRig(t *testing.T, connect func() *nats.Conn) *rig {
	r := &rig{
		t: t, connect: connect, store: &memoryStore{records: map[string][]byte{}},
		guests: map[string][]bus.GuestChanges{}, alive: map[string]bool{}, stop: func() {},
	}
	t.Cleanup(func() { r.stop() })
	return r
}

func (r *rig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

// restart replaces the Catalog with one that has only its Store to go by.
func (r *rig) restart() {
	r.t.Helper()
	r.stop()
	c, err := catalog.New(r.t.Context(), catalog.Config{
		Conn: r.connect(), Store: r.store,
		OnChange: func(images []string) { r.locked(func() { r.changed = append(r.changed, images...) }) },
		OnGuests: func(node string, c bus.GuestChanges) { r.locked(func() { r.guests[node] = append(r.guests[node], c) }) },
		OnAgent:  func(node string, alive bool) { r.locked(func() { r.alive[node] = alive }) },
		OnAudit:  func(entry api.Audit) { r.locked(func() { r.audits = append(r.audits, entry) }) },
		Secret: func(string) (text string, err error) {
			if r.locked(func() { text = r.secret }); text == "" {
				err = errors.New("it is not stored")
			}
			return text, err
		},
		InUse: func(digest image.Digest) (used bool) {
			r.locked(func() { used = slices.Contains(r.inUse, digest) })
			return used
		},
	})
	if err != nil {
		r.t.Fatal(err)
	}
	c.SetImages(r.docs)
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.t.Context()))
	done := make(chan error)
	go func() { done <- c.Run(ctx) }()
	r.Catalog, r.stop = c, sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Error(err)
		}
	})
}

func (r *rig) apply(docs ...spec.Image) {
	r.docs = docs
	r.SetImages(docs)
}

// follow applies one Image, named app.
func (r *rig) follow(match string, edits ...func(*spec.Image)) {
	doc := spec.Image{Name: "app", Match: match}
	for _, edit := range edits {
		edit(&doc)
	}
	r.apply(doc)
}

func (r *rig) takeChanged() (names []string) {
	r.locked(func() { names, r.changed = slices.Compact(slices.Sorted(slices.Values(r.changed))), nil })
	return names
}

// wantChosen checks that app resolves to the file with this content.
func (r *rig) wantChosen(content string) supply.Choice {
	r.t.Helper()
	choice := r.Choose("app")
	if choice.Wait != nil || choice.Digest != digest(content) {
		r.t.Fatalf("want %q chosen; got %s (%s), wait %+v", content, choice.File, choice.Why, choice.Wait)
	}
	return choice
}

func wantWait(t *testing.T, wait *status.Condition, reason status.Reason, words ...string) {
	t.Helper()
	if wait == nil || wait.Reason != reason {
		t.Fatalf("want a wait for %s; got %+v", reason, wait)
	}
	wantWords(t, wait.Message, words...)
	if reason != status.ImagePreparing && wait.Next == "" {
		t.Errorf("%q does not say what to do", wait.Message)
	}
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q lacks %q", text, word)
		}
	}
}

func digest(content string) image.Digest { return imagetest.Digest([]byte(content)) }

func diskOn(node, content string) supply.Need {
	return supply.Need{Digest: digest(content), Node: node, Use: image.UseDisk}
}

// fixture is a rig with a real NATS server and three scripted agents, on a clock
// that jumps whenever all of them wait.
type fixture struct {
	*rig
	pve1, pve2, pve3 *fakeAgent
}

// runSettled runs a test once the agents are alive. Each has the storages local and nfs.
func runSettled(t *testing.T, test func(t *testing.T, s *fixture)) {
	t.Helper()
	runFixture(t, func(t *testing.T, s *fixture) {
		s.restart()
		pass(5 * time.Second)
		test(t, s)
	})
}

// runFixture is runSettled, before the first Catalog starts.
func runFixture(t *testing.T, test func(t *testing.T, s *fixture)) {
	t.Helper()
	bustest.OnFakeClock(t, func(t *testing.T) {
		server, err := natsd.NewServer(&natsd.Options{DontListen: true, NoSigs: true, NoLog: true})
		if err != nil {
			t.Fatal(err)
		}
		server.Start()
		t.Cleanup(func() { server.Shutdown(); server.WaitForShutdown() })
		connect := func() *nats.Conn {
			conn, err := nats.Connect("", nats.InProcessServer(server))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(conn.Close)
			return conn
		}
		agents := &fakeAgents{nfs: newFolder("nfs", true)}
		// Each listens before the next is added, since the first to be heard gets the shared storage.
		add := func(node string) *fakeAgent {
			defer pass(time.Millisecond)
			return agents.add(t, connect(), node)
		}
		s := &fixture{pve1: add("pve1"), pve2: add("pve2"), pve3: add("pve3")}
		s.rig = newRig(t, connect)
		test(t, s)
	})
}

// pass lets time pass, and everything come to rest.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func moment() { pass(200 * time.Millisecond) }

func (r *rig) isAlive(node string) bool {
	return slices.ContainsFunc(r.Agents(), func(a catalog.Agent) bool { return a.Node == node && a.Alive })
}
