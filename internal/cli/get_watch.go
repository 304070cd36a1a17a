package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

// listWatcher prints each change of the resources of a listing. Status messages can be
// lost, so it also asks now and then.
type listWatcher struct {
	*App
	listing
	shown map[spec.Ref]api.Resource
}

// follow prints the resources that have been listed, and then their changes until ctx ends.
func (a *App) follow(ctx context.Context, l listing, listed []api.Resource, updates <-chan *nats.Msg) error {
	f := listWatcher{a, l, map[spec.Ref]api.Resource{}}
	for _, r := range listed {
		if f.shown[r.Ref] = r; l.output != formatText {
			f.stream(r)
		}
	}
	if l.output == formatText && len(listed) > 0 {
		a.printResources(l.target, listed)
	}
	var trouble error
	for due := time.After(a.refresh); a.Out.Err() == nil; {
		select {
		case <-ctx.Done():
			return nil
		case msg := <-updates:
			f.showUpdate(msg)
		case <-due:
			began := time.Now()
			err := f.relist(ctx, updates)
			switch {
			case err == nil || ctx.Err() != nil:
			case !isTransient(err):
				return err
			case trouble == nil:
				a.notes([]string{err.Error() + "; trying again"})
			}
			trouble, due = err, time.After(a.restAfter(began))
		}
	}
	return a.Out.Err()
}

func (f listWatcher) showUpdate(msg *nats.Msg) {
	var r api.Resource
	if json.Unmarshal(msg.Data, &r) != nil || r.Name == "" {
		return
	}
	if _, known := f.shown[r.Ref]; known || (f.includes(r) && r.Status.Requested == "" && r.Status.Phase != status.Gone) {
		f.show(r) // The last message of a deletion may come after the list that lacked it.
	}
}

func (f listWatcher) relist(ctx context.Context, updates <-chan *nats.Msg) error {
	reply, err := f.getWhole(ctx, f.target)
	if err != nil && !refusedWith(err, api.CodeNotFound) {
		return err
	}
	// A message that has come meanwhile may be older or newer than the list, so the list is ignored for its resource.
	heard := map[string]bool{}
	for range len(updates) {
		msg := <-updates
		f.showUpdate(msg)
		heard[msg.Subject] = true
	}
	present := map[spec.Ref]bool{}
	for _, r := range reply.Resources {
		_, known := f.shown[r.Ref]
		if present[r.Ref] = true; !heard[api.StatusSubject(r.Ref)] && (known || f.includes(r)) {
			f.show(r)
		}
	}
	for ref := range f.shown {
		if !present[ref] && !heard[api.StatusSubject(ref)] {
			f.show(api.Resource{Ref: ref, Status: api.Status{Phase: status.Gone}})
		}
	}
	return nil
}

// show prints a resource if a column of get has changed. One that has left the node is printed a last time.
func (f listWatcher) show(r api.Resource) {
	before, known := f.shown[r.Ref]
	if f.shown[r.Ref] = r; r.Status.Phase == status.Gone || !f.includes(r) {
		delete(f.shown, r.Ref)
	}
	if known && before.Status.Reason == r.Status.Reason && slices.Equal(cellsOf(before), cellsOf(r)) && (r.Status.Phase == status.Working || before.Status.Message == r.Status.Message) {
		return
	}
	f.stream(r)
}

func (f listWatcher) stream(r api.Resource) {
	r.Document = nil
	if f.output == formatJSON {
		line, _ := encodeJSON(r, "") // It came as JSON.
		f.Out.Data(line)
		return
	}
	_ = f.print(f.output, []api.Resource{r}, func() {
		text := prefixed(" [", strings.Join(cellsOf(r), " "))
		if text != "" {
			text += "]"
		}
		if r.Status.Phase != status.Gone {
			text = fmt.Sprint(" ", brief(r.Status), text)
		}
		f.Out.Line(f.timestamp(), display.Bold.In(label(r)), phaseSpan(r.Status.Phase), display.Plain.In(text))
	})
}

// cellsOf returns what a resource's row has between its name and its phase, less what is empty.
func cellsOf(r api.Resource) (cells []string) {
	for _, table := range tables {
		for _, c := range table.columns {
			if cell := c.cell(r.Status); table.kind == r.Kind && cell != "" {
				cells = append(cells, cell)
			}
		}
	}
	return cells
}
