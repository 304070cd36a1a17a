package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Disarm makes a copy of the store safe beside guests that have moved on since it was
// taken. It returns the commands that it dropped before they had begun.
func Disarm(tables store.Tables) (dropped []string, err error) {
	if len(tables[settingsTable]) == 0 {
		return nil, errors.New("it holds no store")
	}
	served := map[string]time.Time{}
	err = store.Rewrite(tables, guestsTable, stateVersion, func(key string, g *stored.GuestState) {
		// The guest is then taken over only if its document agrees: see plan/fence.go.
		served[key], g.Accepted = g.Served, nil
	})
	err = errors.Join(err, store.Rewrite(tables, documentsTable, stateVersion, func(key string, r *record) {
		kind, name, _ := strings.Cut(key, "/")
		ref, request := spec.Ref{Kind: spec.Kind(kind), Name: name}, r.Intent.Request
		if ref.Kind == spec.KindImage && request.Type == stored.Abort {
			return // It only holds a rollout back.
		}
		if request.Leaves() || request.At.After(served[key]) {
			dropped = append(dropped, fmt.Sprintf("%s %s", request.Type, ref))
		}
		r.Intent.Request, r.Intent.Adopt, r.Intent.Restored, r.Again = stored.Request{}, time.Time{}, IsPlanned(ref), false
	}))
	err = errors.Join(err, store.Rewrite(tables, settingsTable, stateVersion, func(_ string, s *settings) {
		// A new id fences the old host off. A leaked volume's id may name other data by now.
		s.ID, s.Paused, s.Leaks, s.Coverage = "", true, nil, observer.Coverage{}
	}))
	err = errors.Join(err, store.Rewrite(tables, imagesTable, stateVersion, func(_ string, i *stored.Image) {
		// An Image then takes what its guests run, and not the file that it had at the time.
		*i = stored.Image{Verdicts: i.Verdicts}
	}))
	slices.Sort(dropped)
	return dropped, err
}

// Restore fills a store from a disarmed copy, unless it has documents. Those go in
// last, so that a restore which is cut short starts over.
func Restore(ctx context.Context, st *store.Store, tables store.Tables) (restored bool, err error) {
	if present, err := store.NewTable[record](st, documentsTable, stateVersion).All(ctx); err != nil || len(present) > 0 {
		return false, err
	}
	for name, records := range tables {
		if name == documentsTable {
			continue
		}
		if err := st.Import(ctx, name, records); err != nil {
			return false, err
		}
	}
	return true, st.Import(ctx, documentsTable, tables[documentsTable])
}
