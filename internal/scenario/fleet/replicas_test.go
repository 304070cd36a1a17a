package fleet

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestEachReplicaHasItsOwnVMIDAddressAndNode(t *testing.T) {
	forBoth(t, func(s site, k kind) {
		document := k.db(3, "each: {2: {vmid: 300, config: {cores: 4}}}")
		planned := s.Plan(document)
		s.Converge(document)
		for i, vmid := range map[int]int{1: 210, 2: 300, 3: 212} {
			g, p := s.Guest(k.replica(i)), planned[k.replica(i)]
			s.want("the network", g.Config["ipconfig0"]+g.Config["net0"], fmt.Sprintf("ip=192.0.2.2%d/24", i))
			if g.VMID != vmid || g.Name != fmt.Sprint("db-", i) || (g.Config["cores"] == "4") != (i == 2) || !g.Running {
				s.T.Errorf("replica %d is %+v", i, g)
			}
			if p.Action != api.PlanCreate || p.Node != g.Node || p.VMID != vmid || p.ReplicaOf != "db" {
				s.T.Errorf("the plan said %+v of a guest on %s", p, g.Node)
			}
		}
		s.want("the nodes", s.nodes(k, 3), "pve1 pve2 pve3")
		if got := s.Status(k.fleet()); *got.Replicas != (api.Replicas{Wanted: 3, Ready: 3}) || got.Reason != status.Converged {
			s.T.Errorf("the fleet is %+v", got)
		}
		writes := s.Writes()
		for ref, p := range s.Plan(s.dump()) {
			if p.Action != api.PlanNone {
				s.T.Errorf("the dump would change %s: %+v", ref, p)
			}
		}
		s.Restart()
		if s.Converge(document); len(writes()) > 0 {
			s.T.Errorf("the same document wrote %v", writes())
		}
	})
}

func TestAScaleInKeepsTheHighestAndAScaleOutBringsThemBack(t *testing.T) {
	forBoth(t, func(s site, k kind) {
		hooks := s.logHooks()
		s.Converge(k.db(5, logged, " onboot: true"))
		s.markAll(k, 5)
		hooks()
		s.Sim.SetTaskTime("", time.Second)
		s.want("the plan", fmt.Sprint(s.Plan(k.db(2, logged, " onboot: true"))[k.replica(5)].Changes), "scaled in")
		s.Converge(k.db(2, logged, " onboot: true"))
		s.wantServing(k, 2, 5)
		s.wantOneAtATime(time.Second, "qmshutdown", "vzshutdown")
		if got := hooks(); got != "beforeStop db-5 scale-in, beforeStop db-4 scale-in, beforeStop db-3 scale-in" {
			s.T.Errorf("the hooks ran as: %s", got)
		}
		if got := s.Status(k.replica(3)); got.Reason != status.ScaledIn || s.Guest(k.replica(3)).Config["onboot"] == "1" {
			s.T.Errorf("a spare is %+v, with %v", got, s.Guest(k.replica(3)).Config)
		}

		s.RestartEmpty()
		s.Converge(images + k.db(2, logged, " onboot: true"))
		if got := *s.Status(k.fleet()).Replicas; got != (api.Replicas{Wanted: 2, Ready: 2, Spare: 3}) {
			s.T.Errorf("after a lost store, the fleet has %+v", got)
		}
		s.Converge(k.db(4, logged, " onboot: true"))
		s.wantServing(k, 4, 5)
		s.want("the hooks", hooks(), "afterStart db-3", "afterStart db-4")
		if freed := s.Sim.Freed(); len(freed) > 0 || s.Guest(k.replica(4)).Config["onboot"] != "1" {
			s.T.Errorf("freed %v; replica 4 has %v", freed, s.Guest(k.replica(4)).Config)
		}
	})
}

func TestAReplicaThatAPersonStoppedStaysStoppedThroughAScaleOut(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm.db(2))
		s.AsRoot(http.MethodPost, "/nodes/pve1/qemu/210/status/stop")
		if s.Converge(vm.db(3)); s.Guest(vm.replica(1)).Running || !s.Guest(vm.replica(3)).Running {
			s.T.Errorf("the power is wrong:\n%s", s.Statuses())
		}
	})
}

