package state

import (
	"testing"

	"pve-operator/internal/plan/stored"
	"pve-operator/internal/testkit/fields"
)

func TestNoStoredFieldIsLost(t *testing.T) {
	fields.Keep(t,
		fields.Of[record]("documents"),
		fields.Of[stored.GuestState]("guests"),
		fields.Of[settings]("settings"),
	)
}
