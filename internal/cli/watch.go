package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

const (
	// A wait that starts while the orchestrator restarts gives it this many
	// refreshes to appear. Once it has answered, only --timeout ends the wait.
	startupTries = 8
	// A large cluster's list is costly, so the pause after one is at least this
	// many times what it took.
	restFactor  = 10
	longestRest = 30 * time.Second
	judgeEvery  = 100 * time.Millisecond
	newsBuffer  = 4096
	mostListed  = 20
)

// watcher follows the status of resources until a goal is reached. Status
// messages give it progress and tell it when to look; since they can be late
// or lost, the verdict always comes from a look.
type watcher struct {
	app      *App
	goal     goal
	progress *display.Progress
	news     chan *nats.Msg

	resources map[spec.Ref]bus.Resource
	said      map[spec.Ref]string
	verdict   verdict
	answered  bool
	trouble   error
	troubles  int
}

// await returns once the goal is reached, has failed, or has run out of time.
func (a *App) await(ctx context.Context, g goal, timeout patience) error {
	bounded := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, time.Duration(timeout))
		defer cancel()
	}
	w := &watcher{app: a, goal: g, progress: a.newProgress(), said: map[spec.Ref]string{}}
	err := w.run(bounded)
	w.progress.Clear()
	switch {
	case err != nil && ctx.Err() == nil && bounded.Err() != nil:
		a.explain(w.verdict.pending)
		if w.trouble != nil {
			return fmt.Errorf("timed out after %s: %w", &timeout, w.trouble)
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
		err := w.look(ctx)
		switch {
		case err == nil && w.verdict.final():
			return nil
		case err == nil:
			w.trouble = nil
		case !passing(err) || (!w.answered && w.troubles >= startupTries):
			return err
		default:
			if w.trouble == nil {
				w.progress.Log(w.clock(), display.Yellow.In(err.Error()+"; trying again"))
			}
			w.trouble = err
			w.troubles++
		}
		if err := w.listen(ctx, max(w.app.refresh, min(restFactor*time.Since(began), longestRest))); err != nil {
			return err
		}
	}
}

func (w *watcher) look(ctx context.Context) error {
	if err := w.subscribe(); err != nil {
		return err
	}
	for range len(w.news) {
		w.hear(<-w.news)
	}
	found, err := w.goal.look(ctx, w.app)
	if err != nil {
		return err
	}
	w.resources = map[spec.Ref]bus.Resource{}
	for _, r := range found {
		w.resources[r.Ref] = r
	}
	w.judge()
	for _, r := range found {
		if _, known := w.said[r.Ref]; known && r.Status.Phase == status.Ready && w.verdict.final() {
			w.say(r)
		}
	}
	for _, r := range w.verdict.pending {
		w.say(r)
	}
	w.answered = true
	return nil
}

func (w *watcher) subscribe() error {
	if w.news != nil {
		return nil
	}
	conn, err := w.app.Conn()
	if err != nil {
		return err
	}
	news := make(chan *nats.Msg, newsBuffer)
	if _, err := conn.ChanSubscribe(bus.StatusSubjects, news); err != nil {
		return fmt.Errorf("follow %s: %w", bus.StatusSubjects, err)
	}
	w.news = news
	return nil
}

// listen returns when it is time to look again.
func (w *watcher) listen(ctx context.Context, rest time.Duration) error {
	due := time.After(rest)
	redraw := time.Tick(time.Second)
	var judgement <-chan time.Time
	pause := judgeEvery
	for w.draw(); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-due:
			return nil
		case <-redraw:
			w.draw()
		case msg := <-w.news:
			if w.hear(msg) && judgement == nil {
				judgement = time.After(pause)
			}
		case <-judgement:
			began := time.Now()
			if w.judge(); w.verdict.final() {
				return nil
			}
			judgement, pause = nil, max(judgeEvery, restFactor*time.Since(began))
			w.draw()
		}
	}
}

// hear takes in a status message, and reports whether it matters.
func (w *watcher) hear(msg *nats.Msg) bool {
	var r bus.Resource
	if !w.answered || json.Unmarshal(msg.Data, &r) != nil || r.Name == "" {
		return false
	}
	_, looked := w.resources[r.Ref]
	shown := w.goal.shows(r)
	if shown {
		w.say(r)
	}
	if shown || looked {
		w.resources[r.Ref] = r
	}
	return shown || looked
}

func (w *watcher) judge() {
	resources := make([]bus.Resource, 0, len(w.resources))
	for _, ref := range slices.SortedFunc(maps.Keys(w.resources), func(a, b spec.Ref) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	}) {
		resources = append(resources, w.resources[ref])
	}
	w.verdict = w.goal.judge(resources).onceBack(resources, w.goal.shows)
}

// say logs a status, if it is news. A terminal shows the steps below its log.
func (w *watcher) say(r bus.Resource) {
	text := brief(r.Status)
	gist := text
	if w.progress.Live() && r.Status.Phase == status.Working {
		gist = string(r.Status.Reason)
	}
	if w.said[r.Ref] != gist {
		w.said[r.Ref] = gist
		w.progress.Log(w.clock(), display.Bold.In(label(r)), phaseSpan(r.Status.Phase), display.Plain.In(" "+text))
	}
}

func (w *watcher) clock() display.Span { return display.Faint.In(w.app.now().Format("15:04:05 ")) }

func (w *watcher) draw() {
	if !w.progress.Live() {
		return
	}
	var working, others []string
	for _, r := range w.verdict.pending {
		since := r.Status.Since
		if r.Status.Step != nil {
			since = r.Status.Step.Since
		}
		line := "  " + label(r)
		if !since.IsZero() {
			line += "[" + display.Duration(w.app.now().Sub(since)) + "] "
		}
		if line += brief(r.Status); r.Status.Phase == status.Working {
			working = append(working, line)
		} else {
			others = append(others, line)
		}
	}
	w.progress.Show(append(working, others...)...)
}

func label(r bus.Resource) string {
	if r.Name == "" {
		return ""
	}
	return r.String() + ": "
}

// brief is a status in one line.
func brief(s bus.Status) string {
	text := "(" + string(s.Reason) + ") " + s.Message
	if s.Phase == status.Working && s.Step != nil && !strings.Contains(text, s.Step.Summary) {
		text += ": " + s.Step.Summary
	}
	return strings.TrimSpace(text)
}

// explain says why resources are not Ready, and what to do about it.
func (a *App) explain(resources []bus.Resource) {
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

// passing reports whether an error is of the kind that a restart of the
// orchestrator or of NATS causes.
func passing(err error) bool {
	return errors.Is(err, bus.ErrNoOrchestrator) || errors.Is(err, errNoAnswer) || errors.Is(err, nats.ErrNoServers) ||
		refusedWith(err, bus.CodeUnavailable)
}
