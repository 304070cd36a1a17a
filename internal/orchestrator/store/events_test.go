package store_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/spec"
)

func lines(t *testing.T, history *store.History, request api.EventsRequest) ([]string, string) {
	t.Helper()
	reply, err := history.Events(t.Context(), request)
	check(t, err)
	var found []string
	for _, event := range reply.Events {
		found = append(found, event.About+": "+event.Message)
	}
	return found, reply.Cursor
}

func announce(t *testing.T, conn *nats.Conn, node, volume string) {
	t.Helper()
	stored := func() uint64 { return streamOf(t, conn, api.EventStream).CachedInfo().State.LastSeq }
	before := stored()
	data, err := json.Marshal(bus.AgentEvent{Kind: bus.ImageAdded, File: &bus.ImageFile{Volume: volume}})
	check(t, err)
	check(t, conn.Publish(bus.InventorySent.Subject(node), []byte("{}")))
	check(t, conn.Publish(bus.ImageAdded.Subject(node), data))
	for stored() == before {
		time.Sleep(time.Millisecond)
	}
}

func TestEventsAreMergedAndFiltered(t *testing.T) {
	conn := bustest.Start(t).Connect()
	history := open(t, conn).History()
	_, start := lines(t, history, api.EventsRequest{})

	history.Record(api.Audit{Type: api.AuditAccepted, Kind: spec.KindVM, Name: "web", Message: "created"})
	check(t, history.Flush(t.Context()))
	announce(t, conn, "pve1", "local:import/a.qcow2")
	history.Record(api.Audit{Type: api.AuditWrite, Kind: spec.KindContainer, Name: "web", Message: "stop", Why: "new image", Error: "locked"})
	history.Record(api.Audit{Type: api.AuditRejected, Kind: spec.KindVM, Name: "a b.>", Message: "bad name"})
	all := []string{"vm web: created", "node pve1: image added: local:import/a.qcow2", "container web: stop (new image): locked", "vm a b.>: bad name"}

	for request, want := range map[api.EventsRequest][]string{
		{}:                           all,
		{Limit: 3}:                   all[1:],
		{After: start, Limit: 3}:     all[:3],
		{Kind: "VM"}:                 all[:1],
		{Name: "web"}:                {all[0], all[2]},
		{Kind: "vm", Name: "db"}:     nil,
		{Kind: "image"}:              all[1:2],
		{Kind: "node", Name: "pve2"}: nil,
	} {
		if got, _ := lines(t, history, request); !slices.Equal(got, want) {
			t.Errorf("%+v gave %q, want %q", request, got, want)
		}
	}

	var followed []string
	for cursor := start; ; {
		var page []string
		if page, cursor = lines(t, history, api.EventsRequest{After: cursor, Limit: 1}); page == nil {
			break
		}
		followed = append(followed, page...)
	}
	if !slices.Equal(followed, all) {
		t.Errorf("following gave %q", followed)
	}
	_, end := lines(t, history, api.EventsRequest{Limit: 1})
	if got, _ := lines(t, history, api.EventsRequest{After: end}); got != nil {
		t.Errorf("after the latest event came %q", got)
	}
}

func TestARareEventIsFoundAmongManyAndOldOnesGo(t *testing.T) {
	conn := bustest.Start(t).Connect()
	s, err := store.Open(t.Context(), conn, store.Options{HistoryBytes: 300 << 10})
	check(t, err)
	for i := range 3000 {
		name := "busy"
		if i%500 == 0 {
			name = "rare"
		}
		s.History().Record(api.Audit{Type: api.AuditWrite, Kind: spec.KindVM, Name: name, Message: fmt.Sprint(i)})
	}
	check(t, s.History().Flush(t.Context()))
	got, _ := lines(t, s.History(), api.EventsRequest{Name: "rare", Limit: 2})
	if want := []string{"vm rare: 2000", "vm rare: 2500"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, _ = lines(t, s.History(), api.EventsRequest{Limit: 3000}); len(got) < 1500 || len(got) == 3000 {
		t.Errorf("%d of 3000 events were kept in 300 KiB", len(got))
	}
}

func TestALongEventIsCutAndKept(t *testing.T) {
	history := open(t, bustest.Start(t).Connect()).History()
	history.Record(api.Audit{Type: api.AuditRejected, Message: strings.Repeat("é", 1<<20)})
	if got, _ := lines(t, history, api.EventsRequest{}); len(got) != 1 || !strings.HasSuffix(got[0], "é…") {
		t.Errorf("got %.100q", got)
	}
}

func TestBadRequestsForEventsAreRefused(t *testing.T) {
	history := open(t, bustest.Start(t).Connect()).History()
	for _, request := range []api.EventsRequest{{Kind: "cat"}, {Name: ">"}, {Limit: -1}, {Limit: 1 << 30}, {After: "x"}, {After: "1.2.3.4"}} {
		_, err := history.Events(t.Context(), request)
		if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != api.CodeInvalid {
			t.Errorf("%+v gave %v", request, err)
		}
	}
}

// One connection serves each term of an orchestrator, so a term must leave nothing on it.
func TestAClosedHistoryKeepsItsLastEventAndNoSubscription(t *testing.T) {
	conn := bustest.Start(t).Connect()
	history := open(t, conn).History()
	before := conn.NumSubscriptions()
	history.Record(api.Audit{Type: api.AuditAccepted, Kind: spec.KindVM, Name: "web", Message: "created"})
	history.Close(t.Context())
	if after := conn.NumSubscriptions(); after != before {
		t.Errorf("%d subscriptions became %d", before, after)
	}
	if got, _ := lines(t, history, api.EventsRequest{}); !slices.Equal(got, []string{"vm web: created"}) {
		t.Errorf("got %q", got)
	}
}
