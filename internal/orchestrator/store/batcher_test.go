package store_test

import (
	"sync"
	"testing"

	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/orchestrator/store"
)

func TestEachWriterOfABatchIsStoredOrHearsWhyNot(t *testing.T) {
	conn := bustest.Start(t).Connect()
	batcher, values := &store.Batcher[string]{Table: notes(t, conn)}, documents(200, 10, "a")
	putAll := func(wantFailure bool) {
		var wg sync.WaitGroup
		for key, value := range values {
			wg.Go(func() {
				if err := batcher.Put(t.Context(), key, value); (err != nil) != wantFailure {
					t.Errorf("put %s: %v", key, err)
				}
			})
		}
		wg.Wait()
	}
	putAll(false)
	wantAll(t, notes(t, conn), values)
	// That reader has taken the table over.
	putAll(true)
}
