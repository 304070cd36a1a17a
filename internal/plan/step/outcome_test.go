package step_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
)

func TestAStepKeepsItsIDWhateverItsWords(t *testing.T) {
	_, g := plantest.Example(t)
	id := func(key, value, words string) step.ID { return step.Set(g, key, value, "%s", words).Step.ID }
	if id("cores", "2", "one") != id("cores", "2", "other") || id("cores", "2", "one") == id("cores", "4", "one") {
		t.Error("an ID does not go by the action alone")
	}
	if text, _ := id(cluster.PasswordKey, "hunter2", "").MarshalText(); bytes.Contains(text, []byte("hunter2")) {
		t.Errorf("%s has the password", text)
	}
}

func TestAnIDSurvivesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := map[step.ID]bool{{Action: "update", Round: "undo", Subject: "a|b" + rapid.String().Draw(t, "subject")}: true}
		text, _ := json.Marshal(want)
		var got map[step.ID]bool
		if err := json.Unmarshal(text, &got); err != nil || !maps.Equal(got, want) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func TestNoMethodChangesTheOutcomeThatItIsCalledOn(t *testing.T) {
	run := func() *step.Outcome { return step.Run(step.Forget{}, "forget").Because(status.Deleting, "first") }
	o := run()
	derived := o.In("undo").About("x").Freeing(proof.Named("v")).Noting("a note").Because(status.Updating, "second").Polling()
	if !reflect.DeepEqual(o, run()) {
		t.Errorf("it is now %+v", o)
	}
	if derived.Why != "first" || derived.Step.ID.Round != "undo" || !derived.Polls {
		t.Errorf("the copy is %+v", derived)
	}
	if none := (*step.Outcome)(nil).In("undo").Noting("a note").Polling(); none != nil {
		t.Errorf("nil became %+v", none)
	}
}
