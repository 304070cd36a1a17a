package api_test

import (
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/rig"
)

func TestAVolumeDeleteIsAuditedOnlyOnceItIsAccepted(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("db", withData))
		r.Converge(vm("db", "cores: 1"))
		volume := r.Get(api.KindVolume).Volumes[0]
		trail := func() (types []api.AuditType) {
			r.Settle()
			for _, a := range r.Audits() {
				if strings.Contains(a.Message+a.Why, "delete") {
					types = append(types, a.Type)
				}
			}
			return slices.Compact(types)
		}

		_, err := r.TryDo(api.VerbDelete, rig.On("volume data:100/vm-100-disk-9.raw"))
		refusal(r, err, api.CodeNotFound)
		r.Must(r.Sim.SetLock(volume.VMID, "backup"))
		_, err = r.TryDo(api.VerbDelete, rig.On("volume "+volume.Volume))
		refusal(r, err, api.CodeRefused, "locked")
		r.Must(r.Sim.SetLock(volume.VMID, ""))
		if got := trail(); len(got) > 0 {
			t.Errorf("the refusals left the events %v", got)
		}
		r.Do(api.VerbDelete, rig.On("volume "+volume.Volume))
		if got := trail(); !slices.Equal(got, []api.AuditType{api.AuditAccepted, api.AuditWrite}) {
			t.Errorf("the delete left the events %v", got)
		}
	})
}

// A plan holds the observer's lock. So it must get what a secret's file held before it began.
func TestNoSecretIsReadDuringAPlan(t *testing.T) {
	var r *rig.Rig
	options := rig.Options{Before: func(started *rig.Rig) { r = started }, Configure: func(config *orchestrator.Config) {
		config.Planner = func(in input.Input) plan.Plan {
			r.AddSecret("root", "written during the plan")
			defer r.AddSecret("root", "written before")
			if text, err := in.Secret("root"); text != "written before" {
				t.Errorf("the plan got %q, %v", text, err)
			}
			return plan.Plan{Condition: status.Condition{Reason: status.Converged}}
		}
	}}
	rig.Run(t, options, func(r *rig.Rig) {
		r.AddSecret("root", "written before")
		r.Plan(plain("config: {cipassword: {secret: root}}"))
	})
}
