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

// phasesByUrgency orders the lines of a board that has no room for all.
var phasesByUrgency = []status.Phase{status.Failed, status.Working, status.Waiting, status.Ready}

// lines returns one for each resource, always in the same order. If that takes more
// than room, a count comes first, and then the most urgent.
func (b board) lines(room int, now time.Time) (lines []display.Span) {
	resources := slices.SortedFunc(maps.Values(b), compareResources)
	if len(resources) > room {
		lines = append(lines, display.Bold.In(b.summary()))
		resources = slices.DeleteFunc(resources, func(r api.Resource) bool { return r.Status.Phase == status.Ready || isInLine(r.Status) })
		slices.SortStableFunc(resources, func(a, b api.Resource) int {
			return slices.Index(phasesByUrgency, a.Status.Phase) - slices.Index(phasesByUrgency, b.Status.Phase)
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

// milestone returns a key that changes when a status is worth a line of the log: with its phase, or its
// reason to wait or fail. It stays at before when a guest is queued, or at work and lets another go first.
func milestone(s api.Status, before string) string {
	switch {
	case s.Reason == status.Queued, s.Reason == status.AwaitingTurn && (before == string(status.Working) || before == string(status.ImagePreparing)):
		return before
	case s.Phase == status.Working && !slices.Contains(milestoneReasons, s.Reason):
		return string(s.Phase)
	}
	return string(s.Reason)
}

// milestoneReasons are the reasons for Working that get a line of their own in the log.
var milestoneReasons = []status.Reason{status.Retrying, status.RollingBack, status.ImagePreparing}
