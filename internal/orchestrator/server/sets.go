package server

import (
	"fmt"
	"slices"

	"pve-operator/api"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// A set owns the documents that were applied with its name. Their guests' notes say so too,
// which outlasts the store.

// ownerOf returns the set that a document belongs to, and whether it is stored or has a guest.
func (s *Server) ownerOf(p *proposal, ref spec.Ref) (set string, exists bool) {
	if e, stored := p.batch.entry(s.state, ref); stored {
		return e.Intent.Set, true
	}
	for _, g := range s.observer.Marked(ref) {
		if g.HasRole(mark.RoleGuest) || ref.Kind == spec.KindDisk {
			return g.Mark.Set, true
		}
	}
	return "", false
}

// claim returns the set that an offered document is to be in, or why the offer may not have it.
func (s *Server) claim(p *proposal, d *spec.Document, differs bool) (set, refusal string) {
	o := p.offer
	switch owner, exists := s.ownerOf(p, d.Ref); {
	case !exists || owner == o.set || o.adopt:
		return o.set, ""
	case o.set == "" && !differs:
		return owner, "" // So that a dump applies back.
	case o.set == "":
		return "", fmt.Sprintf("it belongs to the set %s; apply it with --set %[1]s, or with --adopt to take it out of that", owner)
	case owner != "":
		return "", fmt.Sprintf("it belongs to the set %s; choose another name, or apply with --adopt to move it to %s", owner, o.set)
	case differs:
		return "", fmt.Sprintf("it is stored in no set, and says something else there; choose another name, or apply with --adopt to take it into %s", o.set)
	}
	return o.set, ""
}

// leaveOut deals with what the offer calls absent, and with what its set no longer names.
func (s *Server) leaveOut(p *proposal) (problems spec.Problems) {
	o := p.offer
	for _, d := range o.absent {
		_, refusal := s.claim(p, d, true)
		switch stored := p.documents[d.Ref]; {
		case refusal != "":
			problems = append(problems, d.Problem("name", refusal))
		case stored == nil:
			if p.left[d.Ref] = api.Unchanged; len(s.observer.Marked(d.Ref)) > 0 {
				p.note(d.Ref, "it has no stored document, so what bears its mark in Proxmox stays")
			}
		case stored.IsReplica() && !p.set.Guests[d.Ref].IsSpare():
			problems = append(problems, d.Problem("state", fmt.Sprintf("it counts among the replicas of %s; lower their count first", stored.Guest.Fleet())))
		default:
			s.remove(p, d.Ref)
		}
	}
	if o.set == "" {
		return problems
	}
	var unnamed []spec.Ref
	attached := p.attachedDisks()
	for ref, d := range p.documents {
		e := p.entry(s.state, ref)
		if attached[ref] && e.Intent.Set == o.set {
			if e.Orphaned {
				e.Orphaned = false
				p.changed[ref] = e
			}
			continue
		}
		if e.Intent.Set != o.set || p.results[ref] != "" || p.left[ref] != "" || d.IsReplica() || d.IsTest() {
			continue
		}
		if p.left[ref] = api.Orphaned; !e.Orphaned {
			e.Orphaned = true
			p.changed[ref] = e
		}
		switch {
		case ref.Kind == spec.KindDisk:
			p.note(ref, "pruning never removes a Disk; to free its data: pvectl delete "+ref.String())
		case !o.prune && !e.Intent.Request.Leaves():
			p.note(ref, fmt.Sprintf("the set %s no longer names it; it stays until an apply with --prune", o.set))
		case ref.Kind.IsGuest() && o.prune:
			s.remove(p, ref)
		case o.prune:
			unnamed = append(unnamed, ref)
		}
	}
	s.removeUnused(p, unnamed)
	return problems
}

// attachedDisks returns the Disks that the offered guests name, which are no orphans for want of a document in the files.
func (p *proposal) attachedDisks() map[spec.Ref]bool {
	attached := map[spec.Ref]bool{}
	for ref := range p.results {
		if guest := p.set.Guests[ref]; guest != nil {
			for _, volume := range guest.Volumes {
				attached[input.DiskRef(volume.Disk)] = true
			}
		}
	}
	return attached
}

// remove deletes a guest or a fleet as delete --keep-data does. A delete that is under way stays as it was asked for.
func (s *Server) remove(p *proposal, ref spec.Ref) {
	refs := []spec.Ref{ref}
	if fleet := p.set.Fleets[ref]; fleet != nil {
		refs = append(refs, fleet.Members...)
	}
	for _, ref := range refs {
		e := p.entry(s.state, ref)
		if p.left[ref] = api.Deleted; e.Intent.Request.Leaves() && !e.Again {
			continue
		}
		e.Intent.Request, e.Again = stored.Request{Type: stored.Delete, At: s.controller.Stamp(ref), KeepData: true}, false
		if p.changed[ref] = e; ref.Kind.IsGuest() && !e.Document.IsFleet() && !slices.Contains(p.guests, ref) {
			p.guests = append(p.guests, ref)
		}
		p.affected[ref] = true
	}
}

// removeUnused prunes the Images, Profiles and the like that only leaving guests name. Each goes with the last of those.
func (s *Server) removeUnused(p *proposal, refs []spec.Ref) {
	if len(refs) == 0 {
		return
	}
	var leaving []spec.Ref
	for ref := range p.documents {
		if e := p.entry(s.state, ref); ref.Kind.IsGuest() && e.Intent.Request.Leaves() && !e.Again {
			leaving = append(leaving, ref)
		}
	}
	staying := p.set.Without(leaving...)
	unused := state.Unused(staying, refs)
	for _, ref := range refs {
		if slices.Contains(unused, ref) {
			s.remove(p, ref)
		} else {
			p.note(ref, fmt.Sprintf("it stays, since %s names it", state.NamersOf(staying.Without(unused...), ref)[0]))
		}
	}
}

func (p *proposal) note(ref spec.Ref, note string) { p.notes[ref] = append(p.notes[ref], note) }

// cannotRemove returns the problem of a guest that the offer removes, and that its plan refuses to delete.
func (p *proposal) cannotRemove(ref spec.Ref, foreseen plan.Plan) (problems spec.Problems) {
	for _, refusal := range foreseen.Refusals {
		if refusal.Field == "" && p.left[ref] == api.Deleted {
			problems = append(problems, spec.Problem{Kind: ref.Kind, Name: ref.Name, Message: "it cannot be removed: " + refusal.Message})
		}
	}
	return problems
}
