package chaos

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/spec"
)

// Promise 11: the plan is complete.

// offer plans and applies what is written, unless that is known to be stored. It
// returns the plans, or nil if a fault got in the way.
func (s *site) offer() map[spec.Ref]api.Planned {
	if maps.Equal(s.stored, s.written) {
		return nil
	}
	reply, err := call[api.PlanReply](s, api.VerbPlan, s.applyRequest())
	if err != nil {
		return nil
	}
	plans := map[spec.Ref]api.Planned{}
	for _, planned := range reply.Resources {
		plans[planned.Ref] = planned
	}
	before := s.stored
	s.stored = nil
	applied, err := call[api.ApplyReply](s, api.VerbApply, s.applyRequest())
	if err != nil {
		return nil
	}
	s.stored = s.written
	for _, result := range applied.Results {
		if planned := plans[result.Ref]; before != nil && result.Result != api.Unchanged && len(planned.Changes) == 0 {
			s.t.Errorf("promise 11: %s was %s, and its plan had no change", result.Ref, result.Result)
		}
	}
	for at, old := range before {
		if now := s.written[at]; now != old {
			s.compared++
			if !slices.ContainsFunc(plans[at.Ref].Changes, func(change status.Change) bool { return shows(change, at.path, old, now) }) {
				s.t.Errorf("promise 11: %s of %s went from %q to %q, and its plan had %+v", at.path, at.Ref, old, now, plans[at.Ref].Changes)
			}
		}
	}
	return plans
}

// shows reports whether a line of a plan tells of a field's change. For an option, the
// old value is the one in Proxmox, which may be that of any earlier document.
func shows(change status.Change, path, old, now string) bool {
	option, isOption := strings.CutPrefix(path, "config.")
	if change.Field == path || !isOption {
		return change.Field == path && change.From == old && change.To == now
	}
	key, subKey, _ := strings.Cut(option, ".")
	return (change.Field == option && change.To == now) || (change.Field == key && subKey != "" && subKeys(change.To)[subKey] == now)
}

// checkPlan changes every field at rest, where all that then happens in Proxmox comes of the apply.
func (s *site) checkPlan() {
	for i, f := range fields {
		owners := s.owners(f)
		// The first gets many changes at once, and two others get few.
		chosen := []spec.Ref{owners[0], owners[(i+1)%len(owners)], owners[len(owners)-1-i%len(owners)]}
		s.written = s.written.turned(f, chosen...)
	}
	for _, m := range s.fleet[max(len(s.fleet)-5, 0):] { // Any five in a row are of every shape.
		s.written[place{m.Ref, keepPrevious.path}] = "0s"
	}
	before, freed := s.Cluster.Guests(), len(s.Cluster.Freed())
	previous, placeholders := map[string]spec.Ref{}, map[string]bool{}
	for _, guest := range before {
		// The root of a staging container is an empty volume that goes with the previous boot disk.
		if m := ownMark(guest); m != nil && m.Role == mark.RoleStaging {
			placeholders[guest.Volumes["rootfs"]] = true
		}
	}
	for _, m := range s.fleet {
		if disk := s.Get(m.Kind.Word(), m.Name).Status.Previous; disk != nil {
			previous[disk.Volume] = m.Ref
		}
	}
	plans := s.offer()
	if plans == nil {
		s.t.Fatal("with no fault, the documents could not be planned and applied")
	}
	s.converge()

	for _, was := range before {
		if i := slices.IndexFunc(s.fleet, func(m *member) bool { return m.vmid == was.VMID }); i >= 0 {
			now, _ := s.Cluster.Guest(was.VMID)
			s.checkChanges(plans[s.fleet[i].Ref], was, now)
		}
	}
	for _, gone := range s.Cluster.Freed()[freed:] {
		s.compared++
		notes := plans[previous[gone.VolID]].Notes
		_, isPrevious := previous[gone.VolID]
		if (isPrevious || !placeholders[gone.VolID]) && !slices.ContainsFunc(notes, func(note string) bool { return strings.Contains(note, gone.VolID) && strings.Contains(note, "freed") }) {
			s.t.Errorf("promise 11: %s was freed, and the plan of %s said %q", gone.VolID, previous[gone.VolID], notes)
		}
	}
}

// checkChanges wants a line of the plan for each sub-key that differs between two configs.
func (s *site) checkChanges(planned api.Planned, before, after pvesim.Guest) {
	keys := maps.Clone(before.Config)
	maps.Copy(keys, after.Config)
	delete(keys, "description") // Our block in it records the other changes.
	for key := range keys {
		was, now := subKeys(before.Config[key]), subKeys(after.Config[key])
		names := maps.Clone(was)
		maps.Copy(names, now)
		for name := range names {
			if was[name] == now[name] {
				continue
			}
			s.compared++
			if !slices.ContainsFunc(planned.Changes, func(change status.Change) bool {
				return (change.Field == key && subKeys(change.From)[name] == was[name] && subKeys(change.To)[name] == now[name]) ||
					(change.Field == key+"."+name && change.From == was[name] && change.To == now[name])
			}) {
				s.t.Errorf("promise 11: %s of %s went from %q to %q in %s, and its plan had %+v",
					key, planned.Ref, before.Config[key], after.Config[key], cmp.Or(name, "its value"), planned.Changes)
			}
		}
	}
}

// subKeys splits an option's text. A part with no name is under "".
func subKeys(text string) map[string]string {
	parts := map[string]string{}
	for part := range strings.SplitSeq(text, ",") {
		if name, value, named := strings.Cut(part, "="); named {
			parts[name] = value
		} else {
			parts[""] = part
		}
	}
	return parts
}
