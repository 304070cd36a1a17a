package notify

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

const (
	eventVersion = 1
	// maxListed is how many resources one event names. It counts all.
	maxListed = 20
)

// Type says what has happened.
type Type string

// The types of Event.
const (
	Failed    Type = "failed"    // a guest or Disk has failed, or an Image's file has failed its test
	Waiting   Type = "waiting"   // a resource has long waited for a person
	Halted    Type = "halted"    // an Image's newest file is blocked
	RolledOut Type = "rolledOut" // an Image's guests run its newest file
)

// Event is the body of a request in the format json.
type Event struct {
	Version int `json:"version"`
	// ID is the same at each try.
	ID           string        `json:"id"`
	Time         time.Time     `json:"time"`
	Installation string        `json:"installation"`
	Type         Type          `json:"type"`
	Reason       status.Reason `json:"reason"`
	// Resources are the first of Count that share Type and Reason. The rest is about the first.
	Resources []spec.Ref   `json:"resources"`
	Count     int          `json:"count"`
	Digest    image.Digest `json:"digest,omitempty"`
	Message   string       `json:"message"`
	Next      string       `json:"next"`
}

// cause is what the events that may share a message have in common.
type cause struct {
	Type   Type
	Reason status.Reason
}

func (e *Event) cause() cause { return cause{e.Type, e.Reason} }

// canMerge reports whether another event has the same cause, and is about another resource.
func (e *Event) canMerge(other Event) bool {
	return e.cause() == other.cause() && !e.isRollout() && !slices.Contains(e.Resources, other.Resources[0])
}

func (e *Event) merge(other Event) {
	if e.Count++; len(e.Resources) < maxListed {
		e.Resources = append(slices.Clip(e.Resources), other.Resources[0])
	}
}

func (e *Event) isRollout() bool { return e.Type == Halted || e.Type == RolledOut }

func (e *Event) title() string {
	subject, has, waits := e.Resources[0].String(), "has", "waits"
	if e.Count > 1 {
		subject, has, waits = fmt.Sprintf("%s and %d more", subject, e.Count-1), "have", "wait"
	}
	switch e.Type {
	case Failed:
		return fmt.Sprintf("%s %s failed (%s)", subject, has, e.Reason)
	case Waiting:
		return fmt.Sprintf("%s %s for a person (%s)", subject, waits, e.Reason)
	case Halted:
		return "the rollout of " + subject + " has halted"
	default:
		return subject + " is rolled out"
	}
}

// text is the event for people, without its title: at most 1,700 bytes.
func (e *Event) text() string {
	lines := []string{oneLine(e.Message, 700), "Next: " + oneLine(e.Next, 500)}
	if e.Count > 1 {
		var others []string
		for _, ref := range e.Resources[1:] {
			others = append(others, ref.String())
		}
		if e.Count > len(e.Resources) {
			others = append(others, "…")
		}
		lines = append(lines, "Also: "+oneLine(strings.Join(others, ", "), 350))
	}
	return strings.Join(append(lines, fmt.Sprintf("Installation %s, event %s", e.Installation, e.ID)), "\n")
}
