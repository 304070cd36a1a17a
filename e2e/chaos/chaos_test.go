package chaos

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
)

var (
	duration = flag.Duration("duration", 0, "how long the faults go on")
	seed     = flag.Uint64("seed", 1, "decides the faults")
	guests   = flag.Int("guests", 50, "size of the fleet")
	patience = flag.Duration("patience", 10*time.Minute, "how long the fleet may take to converge")
	keep     = flag.String("dir", "", "a new folder in which to keep the volumes and logs")
	embedded = flag.Bool("embedded", false, "use the embedded NATS server, which restarts only with the orchestrator")
)

const (
	nodes = 3
	// faultShare of all requests fail or lose their reply.
	faultShare = 0.02
	user       = "pve-operator@pve"
)

// site is a sandbox with a fleet.
type site struct {
	*sandboxtest.Box
	t      *testing.T
	nats   *bustest.Server
	conn   *nats.Conn
	random *rand.Rand
	watch  *watch

	fleet     []*member
	strangers map[int]pvesim.Guest
	// version is that of the newest images.
	version int
	// written is what the documents say. stored is what the orchestrator has, or nil after an apply with no answer.
	written, stored edition
	// judged counts the Ready statuses that were checked, and compared the changes that were looked for in a plan.
	judged, compared int
	// undoing holds the faults that end by themselves.
	undoing sync.WaitGroup
}

func TestPromisesHoldUnderChaos(t *testing.T) {
	if *duration == 0 {
		t.Skip("skipped: run make chaos")
	}
	t.Parallel()
	s := start(t)
	s.populate()

	stopFaults := s.Cluster.Chaos(faultShare, isOurs)
	deeds := map[string]int{}
	s.publishImages(false)
	began := time.Now()
	for ; time.Since(began) < *duration && !t.Failed(); time.Sleep(deedEvery) {
		deed := s.pickDeed()
		deed.do(s)
		deeds[deed.name]++
		s.offer()
		_, _ = s.getAll()
	}
	stopFaults()
	s.undoing.Wait()

	calm := time.Now()
	s.publishImages(false)
	sandboxtest.Eventually(t, "the latest documents are applied", func() bool {
		s.offer()
		return maps.Equal(s.stored, s.written)
	})
	retries := s.converge()
	t.Logf("seed %d, %d guests, %s: %s", *seed, len(s.fleet), calm.Sub(began).Round(time.Second), tally(deeds))
	t.Logf("%s; converged %s after the last fault, with %d retries by hand", s.watch.summary(), time.Since(calm).Round(time.Second), retries)
	s.checkIdle()
	s.checkData()
	s.checkStrangers()
	s.checkRemains()
	s.checkImports()
	s.checkSecrets()
	s.checkPlan()
	s.checkData()
	t.Logf("judged %d Ready statuses, and looked for %d changes in plans", s.judged, s.compared)
}

func start(t *testing.T) *site {
	s := &site{t: t, random: rand.New(rand.NewPCG(*seed, 0)), strangers: map[int]pvesim.Guest{}}
	config := sandbox.Config{Cluster: pvesim.Options{Nodes: nodes, Seed: *seed, TaskTime: 50 * time.Millisecond}}
	if *keep != "" {
		config.Cluster.Dir = filepath.Join(*keep, t.Name())
	}
	if !*embedded {
		s.nats = bustest.Start(t)
		config.NATSURL = s.nats.URL()
	}
	s.Box = sandboxtest.Start(t, config)
	var err error
	s.conn, err = nats.Connect(s.NATSURL, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	s.must(err)
	t.Cleanup(s.conn.Close)
	s.watch = startWatch(s)
	s.must(os.WriteFile(s.Path("secrets", "password"), []byte(secret), 0o600))
	return s
}

func isOurs(request pvesim.Request) bool { return strings.HasPrefix(request.User, user) }

func call[Reply, Request any](s *site, verb api.Verb, request Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Second)
	defer cancel()
	return bus.Call[Reply](ctx, s.conn, verb, request)
}

// converge waits until all is Ready on the newest images, and retries what has
// failed, as its status asks. It returns the number of retries.
func (s *site) converge() (retries int) {
	s.t.Helper()
	for deadline := time.Now().Add(*patience); ; time.Sleep(time.Second) {
		reply, err := s.getAll()
		var behind []string
		for _, resource := range reply.Resources {
			st := resource.Status
			if locked := s.liftLocks(st); !locked && st.Reason == status.Converged && st.SoaksUntil.IsZero() && (st.File == "" || strings.Contains(st.File, fmt.Sprintf("-%d.", s.version))) {
				continue
			}
			behind = append(behind, fmt.Sprintf("%s runs %s: %s: %s", resource.Ref, st.File, st.Reason, st.Message))
			if st.Phase == status.Failed && resource.Kind.IsGuest() && strings.Contains(st.Next, "pvectl retry") && s.failsOnNewest(st) {
				s.t.Logf("retrying %s: %s: %s", resource.Ref, st.Reason, st.Message)
				s.command(api.VerbRetry, s.member(resource.Name))
				retries++
			}
		}
		if err == nil && len(behind) == 0 && len(reply.Resources) > len(s.fleet) {
			return retries
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("the fleet does not converge: %v\n%s", err, strings.Join(behind, "\n"))
		}
	}
}

// failsOnNewest tells a failure that needs a person from one that the newest
// images end by themselves.
func (s *site) failsOnNewest(st api.Status) bool {
	return st.Down || st.FailedDigest == "" || slices.Contains(s.newestDigests(), st.FailedDigest)
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func tally(counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s %d", name, counts[name]))
	}
	return strings.Join(parts, ", ")
}
