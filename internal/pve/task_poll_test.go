package pve_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/internal/pvesim"
)

// timedStart starts the VM with a task of some length, and stops it again.
func (w world) timedStart(length time.Duration) (polls int, late time.Duration) {
	w.t.Helper()
	w.SetTaskTime("qmstart", length)
	var count atomic.Int32
	remove := w.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if strings.HasSuffix(request.Path, ":/status") {
			count.Add(1)
		}
		return next()
	})
	began := time.Now()
	get(w.Client.Start(w.t.Context(), vm))(w.t)
	late = time.Since(began) - length
	remove()
	get(w.Client.Stop(w.t.Context(), vm))(w.t)
	return int(count.Load()), late
}

func TestPollsAreSpentWhereATaskIsLikelyToEnd(t *testing.T) {
	const (
		usual, quick  = 2010 * time.Millisecond, 310 * time.Millisecond
		prompt, early = 25 * time.Millisecond, 250 * time.Millisecond
	)
	simulate(t, pvesim.Options{}, func(t *testing.T, w world) {
		w.create(vm, "", nil)
		for _, c := range []struct {
			name      string
			times     int
			length    time.Duration
			mostPolls int
			mostLate  time.Duration
		}{
			{"the first of its type", 1, usual, 82, prompt},
			{"more of the same", 20, usual, 9, prompt},
			{"a slower one", 1, usual + 400*time.Millisecond, 26, prompt},
			{"quicker than all before", 1, quick, 3, early},
			{"another quick one", 1, quick, 5, prompt},
			{"while a quick one is remembered", 8, usual, 82, prompt},
			{"once it is forgotten", 1, usual, 10, prompt},
		} {
			for range c.times {
				if polls, late := w.timedStart(c.length); polls > c.mostPolls || late > c.mostLate {
					t.Errorf("%s: %d polls and %v late, want at most %d and %v", c.name, polls, late, c.mostPolls, c.mostLate)
				}
			}
		}
	})
}
