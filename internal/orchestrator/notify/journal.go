package notify

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/spec"
)

// Table is the name of the store's table of events.
const Table = "notifications"

// row is one record of the table: what was told of a resource, an event that a
// Notifier is yet to send, or with neither that the Notifier has been seen.
type row struct {
	spec.Ref
	Told  *told  `json:"told,omitempty"`
	Event *Event `json:"event,omitempty"`
	// Place orders a Notifier's events.
	Place int `json:"place,omitempty"`
}

func (r row) key() string {
	if r.Event != nil {
		return r.Event.ID
	}
	return r.String()
}

// journal gathers changes to the table, so that an event is stored in the same
// write that notes it as told.
type journal struct {
	table   *store.Table[row]
	told    map[spec.Ref]told
	put     map[string]row
	deleted map[string]bool
}

func newJournal(st *store.Store) *journal {
	return &journal{table: store.NewTable[row](st, Table, eventVersion), told: map[spec.Ref]told{}, put: map[string]row{}, deleted: map[string]bool{}}
}

func (j *journal) set(r row) {
	j.put[r.key()] = r
	delete(j.deleted, r.key())
}

func (j *journal) drop(r row) {
	j.deleted[r.key()] = true
	delete(j.put, r.key())
}

func (j *journal) setTold(ref spec.Ref, t told) {
	switch {
	case reflect.DeepEqual(t, j.told[ref]):
	case reflect.DeepEqual(t, told{}):
		delete(j.told, ref)
		j.drop(row{Ref: ref})
	default:
		j.told[ref] = t
		j.set(row{Ref: ref, Told: &t})
	}
}

// save keeps the changes for the next try if it fails.
func (j *journal) save(ctx context.Context) error {
	if err := j.table.Update(ctx, j.put, slices.Collect(maps.Keys(j.deleted))); err != nil {
		return err
	}
	clear(j.put)
	clear(j.deleted)
	return nil
}
