package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/orchestrator/store"
)

// reader runs an inbox and notes what it is handed.
type reader struct {
	stop func()
	mu   sync.Mutex
	seen []string
}

func read(t *testing.T, inbox *store.Inbox, judge func(ctx context.Context, body string) error) *reader {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	r := &reader{stop: func() { cancel(); running.Wait() }}
	running.Go(func() {
		err := inbox.Run(ctx, func(ctx context.Context, batch []store.Message) error {
			for _, message := range batch {
				r.mu.Lock()
				r.seen = append(r.seen, string(message.Data))
				r.mu.Unlock()
				if err := judge(ctx, string(message.Data)); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(r.stop)
	return r
}

func accept(context.Context, string) error { return nil }

func (r *reader) want(t *testing.T, want ...string) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.seen, want) {
		t.Fatalf("handled %q, want %q", r.seen, want)
	}
}

func TestDrainCoversPublishesThatAreNotStoredYet(t *testing.T) {
	conn := startWith(t, func(o *serverOptions) { o.SyncAlways = true })
	inbox := open(t, conn).Inbox()
	r := read(t, inbox, accept)
	var want []string
	for i := range 30 {
		want = append(want, fmt.Sprint(i))
		check(t, conn.Publish(api.DesiredSubject, []byte(want[i])))
	}
	check(t, inbox.Drain(t.Context()))
	r.want(t, want...)

	check(t, inbox.Drain(t.Context()))
	if state := streamOf(t, conn, api.DesiredStream).CachedInfo().State; state.Msgs != 0 || state.LastSeq != 30 {
		t.Errorf("the stream holds %d messages and ends at %d, want 0 and 30", state.Msgs, state.LastSeq)
	}
}

func TestAMessageStaysUntilItIsHandled(t *testing.T) {
	server := bustest.Start(t)
	conn := server.Connect()
	stuck := make(chan struct{})
	earlier := open(t, conn).Inbox()
	first := read(t, earlier, func(ctx context.Context, body string) error {
		if body == "b" {
			close(stuck)
			<-ctx.Done()
		}
		return ctx.Err()
	})
	for _, body := range []string{"a", "b", "c"} {
		_, err := conn.RequestWithContext(t.Context(), api.DesiredSubject, []byte(body))
		if check(t, err); body == "a" {
			check(t, earlier.Drain(t.Context())) // Or it could be in the batch that fails.
		}
	}
	<-stuck
	first.stop()
	first.want(t, "a", "b")
	server.Restart()

	inbox, failed := open(t, server.Connect()).Inbox(), false
	second := read(t, inbox, func(context.Context, string) error {
		if !failed {
			failed = true
			return errors.New("the table is busy")
		}
		return nil
	})
	check(t, inbox.Drain(t.Context()))
	second.want(t, "b", "b", "c")
}

func TestAClusterOutlivesAServer(t *testing.T) {
	t.Parallel()
	cluster := bustest.StartCluster(t)
	conn := cluster.Connect()
	s, err := store.Open(t.Context(), conn, store.Options{Replicas: 3})
	check(t, err)
	table, want := store.NewTable[string](s, "notes", 1), documents(20, 10, "a")
	check(t, table.PutAll(t.Context(), want))
	_, err = conn.RequestWithContext(t.Context(), api.DesiredSubject, []byte("before"))
	check(t, err)

	var leader int
	_, err = fmt.Sscanf(streamOf(t, conn, notesStream).CachedInfo().Cluster.Leader, "test-%d", &leader)
	check(t, err)
	var stopping sync.WaitGroup
	stopping.Go(cluster.Servers[leader-1].Stop)
	for key := range want {
		want[key] = "b"
		check(t, table.Put(t.Context(), key, "b"))
	}
	stopping.Wait()

	// The next leader was not told of the replicas, and must not reduce them.
	next := open(t, conn)
	wantAll(t, store.NewTable[string](next, "notes", 1), want)
	if replicas := streamOf(t, conn, notesStream).CachedInfo().Config.Replicas; replicas != 3 {
		t.Errorf("the table has %d replicas", replicas)
	}
	r := read(t, next.Inbox(), accept)
	check(t, next.Inbox().Drain(t.Context()))
	check(t, conn.Publish(api.DesiredSubject, []byte("after")))
	check(t, next.Inbox().Drain(t.Context()))
	r.want(t, "before", "after")
}
