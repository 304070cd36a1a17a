package store_test

import (
	"testing"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus/bustest"
)

// The messages are what version 1 writes. Every later release must read them.
func TestAJournalOfVersion1Opens(t *testing.T) {
	conn := bustest.Start(t).Connect()
	check(t, notes(t, conn).Put(t.Context(), "replaced", "0"))
	for _, m := range []struct{ id, commit, part, final, body string }{
		{"W-1", "snapshot", "1", "false", `{"key":"a","version":1,"value":"1"}` + "\n" + `{"key":"b","ver`},
		{"W-2", "snapshot", "2", "true", `sion":1,"value":"2"}` + "\n"},
		{"W-3", "change", "1", "true", `{"key":"a","deleted":true}` + "\n" + `{"key":"c","version":1,"value":"3"}` + "\n"},
	} {
		_, err := conn.RequestMsgWithContext(t.Context(), &nats.Msg{Subject: "pve.store.table.notes", Data: []byte(m.body), Header: nats.Header{
			"Pve-Format": {"1"}, "Pve-Append": {m.id}, "Pve-Commit": {m.commit}, "Pve-Part": {m.part}, "Pve-Final": {m.final},
		}})
		check(t, err)
	}
	wantAll(t, notes(t, conn), map[string]string{"b": "2", "c": "3"})
}
