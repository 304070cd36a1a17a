package orchestrator

import (
	"context"

	"pve-operator/internal/orchestrator/notify"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/orchestrator/store"
)

// Export copies the store for a backup.
type Export func(context.Context) (store.Tables, error)

// exportOf takes no document or command while it copies.
func exportOf(st *store.Store, documents *state.State) Export {
	return func(ctx context.Context) (store.Tables, error) {
		documents.Intake.Lock()
		defer documents.Intake.Unlock()
		tables, err := st.Export(ctx)
		delete(tables, notify.Table) // A restore would send its events again.
		return tables, err
	}
}
