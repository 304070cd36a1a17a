package jobs

import (
	"bytes"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

func TestTransfersShareOneBandwidth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bandwidth = 100 << 10
		throttle, start := NewThrottle(bandwidth), time.Now()
		var transfers sync.WaitGroup
		for range 2 {
			transfers.Go(func() {
				source := throttle.Reader(t.Context(), bytes.NewReader(make([]byte, 5*bandwidth)), prometheus.NewCounter(prometheus.CounterOpts{}))
				if n, err := io.Copy(io.Discard, source); n != 5*bandwidth || err != nil {
					t.Errorf("read %d bytes: %v", n, err)
				}
			})
		}
		transfers.Wait()
		if took := time.Since(start).Round(time.Second); took != 10*time.Second {
			t.Errorf("ten seconds' worth took %s on the fake clock", took)
		}
	})
}
