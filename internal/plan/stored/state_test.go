package stored_test

import (
	"testing"
	"time"

	"pve-operator/internal/plan/stored"
)

func TestAFingerprintTellsWhereEachPartEnds(t *testing.T) {
	if stored.Fingerprint("ab", "c") == stored.Fingerprint("a", "bc") {
		t.Error("two lists have one fingerprint")
	}
}

func TestEachCommandCountsInTheSequence(t *testing.T) {
	at := time.Date(2026, 3, 1, 3, 0, 0, 0, time.UTC)
	for _, intent := range []stored.Intent{{Changed: at}, {Adopt: at, Changed: at.Add(-time.Hour)}, {Retried: at}, {Request: stored.Request{At: at}}} {
		if got := intent.Latest(); !got.Equal(at) {
			t.Errorf("%+v: got %s", intent, got)
		}
	}
}
