package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

func isFleet(r api.Resource) bool { return r.Status.Replicas != nil }

// fleetOf returns a replica's fleet. For any other resource its name is empty.
func fleetOf(r api.Resource) spec.Ref { return spec.Ref{Kind: r.Kind, Name: r.Status.ReplicaOf} }

// includes reports whether the target covers a resource, or its fleet.
func (t target) includes(r api.Resource) bool { return t.covers(r.Ref) || t.covers(fleetOf(r)) }

// getWhole asks for a target. If that is a fleet, its replicas follow it in the reply.
func (a *App) getWhole(ctx context.Context, t target) (api.GetReply, error) {
	reply, err := call[api.GetReply](ctx, a, api.VerbGet, t.request())
	if err != nil || t.name == "" || len(reply.Resources) != 1 || !isFleet(reply.Resources[0]) {
		return reply, err
	}
	all, err := call[api.GetReply](ctx, a, api.VerbGet, api.GetRequest{Kind: t.kind})
	reply.Backlog = reply.Backlog || all.Backlog
	for _, r := range all.Resources {
		if fleet := &reply.Resources[0]; r.Ref == fleet.Ref {
			fleet.Status = r.Status // It is of the same moment as the replicas'.
		} else if fleetOf(r) == fleet.Ref {
			reply.Resources = append(reply.Resources, r)
		}
	}
	return reply, err
}

// onlySummarizes reports whether a resource is a fleet whose status says nothing that its
// replicas' do not. busy holds the fleets that have a replica which is not Ready.
func onlySummarizes(r api.Resource, busy map[spec.Ref]bool) bool {
	return isFleet(r) && (busy[r.Ref] || (r.Status.Requested == "" && r.Status.Reason != status.GuestGone))
}

func busyFleets(resources []api.Resource) map[spec.Ref]bool {
	busy := map[spec.Ref]bool{}
	for _, r := range resources {
		if r.Status.ReplicaOf != "" && r.Status.Phase != status.Ready {
			busy[fleetOf(r)] = true
		}
	}
	return busy
}

// describeReplicas names every one: by itself, or among many as part of a run.
func describeReplicas(replicas []api.Resource) string {
	var names []string
	for _, r := range replicas {
		name := r.Name
		if where := place(r.Status.VMID, r.Status.Node); where != "" {
			name += " (" + where + ")"
		}
		names = append(names, name)
	}
	if len(replicas) > mostNamed {
		names = runsOf(replicas)
	}
	text := display.Count(len(replicas), "replica")
	if spare := len(slices.DeleteFunc(slices.Clone(replicas), func(r api.Resource) bool { return !r.Status.Spare })); spare > 0 {
		text += fmt.Sprintf(", %d of them spare", spare)
	}
	return text + ": " + strings.Join(names, ", ")
}

// runsOf returns "db-1 to db-40" for each run of replicas with no gap.
func runsOf(replicas []api.Resource) (runs []string) {
	for len(replicas) > 0 {
		n, first := 1, replicas[0]
		_, index := splitNumber(first.Name)
		for n < len(replicas) && replicas[n].Name == fmt.Sprint(first.Status.ReplicaOf, "-", index+n) {
			n++
		}
		run := first.Name
		if n > 1 {
			run += " to " + replicas[n-1].Name
		}
		runs, replicas = append(runs, run), replicas[n:]
	}
	return runs
}
