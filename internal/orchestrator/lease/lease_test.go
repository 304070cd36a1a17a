package lease_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/orchestrator/lease"
)

// onFakeClock runs a real server on a clock that moves only when all is idle,
// so the default TTL takes no time and load cannot shift the results.
func onFakeClock(t *testing.T, test func(t *testing.T, connect func() *nats.Conn)) {
	bustest.OnFakeClock(t, func(t *testing.T) {
		server, err := natsd.NewServer(&natsd.Options{DontListen: true, NoSigs: true, NoLog: true, JetStream: true, StoreDir: t.TempDir()})
		if err != nil {
			t.Fatal(err)
		}
		server.Start()
		t.Cleanup(func() {
			server.Shutdown()
			server.WaitForShutdown()
			time.Sleep(time.Minute)
		})
		if !server.ReadyForConnections(time.Minute) {
			t.Fatal("NATS did not start")
		}
		test(t, func() *nats.Conn {
			conn, err := nats.Connect("", nats.InProcessServer(server), nats.NoReconnect())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(conn.Close)
			return conn
		})
	})
}

// election fails the test if two candidates ever lead at once.
type election struct {
	t        *testing.T
	windDown time.Duration
	leaders  atomic.Int32
}

type runner struct {
	began   chan time.Time
	ended   chan error
	standby chan string
	stop    func()
}

func (e *election) start(conn *nats.Conn, options lease.Options) *runner {
	ctx, cancel := context.WithCancel(e.t.Context())
	var running sync.WaitGroup
	r := &runner{make(chan time.Time, 100), make(chan error, 100), make(chan string, 100), func() { cancel(); running.Wait() }}
	options.OnStandby = func(leader string) { r.standby <- leader }
	running.Go(func() {
		err := lease.Lead(ctx, conn, options, func(term context.Context) error {
			if e.leaders.Add(1) > 1 {
				e.t.Errorf("%s leads beside another", options.Name)
			}
			r.began <- time.Now()
			<-term.Done()
			time.Sleep(e.windDown)
			e.leaders.Add(-1)
			r.ended <- context.Cause(term)
			return nil
		})
		if err != nil && !conn.IsClosed() {
			e.t.Error(err)
		}
	})
	e.t.Cleanup(r.stop)
	return r
}

func TestAStandbyWaitsForALeaderThatWindsDown(t *testing.T) {
	onFakeClock(t, func(t *testing.T, connect func() *nats.Conn) {
		e := &election{t: t, windDown: 2 * lease.DefaultTTL}
		first := e.start(connect(), lease.Options{Name: "first"})
		<-first.began
		second := e.start(connect(), lease.Options{Name: "second", TTL: 5 * time.Second})
		if leader := <-second.standby; leader != "first" {
			t.Errorf("the standby names %q", leader)
		}
		time.Sleep(2 * lease.DefaultTTL)
		first.stop()
		stopped := time.Now()
		if gap := (<-second.began).Sub(stopped); gap > time.Second {
			t.Errorf("a released lease was taken after %s", gap)
		}
	})
}

func TestALeaderThatIsCutOffStopsBeforeTheNextStarts(t *testing.T) {
	onFakeClock(t, func(t *testing.T, connect func() *nats.Conn) {
		e, conn := &election{t: t, windDown: lease.DefaultTTL/3 - time.Millisecond}, connect()
		first := e.start(conn, lease.Options{Name: "first"})
		<-first.began
		second := e.start(connect(), lease.Options{Name: "second"})
		time.Sleep(10 * time.Second)
		conn.Close()
		cut := time.Now()
		if cause := <-first.ended; !errors.Is(cause, lease.ErrLost) {
			t.Errorf("the term ended with %v", cause)
		}
		if gap := (<-second.began).Sub(cut); gap > lease.DefaultTTL+time.Second {
			t.Errorf("the standby took over after %s", gap)
		}
	})
}

func TestAKilledLeaderTakesItsLeaseBackAtOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, connect func() *nats.Conn) {
		e, conn, options := &election{t: t}, connect(), lease.Options{StateDir: t.TempDir()}
		killed := e.start(conn, options)
		<-killed.began
		twin := e.start(connect(), options)
		<-twin.standby
		twin.stop()
		conn.Close() // so that it cannot release
		killed.stop()

		<-e.start(connect(), lease.Options{StateDir: t.TempDir()}).standby
		restarted := time.Now()
		if gap := (<-e.start(connect(), options).began).Sub(restarted); gap > time.Second {
			t.Errorf("it led again after %s", gap)
		}
	})
}

func TestADeletedLeaseNeverMakesTwoLeaders(t *testing.T) {
	onFakeClock(t, func(t *testing.T, connect func() *nats.Conn) {
		e := &election{t: t, windDown: time.Second}
		first := e.start(connect(), lease.Options{Name: "first"})
		<-first.began
		<-e.start(connect(), lease.Options{Name: "second"}).standby
		js, _ := jetstream.New(connect())
		stream, err := js.Stream(t.Context(), "PVE_LEASE")
		if err != nil {
			t.Fatal(err)
		}
		for _, harm := range []func() error{
			func() error { return stream.Purge(t.Context()) },
			func() error { _, err := js.Publish(t.Context(), "pve.store.lease", []byte("garbage")); return err },
			func() error { return js.DeleteStream(t.Context(), "PVE_LEASE") },
		} {
			if err := harm(); err != nil {
				t.Fatal(err)
			}
			time.Sleep(2 * lease.DefaultTTL)
			if leaders := e.leaders.Load(); leaders != 1 {
				t.Errorf("%d lead", leaders)
			}
		}
	})
}

func TestLeadReturnsWhatWentWrong(t *testing.T) {
	conn, failure := bustest.Start(t).Connect(), errors.New("no token")
	fail := func(context.Context) error { return failure }
	for _, options := range []lease.Options{{}, {}, {Sole: true}} {
		if err := lease.Lead(t.Context(), conn, options, fail); !errors.Is(err, failure) {
			t.Errorf("%+v: got %v", options, err)
		}
	}
	if err := lease.Lead(t.Context(), conn, lease.Options{Replicas: 3}, fail); err == nil || !strings.Contains(err.Error(), "single server") {
		t.Errorf("got %v", err)
	}
}

func TestTheLeaseOutlivesAServerOfACluster(t *testing.T) {
	cluster := bustest.StartCluster(t)
	e := &election{t: t}
	first := e.start(cluster.Connect(), lease.Options{Name: "first", Replicas: 3, TTL: 3 * time.Second})
	<-first.began
	second := e.start(cluster.Connect(), lease.Options{Name: "second", Replicas: 3, TTL: 3 * time.Second})
	<-second.standby

	js, _ := jetstream.New(cluster.Connect())
	stream, err := js.Stream(t.Context(), "PVE_LEASE")
	if err != nil {
		t.Fatal(err)
	}
	var holder int
	if _, err := fmt.Sscanf(stream.CachedInfo().Cluster.Leader, "test-%d", &holder); err != nil {
		t.Fatal(err)
	}
	cluster.Servers[holder-1].Stop()
	first.stop()
	<-second.began
}
