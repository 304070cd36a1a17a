// Package plantest holds the planner's input as plain data, which a test can write
// by hand, record from a running orchestrator, save as JSON and replay.
package plantest

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Input is an input.Input with values in place of its views and functions.
type Input struct {
	Now  time.Time
	Site input.Site
	Ref  spec.Ref
	// Documents are as the store has them.
	Documents []json.RawMessage
	Paused    bool              `json:",omitzero"`
	Intent    stored.Intent     `json:",omitzero"`
	Stored    stored.GuestState `json:",omitzero"`

	Cluster Cluster
	Images  Images
	// Secrets, Leaving and Others go by name. A secret that cannot be read is in SecretErrors.
	Secrets      map[string]string            `json:",omitempty"`
	SecretHashes map[string]string            `json:",omitempty"`
	SecretErrors map[string]string            `json:",omitempty"`
	Leaving      map[string]bool              `json:",omitempty"`
	Others       map[string]stored.GuestState `json:",omitempty"`
	Peers        map[string]input.Peer        `json:",omitempty"`
	Drained      []string                     `json:",omitempty"`

	Answers  input.Answers             `json:",omitzero"`
	Attempts map[step.ID]input.Attempt `json:",omitempty"`
	Held     step.Level                `json:",omitzero"`
}

// Live returns the input as the planner takes it.
func (in *Input) Live(t testing.TB) input.Input {
	t.Helper()
	var documents []*spec.Document
	for _, text := range in.Documents {
		document, err := spec.ParseStored(text)
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, document)
	}
	set, problems := spec.NewSet(documents)
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	return input.Input{
		Now: in.Now, Site: in.Site, Ref: in.Ref, Set: set, Paused: in.Paused, Intent: in.Intent, Stored: in.Stored,
		Cluster: &in.Cluster, Images: &in.Images, Answers: in.Answers, Attempts: in.Attempts, Held: in.Held,
		Leaving: func(ref spec.Ref) bool { return in.Leaving[ref.String()] },
		Recall:  func(ref spec.Ref) stored.GuestState { return in.Others[ref.String()] },
		Peer:    func(ref spec.Ref) input.Peer { return in.Peers[ref.String()] }, Drained: in.Drained,
		Secret: func(name string) (string, error) {
			return in.Secrets[name], errorOf(in.SecretErrors[name])
		},
		SecretHash: func(name string) (string, error) {
			return in.SecretHashes[name], errorOf(in.SecretErrors[name])
		},
	}
}

// savedError is an error of which only the text is left.
type savedError string

func (e savedError) Error() string        { return string(e) }
func (e savedError) Is(target error) bool { return strings.Contains(string(e), target.Error()) }

func errorOf(text string) error {
	if text == "" {
		return nil
	}
	return savedError(text)
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Says words an outcome in one line, for a test to compare.
func Says(o *step.Outcome) string {
	switch {
	case o.Runs():
		return o.Step.Summary
	case o.Decides():
		return string(o.Reason) + ": " + o.Message
	}
	return "nothing"
}

// Want fails the test unless Says has some words.
func Want(t testing.TB, o *step.Outcome, words string) {
	t.Helper()
	if got := Says(o); !strings.Contains(got, words) {
		t.Errorf("got %q, want %q", got, words)
	}
}
