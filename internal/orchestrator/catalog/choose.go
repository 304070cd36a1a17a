package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
)

// maxCandidates bounds a Choice, which ends up in a status message.
const maxCandidates = 200

// best returns the candidate that ranks highest and is not broken, or nil.
func (sel *selection) best() *candidate {
	for _, cand := range sel.candidates {
		if !cand.Rejected && cand.outside == "" {
			return cand
		}
	}
	return nil
}

// decide picks the chosen candidate. While tooEarly is set, only the current file can be chosen.
func (sel *selection) decide(tooEarly *status.Condition) supply.Choice {
	sel.blockUnverified()
	eligible := sel.eligible()
	var choice supply.Choice
	sel.chosen, choice.Wait = sel.pick(eligible)
	if tooEarly != nil && (choice.Wait != nil || sel.chosen != sel.current) {
		sel.chosen, choice.Wait = nil, tooEarly
		if sel.current != nil && sel.current.blocked == nil && slices.Contains(eligible, sel.current) {
			sel.chosen, choice.Wait = sel.current, nil
		}
	}

	isEligible := map[*candidate]bool{}
	for _, cand := range eligible {
		isEligible[cand] = true
	}
	for i, cand := range sel.candidates {
		below := sel.chosen != nil && compare(sel.doc.Order, cand, sel.chosen) < 0
		cand.Usable = cand == sel.chosen || isEligible[cand] && cand.blocked == nil && (sel.chosen == nil || below && compatible(cand, sel.chosen) && cand.ambiguity == "")
		cand.Lost = sel.whyNotChosen(cand, isEligible[cand], below)
		cand.Note = sel.explain(cand)
		if i < maxCandidates || cand == sel.chosen {
			choice.Candidates = append(choice.Candidates, cand.Candidate)
		}
	}
	if sel.chosen != nil {
		choice.Candidate, choice.Why = sel.chosen.Candidate, sel.why(eligible)
	}
	return choice
}

// blockUnverified blocks the candidates that fail or lack a checksum or its signature, or whose name is in conflict.
func (sel *selection) blockUnverified() {
	for _, cand := range sel.candidates {
		switch {
		case cand.blocked != nil || cand.outside != "":
		case cand.mismatch != "":
			cand.FailsChecksum = true
			cand.blocked = &status.Condition{
				Reason:  status.ImageUnverified,
				Message: fmt.Sprintf("%s fails its checksum: %s", cand.File, cand.mismatch),
				Next:    "copy the image again, or update its checksum file",
			}
		case sel.doc.Verify == spec.VerifySigned && cand.Trust.Basis != api.TrustSignature:
			cand.blocked = sel.unsigned(cand)
		case sel.doc.Verify == spec.VerifyRequired && !cand.verified:
			cand.blocked = &status.Condition{
				Reason:  status.ImageUnverified,
				Message: fmt.Sprintf("%s has no checksum beside it, and the Image requires one", cand.File),
				Next:    fmt.Sprintf("put the publisher's checksum file, or %s.sha256, in the same folder", cand.File),
			}
		}
	}
	if sel.doc.PinDigest == "" && !sel.bySource() {
		sel.blockConflicts()
	}
}

// blockConflicts blocks candidates that have the same name but different bytes. It ignores
// files that an agent made, since a copy keeps its name when the original is overwritten.
func (sel *selection) blockConflicts() {
	type claim struct {
		*candidate
		file *file
	}
	claims := map[string][]claim{}
	for _, cand := range sel.candidates {
		for _, f := range cand.files {
			if cand.blocked == nil && f.Made == nil && f.Name == cand.File && !slices.ContainsFunc(claims[cand.File], func(c claim) bool { return c.candidate == cand }) {
				claims[cand.File] = append(claims[cand.File], claim{cand, f})
			}
		}
	}
	for _, sameName := range claims {
		if len(sameName) < 2 {
			continue
		}
		a, b := sameName[0], sameName[1]
		conflict := &status.Condition{
			Reason:  status.ImageConflict,
			Message: fmt.Sprintf("one name, different bytes: %s is %s, but %s is %s", a.file.where(), a.Digest.Short(), b.file.where(), b.Digest.Short()),
			Next:    "delete or replace the wrong file, or pin the right one by its sha256",
		}
		for _, other := range sameName {
			other.blocked = conflict
		}
	}
}

// eligible returns the candidates that the document allows, best first.
func (sel *selection) eligible() []*candidate {
	// A pin means the bytes that it first meant, whatever is written over them or starts like them.
	if cand := sel.current; cand != nil && (cand.File == sel.doc.PinFile && cand.mismatch == "" || sel.doc.PinDigest.Fits(cand.Digest)) {
		return []*candidate{cand}
	}
	return slices.DeleteFunc(slices.Clone(sel.candidates), func(cand *candidate) bool {
		switch {
		case cand.outside != "":
			return true
		case sel.doc.PinDigest != "":
			return !sel.doc.PinDigest.Fits(cand.Digest)
		case sel.doc.PinFile != "":
			return cand.File != sel.doc.PinFile
		case sel.current == nil || cand.Rejected || sel.bySource():
			return false
		}
		return !compatible(cand, sel.current) || cand.arrived.Before(sel.current.arrived) && sel.orderAmbiguity(cand, sel.current) != ""
	})
}

