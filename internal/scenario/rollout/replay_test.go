package rollout

import (
	"sync"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
)

func TestEveryPlanOfARolloutReplaysFromItsSavedInput(t *testing.T) {
	var mu sync.Mutex
	var cases [][]byte
	options := rig.Options{Configure: func(c *orchestrator.Config) {
		c.Planner = plantest.Recording(func(_ spec.Ref, text []byte) {
			mu.Lock()
			defer mu.Unlock()
			cases = append(cases, text)
		})
	}}
	runWith(t, options, func(f *fleet) {
		f.start(osImage("")+vm("a", "  scsi2: {disk: shared}")+"---\nkind: Disk\nname: shared\nnode: pve1\nstorage: data\nsize: 1G\n", "vm a")
		f.rolledOut(f.publish(2))
		f.publish(3, "sim:no-agent")
		f.want("vm a", status.RolledBack)
		f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "a", KeepData: true})
		f.AwaitGone("vm a")
	})
	if len(cases) == 0 {
		t.Fatal("no plan was recorded")
	}
	for _, text := range cases {
		plantest.Replay(t, text)
	}
}
