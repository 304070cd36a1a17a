package api_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func tagged(n int) []byte {
	return fmt.Appendf(nil, "{kind: VM, name: web-%d, node: pve1, config: {tags: t%d}}", n%3, n)
}

func countRequests(r *rig.Rig) *atomic.Int64 {
	var count atomic.Int64
	r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if request.User == rig.Token {
			count.Add(1)
		}
		return next()
	})
	return &count
}

// verdicts returns + for each message that was accepted, and - for each that was not.
func verdicts(r *rig.Rig) string {
	var signs strings.Builder
	for _, a := range r.Audits() {
		if a.Type == api.AuditRejected {
			signs.WriteString("-")
		} else if strings.HasPrefix(a.Message, "applied:") {
			signs.WriteString("+")
		}
	}
	return signs.String()
}

func TestAFloodOfPublishesCostsProxmoxFewRequests(t *testing.T) {
	for name, flood := range map[string]struct {
		messages int
		pause    time.Duration
	}{"at once": {12_000, 0}, "in a stream": {1_500, 10 * time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, rig.Options{}, func(r *rig.Rig) {
				r.Converge(fmt.Sprintf("%s\n---\n%s\n---\n%s", tagged(0), tagged(1), tagged(2)))
				requests := countRequests(r)
				for n := range flood.messages {
					r.Must(r.Conn.Publish(api.DesiredSubject, tagged(n)))
					time.Sleep(flood.pause)
				}
				r.Until("all are judged", func() bool { return !r.Get("").Backlog })
				r.Settle()
				if got := r.Guest("vm web-2").Config["tags"]; got != fmt.Sprint("t", flood.messages-1) {
					t.Errorf("the tags are %s", got)
				}
				if got := strings.Count(verdicts(r), "+"); got != flood.messages+1 || requests.Load() > 250 {
					t.Errorf("%d verdicts took %d requests", got, requests.Load())
				}
				t.Logf("%d requests", requests.Load())
			})
		})
	}
}

func TestCommandsThatLookOrHoldBackOvertakeABacklog(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.Converge(string(tagged(0)))
		// The backlog lasts for as long as Proxmox does not answer its first read.
		answer := make(chan struct{})
		r.Sim.Intercept(func(_ pvesim.Request, next func() pvesim.Response) pvesim.Response {
			<-answer
			return next()
		})
		writes := r.Writes()
		for n := 1; n <= 300; n++ {
			r.Must(r.Conn.Publish(api.DesiredSubject, tagged(n)))
		}
		r.Do(api.VerbPause, api.ActionRequest{All: true})
		r.Do(api.VerbPause, rig.On("vm web-0"))
		if got := r.Get(""); !got.Paused || !got.Backlog || len(got.Resources) != 1 {
			t.Errorf("got %+v", got)
		}
		_, err := r.TryDo(api.VerbPause, rig.On("vm web-1"))
		refusal(r, err, api.CodeUnavailable, "not been judged yet")

		close(answer)
		r.Do(api.VerbResume, api.ActionRequest{All: true})
		if got := r.Get(""); got.Backlog || len(got.Resources) != 3 || !got.Resources[0].Status.Paused {
			t.Errorf("got %+v", got)
		}
		r.Settle()
		if tags := r.Guest("vm web-0").Config["tags"]; tags != "t0" {
			t.Errorf("the paused guest has the tags %s, after %q", tags, writes())
		}
	})
}

func TestEachMessageOfABatchIsJudgedAfterThoseBeforeIt(t *testing.T) {
	const profile, user = "{kind: Profile, name: small, node: pve1}", "{kind: VM, name: user, profile: small}"
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("db", withData))
		r.Crash()
		for _, body := range []string{
			user, profile, user, "kind: [VM",
			vm("stowaway", "cores: 1") + vm("db", "scsi1: {storage: data, size: 1G}"),
			vm("db", "scsi1: {storage: data, size: 3G}"),
			`{"adopt": true, "sources": [{"text": "{kind: Profile, name: other}"}]}`,
		} {
			_, err := r.Conn.Request(api.DesiredSubject, []byte(body), time.Minute)
			r.Must(err)
		}
		r.Restart()
		r.Settle()
		if got := verdicts(r); got != "+"+"-++--++" || r.Has("vm stowaway") || !r.Has("vm user") || !r.Has("profile other") {
			t.Errorf("the verdicts are %s:\n%s", got, r.Statuses())
		}
	})
}
