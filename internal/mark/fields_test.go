package mark_test

import (
	"testing"

	"pve-operator/internal/mark"
	"pve-operator/internal/testkit/fields"
)

func TestNoStoredFieldIsLost(t *testing.T) {
	fields.Keep(t, fields.Of[mark.Mark]("block"))
}
