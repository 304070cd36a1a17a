package rig

import (
	"fmt"
	"os"
	"path/filepath"

	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/spec"
)

// savingPlanner writes each input with its plan to a folder, in the form that
// internal/plan/testdata takes.
func (r *Rig) savingPlanner(dir string) func(input.Input) plan.Plan {
	dir = filepath.Join(dir, r.T.Name())
	r.Must(os.MkdirAll(dir, 0o755))
	return plantest.Recording(func(ref spec.Ref, text []byte) {
		name := fmt.Sprintf("%05d-%s-%s.json", r.plans.Add(1), ref.Kind.Word(), ref.Name)
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o644); err != nil {
			r.T.Error(err)
		}
	})
}