// pick returns the best eligible candidate that is not blocked. It never picks one that
// ranks below the current file or below a conflict. If that is ambiguous it stays with the current
// file, and says why.
func (sel *selection) pick(eligible []*candidate) (*candidate, *status.Condition) {
	var unverified, rejected *status.Condition
	for _, cand := range eligible {
		switch {
		case cand.blocked == nil && cand == sel.current && len(cand.Nodes) == 0 && unverified != nil:
			return nil, unverified // the current file was overwritten, and the new bytes are not verified yet
		case cand.blocked == nil:
			ambiguity := sel.ambiguity(cand, eligible)
			switch {
			case ambiguity == nil:
				return cand, nil
			case slices.Contains(eligible, sel.current) && sel.current.blocked == nil:
				return sel.current, ambiguity
			}
			return nil, ambiguity
		case cand == sel.current || cand.blocked.Reason == status.ImageConflict:
			return nil, cand.blocked
		case cand.Rejected:
			rejected = cmp.Or(rejected, cand.blocked)
		default:
			unverified = cmp.Or(unverified, cand.blocked)
		}
	}
	return nil, cmp.Or(unverified, rejected, sel.missing())
}

func (sel *selection) missing() *status.Condition {
	wait := &status.Condition{Reason: status.ImageMissing, Next: "copy one into a storage's import, iso or template folder; `pvectl get file` lists what is there"}
	switch {
	case sel.doc.PinDigest != "":
		wait.Message = "no file has the pinned digest " + sel.doc.PinDigest.Short()
	case sel.doc.PinFile != "":
		wait.Message = "no file has the pinned name " + sel.doc.PinFile
	case sel.doc.IsPulled():
		wait.Message = "no node has the file of " + sel.doc.Source.OCI.String()
	default:
		wait.Message = "no file matches " + sel.doc.Match
	}
	if sel.storage == "" || sel.doc.PinDigest != "" || sel.bySource() {
		return wait
	}
	wait.Message += " on storage " + sel.storage
	for _, cand := range sel.candidates {
		if cand.outside != "" && (sel.doc.PinFile == "" || sel.doc.PinFile == cand.File) {
			wait.Next = fmt.Sprintf("copy one there; %s does not count, since %s", cand.File, cand.outside)
			break
		}
	}
	return wait
}

func (sel *selection) pinned() bool { return sel.doc.PinDigest != "" || sel.doc.PinFile != "" }

func (sel *selection) explain(cand *candidate) string {
	switch {
	case cand.blocked != nil:
		return cand.blocked.Message
	case cand == sel.chosen && len(cand.files) > 0:
		return cand.files[0].Note
	case cand == sel.chosen:
		return ""
	}
	return cmp.Or(cand.Lost, cand.outside, "not decided yet")
}

// whyNotChosen says why a candidate cannot be chosen while the document stays as it is, or is "".
func (sel *selection) whyNotChosen(cand *candidate, eligible, below bool) string {
	switch {
	case cand == sel.chosen || cand.Rejected || cand.outside != "" && sel.awaitsSource:
		return ""
	case cand.outside != "" || cand.ambiguity != "":
		return cmp.Or(cand.outside, cand.ambiguity)
	case eligible && !below:
		return ""
	case !eligible && cand.File == sel.doc.PinFile:
		return "the pin stays with the bytes that this name had before; pin this sha256 to take these"
	case !eligible && sel.pinned():
		return "not the pinned file"
	case sel.bySource():
		return "an earlier download"
	case !compatible(cand, cmp.Or(sel.chosen, sel.current)):
		return "another kind than the chosen file, since the words of their names differ; to change over, narrow match to it"
	case eligible && sel.doc.Order != spec.OrderArrival && sel.isOlder(cand, sel.chosen):
		return "an older version"
	}
	return "arrived earlier"
}

func (sel *selection) why(eligible []*candidate) string {
	at := slices.Index(eligible, sel.chosen)
	next := slices.IndexFunc(eligible[at+1:], func(cand *candidate) bool { return cand.blocked == nil })
	var why string
	switch {
	case sel.pinned():
		why = "it is pinned"
	case sel.bySource():
		why = "the Image's source gave it"
	case at > 0 && eligible[0].blocked == nil || sel.chosen.ambiguity != "":
		why = "it was chosen before"
	case next < 0:
		why = "it is the only usable file that matches"
	case sel.doc.Order == spec.OrderArrival:
		why = "it arrived last, after " + eligible[at+1+next].File
	case sel.chosen.version.Compare(eligible[at+1+next].version) > 0:
		why = "its name has the highest version, above " + eligible[at+1+next].File
	default:
		why = "its version equals that of " + eligible[at+1+next].File + ", and its bytes arrived later"
	}
	if len(sel.chosen.Nodes) == 0 && !sel.pinned() && !sel.bySource() {
		why = "it was chosen before; no node shows it now, but only a newer file, a pin or another match replaces it"
	}
	if at > 0 && eligible[0].blocked != nil {
		why += "; " + eligible[0].blocked.Message
	} else if top := sel.candidates[0]; top.Lost != "" && !sel.pinned() {
		why += fmt.Sprintf("; %s is passed over: %s", top.File, top.Lost)
	}
	return why
}

// nextCurrent returns the current file to store; zero keeps the stored one.
func (sel *selection) nextCurrent() currentFile {
	cand := cmp.Or(sel.chosen, sel.current)
	if cand == nil {
		return currentFile{}
	}
	return currentFile{
		Digest: cand.Digest, File: cand.File, Use: cand.Use, VirtualSize: cand.VirtualSize, Arrived: cand.arrived,
		Storage: sel.doc.Storage, Verified: cand.verified, Mismatch: cand.mismatch,
	}
}
