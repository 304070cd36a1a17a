package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

const (
	// A wait that starts while the orchestrator restarts gives it this many
	// refreshes to appear. Once it has answered, only --timeout ends the wait.
	startupTries = 8
	// A large cluster's list is costly, so the pause after one is at least this
	// many times what it took.
	restFactor    = 10
	longestRest   = 30 * time.Second
	evaluateEvery = 100 * time.Millisecond
	updateBuffer  = 4096
	mostListed    = 20
)

// watcher follows the status of resources until a goal is reached. Status messages show
// progress and trigger a refresh. They can be late or lost, so only a refresh ends the
// wait.
type watcher struct {
	app      *App
	goal     goal
	progress *display.Progress
	updates  chan *nats.Msg

	resources map[spec.Ref]api.Resource
	board     board
	logged    map[spec.Ref]string
	verdict   verdict
	answered  bool
	lastErr   error
	failures  int
}

// await returns once the goal is reached, has failed, or has run out of time.
func (a *App) await(ctx context.Context, g goal, timeout waitTimeout) error {
	bounded := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, time.Duration(timeout))
		defer cancel()
	}
	w := &watcher{app: a, goal: g, progress: a.newProgress(), board: board{}, logged: map[spec.Ref]string{}}
	err := w.run(bounded)
	w.progress.Clear()
	switch {
	case err != nil && ctx.Err() == nil && bounded.Err() != nil:
		a.explain(w.verdict.pending)
		if w.lastErr != nil {
			return fmt.Errorf("timed out after %s: %w", &timeout, w.lastErr)
		}
		return fmt.Errorf("timed out after %s; the orchestrator goes on with the work", &timeout)
	case err != nil:
		return err
	case len(w.verdict.failed) > 0:
		a.explain(w.verdict.failed)
		return exitFailure
	}
	a.Err.Line(display.Green.In(w.verdict.summary))
	return nil
}

func (w *watcher) run(ctx context.Context) error {
	for {
		began := time.Now()
		err := w.refresh(ctx)
		switch {
		case err == nil && w.verdict.final():
			return nil
		case err == nil:
			w.lastErr = nil
		case !isTransient(err) || (!w.answered && w.failures >= startupTries && !strings.Contains(err.Error(), api.Backlog)):
			return err
		default:
			if w.lastErr == nil {
				w.progress.Log(w.app.timestamp(), display.Yellow.In(err.Error()+"; trying again"))
			}
			w.lastErr = err
			w.failures++
		}
		if err := w.listen(ctx, w.app.restAfter(began)); err != nil {
			return err
		}
	}
}

// restAfter returns the pause that follows a refresh which has just ended.
func (a *App) restAfter(began time.Time) time.Duration {
	return max(a.refresh, min(restFactor*time.Since(began), longestRest))
}

func (w *watcher) refresh(ctx context.Context) (err error) {
	if w.updates == nil {
		if w.updates, err = w.app.subscribe(); err != nil {
			return err
		}
	}
	for range len(w.updates) {
		if r, ok := w.decode(<-w.updates); ok {
			w.record(r)
		}
	}
	found, err := w.goal.fetch(ctx, w.app)
	if err != nil {
		return err
	}
	w.resources = map[spec.Ref]api.Resource{}
	for _, r := range found {
		w.resources[r.Ref] = r
	}
	maps.DeleteFunc(w.board, func(ref spec.Ref, r api.Resource) bool {
		_, listed := w.resources[ref]
		return !listed && (r.Name == "" || r.Status.Reason == status.Deleting || r.Status.Reason == status.Releasing)
	})
	w.evaluate()
	for _, r := range found {
		if _, known := w.board[r.Ref]; known && r.Status.Phase == status.Ready && w.verdict.final() {
			w.logStatus(r)
		} else if known {
			w.board[r.Ref] = r
		}
	}
	for _, r := range w.verdict.pending {
		w.logStatus(r)
	}
	w.answered = true
	return nil
}

// listen returns when it is time to refresh.
func (w *watcher) listen(ctx context.Context, rest time.Duration) error {
	due := time.After(rest)
	redraw := time.Tick(time.Second)
	var evaluation <-chan time.Time
	pause := evaluateEvery
	for w.draw(); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-due:
			return nil
		case <-redraw:
			w.draw()
		case msg := <-w.updates:
			if r, ok := w.decode(msg); ok {
				if w.record(r); evaluation == nil {
					evaluation = time.After(pause)
				}
			}
		case <-evaluation:
			began := time.Now()
			if w.evaluate(); w.verdict.final() {
				return nil
			}
			evaluation, pause = nil, max(evaluateEvery, restFactor*time.Since(began))
			w.draw()
		}
	}
}

// decode returns the resource in a status message, and whether it concerns the goal.
func (w *watcher) decode(msg *nats.Msg) (r api.Resource, concerns bool) {
	if !w.answered || json.Unmarshal(msg.Data, &r) != nil || r.Name == "" {
		return r, false
	}
	_, fetched := w.resources[r.Ref]
	return r, fetched || w.goal.shows(r)
}

func (w *watcher) record(r api.Resource) {
	if w.resources[r.Ref] = r; w.goal.shows(r) {
		w.logStatus(r)
	}
}

func (w *watcher) evaluate() {
	resources := slices.SortedFunc(maps.Values(w.resources), compareResources)
	w.verdict = w.goal.evaluate(resources).afterRollbacks(resources, w.goal.shows)
}

// logStatus puts a status on the board, and logs it if it is a milestone. A terminal
// shows the board, so its log has only what went wrong.
func (w *watcher) logStatus(r api.Resource) {
	s := r.Status
	if _, known := w.board[r.Ref]; (!known && s.Phase == status.Ready) || (isFleet(r) && s.Reason != status.GuestGone) {
		return
	}
	w.board[r.Ref] = r
	if reached := milestone(s, w.logged[r.Ref]); reached != w.logged[r.Ref] {
		if w.logged[r.Ref] = reached; !w.progress.Live() || s.Phase == status.Failed {
			w.progress.Log(w.app.timestamp(), display.Bold.In(label(r)), phaseSpan(s.Phase), display.Plain.In(" "+brief(s)))
		}
	}
}

func (w *watcher) draw() {
	if w.progress.Live() {
		w.progress.ShowSpans(w.board.lines(w.progress.Room(), w.app.now())...)
	}
}

// explain says why resources are not Ready, and what to do about it.
func (a *App) explain(resources []api.Resource) {
	for _, r := range resources[:min(len(resources), mostListed)] {
		a.Err.Line(display.Bold.In(label(r)), phaseSpan(r.Status.Phase), display.Plain.In(" "+brief(r.Status)))
		if step := r.Status.Step; step != nil && step.Error != "" && !strings.Contains(r.Status.Message, step.Error) {
			a.Err.Linef("  error: %s", step.Error)
		}
		if r.Status.Next != "" {
			a.Err.Linef("  next: %s", r.Status.Next)
		} else if r.Name != "" {
			a.Err.Linef("  more: pvectl describe %s", r.Ref)
		}
	}
	if rest := len(resources) - mostListed; rest > 0 {
		a.Err.Linef("and %d more; \"pvectl get\" lists them", rest)
	}
}
