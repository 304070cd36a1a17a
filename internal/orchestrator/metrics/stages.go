package metrics

import (
	"cmp"
	"slices"

	"pve-operator/api"
	"pve-operator/api/status"
)

// newestFile shows how far an Image's newest file has come. Older ones are left
// out, so that the series do not grow with the files.
func (out sink) newestFile(name string, s *api.Status) {
	file, exists := newestOf(s.Detail)
	out.flag(imageTestFailed, s.Reason == status.TestFailed || (file.Test == "failed" && !file.Chosen), name)
	if !exists {
		return
	}
	out.gauge(newestInfo, 1, name, file.File, short(file.Digest), string(file.Trust.Basis), cmp.Or(file.Test, "none"))
	out.count(newestNodes, len(file.Nodes), name)
	out.count(newestGuests, file.Guests, name)
}

// newestOf returns the best file that is neither broken nor passed over, as by a pin.
func newestOf(detail *api.ImageDetail) (_ api.Candidate, exists bool) {
	if detail == nil {
		return api.Candidate{}, false
	}
	i := slices.IndexFunc(detail.Candidates, func(file api.Candidate) bool { return !file.Rejected && file.Lost == "" })
	if i < 0 {
		return api.Candidate{}, false
	}
	return detail.Candidates[i], true
}

// promotion shows the file that an Image would take next from another, if there is one.
func (out sink) promotion(name string, detail *api.ImageDetail) {
	if detail == nil || detail.Promotion == nil || detail.Promotion.Digest == "" {
		return
	}
	p := detail.Promotion
	out.gauge(promotionInfo, 1, name, p.From, p.File, short(p.Digest))
	out.flag(promotionHeld, p.Held != "", name)
	if p.NeededSeconds > 0 {
		out.gauge(promotionEarned, p.EarnedSeconds, name)
		out.gauge(promotionNeeded, p.NeededSeconds, name)
	}
}

// withoutTests leaves out the test guests, whose failed check is a verdict on their
// Image. One that waits or fails for another cause stays, though never as down or outdated.
func withoutTests(all []api.Resource) []api.Resource {
	if !slices.ContainsFunc(all, func(r api.Resource) bool { return r.Status.Test }) {
		return all
	}
	kept := make([]api.Resource, 0, len(all))
	for _, r := range all {
		if s := &r.Status; s.Test {
			if s.Phase == status.Ready || s.Reason == status.Unhealthy {
				continue
			}
			s.Down, s.Outdated, s.Image = false, false, ""
		}
		kept = append(kept, r)
	}
	return kept
}
