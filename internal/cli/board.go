package cli

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

// board holds each resource that a wait has seen at work, as it last stood.
type board map[spec.Ref]api.Resource

// phasesByNews are in the order in which a person wants to hear of them.
var phasesByNews = []status.Phase{status.Failed, status.Working, status.Waiting, status.Ready}

// lines returns one for each resource, always in the same order. If that takes more
// than room, a count comes first, and then those that tell most.
func (b board) lines(room int, now time.Time) (lines []display.Span) {
	resources := slices.SortedFunc(maps.Values(b), compareResources)
	if len(resources) > room {
		lines = append(lines, display.Bold.In(b.summary()))
		resources = slices.DeleteFunc(resources, func(r api.Resource) bool { return r.Status.Phase == status.Ready || isInLine(r.Status) })
		slices.SortStableFunc(resources, func(a, b api.Resource) int {
			return slices.Index(phasesByNews, a.Status.Phase) - slices.Index(phasesByNews, b.Status.Phase)
		})
		resources = resources[:min(len(resources), room-1)]
	}
	width := 0
	for _, r := range resources {
		width = max(width, len(label(r)))
	}
	for _, r := range resources {
		s, age := r.Status, ""
		if !s.Since.IsZero() && s.Phase != status.Ready {
			age = display.Duration(now.Sub(s.Since))
		}
		lines = append(lines, phaseColors[s.Phase].In(fmt.Sprintf("%-*s%-7s %6s  %s", width, label(r), s.Phase, age, brief(s))))
	}
	return lines
}

func isInLine(s api.Status) bool { return s.Reason == status.Queued || s.Reason == status.AwaitingTurn }

func (b board) summary() string {
	byPhase, inLine := map[status.Phase]int{}, 0
	for _, r := range b {
		if isInLine(r.Status) {
			inLine++
		} else {
			byPhase[r.Status.Phase]++
		}
	}
	return fmt.Sprintf("%d of %d ready", byPhase[status.Ready], len(b)) + prefixed("; ", tally(
		count{byPhase[status.Failed], "failed"}, count{byPhase[status.Working], "working"},
		count{byPhase[status.Waiting], "waiting"}, count{inLine, "in line"}))
}

// milestone changes when a resource's phase does, or its reason to wait or fail. It is the
// one before for a status that is no news, as when a guest at work lets another go first.
func milestone(s api.Status, before string) string {
	switch {
	case s.Reason == status.Queued, s.Reason == status.AwaitingTurn && (before == string(status.Working) || before == string(status.ImagePreparing)):
		return before
	case s.Phase == status.Working && !slices.Contains(tellingWork, s.Reason):
		return string(s.Phase)
	}
	return string(s.Reason)
}

// tellingWork are the reasons for Working that are news of their own.
var tellingWork = []status.Reason{status.Retrying, status.RollingBack, status.ImagePreparing}
