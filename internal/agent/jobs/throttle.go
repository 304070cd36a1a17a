package jobs

import (
	"cmp"
	"context"
	"io"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

// Throttle shares a bandwidth among all of an agent's transfers.
type Throttle struct{ limiter *rate.Limiter }

// NewThrottle returns a throttle for so many bytes a second. Zero is no limit.
func NewThrottle(bandwidth int64) *Throttle {
	if bandwidth == 0 {
		return &Throttle{rate.NewLimiter(rate.Inf, chunkSize)}
	}
	// Small steps keep a slow transfer from looking stalled to the other side.
	return &Throttle{rate.NewLimiter(rate.Limit(bandwidth), int(max(1, min(bandwidth/10, chunkSize))))}
}

// Reader returns source at the permitted pace, and counts its bytes.
func (t *Throttle) Reader(ctx context.Context, source io.Reader, counter prometheus.Counter) io.Reader {
	return readFunc(func(p []byte) (int, error) {
		n, err := source.Read(p[:min(len(p), t.limiter.Burst())])
		counter.Add(float64(n))
		return n, cmp.Or(err, t.limiter.WaitN(ctx, n))
	})
}
