package rollout

import (
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/rig"
)

func TestTheRollbackOfAnImageRestartsNoGuestOntoTheSameFile(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "system 1")
		r.Converge("{kind: Image, name: os, match: os-*.raw}\n---\n{kind: VM, name: web, node: pve1, onNewImage: replace, config: {scsi0: {image: os, storage: data}}}")
		r.Do(api.VerbRebuild, rig.On("vm web"))
		r.Settle()
		if _, err := r.TryDo(api.VerbRollback, rig.On("image os")); err == nil || !strings.Contains(err.Error(), "is of the same file") {
			t.Errorf("got %v", err)
		}
	})
}
