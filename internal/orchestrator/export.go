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
		return st.Export(ctx, notify.Table) // A restore would send those events again.
	}
}
