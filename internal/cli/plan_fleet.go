package cli

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

// ownFields are those in which replicas differ even when the same is done to them.
var ownFields = regexp.MustCompile(`^(name|hostname|vmid|node|cicustom|ipconfig\d+|net\d+|smbios1)(\.|$)`)

// likeReplicas gathers the replicas of a fleet to which the same is done. Any other plan is a group of its own.
func likeReplicas(plan []api.Planned) (groups [][]api.Planned) {
	indexOf := map[string]int{}
	for _, p := range plan {
		key := likeness(p)
		if i, found := indexOf[key]; found {
			groups[i] = append(groups[i], p)
		} else {
			indexOf[key], groups = len(groups), append(groups, []api.Planned{p})
		}
	}
	return groups
}

func likeness(p api.Planned) string {
	if p.ReplicaOf == "" {
		return p.String()
	}
	changes := slices.Clone(p.Changes)
	for i, c := range changes {
		// What a change starts from names the replica's own volume, as a rule.
		if changes[i].From = ""; ownFields.MatchString(c.Field) || c.To == "" {
			changes[i].To, changes[i].Note = "", ""
		}
	}
	var reason status.Reason
	if p.Wait != nil {
		reason = p.Wait.Reason
	}
	return fmt.Sprintf("%s %s %s %s %#v", p.Kind, p.ReplicaOf, p.Action, reason, changes)
}

// printReplicas prints once what a group shares, and then a line for each with all that is its own.
func (a *App) printReplicas(group []api.Planned, indent string) {
	first := group[0]
	shared := slices.DeleteFunc(slices.Clone(first.Changes), func(c status.Change) bool {
		return slices.ContainsFunc(group, func(p api.Planned) bool { return !slices.Contains(p.Changes, c) })
	})
	remarks := make([][]string, len(group))
	for i, p := range group {
		itself := regexp.MustCompile(`\b` + regexp.QuoteMeta(p.Name) + `\b`)
		for _, remark := range remarksOn(p) {
			remarks[i] = append(remarks[i], itself.ReplaceAllLiteralString(remark, p.ReplicaOf+"-N"))
		}
	}
	sharedRemarks := slices.DeleteFunc(slices.Clone(remarks[0]), func(remark string) bool {
		return slices.ContainsFunc(remarks, func(others []string) bool { return !slices.Contains(others, remark) })
	})

	fleet := spec.Ref{Kind: first.Kind, Name: first.ReplicaOf}
	a.Out.Line(actionSign(first.Action), display.Bold.In(fmt.Sprintf(" %d replicas of %s", len(group), fleet)))
	a.Out.Columns(indent, changeRows(shared, first.Action != api.PlanCreate))
	a.printRemarks(sharedRemarks, indent)
	var rows []display.Row
	for i, p := range group {
		var own []string
		changes := slices.DeleteFunc(slices.Clone(p.Changes), func(c status.Change) bool { return slices.Contains(shared, c) })
		for _, row := range changeRows(changes, p.Action != api.PlanCreate) {
			own = append(own, strings.TrimSpace(row[0].Text+" "+row[1].Text+" "+row[2].Text))
		}
		for j, remark := range remarksOn(p) {
			if !slices.Contains(sharedRemarks, remarks[i][j]) {
				own = append(own, remark)
			}
		}
		rows = append(rows, display.Row{display.Bold.In(p.Name), display.Plain.In(place(p.VMID, p.Node)), display.Plain.In(strings.Join(own, "  "))})
	}
	a.Out.Columns(indent, rows)
}

func remarksOn(p api.Planned) (remarks []string) {
	if p.Wait != nil {
		if remarks = []string{fmt.Sprintf(waitLabel+"%s (%s)", p.Wait.Message, p.Wait.Reason)}; p.Wait.Next != "" {
			remarks = append(remarks, "next: "+p.Wait.Next)
		}
	}
	for _, note := range p.Notes {
		remarks = append(remarks, "note: "+note)
	}
	return remarks
}

// withoutBareFleets leaves out the fleets whose plans add nothing to their replicas', so that a plan counts guests.
func withoutBareFleets(plan []api.Planned) []api.Planned {
	told := map[spec.Ref]bool{}
	for _, p := range plan {
		if fleet := (spec.Ref{Kind: p.Kind, Name: p.ReplicaOf}); p.ReplicaOf != "" {
			told[fleet] = told[fleet] || p.Action != api.PlanNone
		}
	}
	return slices.DeleteFunc(slices.Clone(plan), func(p api.Planned) bool { return told[p.Ref] && isBare(p) })
}
