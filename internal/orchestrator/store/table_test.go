package store_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/orchestrator/store"
)

const (
	notesStream  = "PVE_STATE_NOTES"
	notesSubject = "pve.store.table.notes"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func open(tb testing.TB, conn *nats.Conn) *store.Store {
	tb.Helper()
	s, err := store.Open(tb.Context(), conn, store.Options{})
	check(tb, err)
	return s
}

// notes opens the table as a new orchestrator would.
func notes(tb testing.TB, conn *nats.Conn) *store.Table[string] {
	tb.Helper()
	return store.NewTable[string](open(tb, conn), "notes", 1)
}

func wantAll(tb testing.TB, table *store.Table[string], want map[string]string) {
	tb.Helper()
	got, err := table.All(tb.Context())
	check(tb, err)
	if !maps.Equal(got, want) {
		tb.Fatalf("records differ (-want +got):\n%.2000s", cmp.Diff(want, got))
	}
}

func wantError(tb testing.TB, err, kind error, words string) {
	tb.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) || !strings.Contains(err.Error(), words) {
		tb.Fatalf("got error %v, want %v with %q", err, kind, words)
	}
}

func streamOf(tb testing.TB, conn *nats.Conn, name string) jetstream.Stream {
	tb.Helper()
	js, err := jetstream.New(conn)
	check(tb, err)
	stream, err := js.Stream(tb.Context(), name)
	check(tb, err)
	return stream
}

func documents(count, size int, letter string) map[string]string {
	values := make(map[string]string, count)
	for i := range count {
		values[fmt.Sprintf("vm/web-%d", i)] = strings.Repeat(letter, size)
	}
	return values
}

func TestTableBehavesAsAMap(t *testing.T) {
	conn := bustest.Start(t).Connect()
	table, model := notes(t, conn), map[string]string{}
	keys := rapid.OneOf(rapid.SampledFrom([]string{"", "a..b", "local:iso/a+b.iso", "*", ">", "a\nb", "<é>"}), rapid.StringN(0, 1, -1))
	rapid.Check(t, func(rt *rapid.T) {
		put := rapid.MapOfN(keys, rapid.String(), 0, 3).Draw(rt, "put")
		remove := rapid.SliceOfN(keys, 0, 3).Draw(rt, "remove")
		check(t, table.Update(t.Context(), put, remove))
		for _, key := range remove {
			delete(model, key)
		}
		maps.Copy(model, put)
		if rapid.IntRange(0, 9).Draw(rt, "restart") == 5 {
			table = notes(t, conn)
			wantAll(t, table, model)
		}
	})
	wantAll(t, table, model)
}

func TestAValueMayExceedAMessage(t *testing.T) {
	server := bustest.Start(t)
	want := documents(1, 1200<<10, "x")
	check(t, notes(t, server.Connect()).PutAll(t.Context(), want))
	server.Restart()
	wantAll(t, notes(t, server.Connect()), want)
}

// A crash leaves some prefix of the messages. Each prefix of a large write and
// of the compaction behind it must read as before or as after.
func TestACrashLeavesAllOrNone(t *testing.T) {
	conn := startWith(t, func(o *serverOptions) { o.MaxPayload = 8 << 10 })
	tap, err := conn.SubscribeSync(notesSubject)
	check(t, err)
	table, before, after := notes(t, conn), documents(10, 1000, "a"), documents(20, 1000, "b")
	check(t, table.PutAll(t.Context(), before))
	settled, _, _ := tap.Pending()
	check(t, table.PutAll(t.Context(), after))
	written, _, _ := tap.Pending()
	check(t, table.Compact(t.Context()))
	total, _, _ := tap.Pending()
	if written < settled+3 || total < written+3 {
		t.Fatalf("the commits end at %d, %d and %d, which tests nothing", settled, written, total)
	}
	var messages []*nats.Msg
	for range total {
		message, err := tap.NextMsgWithContext(t.Context())
		check(t, err)
		messages = append(messages, message)
	}
	check(t, tap.Unsubscribe())

	js, _ := jetstream.New(conn)
	config := streamOf(t, conn, notesStream).CachedInfo().Config
	for cut := settled; cut <= total; cut++ {
		name := fmt.Sprint("cut", cut)
		config.Name, config.Subjects = "PVE_STATE_"+strings.ToUpper(name), []string{"pve.store.table." + name}
		_, err := js.CreateStream(t.Context(), config)
		check(t, err)
		for _, message := range messages[:cut] {
			_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: config.Subjects[0], Header: message.Header, Data: message.Data})
			check(t, err)
		}
		want := maps.Clone(before)
		if cut >= written {
			want = maps.Clone(after)
		}
		table := store.NewTable[string](open(t, conn), name, 1)
		wantAll(t, table, want)
		check(t, table.Put(t.Context(), "later", "c"))
		want["later"] = "c"
		wantAll(t, table, want)
	}
}

