package rollout

import (
	"testing"

	"pve-operator/internal/rig"
)

func TestMain(m *testing.M) {
	rig.UnderRaceRunOnly("ABadImageCosts", "MaxUnavailable", "AGroupSpans", "RollbackOfAnImage", "PauseAndAbortOfAnImage", "AfterStartRunsWhen", "WithoutQuorum")
	m.Run()
}
