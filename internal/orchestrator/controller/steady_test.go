package controller

import (
	"errors"
	"fmt"
	"reflect"
	"testing"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// restless gives another answer each time it is asked.
type restless struct{ asked int }

func (r *restless) count() int   { r.asked++; return r.asked }
func (r *restless) text() string { return fmt.Sprint(r.count()) }

func (r *restless) Choose(string) supply.Choice { return supply.Choice{Why: r.text()} }
func (r *restless) Locate(supply.Need) supply.Delivery {
	return supply.Delivery{Location: supply.Location{Volume: r.text()}}
}
func (r *restless) Identify(_, _ string) (image.Digest, bool) { return image.Digest(r.text()), true }
func (r *restless) OCI(image.Digest) *image.OCI               { return new(image.OCI) }
func (r *restless) Intent(string) stored.Intent               { return stored.Intent{Paused: r.count()%2 == 0} }
func (r *restless) HaltedBy(string, image.Digest) string      { return r.text() }
func (r *restless) SnippetPlace(string) (string, []string, error) {
	return r.text(), []string{r.text()}, errors.New(r.text())
}

func TestAPlanGetsOneAnswerToEachQuestion(t *testing.T) {
	for name, ask := range map[string]func(in input.Input, about string) string{
		"Leaving":  func(in input.Input, about string) string { return fmt.Sprint(in.Leaving(spec.Ref{Name: about})) },
		"Recall":   func(in input.Input, about string) string { return fmt.Sprint(in.Recall(spec.Ref{Name: about}).VMID) },
		"Peer":     func(in input.Input, about string) string { return string(in.Peer(spec.Ref{Name: about}).Digest) },
		"Choose":   func(in input.Input, about string) string { return in.Images.Choose(about).Why },
		"Locate":   func(in input.Input, about string) string { return in.Images.Locate(supply.Need{Node: about}).Volume },
		"Identify": func(in input.Input, about string) string { return fmt.Sprint(in.Images.Identify("pve1", about)) },
		"OCI": func(in input.Input, about string) string {
			return fmt.Sprintf("%p", in.Images.OCI(image.Digest(about)))
		},
		"Intent":   func(in input.Input, about string) string { return fmt.Sprint(in.Images.Intent(about).Paused) },
		"HaltedBy": func(in input.Input, about string) string { return in.Images.HaltedBy("os", image.Digest(about)) },
		"SnippetPlace": func(in input.Input, about string) string {
			return fmt.Sprint(in.Images.SnippetPlace(about))
		},
	} {
		t.Run(name, func(t *testing.T) {
			world := &restless{}
			live := input.Input{
				Images:  world,
				Leaving: func(spec.Ref) bool { return world.count()%2 == 0 },
				Recall:  func(spec.Ref) stored.GuestState { return stored.GuestState{VMID: world.count()} },
				Peer:    func(spec.Ref) input.Peer { return input.Peer{Digest: image.Digest(world.text())} },
			}
			in := steady(live)
			first := ask(in, "a")
			if again := ask(in, "a"); again != first {
				t.Errorf("the answer was %s, and then %s", first, again)
			}
			if next := ask(steady(live), "a"); next == first {
				t.Errorf("the next plan got the old answer, %s", next)
			}
			if in = steady(live); ask(in, "a") == ask(in, "b") {
				t.Error("two questions got one answer")
			}
		})
	}
}

func TestEachViewOfTheInputIsHeldStill(t *testing.T) {
	heldBy := map[string]string{
		"Cluster": "the observer's lock", "Secret": "readSecrets", "SecretHash": "readSecrets",
		"Images": "steady", "Leaving": "steady", "Recall": "steady", "Peer": "steady",
	}
	for field := range reflect.TypeFor[input.Input]().Fields() {
		if kind := field.Type.Kind(); (kind == reflect.Func || kind == reflect.Interface) && heldBy[field.Name] == "" {
			t.Errorf("Input.%s could change within a plan; add it to steady", field.Name)
		}
	}
}
