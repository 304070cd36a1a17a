package store

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"unicode/utf8"
)

const (
	maxKeyBytes   = 4 << 10
	maxWriteBytes = 256 << 20
)

var tableName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,31}$`)

// Table maps keys, which are any text, to values that are stored as JSON. It is
// safe for concurrent use.
//
// A write that returns nil is stored. One that fails with ErrUnavailable or
// because its context ended is stored whole or not at all, and never after a
// later write.
type Table[T any] struct {
	journal *journal
	version int
}

// NewTable names a table, which is made at its first use. The name is a constant
// of lower-case letters, digits and dashes. Raise version, from 1, when an older
// release would misread the values: it then refuses them with ErrNewer. Values
// of earlier versions must still decode into T.
func NewTable[T any](s *Store, name string, version int) *Table[T] {
	if !tableName.MatchString(name) || version < 1 {
		panic(fmt.Sprintf("store: bad table name %q or version %d", name, version))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.journals[name] == nil {
		s.journals[name] = newJournal(s, name)
	}
	return &Table[T]{journal: s.journals[name], version: version}
}

// All reads every record from NATS. If one cannot be read, it returns none.
func (t *Table[T]) All(ctx context.Context) (map[string]T, error) {
	records, err := t.journal.read(ctx)
	if err != nil {
		return nil, t.failed("read", err)
	}
	values := make(map[string]T, len(records))
	for key, stored := range records {
		if stored.Version > t.version {
			return nil, t.failed("read", newer(fmt.Sprintf("record %q", key), stored.Version, t.version))
		}
		var value T
		if err := json.Unmarshal(stored.Value, &value); err != nil {
			return nil, t.failed("read", damaged(t.journal.name, "record %q: %v", key, err))
		}
		values[key] = value
		delete(records, key) // so that the table is not in memory twice
	}
	return values, nil
}

// Put stores one value.
func (t *Table[T]) Put(ctx context.Context, key string, value T) error {
	return t.Update(ctx, map[string]T{key: value}, nil)
}

// PutAll stores all of the values or none, even across a crash. Other keys stay.
func (t *Table[T]) PutAll(ctx context.Context, values map[string]T) error {
	return t.Update(ctx, values, nil)
}

// Delete removes all of the keys or none. A key that is absent is no error.
func (t *Table[T]) Delete(ctx context.Context, keys ...string) error {
	return t.Update(ctx, nil, keys)
}

// Update is Delete and then PutAll, as one write.
func (t *Table[T]) Update(ctx context.Context, put map[string]T, remove []string) error {
	records, err := t.encode(put, remove)
	if err == nil && len(records) > 0 {
		err = t.journal.write(ctx, records)
	}
	if err != nil {
		return t.failed("write", err)
	}
	return nil
}

func (t *Table[T]) encode(put map[string]T, remove []string) ([]record, error) {
	records := make([]record, 0, len(put)+len(remove))
	for _, key := range remove {
		records = append(records, record{Key: key, Deleted: true})
	}
	size := 0
	for _, key := range slices.Sorted(maps.Keys(put)) {
		value, err := json.Marshal(put[key])
		if err != nil {
			return nil, fmt.Errorf("record %q: %w", key, err)
		}
		if size += len(value); size > maxWriteBytes {
			return nil, fmt.Errorf("more than %d MiB at once; send it in parts", maxWriteBytes>>20)
		}
		records = append(records, record{Key: key, Version: t.version, Value: value})
	}
	for _, r := range records {
		if len(r.Key) > maxKeyBytes || !utf8.ValidString(r.Key) {
			return nil, fmt.Errorf("key %.80q is not UTF-8 text of at most %d bytes", r.Key, maxKeyBytes)
		}
	}
	return records, nil
}

func (t *Table[T]) failed(verb string, err error) error {
	return fmt.Errorf("%s table %s: %w", verb, t.journal.table, explain(err))
}

// ByteTable is a table of plain bytes. It implements catalog.Store.
type ByteTable struct{ table *Table[[]byte] }

// NewByteTable names a table of bytes. See NewTable.
func NewByteTable(s *Store, name string) ByteTable { return ByteTable{NewTable[[]byte](s, name, 1)} }

// Load returns all that was saved.
func (m ByteTable) Load(ctx context.Context) (map[string][]byte, error) { return m.table.All(ctx) }

// Save stores one value.
func (m ByteTable) Save(ctx context.Context, key string, value []byte) error {
	return m.table.Put(ctx, key, value)
}

// Delete removes one value.
func (m ByteTable) Delete(ctx context.Context, key string) error { return m.table.Delete(ctx, key) }
