package server

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/spec"
)

// preview gathers what a proposal would do, as a plan shows it.
type preview struct {
	*Server
	p       *proposal
	planned []api.Planned
	// images are those whose files the planned guests would get.
	images map[string]bool
}

func (s *Server) newPreview(p *proposal) *preview {
	return &preview{Server: s, p: p, images: map[string]bool{}}
}

// add takes the plan of a guest or Disk.
func (v *preview) add(ref spec.Ref, p plan.Plan) {
	planned := api.Planned{Ref: ref, Action: api.PlanNone, Changes: p.Changes, Notes: p.Notes}
	switch {
	case p.Creates:
		planned.Action = api.PlanCreate
	case p.Adopts:
		planned.Action = api.PlanAdopt
	case len(p.Changes) > 0:
		planned.Action = api.PlanUpdate
	}
	if old := p.Previous; old != nil && !old.Until.IsZero() && !old.Until.After(time.Now()) {
		planned.Notes = append(planned.Notes, fmt.Sprintf("the boot disk made from %s (%s) would be freed, since keepPrevious is over", old.File, old.ID))
	} else if p.Step != nil && len(p.Step.Frees) > 0 && len(p.Changes) == 0 {
		planned.Notes = append(planned.Notes, "next it would "+p.Step.Summary)
	}
	if guest := v.p.set.Guests[ref]; guest != nil {
		planned.VMID, planned.Node, planned.ReplicaOf = guest.VMID, v.p.entry(v.state, ref).Intent.Placement.Target(guest.Node), guest.Replica.Of
		for _, volume := range guest.Volumes {
			v.images[volume.Image] = true
		}
	}
	if p.Guest != nil {
		planned.VMID, planned.Node = p.Guest.VMID, p.Guest.Node
	}
	if phase := p.Reason.Phase(); phase == status.Waiting || phase == status.Failed {
		planned.Wait = &api.Wait{Reason: p.Reason, Message: p.Message, Next: p.Next}
	}
	if planned = v.completed(planned); planned.Action == api.PlanNone && v.p.results[ref] == "" && v.p.left[ref] == "" {
		return
	}
	if planned.Action != api.PlanDelete && (planned.Action != api.PlanNone || v.p.affected[ref]) {
		planned.Notes = append(planned.Notes, p.AtRebuild...)
	}
	v.planned = append(v.planned, planned)
}

// reply adds the documents that have no plan of their own.
func (v *preview) reply() api.PlanReply {
	actions := map[api.ApplyResult]api.PlanAction{api.Created: api.PlanCreate, api.Updated: api.PlanUpdate}
	reply, has := api.PlanReply{Set: v.p.offer.set, Resources: slices.Clone(v.planned)}, map[spec.Ref]bool{}
	for _, planned := range v.planned {
		has[planned.Ref] = true
	}
	for _, refs := range []map[spec.Ref]api.ApplyResult{v.p.results, v.p.left} {
		for ref := range refs {
			if !has[ref] {
				reply.Resources = append(reply.Resources, v.completed(api.Planned{Ref: ref, Action: cmp.Or(actions[v.p.results[ref]], api.PlanNone)}))
			}
		}
	}
	slices.SortFunc(reply.Resources, func(a, b api.Planned) int { return state.CompareRefs(a.Ref, b.Ref) })
	reply.ID = v.id(reply.Resources)
	return reply
}

// completed adds what changes in the store alone.
func (v *preview) completed(planned api.Planned) api.Planned {
	p, ref := v.p, planned.Ref
	before, exists := v.state.Entry(ref)
	after := p.entry(v.state, ref)
	planned.Notes, planned.Orphaned = append(slices.Clip(planned.Notes), p.notes[ref]...), after.Orphaned
	if order := controller.OrderOf(p.set, ref.Name); ref.Kind == spec.KindImage && len(order) > 0 && !slices.Equal(order, controller.OrderOf(v.state.Set(), ref.Name)) {
		planned.Notes = append(planned.Notes, "its guests take a new file in this order: "+strings.Join(order, ", "))
	}
	switch {
	case after.Intent.Request.Leaves() && p.left[ref] == api.Deleted && (!before.Intent.Request.Leaves() || before.Again):
		planned.Action, planned.Changes = api.PlanDelete, nil
		return planned
	case after.Orphaned && !before.Orphaned:
		planned.Action = api.PlanOrphan
		return planned
	case !exists || planned.Action == api.PlanCreate:
		return planned
	}
	var changes []status.Change
	add := func(field, from, to, note string) {
		changes = append(changes, status.Change{Field: field, From: from, To: to, Effect: status.Live, Note: note})
	}
	if before.Intent.Set != after.Intent.Set {
		add("set", before.Intent.Set, after.Intent.Set, "")
	} else if before.Orphaned && !after.Orphaned {
		add("set", "", after.Intent.Set, "no longer orphaned")
	}
	if earlier := p.replaced[ref]; earlier != nil && planned.ReplicaOf != "" {
		add("replicaOf", "", planned.ReplicaOf, "its own document is dropped")
	} else if earlier != nil {
		for _, d := range p.documents[ref].Differences(earlier) {
			if !slices.ContainsFunc(planned.Changes, func(change status.Change) bool { return tellsOf(change, d.Field) }) {
				add(d.Field, d.From, d.To, "in the document")
			}
		}
	}
	if planned.Changes = slices.Concat(planned.Changes, changes); planned.Action == api.PlanNone && (len(changes) > 0 || p.replaced[ref] != nil) {
		planned.Action = api.PlanUpdate
	}
	return planned
}

// id covers the documents as they are and as they would be, each change, and each Image's
// file. It leaves out notes and waits, which come and go by themselves.
func (v *preview) id(resources []api.Planned) string {
	const digits = 24
	sum, o := sha256.New(), v.p.offer
	fmt.Fprintln(sum, o.set, o.prune, o.adopt)
	for _, planned := range resources {
		fmt.Fprintf(sum, "%s %s %d %q %q\n", planned.Ref, planned.Action, planned.VMID, planned.Node, planned.Changes)
		before, _ := v.state.Entry(planned.Ref)
		for _, d := range []*spec.Document{before.Document, v.p.documents[planned.Ref]} {
			if d != nil {
				sum.Write(d.JSON())
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.p.set.Images)) {
		if choice, previewed := v.p.previews[name]; previewed {
			fmt.Fprintln(sum, name, choice.Digest)
		} else if v.images[name] || v.p.results[state.ImageRef(name)] != "" {
			fmt.Fprintln(sum, name, v.controller.Choose(name).Digest)
		}
	}
	return hex.EncodeToString(sum.Sum(nil))[:digits]
}

// tellsOf reports whether a change in Proxmox shows what becomes of a document's field.
func tellsOf(change status.Change, field string) bool {
	key, subKey, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(field, "config."), "extra."), ".")
	changedKey, changedSubKey, _ := strings.Cut(change.Field, ".")
	switch {
	case key != changedKey:
		return false
	case changedSubKey != "":
		return subKey == "" || subKey == changedSubKey
	}
	// A volume's name is in none of its options.
	return subKey != "name" || change.From == "" || change.To == ""
}
