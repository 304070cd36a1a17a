package host

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"pve-operator/api"
	"pve-operator/internal/orchestrator/store"
)

// Secrets are the files in the secrets folders, and behind them the values in the store.
type Secrets struct {
	dirs  []string
	table store.ErasableTable[storedSecret]

	mu     sync.RWMutex
	stored map[string]storedSecret
	// hashes has the latest *slowHash of each secret.
	hashes sync.Map
}

type slowHash struct {
	of  [sha256.Size]byte
	sum func() string
}

type storedSecret struct {
	Value string    `json:"value"`
	Set   time.Time `json:"set"`
}

// LoadSecrets reads the stored secrets.
func LoadSecrets(ctx context.Context, st *store.Store, dirs []string) (s *Secrets, err error) {
	s = &Secrets{dirs: dirs, table: store.NewErasableTable[storedSecret](st, "secrets", 1)}
	s.stored, err = s.table.All(ctx)
	return s, err
}

// Value returns a secret's text. A file that cannot be used is an error, and no stored value stands in for it.
func (s *Secrets) Value(name string) (string, error) {
	text, err := Secret(s.dirs, name)
	if !errors.Is(err, errNoFile) {
		return text, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if secret, found := s.stored[name]; found {
		return secret.Value, nil
	}
	return "", fmt.Errorf("it is not stored, and %w", err)
}

// Hash returns a hash of a secret's text that is as slow to guess at as a password's. Its salt
// is not random, since it must be the same after the store is lost.
func (s *Secrets) Hash(installation, name, text string) string {
	const rounds, size = 600_000, 16
	of := sha256.Sum256([]byte(text))
	if known, ok := s.hashes.Load(name); ok && known.(*slowHash).of == of {
		return known.(*slowHash).sum()
	}
	hash := &slowHash{of, sync.OnceValue(func() string {
		key, _ := pbkdf2.Key(sha256.New, text, []byte("pve-operator/"+installation+"/"+name), rounds, size) // Only a bad size fails.
		return hex.EncodeToString(key)
	})}
	s.hashes.Store(name, hash)
	return hash.sum()
}

// List returns the secrets that exist, by name.
func (s *Secrets) List() map[string]api.Secret {
	all := map[string]api.Secret{}
	for _, dir := range slices.Backward(s.dirs) {
		entries, _ := os.ReadDir(dir) // A file that is named shows why it cannot be read, in its guest's status.
		for _, entry := range entries {
			if name := entry.Name(); !entry.IsDir() && api.CheckSecretName(name) == nil {
				all[name] = api.Secret{Name: name, File: filepath.Join(dir, name)}
			}
		}
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for name, secret := range s.stored {
		all[name] = api.Secret{Name: name, File: all[name].File, Stored: secret.Set}
	}
	return all
}

// StoredNames returns the names of the secrets in the store.
func (s *Secrets) StoredNames() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Keys(s.stored))
}

// Set stores a value. Only one Set or Delete may run at a time.
func (s *Secrets) Set(ctx context.Context, name, value string) error {
	secret := storedSecret{Value: value, Set: time.Now()}
	if err := s.table.Put(ctx, name, secret); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stored[name] = secret
	return nil
}

// Delete takes a value out of the store.
func (s *Secrets) Delete(ctx context.Context, name string) error {
	if err := s.table.Delete(ctx, name); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.stored, name)
	return nil
}

// Erase overwrites on disk the values that were replaced or deleted.
func (s *Secrets) Erase(ctx context.Context) error { return s.table.Erase(ctx) }