func TestHAStartsNoSpare(t *testing.T) {
	run(t, func(s site) {
		s.Must(s.Sim.Grant(rig.User, "/", "Sys.Console", "Sys.Audit"))
		s.Must(s.Sim.Grant(rig.Token, "/", "Sys.Console", "Sys.Audit"))
		s.Converge(vm.db(2, "ha: {}"))
		s.markAll(vm, 2)
		s.Converge(vm.db(1, "ha: {}"))
		s.Sim.SettleHA()
		s.wantServing(vm, 1, 2)
		s.Converge(vm.db(2, "ha: {}"))
		s.Sim.SettleHA()
		s.wantServing(vm, 2, 2)
	})
}

func TestABrokenReplicaBlocksNoCorrection(t *testing.T) {
	for broken, ready := range map[int]int{1: 1, 4: 2} {
		t.Run(fmt.Sprint("replica ", broken), func(t *testing.T) {
			run(t, func(s site) {
				s.Converge(vm.db(4))
				s.markAll(vm, 4)
				mend := s.fail(fmt.Sprintf("/%d/status/start", 209+broken))
				s.Do(api.VerbRestart, rig.On(vm.replica(broken)))
				s.Await(vm.replica(broken), status.Unhealthy)
				s.want("the fleet's message", s.Await(vm.fleet(), status.Unhealthy).Message, "3 of 4", vm.replica(broken))

				s.Apply(vm.db(2))
				s.Await(vm.replica(3), status.ScaledIn)
				s.Await(vm.replica(4), status.ScaledIn)
				if s.Settle(); s.Status(vm.fleet()).Replicas.Ready != ready {
					s.T.Errorf("want %d ready:\n%s", ready, s.Statuses())
				}
				mend()
				s.Converge(vm.db(4, " cores: 2", "restart: auto"))
				s.wantServing(vm, 4, 4)
			})
		})
	}
}

func (s site) fail(pattern string) (mend func()) {
	matches := pvesim.Matching(pattern)
	return s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if matches(request) {
			return pvesim.Failure(http.StatusInternalServerError, "QEMU exited with code 1")
		}
		return next()
	})
}

func TestASpareThatCannotStopHoldsUpNoLowerOne(t *testing.T) {
	run(t, func(s site) {
		s.AddHook("picky", `[ "$PVE_NAME" != db-3 ]`)
		s.Converge(vm.db(3, "hooks: {beforeStop: picky}"))
		s.Apply(vm.db(1, "hooks: {beforeStop: picky}"))
		s.Await(vm.replica(2), status.ScaledIn)
		s.want("the fleet's message", s.Await(vm.fleet(), status.HookFailed).Message, "db-3")
	})
}

func TestGuestsBecomeReplicasWithNoWrite(t *testing.T) {
	forBoth(t, func(s site, k kind) {
		s.Converge(k.document("db-1", "node: pve3", "vmid: 210", k.at("192.0.2.21/24")) + k.document("db-2", "node: pve3", "vmid: 211", k.at("192.0.2.22/24")))
		s.markAll(k, 2)
		s.refuses(k.db(2, " cores: 8"), "db-1", "its cores would change", "--adopt")
		writes := s.Writes()
		if s.Converge(k.db(2)); len(writes()) > 0 || s.Status(k.replica(2)).ReplicaOf != "db" {
			s.T.Errorf("wrote %v:\n%s", writes(), s.Statuses())
		}
		s.Converge(k.db(3))
		s.want("the nodes", s.nodes(k, 3), "pve3 pve3 pve1")
		s.wantServing(k, 2, 2)
	})
}

