package store_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/orchestrator/store"
)

type serverOptions = natsd.Options

func startWith(tb testing.TB, adjust func(*serverOptions)) *nats.Conn {
	conn, _ := startStoppable(tb, adjust)
	return conn
}

func startStoppable(tb testing.TB, adjust func(*serverOptions)) (*nats.Conn, func()) {
	tb.Helper()
	options := &serverOptions{DontListen: true, NoSigs: true, NoLog: true, JetStream: true, StoreDir: tb.TempDir(), JetStreamMaxStore: 8 << 30}
	adjust(options)
	server, err := natsd.NewServer(options)
	check(tb, err)
	server.Start()
	shutDown := func() { server.Shutdown(); server.WaitForShutdown() }
	tb.Cleanup(shutDown)
	if !server.ReadyForConnections(time.Minute) {
		tb.Fatal("NATS did not start")
	}
	conn, err := nats.Connect("", nats.InProcessServer(server), nats.Timeout(time.Minute))
	check(tb, err)
	tb.Cleanup(conn.Close)
	return conn, func() { conn.Close(); shutDown() }
}

func TestDamagedFilesNeverReadAsFewerRecords(t *testing.T) {
	edit := func(change func([]byte) []byte) func(string) error {
		return func(dir string) error {
			path := filepath.Join(dir, "msgs", "1.blk")
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			return os.WriteFile(path, change(data), 0o600)
		}
	}
	flip := func(text string) func(string) error {
		return edit(func(data []byte) []byte { data[bytes.Index(data, []byte(text))] ^= 1; return data })
	}
	for name, harm := range map[string]func(dir string) error{
		"a bit in the first record": flip("value-0"),
		"a bit in the middle":       flip("value-2"),
		"a bit in the last record":  flip("value-4"),
		"half of the file cut off":  edit(func(data []byte) []byte { return data[:len(data)/2] }),
		"an emptied file":           edit(func([]byte) []byte { return nil }),
		"a deleted file":            func(dir string) error { return os.Remove(filepath.Join(dir, "msgs", "1.blk")) },
		"a deleted folder":          os.RemoveAll,
		"a garbled description":     func(dir string) error { return os.WriteFile(filepath.Join(dir, "meta.inf"), []byte("x"), 0o600) },
	} {
		test := func(t *testing.T, crashed bool) {
			dir := t.TempDir()
			inDir := func(o *serverOptions) { o.StoreDir = dir }
			conn, stop := startStoppable(t, inDir)
			table := notes(t, conn)
			for i := range 5 {
				check(t, table.Put(t.Context(), fmt.Sprint(i), fmt.Sprint("value-", i)))
			}
			stop()
			folder := filepath.Join(dir, "jetstream", "$G", "streams", notesStream)
			if crashed {
				check(t, os.Remove(filepath.Join(folder, "msgs", "index.db")))
			}
			check(t, harm(folder))

			// A restart, as systemd would try, must not make the damage look normal.
			for start := range 2 {
				conn, stop = startStoppable(t, inDir)
				got, err := notes(t, conn).All(t.Context())
				if err == nil && len(got) < 5 {
					t.Fatalf("start %d read %d of 5 records", start+1, len(got))
				}
				if err != nil {
					wantError(t, err, store.ErrDamaged, "apply your documents again")
				}
				stop()
			}
		}
		t.Run(name, func(t *testing.T) { test(t, false) })
		t.Run(name+" after a crash", func(t *testing.T) { test(t, true) })
	}
}

func TestAPurgedStreamIsNotAnEmptyTable(t *testing.T) {
	for _, keep := range []uint64{0, 1} {
		conn := bustest.Start(t).Connect()
		table := notes(t, conn)
		check(t, table.Put(t.Context(), "a", "1"))
		check(t, table.Put(t.Context(), "b", "2"))
		check(t, streamOf(t, conn, notesStream).Purge(t.Context(), jetstream.WithPurgeKeep(keep)))
		_, err := notes(t, conn).All(t.Context())
		wantError(t, err, store.ErrDamaged, notesStream)
	}
}

func TestRecordsThatCannotBeReadAreErrors(t *testing.T) {
	conn := bustest.Start(t).Connect()
	check(t, store.NewTable[string](open(t, conn), "notes", 2).Put(t.Context(), "a", "1"))

	_, err := notes(t, conn).All(t.Context())
	wantError(t, err, store.ErrNewer, `record "a" has format 2`)
	_, err = store.NewTable[int](open(t, conn), "notes", 2).All(t.Context())
	wantError(t, err, store.ErrDamaged, `record "a"`)
	wantAll(t, store.NewTable[string](open(t, conn), "notes", 3), map[string]string{"a": "1"})

	_, err = conn.RequestMsgWithContext(t.Context(), &nats.Msg{Subject: notesSubject, Header: nats.Header{"Pve-Format": {"2"}}})
	check(t, err)
	wantError(t, notes(t, conn).Put(t.Context(), "b", "2"), store.ErrNewer, notesStream)
}

func TestAFullStoreRefusesTheWriteAndKeepsTheRest(t *testing.T) {
	dir := t.TempDir()
	conn, stop := startStoppable(t, func(o *serverOptions) { o.StoreDir = dir })
	table := notes(t, conn)
	check(t, table.Put(t.Context(), "a", "1"))
	stop()

	conn, stop = startStoppable(t, func(o *serverOptions) { o.StoreDir, o.JetStreamMaxStore = t.TempDir(), 1<<20 })
	_, err := store.Open(t.Context(), conn, store.Options{})
	wantError(t, err, store.ErrFull, "make room")
	stop()

	conn, stop = startStoppable(t, func(o *serverOptions) { o.StoreDir = dir })
	table = notes(t, conn)
	wantAll(t, table, map[string]string{"a": "1"})
	js, _ := jetstream.New(conn)
	config := streamOf(t, conn, notesStream).CachedInfo().Config
	config.MaxBytes, config.Discard = 600<<10, jetstream.DiscardNew
	_, err = js.UpdateStream(t.Context(), config)
	check(t, err)
	wantError(t, table.PutAll(t.Context(), map[string]string{"a": "2", "b": strings.Repeat("x", 1<<20)}), store.ErrFull, "make room")
	wantAll(t, table, map[string]string{"a": "1"})
	stop()
}

func TestOpenSaysWhatIsWrongWithTheServer(t *testing.T) {
	plain := startWith(t, func(o *serverOptions) { o.JetStream = false })
	_, err := store.Open(t.Context(), plain, store.Options{})
	wantError(t, err, nil, "enable JetStream")

	// Before 2.11 the account's information had no API level.
	_, err = plain.Subscribe("$JS.API.INFO", func(request *nats.Msg) { _ = request.Respond([]byte(`{"api":{"total":1,"errors":0}}`)) })
	check(t, err)
	_, err = store.Open(t.Context(), plain, store.Options{})
	wantError(t, err, store.ErrTooOld, "upgrade it")

	single := bustest.Start(t).Connect()
	_, err = store.Open(t.Context(), single, store.Options{Replicas: 3})
	wantError(t, err, nil, "single server")
	_, err = store.Open(t.Context(), single, store.Options{Replicas: 2})
	wantError(t, err, nil, "use 1, 3 or 5")
}
