package observer

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func TestAKeyIsGrantedInOrderAndNotAgainToItsLastHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var k keyedMutex
		var wg sync.WaitGroup
		var order []int
		unlock := k.lock(1)
		for i := range 20 {
			wg.Go(func() {
				defer k.lock(1)()
				order = append(order, i)
			})
			synctest.Wait()
		}
		unlock()
		k.lock(1)()
		if len(order) != 20 || !slices.IsSorted(order) || len(k.last) > 0 {
			t.Errorf("the order is %v, and %d keys are left", order, len(k.last))
		}
		wg.Wait()
	})
}
