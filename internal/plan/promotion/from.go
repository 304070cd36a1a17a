package promotion

import (
	"fmt"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Promoted returns the choice of an Image with from: the file that it took last, and below that the earlier ones.
func Promoted(doc *spec.Image, record stored.Image) (choice supply.Choice) {
	for _, p := range record.Promotions {
		choice.Candidates = append(choice.Candidates, supply.Candidate{Digest: p.Digest, File: p.File, Use: p.Use, VirtualSize: p.VirtualSize, Usable: true, Note: "promoted earlier"})
	}
	if len(choice.Candidates) == 0 {
		choice.Wait = &status.Condition{Reason: status.AwaitingPromotion, Message: "no file has been promoted from image " + doc.From.Image + " yet",
			Next: "to take its present one now: pvectl promote image " + doc.Name}
		return choice
	}
	choice.Candidates[0].Note = ""
	choice.Candidate, choice.Why = choice.Candidates[0], record.Promotions[0].Why
	return choice
}

// WithOrigins adds to promoted files what the Image upstream knows of them.
func WithOrigins(choice, upstream supply.Choice) supply.Choice {
	for i, file := range choice.Candidates {
		if at := slices.IndexFunc(upstream.Candidates, func(origin supply.Candidate) bool { return origin.Digest == file.Digest }); at >= 0 {
			choice.Candidates[i].Nodes, choice.Candidates[i].Trust = upstream.Candidates[at].Nodes, upstream.Candidates[at].Trust
		}
	}
	return choice
}

// Of returns the promotion of a file.
func Of(file supply.Candidate, at time.Time, why string) stored.Promotion {
	return stored.Promotion{Digest: file.Digest, File: file.File, Use: file.Use, VirtualSize: file.VirtualSize, Why: why, At: at}
}

// Stage is how the guests of an Image stand, for one that takes its files from it.
type Stage struct {
	Name   string
	Choice supply.Choice
	// Running counts its guests that run, or should. Serving counts those that are Ready, by digest.
	Running int
	Serving map[image.Digest]int
	// Blocked are the digests that were rolled back there.
	Blocked map[image.Digest]bool
}

// Add counts one of its guests. One that someone has stopped proves nothing, and holds nothing up.
func (s *Stage) Add(guest *api.Status) {
	for _, digest := range guest.Blocked {
		s.Blocked[digest] = true
	}
	if guest.Power != "running" && !guest.Down && guest.Phase != status.Failed {
		return
	}
	switch s.Running++; guest.Reason {
	case status.Creating, status.Restarting, status.Rebuilding, status.RollingBack, status.Unreachable, status.Unhealthy, status.RollbackFailed:
	default:
		if guest.Power == "running" {
			s.Serving[guest.Digest]++
		}
	}
}

// Next returns the file that an Image would take next, and why its time does not count now, or "".
// It never goes back: neither to a file that it has had, nor to one below its present one.
func (s Stage) Next(record stored.Image) (file supply.Candidate, held string) {
	for _, candidate := range s.Choice.Candidates {
		if len(record.Promotions) > 0 && candidate.Digest == record.Promotions[0].Digest {
			break
		}
		if !candidate.Usable || slices.ContainsFunc(record.Promotions, func(p stored.Promotion) bool { return p.Digest == candidate.Digest }) {
			continue
		}
		if file.Digest == "" || (s.Running > 0 && s.Serving[candidate.Digest] == s.Running) {
			file = candidate
		}
	}
	switch serving := s.Serving[file.Digest]; {
	case file.Digest == "":
		return file, ""
	case s.Blocked[file.Digest]:
		return file, "it was rolled back, and is blocked in image " + s.Name
	case s.Running == 0:
		return file, "no guest of image " + s.Name + " runs"
	case serving < s.Running:
		return file, fmt.Sprintf("%d of the %d running guests of image %s serve it", serving, s.Running, s.Name)
	}
	return file, ""
}
