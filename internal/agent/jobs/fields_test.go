package jobs

import (
	"testing"

	"pve-operator/internal/testkit/fields"
)

func TestNoStoredFieldIsLost(t *testing.T) {
	fields.Keep(t, fields.Of[downloadCache]("memo"))
}
