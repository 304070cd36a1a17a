// Package promotion says which of an Image's files its guests may have, where a test
// or another Image comes first.
package promotion

import (
	"cmp"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/plan/stored"
)

// Tested narrows a choice to the files that have passed their test. It also returns the
// file to test next, whose digest is "" if there is none.
func Tested(name string, choice supply.Choice, record stored.Image, retried time.Time) (_ supply.Choice, next supply.Candidate) {
	if choice.Digest == "" {
		return choice, next
	}
	var wait *status.Condition
	newest := choice.Candidate
	choice.Candidate, choice.Candidates = supply.Candidate{}, slices.Clone(choice.Candidates)
	for i := range choice.Candidates {
		file := &choice.Candidates[i]
		switch verdict := record.VerdictOn(file.Digest, retried); {
		case !file.Usable:
		case verdict == nil:
			if file.Usable = false; choice.Digest == "" && next.Digest == "" {
				next, file.Lost, file.Note = *file, "", "it is being tested"
				wait = &status.Condition{Reason: status.Testing, Message: choice.NameOf(*file) + " is being tested"}
			}
		case !verdict.Passed:
			file.Usable, file.FailsTest, file.Note = false, true, "it failed its test: "+verdict.Seen
			if file.Digest == newest.Digest {
				wait = &status.Condition{Reason: status.TestFailed, Message: choice.NameOf(*file) + " failed its test: " + verdict.Seen,
					Next: "add a newer image; or, to test this one again, in a new guest: pvectl retry image " + name}
			}
		case choice.Digest == "":
			if file.Digest != newest.Digest {
				file.Lost, file.Note, choice.Why = "", "", "it is the best file that has passed its test"
			}
			choice.Candidate = *file
		}
	}
	if choice.Digest == "" {
		choice.Why = ""
	}
	choice.Wait = cmp.Or(wait, choice.Wait)
	return choice, next
}
