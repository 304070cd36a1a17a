package mark

import (
	"cmp"
	"fmt"
	"slices"
)

// Notes can be edited by hand, and the planner acts on what they say. So a block
// counts only if it has all that its role and its phase need.

// lack names what is missing from the mark, or is "".
func (m *Mark) lack() string {
	header := cmp.Or(unless(m.Version != 0, "version"), unless(m.Installation != "", "installation"),
		unless(m.Kind != "", "kind"), unless(m.Name != "", "name"), unless(m.VMID != 0, "vmid"))
	switch m.Role {
	case RoleGuest:
		return cmp.Or(header, m.Operation.lack(), unless(!slices.ContainsFunc(m.Volumes, func(v Volume) bool { return v.Name == "" }), "name for one of its volumes"))
	case RoleStaging:
		return cmp.Or(header, unless(m.Staged != nil || m.Previous != nil, "staged or previous disk"))
	case RoleBase:
		return cmp.Or(header, unless(m.Staged != nil && m.Staged.Slot != "" && m.Staged.Origin.Digest != "", "image with its slot"))
	case RoleParking:
		return cmp.Or(header, m.Recreation.lack())
	case RoleHolder:
		return cmp.Or(header, unless(m.Held != nil, "held volume"))
	}
	return "known role"
}

// phases are those that each type of operation can be in.
var phases = map[OperationType][]Phase{
	Create:   {Forward},
	Stop:     {Forward, Undo},
	Restart:  {Forward, Commit, Undo},
	Replace:  {Forward, Commit, Undo},
	Rollback: {Forward, Commit, Undo},
	Recreate: {Forward, Commit, Undo},
}

func (o *Operation) lack() string {
	switch {
	case o == nil:
		return ""
	case phases[o.Type] == nil:
		return "known type of operation"
	case !slices.Contains(phases[o.Type], o.Phase):
		return fmt.Sprintf("known phase of its %s", o.Type)
	case o.Started.IsZero():
		return fmt.Sprintf("start of its %s", o.Type)
	}
	return unless(o.Slot != "" || (o.Type != Replace && o.Type != Rollback), fmt.Sprintf("slot of its %s", o.Type))
}

func (r *Recreation) lack() string {
	switch {
	case r == nil || r.Guest == nil || r.Guest.Operation == nil:
		return "recreation with its guest and operation"
	case !slices.Contains([]RecreationPhase{Park, Build, Repark, Restore}, r.Phase):
		return "known phase of its recreation"
	case (r.Phase == Repark || r.Phase == Restore) && r.Guest.Operation.Failure == nil:
		return "failure for which its recreation is undone"
	case slices.ContainsFunc(r.Parked, func(v Parked) bool { return v.Key == "" || v.At == "" }):
		return "key for one of its parked volumes"
	}
	return cmp.Or(unless(r.Guest.Role == RoleGuest, "guest in its recreation"), r.Guest.lack())
}

func unless(present bool, what string) string {
	if present {
		return ""
	}
	return what
}
