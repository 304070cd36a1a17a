package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/bus"
	"pve-operator/internal/image/imagetest"
)

// event returns the first event that matches and that was not returned before.
func (n *node) event(what string, match func(bus.AgentEvent) bool) (found bus.AgentEvent) {
	n.Helper()
	n.eventually(what, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		for i, event := range n.events {
			if !n.taken[i] && match(event) {
				n.taken[i], found = true, event
				return true
			}
		}
		return false
	})
	return found
}

func (n *node) file(kind bus.AgentEventKind, volume string) bus.ImageFile {
	n.Helper()
	return *n.event(fmt.Sprintf("%s of %s", kind, volume), func(e bus.AgentEvent) bool { return e.Kind == kind && e.File.Volume == volume }).File
}

func (n *node) storageIn(id string, state bus.StorageState) bus.InventoryPage {
	n.Helper()
	return *n.event(fmt.Sprintf("storage %s to be %s", id, state), func(e bus.AgentEvent) bool {
		return e.Inventory != nil && e.Inventory.Storage.ID == id && e.Inventory.Storage.State == state
	}).Inventory
}

// inventory asks for a storage's files, and returns them once none is pending.
func (n *node) inventory(id string) (files []bus.ImageFile) {
	n.Helper()
	n.mu.Lock()
	from := len(n.events)
	n.mu.Unlock()
	must(n, bus.AgentInventory, struct{}{})
	n.eventually("a settled inventory of "+id, func() bool {
		pending := 1 // until a first page
		for _, event := range n.heard()[from:] {
			page := event.Inventory
			if page == nil || page.Storage.ID != id || page.Storage.State != bus.StorageOnline {
				continue
			}
			if page.Page == 1 {
				files, pending = nil, 0
			}
			files, pending = append(files, page.Files...), pending+len(page.Pending)
			if page.Page == page.Pages && pending == 0 {
				return true
			}
		}
		return false
	})
	return files
}

func (n *node) heard() []bus.AgentEvent {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clip(n.events)
}

// history returns the kinds of all events about a volume so far.
func (n *node) history(volume string) (kinds []bus.AgentEventKind) {
	for _, event := range n.heard() {
		if event.File != nil && event.File.Volume == volume {
			kinds = append(kinds, event.Kind)
		}
	}
	return kinds
}

// outlast returns once a file that is dropped now has been announced. The agent
// has then had its chance to announce whatever came before.
func (n *node) outlast() {
	n.Helper()
	name := fmt.Sprintf("marker-%d.qcow2", time.Now().UnixNano())
	n.drop(name, disk(name))
	n.check(os.Remove(n.path("local/import/" + name)))
	n.file(bus.ImageRemoved, "local:import/"+name)
}

func (n *node) heartbeat(what string, match func(bus.Heartbeat) bool) (beat bus.Heartbeat) {
	n.Helper()
	n.eventually("a heartbeat saying "+what, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		beat = n.beat
		return beat.Run != "" && match(beat)
	})
	return beat
}

// metric sums the series of a counter or gauge that have all the label values.
func (n *node) metric(name string, labels ...string) (sum float64) {
	n.Helper()
	families, err := n.registry.Gather()
	n.check(err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			missing := slices.Clone(labels)
			for _, label := range series.GetLabel() {
				missing = slices.DeleteFunc(missing, func(value string) bool { return value == label.GetValue() })
			}
			if family.GetName() == "pveop_agent_"+name && len(missing) == 0 {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func ask[Request, Result any](n *node, call bus.AgentCall[Request, Result], request Request) (Result, error) {
	ctx, cancel := context.WithTimeout(n.Context(), patience)
	defer cancel()
	return call.Ask(ctx, n.conn, n.name, request)
}

func must[Request, Result any](n *node, call bus.AgentCall[Request, Result], request Request) Result {
	n.Helper()
	result, err := ask(n, call, request)
	n.check(err)
	return result
}

func refused[Request, Result any](n *node, call bus.AgentCall[Request, Result], request Request, code bus.AgentErrorCode, text string) {
	n.Helper()
	_, err := ask(n, call, request)
	wantRefusal(n, err, code, text)
}

func wantRefusal(tb testing.TB, err error, code bus.AgentErrorCode, text string) {
	tb.Helper()
	if refusal, ok := errors.AsType[*bus.AgentError](err); !ok || refusal == nil || refusal.Code != code || !strings.Contains(refusal.Message, text) {
		tb.Errorf("got %v (%#v), want the refusal %s with %q", err, refusal, code, text)
	}
}

func want[T any](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		tb.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func disk(text string) []byte { return imagetest.QCOW2([]byte(text), 1<<30) }

func kinds(list ...bus.AgentEventKind) []bus.AgentEventKind { return list }

func stamped(file bus.ImageFile) bus.StampedVolume {
	return bus.StampedVolume{Volume: file.Volume, Stamp: file.Stamp}
}
