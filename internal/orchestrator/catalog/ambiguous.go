package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/spec"
)

// ambiguity refuses to guess. It says why the best of the eligible candidates may not be the
// one that is meant, or returns nil.
func (sel *selection) ambiguity(best *candidate, eligible []*candidate) *status.Condition {
	rivals := slices.DeleteFunc(slices.Clone(eligible), func(cand *candidate) bool { return cand == best || cand.blocked != nil })
	switch {
	case sel.doc.PinDigest != "" && len(rivals) > 0:
		return conflict("give the pin more digits", "the pin fits both %s and %s", best.Digest, rivals[0].Digest)
	case sel.doc.PinDigest != "":
		return nil
	case sel.bySource():
		return sel.passedOverBefore(best)
	}
	return cmp.Or(sel.unknownStorage(best, rivals), sel.mixedFlavours(best, rivals), sel.unknownOrder(best, rivals), sel.passedOverBefore(best))
}

func conflict(next, format string, args ...any) *status.Condition {
	return &status.Condition{Reason: status.ImageConflict, Message: fmt.Sprintf(format, args...), Next: next}
}

// unknownStorage applies to an Image that has no storage yet, if the storage decides what wins.
func (sel *selection) unknownStorage(best *candidate, rivals []*candidate) *status.Condition {
	storages := best.storages()
	if sel.storage != "" || best == sel.current || len(storages) == 0 {
		return nil
	}
	if sel.current != nil {
		return conflict("if that storage is the right one, give the Image the line: storage: "+storages[0],
			"%s is on storage %s, and no node shows where %s came from", best.File, storages[0], sel.current.File)
	}
	for _, rival := range rivals {
		for _, storage := range rival.storages() {
			if !slices.Contains(storages, storage) {
				return conflict(fmt.Sprintf("give the Image one of the lines: storage: %s, or storage: %s", storages[0], storage),
					"%s matches both %s on storage %s and %s on storage %s", sel.doc.Match, best.File, storages[0], rival.File, storage)
			}
		}
	}
	return nil
}

// storages returns those on which someone put the candidate.
func (cand *candidate) storages() (names []string) {
	for _, f := range cand.files {
		if !f.isCopyOrDerived() {
			names = append(names, f.Storage)
		}
	}
	return names
}

// mixedFlavours applies to a new Image. Any other has the flavour of its current file.
func (sel *selection) mixedFlavours(best *candidate, rivals []*candidate) *status.Condition {
	for _, rival := range rivals {
		if sel.current == nil && !compatible(rival, best) {
			return conflict("narrow the Image's match to one of them", "%s matches both %s and %s, which are not versions of one another", sel.doc.Match, best.File, rival.File)
		}
	}
	return nil
}

// unknownOrder overlooks a rival that came before the best, unless the Image would leave it
// or has no file yet. Otherwise one such file would hold up every later one.
func (sel *selection) unknownOrder(best *candidate, rivals []*candidate) *status.Condition {
	for _, rival := range rivals {
		why := sel.orderAmbiguity(best, rival)
		if why == "" || sel.current != nil && rival != sel.current && (rival.arrived.Before(best.arrived) || sel.isOlder(rival, sel.current)) {
			continue
		}
		last := slices.MaxFunc([]*candidate{best, rival}, func(a, b *candidate) int { return a.arrived.Compare(b.arrived) })
		wait := conflict(fmt.Sprintf("to take %s, give the Image the line: pin: %s, and remove that afterwards; or order: arrival, if the file that comes last is always the newest", last.File, last.Digest.Short()),
			"the names %s and %s do not tell which is newer, since %s", best.File, rival.File, why)
		best.ambiguity, rival.ambiguity = wait.Message, wait.Message
		return wait
	}
	return nil
}

// orderAmbiguity says why the order of two candidates is a guess, or is "".
func (sel *selection) orderAmbiguity(a, b *candidate) string {
	if sel.doc.Order == spec.OrderArrival || sel.bySource() {
		return ""
	}
	return a.version.Ambiguity(b.version)
}

func (sel *selection) isOlder(a, b *candidate) bool {
	return a.version.Compare(b.version) < 0 && sel.orderAmbiguity(a, b) == ""
}

// passedOverBefore keeps a change of the rules from rebuilding guests.
func (sel *selection) passedOverBefore(best *candidate) *status.Condition {
	last := sel.record.Chosen
	if sel.pinned() || sel.record.Inherited.IsZero() || best.Digest == last.Digest || best.arrived.After(sel.record.Inherited) {
		return nil
	}
	wait := conflict(fmt.Sprintf("to take it, give the Image the line: pin: %s, and remove that afterwards; to stay, pin: %s", best.Digest.Short(), last.Digest.Short()),
		"an earlier release chose %s (%s), and this one would take %s (%s)", last.File, last.Digest.Short(), best.File, best.Digest.Short())
	best.ambiguity = wait.Message
	return wait
}
