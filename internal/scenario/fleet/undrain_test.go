package fleet

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
)

// A container's way home needs a restart, which an undrain allows whenever it comes.

func TestAContainerComesHomeFromAnUndrainInTheMiddleOfItsMove(t *testing.T) {
	const writesOfAMove = 6
	for write := range int32(writesOfAMove) {
		t.Run(fmt.Sprint("after write ", write+1), func(t *testing.T) {
			run(t, func(s site) {
				s.Converge(container.db(1))
				s.markAll(container, 1)
				var writes atomic.Int32
				release := make(chan struct{})
				s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					response := next()
					if request.Method != http.MethodGet && writes.Add(1) == write+1 {
						<-release
					}
					return response
				})
				home := s.nodes(container, 1)
				s.onNode(api.VerbDrain, home)
				s.Until("the move has got that far", func() bool { return writes.Load() > write })
				s.onNode(api.VerbUndrain, home)
				s.Sim.IsolateNode(home)
				close(release)
				time.Sleep(time.Minute)
				s.Sim.ReturnNode(home)
				s.wantHome(home)
			})
		})
	}
}

func TestAContainerComesHomeFromAnUndrainThatCouldNotSeeIt(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container.db(1))
		s.markAll(container, 1)
		home := s.nodes(container, 1)
		s.onNode(api.VerbDrain, home)
		s.Converge(images)
		refuge := s.nodes(container, 1)
		s.Sim.IsolateNode(refuge)
		s.Restart()
		s.onNode(api.VerbUndrain, home)
		s.Sim.ReturnNode(refuge)
		s.wantHome(home)
	})
}

func TestAMoveThatADocumentAsksForDuringADrainAwaitsItsRestart(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container.document("dns", "node: pve1"))
		s.onNode(api.VerbDrain, "pve1")
		s.Converge(images)
		s.want("its node", s.Guest("container dns").Node, "pve2")
		s.Apply(container.document("dns", "node: pve3"))
		s.Await("container dns", status.RestartNeeded)
		s.onNode(api.VerbUndrain, "pve1")
		s.Apply(container.document("dns", "node: pve1"))
		s.Settle()
		s.want("its node", s.Await("container dns", status.RestartNeeded).Node, "pve2")
	})
}

func (s site) wantHome(home string) {
	s.T.Helper()
	s.Patience = 10 * time.Minute
	s.Converge(images)
	s.want("its node", s.nodes(container, 1), home)
	s.wantServing(container, 1, 1)
}
