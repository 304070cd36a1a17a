package config

import (
	"encoding/json"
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

func TestDriftIsCorrectedAndLoggedAndAllElseLeftAlone(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm(nic+",tag=10", " onboot: true", " cores: 2"))
		notes := "Mine.\n\n" + s.Guest(web).Config["description"]
		theirs := strings.Replace(s.Guest(web).Config["net0"], "tag=10", "tag=99,rate=5", 1)
		logged := len(s.Audits())
		s.change(web, "onboot", "0", "cores", "8", "net0", theirs, "tags", "mine", "scsi5", "data:1", "net3", "e1000,bridge=vmbr0", "description", notes)
		s.expect(web, status.Converged)
		s.has(web, "onboot", "1", "cores", "2", "net0", "~tag=10", "net0", "~rate=5", "tags", "mine", "scsi5", "~data:", "net3", "~e1000", "description", "~Mine.")
		s.nothingPending(web)
		s.ran(web, 1)
		if !slices.ContainsFunc(s.Audits()[logged:], func(audit api.Audit) bool {
			return strings.Contains(audit.Message, "cores, net0, onboot") && strings.Contains(audit.Why, "differs")
		}) {
			s.T.Error("no event tells of the correction")
		}
	})
}

func TestWhatTheDocumentDropsGoesBackToItsDefault(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("restart: auto", " name: other", " cores: 2", " onboot: true", " tags: a;b", " description: Ours.", " ide2: {cdrom: none}",
			" net0: virtio=02:00:00:00:00:01,bridge=vmbr0,tag=10,firewall=1", " net1: virtio,bridge=vmbr0",
			" scsi1: {storage: data, size: 1G, backup: false}"))
		s.change(web, "cpulimit", "2", "net0", s.Guest(web).Config["net0"]+",rate=5")
		s.reach(vm("restart: auto", nic, " scsi1: {storage: data, size: 1G}"))
		s.has(web, "name", "web", "cores", "", "onboot", "", "tags", "", "ide2", "", "net1", "", "cpulimit", "2",
			"net0", "virtio=02:00:00:00:00:01,bridge=vmbr0,rate=5")
		s.lacks(web, "scsi1", "backup")
		s.lacks(web, "description", "Ours.")

		s.change(web, "onboot", "1")
		s.expect(web, status.Converged)
		s.has(web, "onboot", "1")
	})
}

func TestARootOnlyOptionWaitsWithTheCommandToRun(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("vmid: 120"))
		changed := vm("vmid: 120", " args: -smbios 'type=0'", " onboot: true")
		s.Apply(changed)
		s.expect(web, status.RootNeeded, `qm set 120 --args '-smbios '\''type=0'\'''`)
		s.has(web, "onboot", "1")

		s.change(web, "args", "-smbios 'type=0'")
		s.expect(web, status.RestartNeeded, "args")
		s.Do(api.VerbRestart, rig.On(web))
		s.reach(changed)

		s.Apply(vm("vmid: 120"))
		s.expect(web, status.RootNeeded, "qm set 120 --delete args")
	})
}

func TestANewGuestDoesNotStartWithoutItsRootOnlyOptions(t *testing.T) {
	run(t, func(s site) {
		s.Apply(container("vmid: 120", " dev0: /dev/net/tun"))
		s.expect(dns, status.RootNeeded, "pct set 120 --dev0 /dev/net/tun")
		if s.starts(dns) > 0 {
			s.T.Error("it was started")
		}
		s.change(dns, "dev0", "/dev/net/tun")
		s.expect(dns, status.Converged)
		s.ran(dns, 1)
	})
}

func TestAnOptionOfAnotherReleaseIsRefused(t *testing.T) {
	runOn(t, pvesim.Options{Release: pvesim.Release8}, func(s site) {
		s.refuses(vm(" allow-ksm: false"), "config.allow-ksm", "Proxmox VE 8")
		s.reach(vm())
		s.refuses(vm(" allow-ksm: false"), "config.allow-ksm", "Proxmox VE 8")
	})
}

// learnOption makes the simulator a newer Proxmox, whose VM 120 takes one more option.
func (s site) learnOption(key string) {
	s.Sim.AllowInvalid()
	s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if !request.Params.Has(key) && request.Params.Get("delete") != key {
			return next()
		}
		parts := strings.Split(request.Params.Get(key), ",")
		slices.Sort(parts)
		if err := s.Sim.Edit(120, map[string]string{key: strings.Join(parts, ",")}); err != nil {
			return pvesim.Failure(http.StatusInternalServerError, err.Error())
		}
		return pvesim.Response{Status: http.StatusOK, Body: json.RawMessage(`{"data":null}`)}
	})
}

func TestAnExtraOptionIsSentUncheckedAndComparedByItsParts(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("vmid: 120"))
		s.learnOption("warp")
		s.reach(vm("vmid: 120", `extra: {warp: "speed=9,core=a"}`))
		s.has(web, "warp", "core=a,speed=9")
		s.reach(vm("vmid: 120"))
		s.has(web, "warp", "")
	})
}

func TestAnExtraOptionThatProxmoxRefusesIsReported(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		s.Sim.AllowInvalid()
		s.Apply(vm("extra: {warp: 9}"))
		time.Sleep(10 * time.Second)
		s.expect(web, status.StepFailed, "warp")
		s.reach(vm())
	})
}

func TestStateIsKeptOnlyIfTheDocumentNamesIt(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		s.writesNothing(func() { s.power(web, "stop") })
		s.expect(web, status.Converged)

		s.reach(vm("state: running"))
		s.power(web, "stop")
		s.expect(web, status.Converged)
		s.ran(web, 3)

		s.reach(vm("state: stopped"))
		s.power(web, "start")
		s.expect(web, status.Converged)
		if s.Guest(web).Running {
			s.T.Error("it runs")
		}
	})
}

func TestAChangeOfAProfileReachesItsGuests(t *testing.T) {
	run(t, func(s site) {
		profile := func(lines ...string) string { return document("Profile", "small", append(lines, bootDisk, nic)...) }
		guests := document("VM", "web", "profile: small") + document("VM", "db", "profile: small", " net0: {tag: 20}", " cpulimit: 3")
		s.reach(profile(" cpulimit: 1", " onboot: true") + guests)

		s.plans(profile(" cpulimit: 2"), "cpulimit", status.Live)
		s.reach(profile(" cpulimit: 2"))
		s.has(web, "cpulimit", "2", "onboot", "")
		s.has("vm db", "cpulimit", "3", "onboot", "", "net0", "~bridge=vmbr0,tag=20")
		s.refuses(strings.Replace(profile(), "1G", "512M", 1), "never shrinks")
	})
}
