package fleet

import (
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

func TestFirstStartsKeepTheirOrder(t *testing.T) {
	run(t, func(s site) {
		hooks := s.logHooks()
		s.Sim.SetTaskTime("", time.Second)
		s.Converge(vm.document("app", logged, "after: vm/db") + vm.db(2, logged, "after: [vm/db-1, ct/dns]") + container.document("dns", logged))
		if got := hooks(); got != "afterStart dns create, afterStart db-1 create, afterStart db-2 create, afterStart app create" {
			s.T.Errorf("the hooks ran as: %s", got)
		}
	})
}

func TestOnlyAFirstStartWaits(t *testing.T) {
	run(t, func(s site) {
		mend := s.fail("/100/status/start")
		s.Apply(vm.document("dns", "vmid: 100") + vm.document("app", "after: vm/dns"))
		s.Await("vm dns", status.Unhealthy)
		s.Restart()
		s.want("the wait", s.Await("vm app", status.AwaitingTurn).Message, "once vm dns is Ready")
		if s.Guest("vm app").Running {
			s.T.Error("it has started")
		}
		mend()
		s.Do(api.VerbRetry, rig.On("vm dns"))
		s.Await("vm app", status.Converged)

		s.refuses(vm.document("dns", "vmid: 100", "after: vm/app"), "none could ever start first")
		s.deleteWithData("vm dns")
		s.AwaitGone("vm dns")
		s.Do(api.VerbRestart, rig.On("vm app"))
		s.Converge(images)
		s.refuses(vm.document("app", "after: vm/dns"), "there is no vm dns")
		s.Converge(s.dump())
	})
}

func TestADeleteNamesThoseThatComeAfter(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm.document("dns") + vm.document("app", "after: vm/dns"))
		reply := s.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "dns", KeepData: true})
		s.want("the reply", strings.Join(reply.Notes, "; "), "vm app names it under after")
	})
}