func TestUnmanagedGuestsAreAdoptedWhereTheyAre(t *testing.T) {
	run(t, func(s site) {
		s.Must(s.Sim.Seed(pvesim.Seed{VMID: 500, Node: "pve3", Config: "name: db-1\nnet0: virtio=BC:24:11:00:00:01,bridge=vmbr0\nide2: data:500/vm-500-cloudinit.qcow2,media=cdrom\nipconfig0: ip=192.0.2.21/24\n", Volumes: true}))
		time.Sleep(3 * rig.Survey)
		s.Adopt("{kind: VM, name: db, replicas: 2, node: any, config: {net0: 'virtio,bridge=vmbr0', ide2: {cloudinit: data}, ipconfig0: ip=192.0.2.21-30/24}}")
		s.Await(vm.fleet(), status.Converged)
		if g := s.Guest(vm.replica(1)); g.VMID != 500 || g.Node != "pve3" {
			s.T.Errorf("replica 1 is %+v", g)
		}
	})
}

func TestWhatWouldCollideIsRefusedWithNothingStored(t *testing.T) {
	run(t, func(s site) {
		s.Must(s.Sim.Seed(pvesim.Seed{VMID: 502, Config: "name: printer\nnet0: virtio=BC:24:11:00:00:01,bridge=vmbr0\nipconfig0: ip=192.0.2.109/24\n"}))
		s.Converge(vm.db(3) + vm.document("dns", "vmid: 402", vm.at("192.0.2.53/24")))
		s.Converge(vm.db(2))
		web := func(lines ...string) string { return vm.document("web", append([]string{"replicas: 3"}, lines...)...) }
		s.refuses(web("vmid: 400"), "web-3 would have vmid 402, which vm dns has")
		s.refuses(web("vmid: 212"), "vmid 212", "db-3")
		s.refuses(web("vmid: 500"), "web-3", "printer")
		s.refuses(web(vm.at("192.0.2.50-59/24")), "192.0.2.53", "vm dns")
		s.refuses(web(vm.at("192.0.2.100-110/24")), "192.0.2.109", "printer")
		s.refuses(web(vm.at("192.0.2.40-45/24")), "overlaps", "vm db")
		s.refuses(vm.document("one", vm.at("192.0.2.39/24")), "in the range", "vm db")
		s.refuses(vm.db(2, vm.at("192.0.2.21-22/24")), "no address for db-3", "pvectl delete vm db-3")
		s.refuses(vm.db(2, "vmid: 220"), "cannot change its vmid")
		s.refuses(vm.document("db-3"), "replica of vm db")
		s.refuses(vm.document("db"), "the stored document has replicas")
		s.refuses(vm.document("dns", "replicas: 2"), "is one guest")
	})
}

func TestCommandsTakeTheWholeOrOne(t *testing.T) {
	forBoth(t, func(s site, k kind) {
		s.Converge(k.db(4))
		s.markAll(k, 4)
		hooks := s.logHooks()
		s.Converge(k.db(2, logged))
		hooks()
		s.Do(api.VerbRestart, rig.On(k.fleet()))
		if got := s.Status(k.fleet()); got.Phase != status.Working {
			s.T.Errorf("a wait would not cover the restart: %+v", got)
		}
		s.Settle()
		if got := hooks(); strings.Count(got, ",") != 3 || strings.Contains(got, "db-3") {
			s.T.Errorf("the hooks ran as: %s", got)
		}
		s.wantServing(k, 2, 4)

		s.Do(api.VerbPause, rig.On(k.fleet()))
		s.Apply(k.db(5, logged))
		s.Await(k.replica(5), status.Paused)
		s.Apply(k.db(2, logged))
		s.Do(api.VerbResume, rig.On(k.fleet()))
		if s.Await(k.replica(5), status.ScaledIn).VMID != 0 {
			s.T.Error("a spare was made")
		}

		for verb, request := range map[api.Verb]api.ActionRequest{api.VerbDelete: rig.On(k.fleet()), api.VerbRelease: rig.On(k.replica(1))} {
			if _, err := s.TryDo(verb, request); err == nil {
				s.T.Errorf("%s %+v is accepted", verb, request)
			}
		}
		s.deleteWithData(k.replica(4))
		s.AwaitGone(k.replica(4))
		s.deleteWithData(k.replica(2))
		if s.Settle(); s.Marker(k.replica(2), k.data) != "" || !s.Guest(k.replica(2)).Running || len(s.Marked(k.replica(3))) != 1 {
			s.T.Errorf("replica 2 is not made anew:\n%s", s.Statuses())
		}
		s.deleteWithData(k.fleet())
		if s.AwaitGone(k.fleet()); len(s.Sim.Guests()) > 0 || len(s.Get(k.word).Resources) > 0 {
			s.T.Errorf("left over: %v\n%s", s.Sim.Guests(), s.Statuses())
		}
	})
}

