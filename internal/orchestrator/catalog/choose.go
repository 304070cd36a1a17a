package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// maxCandidates bounds a Choice, which ends up in a status message.
const maxCandidates = 200

// best returns the contender that ranks highest and is not broken, or nil.
func (t *contest) best() *contender {
	for _, k := range t.contenders {
		if !k.Rejected {
			return k
		}
	}
	return nil
}

// decide picks the winner. While unread is set, only the incumbent can win.
func (t *contest) decide(unread *status.Condition) supply.Choice {
	t.holdBack()
	field := t.field()
	var choice supply.Choice
	t.winner, choice.Wait = t.pick(field)
	if unread != nil && (t.winner == nil || t.winner != t.incumbent) {
		t.winner, choice.Wait = nil, unread
		if t.incumbent != nil && t.incumbent.hold == nil && slices.Contains(field, t.incumbent) {
			t.winner, choice.Wait = t.incumbent, nil
		}
	}

	eligible := map[*contender]bool{}
	for _, k := range field {
		eligible[k] = true
	}
	for i, k := range t.contenders {
		below := t.winner != nil && compare(t.doc.Order, k, t.winner) < 0
		k.Usable = k == t.winner || eligible[k] && k.hold == nil && (t.winner == nil || below && akin(k, t.winner))
		k.Lost = t.loss(k, eligible[k], below)
		k.Note = t.explain(k)
		if i < maxCandidates || k == t.winner {
			choice.Candidates = append(choice.Candidates, k.Candidate)
		}
	}
	if t.winner != nil {
		choice.Candidate, choice.Why = t.winner.Candidate, t.why(field)
	}
	return choice
}

// holdBack marks the contenders whose bytes are in doubt.
func (t *contest) holdBack() {
	for _, k := range t.contenders {
		switch {
		case k.hold != nil:
		case k.mismatch != "":
			k.FailsChecksum = true
			k.hold = &status.Condition{
				Reason:  status.ImageUnverified,
				Message: fmt.Sprintf("%s fails its checksum: %s", k.File, k.mismatch),
				Next:    "copy the image again, or update its checksum file",
			}
		case t.doc.Verify == spec.VerifyRequired && !k.verified:
			k.hold = &status.Condition{
				Reason:  status.ImageUnverified,
				Message: fmt.Sprintf("%s has no checksum beside it, and the Image requires one", k.File),
				Next:    fmt.Sprintf("put the publisher's checksum file, or %s.sha256, in the same folder", k.File),
			}
		}
	}
	if t.doc.PinDigest == "" {
		t.holdConflicts()
	}
}

// holdConflicts finds the names under which people have put different bytes.
// An agent's file is no party: it keeps its name when the original moves on.
func (t *contest) holdConflicts() {
	type claim struct {
		*contender
		file *holding
	}
	claims := map[string][]claim{}
	for _, k := range t.contenders {
		for _, h := range k.files {
			if k.hold == nil && h.Made == nil && h.Name == k.File && !slices.ContainsFunc(claims[k.File], func(c claim) bool { return c.contender == k }) {
				claims[k.File] = append(claims[k.File], claim{k, h})
			}
		}
	}
	for _, rivals := range claims {
		if len(rivals) < 2 {
			continue
		}
		a, b := rivals[0], rivals[1]
		conflict := &status.Condition{
			Reason:  status.ImageConflict,
			Message: fmt.Sprintf("one name, different bytes: %s is %s, but %s is %s", a.file.where(), a.Digest.Short(), b.file.where(), b.Digest.Short()),
			Next:    "delete or replace the wrong file, or pin the right one by its sha256",
		}
		for _, rival := range rivals {
			rival.hold = conflict
		}
	}
}

// field returns the contenders that the document lets win, best first.
func (t *contest) field() []*contender {
	// A pinned name means the bytes that it had, whatever is written over it.
	if k := t.incumbent; k != nil && k.File == t.doc.PinFile && k.mismatch == "" {
		return []*contender{k}
	}
	return slices.DeleteFunc(slices.Clone(t.contenders), func(k *contender) bool {
		switch {
		case t.doc.PinDigest != "":
			return k.Digest != t.doc.PinDigest
		case t.doc.PinFile != "":
			return k.File != t.doc.PinFile
		}
		return t.incumbent != nil && !k.Rejected && !akin(k, t.incumbent)
	})
}

