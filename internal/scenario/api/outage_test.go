package api_test

import (
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// Such a write may be stored all the same, and a restart would then find the delete weeks later.
func TestTheStoreIsReadAgainAfterAWriteWithNoAnswer(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("web", "tags: web"))
		r.Settle()
		stop, reads := sync.OnceFunc(r.StopNATS), pvesim.Matching("/status/current")
		r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if reads(request) {
				stop()
			}
			return next()
		})
		if _, err := r.TryDo(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "web", DeleteData: true}); err == nil {
			t.Fatal("the delete was accepted with no store")
		}
		time.Sleep(time.Minute)
		r.RestartNATS()
		r.Until("it has loaded the store again", func() bool { return strings.Count(r.Trail(), "msg=leading") == 2 })
		r.Settle()
		writes := r.Writes()
		r.Restart()
		if r.Settle(); len(writes()) > 0 {
			t.Errorf("a restart made the writes %v", writes())
		}
	})
}

func TestTheFilesOfANodeThatHasLeftTheClusterAreForgotten(t *testing.T) {
	rig.Run(t, rig.Options{Cluster: pvesim.Options{Nodes: 3}}, func(r *rig.Rig) {
		r.AddImage("pve3", "os-1.raw", "v1")
		r.Until("the file is listed", func() bool { return len(r.Get(api.KindFile).Files) == 1 })
		r.Sim.StopNode("pve3")
		r.StopAgent("pve3")
		time.Sleep(3 * time.Minute)
		if files := r.Get(api.KindFile).Files; len(files) != 1 {
			t.Fatalf("while the node is only off, the files are %v", files)
		}

		lists, itsRows := pvesim.Matching("/cluster/resources"), regexp.MustCompile(`,\{[^{}]*"node":"pve3"[^{}]*\}`)
		r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			response := next()
			if lists(request) {
				response.Body = itsRows.ReplaceAll(response.Body, nil)
			}
			return response
		})
		r.Until("the file is forgotten", func() bool { return len(r.Get(api.KindFile).Files) == 0 })
	})
}