func TestRewritingKeepsTheStreamSmall(t *testing.T) {
	conn := bustest.Start(t).Connect()
	table, want := notes(t, conn), map[string]string{"kept": "from the start"}
	check(t, table.PutAll(t.Context(), want))
	for i := range 25 {
		want["busy"] = strings.Repeat(fmt.Sprint(i%10), 100<<10)
		check(t, table.Put(t.Context(), "busy", want["busy"]))
	}
	if size := streamOf(t, conn, notesStream).CachedInfo().State.Bytes; size > 3<<19 {
		t.Errorf("the stream holds %d bytes for 100 KiB of records", size)
	}
	wantAll(t, notes(t, conn), want)
}

func TestWritersMayOverlap(t *testing.T) {
	conn := bustest.Start(t).Connect()
	s, want := open(t, conn), documents(50, 5, "x")
	var writers sync.WaitGroup
	for key, value := range want {
		writers.Go(func() {
			if err := store.NewTable[string](s, "notes", 1).Put(t.Context(), key, value); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	wantAll(t, notes(t, conn), want)
}

func TestAFormerLeaderCannotWrite(t *testing.T) {
	conn := bustest.Start(t).Connect()
	former, next := notes(t, conn), notes(t, conn)
	check(t, former.Put(t.Context(), "a", "1"))
	wantAll(t, next, map[string]string{"a": "1"})

	wantError(t, former.Put(t.Context(), "a", "2"), store.ErrSuperseded, "notes")
	_, err := former.All(t.Context())
	wantError(t, err, store.ErrSuperseded, "notes")
	check(t, next.Put(t.Context(), "b", "3"))
	wantAll(t, next, map[string]string{"a": "1", "b": "3"})
}

func TestAWriteWhoseAnswerIsLostDoesNotBlockTheNext(t *testing.T) {
	server := bustest.Start(t)
	table := notes(t, server.Connect())
	check(t, table.Put(t.Context(), "a", "1"))
	server.Stop()
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	wantError(t, table.Put(brief, "a", "2"), context.DeadlineExceeded, "notes")
	server.Restart()
	check(t, table.Put(t.Context(), "a", "3"))
	wantAll(t, table, map[string]string{"a": "3"})
}

func TestAStrayMessageIsPassedOver(t *testing.T) {
	conn := bustest.Start(t).Connect()
	table := notes(t, conn)
	check(t, table.Put(t.Context(), "a", "1"))
	_, err := conn.RequestWithContext(t.Context(), notesSubject, []byte(`{"stream":"PVE_DESIRED","seq":1}`))
	check(t, err)
	check(t, table.Put(t.Context(), "b", "2"))
	wantAll(t, notes(t, conn), map[string]string{"a": "1", "b": "2"})
}

func TestBadRecordsAreRefusedWhole(t *testing.T) {
	table := notes(t, bustest.Start(t).Connect())
	for _, key := range []string{"\xff", strings.Repeat("k", 5000)} {
		wantError(t, table.PutAll(t.Context(), map[string]string{"good": "1", key: "2"}), nil, "not UTF-8 text of at most")
	}
	wantAll(t, table, nil)
}

func TestAByteTableKeepsBytes(t *testing.T) {
	conn := bustest.Start(t).Connect()
	table := store.NewByteTable(open(t, conn), "catalog")
	check(t, table.Save(t.Context(), "a", []byte{0, 0xff, '\n'}))
	check(t, table.Save(t.Context(), "b", []byte("gone")))
	check(t, table.Delete(t.Context(), "b"))
	got, err := store.NewByteTable(open(t, conn), "catalog").Load(t.Context())
	check(t, err)
	if diff := cmp.Diff(map[string][]byte{"a": {0, 0xff, '\n'}}, got); diff != "" {
		t.Error(diff)
	}
}

func BenchmarkTenThousandDocuments(b *testing.B) {
	conn := startWith(b, func(o *serverOptions) { o.SyncAlways = true })
	values, tables := documents(10_000, 2<<10, "x"), 0
	s := open(b, conn)
	var table *store.Table[string]
	b.Run("PutAll", func(b *testing.B) {
		for b.Loop() {
			tables++
			table = store.NewTable[string](s, fmt.Sprint("t", tables), 1)
			check(b, table.PutAll(b.Context(), values))
		}
	})
	b.Run("All", func(b *testing.B) {
		for b.Loop() {
			_, err := table.All(b.Context())
			check(b, err)
		}
	})
	b.Run("Put", func(b *testing.B) {
		for b.Loop() {
			check(b, table.Put(b.Context(), "vm/web-1", values["vm/web-1"]))
		}
	})
}