func (s site) deleteWithData(ref string) {
	request := rig.On(ref)
	request.DeleteData = true
	s.Do(api.VerbDelete, request)
}

func TestReleasingEverythingEndsWithAnEmptyStore(t *testing.T) {
	run(t, func(s site) {
		s.Converge("{kind: Profile, name: base, config: {cores: 2}}\n---\n{kind: Profile, name: big, profile: base}\n" + vm.db(2, "profile: big") + vm.document("none", "replicas: 0", "profile: big"))
		for _, name := range []string{"base", "big"} {
			if _, err := s.TryDo(api.VerbDelete, rig.On("profile "+name)); err == nil {
				s.T.Errorf("profile %s is deleted while it is in use", name)
			}
		}
		s.Converge("{kind: Profile, name: base, restart: auto, config: {cores: 3}}")
		s.want("cores", s.Guest(vm.replica(2)).Config["cores"], "3")
		s.Do(api.VerbRelease, api.ActionRequest{All: true})
		if s.Settle(); len(s.Get("").Resources) > 0 || len(s.Sim.Guests()) != 2 {
			s.T.Errorf("left over:\n%s", s.Statuses())
		}
	})
}

func TestARangeDoesNotShiftOntoReplicasThatRun(t *testing.T) {
	forBoth(t, func(s site, k kind) {
		s.Converge(k.db(2))
		s.refuses(k.db(2, k.at("192.0.2.22-40/24")), "db-1: it would get 192.0.2.22, on which "+k.replica(2)+" runs")
		s.Apply(k.db(2, k.at("192.0.2.23-40/24")))
	})
}

func TestAPlanShowsTheStopOfAReplicaThatAwaitsItsFirstCheck(t *testing.T) {
	run(t, func(s site) {
		const slow = "health: {exec: [never], timeout: 5m}"
		s.Apply(vm.db(2, slow))
		s.Until("db-2 runs", func() bool { return s.Status("vm db-2").Power == "running" })
		s.want("the plan", fmt.Sprint(s.Plan(vm.db(1, slow))["vm db-2"].Changes), "state running stopped")
	})
}

func TestAScaleOutDoesNotBringBackWhatTheFleetWasRolledBackFrom(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm.db(2))
		old := s.Status("vm db-1").Digest
		for _, node := range s.Sim.Nodes() {
			s.AddImage(node, "os-2.raw", "system 2")
		}
		s.Until("both have os-2", func() bool { return s.Status("vm db-1").Digest != old && s.Status("vm db-2").Digest != old })
		s.Settle()
		s.Do(api.VerbRollback, rig.On("vm db"))
		s.Settle()
		s.Apply(vm.db(3))
		s.Await("vm db-3", status.Outdated)
		if s.Settle(); !s.Holds("vm db-3", "scsi0", "system 1") {
			s.T.Errorf("db-3 has the file that was rolled back:\n%s", s.Statuses())
		}
		s.Do(api.VerbRetry, rig.On("vm db"))
		s.Until("db-3 has os-2", func() bool { return s.Status("vm db-3").Digest != old })
	})
}

func TestAFileThatCannotBeUnpackedIsNotHeldAgainstTheNext(t *testing.T) {
	run(t, func(s site) {
		mend := s.fail("^POST /nodes/pve1/lxc$")
		s.Apply(container.document("dns", "node: pve1"))
		s.Await("container dns", status.StepFailed)
		mend()
		good := s.AddImage("pve1", "root-2.tar", "system 2")
		s.Await("container dns", status.Converged)
		if slices.ContainsFunc(s.History("container dns"), func(past api.Status) bool { return past.FailedDigest == good }) {
			s.T.Error("the good file was blamed")
		}
	})
}
