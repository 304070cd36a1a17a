package store

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// Tables is a copy of a store's records, by table and key.
type Tables map[string]map[string]Copied

// Copied is one record of a copy.
type Copied struct {
	Version int             `json:"version"`
	Value   json.RawMessage `json:"value"`
}

// Export copies each table that this Store has named, one after another, but for some.
func (s *Store) Export(ctx context.Context, except ...string) (Tables, error) {
	s.mu.Lock()
	journals := maps.Clone(s.journals)
	s.mu.Unlock()
	maps.DeleteFunc(journals, func(name string, _ *journal) bool { return slices.Contains(except, name) })
	tables := Tables{}
	for name, j := range journals {
		records, err := j.read(ctx)
		if err != nil {
			return nil, fmt.Errorf("read table %s: %w", name, explain(err))
		}
		tables[name] = make(map[string]Copied, len(records))
		for key, r := range records {
			tables[name][key] = Copied{r.Version, r.Value}
		}
	}
	return tables, nil
}

// Import replaces all records of one table, as one write.
func (s *Store) Import(ctx context.Context, name string, copied map[string]Copied) error {
	if !tableName.MatchString(name) {
		return fmt.Errorf("%.80q is no name of a table", name)
	}
	t := NewTable[json.RawMessage](s, name, 1)
	earlier, err := t.journal.read(ctx)
	if err != nil {
		return t.failed("read", err)
	}
	var records []record
	for key := range earlier {
		records = append(records, record{Key: key, Deleted: true})
	}
	for _, key := range slices.Sorted(maps.Keys(copied)) {
		records = append(records, record{Key: key, Version: copied[key].Version, Value: copied[key].Value})
	}
	if err := t.journal.write(ctx, records); err != nil {
		return t.failed("write", err)
	}
	return nil
}

// Rewrite changes each record of a copied table, whose values are T up to that version.
func Rewrite[T any](tables Tables, name string, version int, change func(key string, value *T)) (err error) {
	for key, copied := range tables[name] {
		if copied.Version > version {
			return newer(fmt.Sprintf("record %q", key), copied.Version, version)
		}
		var value T
		if err := json.Unmarshal(copied.Value, &value); err != nil {
			return fmt.Errorf("record %q of table %s: %w", key, name, err)
		}
		change(key, &value)
		if copied.Value, err = json.Marshal(value); err != nil {
			return err
		}
		tables[name][key] = Copied{version, copied.Value}
	}
	return nil
}
