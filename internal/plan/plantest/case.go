package plantest

import (
	"encoding/json"
	"reflect"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/spec"
)

// Case is an input with what the planner made of it.
type Case struct {
	Plan  Decision
	Input *Input
}

// Decision is the part of a plan that a Case holds it to.
type Decision struct {
	status.Condition
	Stage    string          `json:",omitempty"`
	Step     step.ID         `json:",omitzero"`
	Changes  []status.Change `json:",omitempty"`
	Notes    []string        `json:",omitempty"`
	Refusals []step.Refusal  `json:",omitempty"`
}

// Decided returns what a Case keeps of a plan.
func Decided(p plan.Plan) Decision {
	d := Decision{Condition: p.Condition, Stage: p.Stage, Changes: p.Changes, Notes: p.Notes, Refusals: p.Refusals}
	if p.Step != nil {
		d.Step = p.Step.ID
	}
	return d
}

// Recording returns a planner that passes each of its cases on, as JSON.
func Recording(save func(ref spec.Ref, text []byte)) func(input.Input) plan.Plan {
	return func(live input.Input) plan.Plan {
		in, saved := Record(live)
		p := plan.Compute(in)
		text, _ := json.MarshalIndent(Case{Decided(p), saved}, "", "\t") // It is plain data.
		save(live.Ref, append(text, '\n'))
		return p
	}
}

// Replay fails the test unless a saved Case's input still gives its plan.
func Replay(t testing.TB, text []byte) {
	t.Helper()
	var saved Case
	if err := json.Unmarshal(text, &saved); err != nil {
		t.Fatal(err)
	}
	if got := Decided(plan.Compute(saved.Input.Live(t))); !reflect.DeepEqual(got, saved.Plan) {
		t.Errorf("%s:\n got %+v\nwant %+v", saved.Input.Ref, got, saved.Plan)
	}
}