// pick goes down the field, but never past the incumbent or a conflict.
func (t *contest) pick(field []*contender) (*contender, *status.Condition) {
	var unverified, rejected *status.Condition
	for _, k := range field {
		switch {
		case k.hold == nil && k == t.incumbent && len(k.Nodes) == 0 && unverified != nil:
			return nil, unverified // overwritten, and its successor is not cleared yet
		case k.hold == nil:
			if mixed := t.mixed(k, field); mixed != nil {
				return nil, mixed
			}
			return k, nil
		case k == t.incumbent || k.hold.Reason == status.ImageConflict:
			return nil, k.hold
		case k.Rejected:
			rejected = cmp.Or(rejected, k.hold)
		default:
			unverified = cmp.Or(unverified, k.hold)
		}
	}
	return nil, cmp.Or(unverified, rejected, t.missing())
}

// mixed refuses to guess, for a new Image, which kind of machine it is for.
func (t *contest) mixed(best *contender, field []*contender) *status.Condition {
	for _, k := range field {
		if t.incumbent == nil && k.hold == nil && !akin(k, best) {
			return &status.Condition{
				Reason:  status.ImageConflict,
				Message: fmt.Sprintf("%s matches both %s and %s, which are not versions of one another", t.doc.Match, best.File, k.File),
				Next:    "narrow the Image's match to one of them",
			}
		}
	}
	return nil
}

func (t *contest) missing() *status.Condition {
	wait := &status.Condition{Reason: status.ImageMissing, Next: "copy one into a storage's import, iso or template folder; `pvectl get file` lists what is there"}
	switch {
	case t.doc.PinDigest != "":
		wait.Message = "no file has the pinned digest " + t.doc.PinDigest.Short()
	case t.doc.PinFile != "":
		wait.Message = "no file has the pinned name " + t.doc.PinFile
	default:
		wait.Message = "no file matches " + t.doc.Match
	}
	if t.doc.Storage != "" && t.doc.PinDigest == "" {
		wait.Message += " on storage " + t.doc.Storage
	}
	return wait
}

func (t *contest) pinned() bool { return t.doc.PinDigest != "" || t.doc.PinFile != "" }

func (t *contest) explain(k *contender) string {
	switch {
	case k.hold != nil:
		return k.hold.Message
	case k == t.winner && len(k.files) > 0:
		return k.files[0].Note
	case k == t.winner:
		return ""
	}
	return cmp.Or(k.Lost, "not decided yet")
}

// loss says why a contender cannot win while the document stays as it is, or is "".
func (t *contest) loss(k *contender, eligible, below bool) string {
	switch {
	case k == t.winner || k.Rejected || eligible && !below:
		return ""
	case !eligible && k.File == t.doc.PinFile:
		return "the pin stays with the bytes that this name had before; pin this sha256 to take these"
	case !eligible && t.pinned():
		return "not the pinned file"
	case !eligible || below && !akin(k, t.winner):
		return "made for another kind of machine than the chosen file; change match to take it"
	case t.doc.Order != spec.OrderArrival && k.version.Compare(t.winner.version) < 0:
		return "an older version"
	}
	return "arrived earlier"
}

func (t *contest) why(field []*contender) string {
	at := slices.Index(field, t.winner)
	next := slices.IndexFunc(field[at+1:], func(k *contender) bool { return k.hold == nil })
	var why string
	switch {
	case t.pinned():
		why = "it is pinned"
	case next < 0:
		why = "it is the only usable file that matches"
	case t.doc.Order == spec.OrderArrival:
		why = "it arrived last, after " + field[at+1+next].File
	case t.winner.version.Compare(field[at+1+next].version) > 0:
		why = "its name has the highest version, above " + field[at+1+next].File
	default:
		why = "its version equals that of " + field[at+1+next].File + ", and its bytes arrived later"
	}
	if len(t.winner.Nodes) == 0 && !t.pinned() {
		why = "it was chosen before; no node shows it now, but only a newer file, a pin or another match replaces it"
	}
	if at > 0 && field[0].hold != nil {
		why += "; " + field[0].hold.Message
	}
	return why
}

// remembered returns the incumbent for the next contest; zero to keep the last.
func (t *contest) remembered() incumbent {
	k := cmp.Or(t.winner, t.incumbent)
	if k == nil {
		return incumbent{}
	}
	return incumbent{
		Digest: k.Digest, File: k.File, Use: k.Use, VirtualSize: k.VirtualSize, Arrived: k.arrived,
		Storage: t.doc.Storage, Verified: k.verified, Mismatch: k.mismatch,
	}
}
