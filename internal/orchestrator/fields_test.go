package orchestrator

import (
	"testing"

	"pve-operator/internal/plan"
	"pve-operator/internal/testkit/fields"
)

func TestNoStoredFieldIsLost(t *testing.T) {
	fields.Keep(t,
		fields.Of[record]("documents"),
		fields.Of[plan.Known]("guests"),
		fields.Of[settings]("settings"),
	)
}
