package spec_test

import (
	"slices"
	"testing"

	"pve-operator/internal/spec"
	"pve-operator/internal/spec/spectest"
)

func TestDifferencesNameEachFieldAndShowNoSecret(t *testing.T) {
	parse := func(rest string) *spec.Document {
		return spectest.Parse(t, "kind: VM\nname: a\nnode: pve1\n"+rest)[0]
	}
	before := parse("group: db\nconfig: {cipassword: first-secret, cores: 1}\n")
	after := parse("health: {exec: [a, b]}\nconfig: {cipassword: second-secret, cores: 1}\n")
	want := []spec.Difference{{Field: "config.cipassword", From: "(hidden)", To: "(hidden)"}, {Field: "group", From: "db"}, {Field: "health.exec", To: `["a","b"]`}}
	if got := after.Differences(before); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
