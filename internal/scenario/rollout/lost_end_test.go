package rollout

import (
	"sync/atomic"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/pvesim"
)

// The write that ends an operation may take effect and lose its reply. If the next
// operation follows at once, it must not go by the starts and checks of the last.
func TestAnOperationInheritsNothingFromOneWhoseEndLostItsReply(t *testing.T) {
	for _, c := range []struct {
		name, first, second string
		reason              status.Reason
		serves              int
	}{
		{"good then good", "", "", status.Converged, 3},
		{"good then bad", "", pvesim.WordCrash, status.RolledBack, 2},
		{"bad then good", pvesim.WordCrash, "", status.Converged, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			eachShape(t, nil, func(f *fleet, s shape) {
				loseReply := f.holdReplyToEnd(s.ref, func() { f.publish(2, c.first) })
				second := f.publish(3, c.second)
				f.Until("the Image has its next file", func() bool { return f.Status("image os").Digest == second })
				loseReply()

				f.Until("the next file is in place or has failed", func() bool {
					st := f.Status(s.ref)
					return st.Digest == second || st.FailedDigest == second
				})
				f.want(s.ref, c.reason)
				f.wantServing(c.serves, s.ref)
			})
		})
	}
}

// holdReplyToEnd begins an operation, and returns once Proxmox has taken the write that ends it.
func (f *fleet) holdReplyToEnd(ref string, begin func()) (lose func()) {
	vmid, release := f.Guest(ref).VMID, make(chan struct{})
	operating := func() bool {
		g, _ := f.Sim.Guest(vmid)
		_, m, _ := mark.Split(g.Config["description"])
		return m != nil && m.Operation != nil
	}
	var held atomic.Bool
	f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		mayEnd := pvesim.Matching("^(PUT|POST) .*/config")(request) && operating()
		response := next()
		if !mayEnd || operating() || held.Swap(true) {
			return response
		}
		<-release
		return pvesim.Response{Drop: true}
	})
	begin()
	f.Until("the operation has ended", held.Load)
	return func() { close(release) }
}
