package config

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const firstMAC, secondMAC = "BC:24:11:00:00:01", "BC:24:11:00:00:02"

// reports has every guest agent and container answer with interfaces, each "MAC ADDRESS...".
func (s site) reports() (set func(interfaces ...string), asked func() int) {
	var mu sync.Mutex
	var rows []string
	var count int
	s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if !strings.HasSuffix(request.Path, "interfaces") {
			return next()
		}
		mu.Lock()
		defer mu.Unlock()
		count++
		data := "[" + strings.Join(rows, ",") + "]"
		if strings.Contains(request.Path, "/agent/") {
			data = `{"result": ` + data + "}"
		}
		return pvesim.Response{Status: http.StatusOK, Body: []byte(`{"data": ` + data + "}")}
	})
	set = func(interfaces ...string) {
		mu.Lock()
		defer mu.Unlock()
		rows = nil
		for _, line := range interfaces {
			words := strings.Fields(line)
			rows = append(rows, fmt.Sprintf(`{"name": "eth", "hardware-address": %q, "ip-addresses": [{"ip-address": "%s"}]}`,
				strings.ToLower(words[0]), strings.Join(words[1:], `"}, {"ip-address": "`)))
		}
	}
	return set, func() int {
		mu.Lock()
		defer mu.Unlock()
		return count
	}
}

func (s site) hasAddresses(ref, want string) {
	s.T.Helper()
	if got := fmt.Sprint(s.Status(ref).Addresses); got != "["+want+"]" {
		s.T.Fatalf("%s has the addresses %s, want [%s]", ref, got, want)
	}
}

func TestAGuestsStatusHasTheAddressesOnItsOwnNICs(t *testing.T) {
	for ref, document := range map[string]string{
		web: vm(" agent: true", " net0: virtio="+firstMAC+",bridge=vmbr0", " net1: virtio="+secondMAC+",bridge=vmbr0"),
		dns: container(" net0: name=eth0,bridge=vmbr0,ip=dhcp,hwaddr="+firstMAC, " net1: name=eth1,bridge=vmbr0,ip=dhcp,hwaddr="+secondMAC),
	} {
		t.Run(ref, func(t *testing.T) {
			run(t, func(s site) {
				report, asked := s.reports()
				s.reach(document)
				s.hasAddresses(ref, "")

				// Its lease comes some seconds after its start.
				report("00:00:00:00:00:00 127.0.0.1 ::1", "02:42:ac:11:00:01 172.17.0.1", secondMAC+" 198.51.100.7",
					firstMAC+" fe80::1 169.254.0.9 2001:db8::7%$(text) 192.0.2.7")
				time.Sleep(10 * time.Second)
				s.hasAddresses(ref, "192.0.2.7 2001:db8::7 198.51.100.7")

				before := asked()
				s.Restart()
				s.Settle()
				if s.hasAddresses(ref, "192.0.2.7 2001:db8::7 198.51.100.7"); asked() != before {
					s.T.Errorf("a new orchestrator asked %d times", asked()-before)
				}

				report(firstMAC + " 192.0.2.8")
				time.Sleep(20 * time.Second)
				s.hasAddresses(ref, "192.0.2.8")

				report(firstMAC + " 192.0.2.9")
				s.Do(api.VerbRestart, rig.On(ref))
				s.Until("it is ready", func() bool { return s.Status(ref).Phase == "Ready" })
				s.hasAddresses(ref, "192.0.2.9")

				s.power(ref, "stop")
				s.Settle()
				s.hasAddresses(ref, "")
			})
		})
	}
}

func TestAGuestThatCannotBeAskedHasItsStaticAddresses(t *testing.T) {
	run(t, func(s site) {
		_, asked := s.reports()
		s.reach(vm(cloudInit, " net0: virtio,bridge=vmbr0", " ipconfig0: ip=192.0.2.7/24,ip6=2001:db8::7/64") +
			container("state: stopped", " net0: name=eth0,bridge=vmbr0,ip=192.0.2.8/24"))
		time.Sleep(time.Minute)
		s.hasAddresses(web, "192.0.2.7 2001:db8::7")
		if s.hasAddresses(dns, "192.0.2.8"); asked() != 0 {
			s.T.Errorf("they were asked %d times", asked())
		}
	})
}

// Each question to a guest agent that does not run takes one of a node's few workers for seconds.
func TestGuestsWithSilentAgentsHoldUpNothingWhileTheyAreAsked(t *testing.T) {
	const guests = 12
	run(t, func(s site) {
		var documents strings.Builder
		for i := range guests {
			s.Must(s.Sim.Seed(pvesim.Seed{VMID: 200 + i, Running: true, Config: fmt.Sprintf("name: old-%d\nagent: 1\nnet0: virtio=BC:24:11:00:01:%02X,bridge=vmbr0\n", i, i)}))
			fmt.Fprintf(&documents, "---\n{kind: VM, name: old-%d, vmid: %d, node: pve1, config: {agent: true}}\n", i, 200+i)
		}
		var mu sync.Mutex
		var open, most int
		asked := map[string]int{}
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if !strings.HasSuffix(request.Path, "interfaces") {
				return next()
			}
			mu.Lock()
			open++
			most = max(most, open)
			asked[request.Path]++
			mu.Unlock()
			defer func() {
				mu.Lock()
				defer mu.Unlock()
				open--
			}()
			time.Sleep(3 * time.Second)
			return next()
		})
		time.Sleep(10 * time.Second)
		began := time.Now()
		s.Adopt(documents.String())
		s.Until("all are ready", func() bool {
			return !slices.ContainsFunc(s.Get("vm").Resources, func(r api.Resource) bool { return r.Status.Phase != status.Ready })
		})
		if took := time.Since(began); took > 8*time.Second {
			s.T.Errorf("the adoption took %s of simulated time", took)
		}
		time.Sleep(15 * time.Second)
		mu.Lock()
		if most > 2 {
			s.T.Errorf("%d guests were asked at once, want one beside the sweep's", most)
		}
		mu.Unlock()

		// Those that have yet to be asked are not forgotten.
		s.Restart()
		time.Sleep(time.Minute)
		mu.Lock()
		defer mu.Unlock()
		const cutOff, bySweep = 1, 6
		total := 0
		for _, times := range asked {
			total += times
		}
		if len(asked) != guests || total > guests+cutOff+bySweep {
			s.T.Errorf("%d of %d guests were asked, %d times in all", len(asked), guests, total)
		}
	})
}
