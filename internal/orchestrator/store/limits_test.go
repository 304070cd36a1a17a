package store_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"pve-operator/internal/orchestrator/lease"
	"pve-operator/internal/orchestrator/store"
)

func TestAnAccountThatRequiresLimitsWorksAndLosesNoRecord(t *testing.T) {
	conn := startWith(t, func(o *serverOptions) {
		check(t, o.ProcessConfigString(`no_auth_user: u
			accounts: {a: {users: [{user: u}], jetstream: {max_bytes_required: true, max_file: 40MB, disk_max_stream_bytes: 3MB}}}`))
	})
	check(t, lease.Lead(t.Context(), conn, lease.Options{}, func(context.Context) error { return nil }))

	var health store.Health
	s, err := store.Open(t.Context(), conn, store.Options{Health: &health})
	check(t, err)
	for _, name := range []string{"documents", "guests", "settings"} {
		check(t, store.NewTable[string](s, name, 1).Put(t.Context(), "a", "b"))
	}
	table, want := store.NewTable[string](s, "notes", 1), map[string]string{}
	for err == nil && len(want) < 100 {
		key, value := fmt.Sprint(len(want)), strings.Repeat("x", 200<<10)
		if err = table.Put(t.Context(), key, value); err == nil {
			want[key] = value
		}
	}
	if !errors.Is(err, store.ErrFull) || !errors.Is(health.Err(), store.ErrFull) {
		t.Fatalf("after %d records: %v; its health is %v", len(want), err, health.Err())
	}
	s.Probe(t.Context()) // A small write still fits.
	check(t, health.Err())
	wantAll(t, store.NewTable[string](open(t, conn), "notes", 1), want)
}

func TestAnAccountThatRequiresLimitsHasRoomForMoreThanTenStreams(t *testing.T) {
	s := open(t, startWith(t, func(o *serverOptions) {
		check(t, o.ProcessConfigString(`no_auth_user: u
			accounts: {a: {users: [{user: u}], jetstream: {max_bytes_required: true, max_file: 40MB}}}`))
	}))
	for i := range 10 {
		check(t, store.NewTable[string](s, fmt.Sprint("table-", i), 1).Put(t.Context(), "a", "b"))
	}
}
