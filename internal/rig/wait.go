package rig

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
)

const (
	shortestPause = 50 * time.Millisecond
	longestPause  = 5 * time.Second
	// quiet outlasts the time in which a person's change reaches the planner.
	quiet = 3 * Survey
)

// Until waits for a condition, looking ever less often.
func (r *Rig) Until(what string, holds func() bool) {
	r.T.Helper()
	for began := time.Now(); !holds(); {
		waited := time.Since(began)
		if waited > r.Patience {
			r.T.Fatalf("after %s, still waiting until %s:\n%s", r.Patience, what, r.Statuses())
		}
		time.Sleep(min(max(waited/4, shortestPause), longestPause))
	}
}

// Await waits until a resource has a reason, which it may have already. For a
// reason that soon passes, look in History.
func (r *Rig) Await(ref string, reason status.Reason) (found api.Status) {
	r.T.Helper()
	r.Until(fmt.Sprintf("%s is %s", ref, reason), func() bool {
		found = r.Status(ref)
		return found.Reason == reason
	})
	return found
}

// AwaitGone waits until a resource has been deleted or released.
func (r *Rig) AwaitGone(ref string) {
	r.T.Helper()
	r.Until(ref+" is gone", func() bool { return !r.Has(ref) })
}

// Settle waits until, for a few seconds, nothing is Working and nothing is
// written. An Image may still be RollingOut, since that lasts while guests wait.
func (r *Rig) Settle() {
	r.T.Helper()
	idle := func() bool {
		return !slices.ContainsFunc(r.Get("").Resources, func(resource api.Resource) bool {
			return resource.Status.Phase == status.Working && resource.Status.Reason != status.RollingOut
		})
	}
	r.Until("all has settled", func() bool {
		if !idle() {
			return false
		}
		writes := r.Writes()
		time.Sleep(quiet)
		return len(writes()) == 0 && idle()
	})
}

// Converge applies documents and settles. Every resource must then be Ready.
func (r *Rig) Converge(documents string) {
	r.T.Helper()
	r.Apply(documents)
	r.Settle()
	for _, resource := range r.Get("").Resources {
		if resource.Status.Phase != status.Ready {
			r.T.Fatalf("%s is not ready:\n%s", resource.Ref, r.Statuses())
		}
	}
}

// Statuses describes every resource, for a failure's message.
func (r *Rig) Statuses() string {
	reply, err := r.get("")
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, resource := range reply.Resources {
		s := resource.Status
		line := fmt.Sprintf("%s: %s, %s: %s", resource.Ref, s.Phase, s.Reason, s.Message)
		if s.Next != "" {
			line += "; next: " + s.Next
		}
		if s.Step != nil {
			line += fmt.Sprintf("; step: %s %s", s.Step.Summary, s.Step.Error)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
