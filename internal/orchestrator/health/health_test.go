package health

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pve/pvetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/spec"
)

const (
	nic     = "BC:24:11:00:00:01"
	timeout = 5 * time.Minute
)

var vm = pve.Address{Node: "pve1", Type: option.VM, VMID: 100}

// A world is a running VM, and a network on which no packet leaves the process.
type world struct {
	*pvetest.Cluster
	t     *testing.T
	began time.Time

	mu           sync.Mutex
	open, dialed []string
}

func newWorld(t *testing.T, words string) *world {
	t.Helper()
	w := &world{Cluster: pvetest.Start(t, pvesim.Options{Speed: 1}), t: t}
	config := "agent: 1\nboot: order=scsi0\nscsi0: data:100/vm-100-disk-0.raw,size=1M\nnet0: virtio=" + nic + ",bridge=vmbr0\n"
	if err := w.Seed(pvesim.Seed{VMID: vm.VMID, Config: config, Running: true, Volumes: true, Data: "os " + words}); err != nil {
		t.Fatal(err)
	}
	w.began = time.Now()
	return w
}

// scenario runs in a bubble, where minutes pass at once.
func scenario(t *testing.T, name, words string, run func(*world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { run(newWorld(t, words)) })
	})
}

func (w *world) elapsed() time.Duration { return time.Since(w.began) }

func (w *world) dial(_ context.Context, _, address string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.dialed, address) {
		w.dialed = append(w.dialed, address)
	}
	if !slices.Contains(w.open, address) {
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	}
	conn, _ := net.Pipe()
	return conn, nil
}

func (w *world) await(check Check) error {
	check.Guest, check.MACs, check.Probe = vm, []string{nic}, 10*time.Second
	if check.Timeout == 0 {
		check.Timeout = timeout
	}
	owns := func(addr netip.Addr) bool { return addr.String() == "172.17.0.1" }
	return await(w.t.Context(), w.Client, check, network{w.dial, owns})
}

// answer replaces the reply to matching requests whenever reply gives one.
func (w *world) answer(pattern string, reply func() *pvesim.Response) {
	matches := pvesim.Matching(pattern)
	w.Intercept(func(r pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if matches(r) {
			if response := reply(); response != nil {
				return *response
			}
		}
		return next()
	})
}

func data(json string) *pvesim.Response {
	return &pvesim.Response{Status: http.StatusOK, Body: []byte(`{"data":` + json + `}`)}
}

// interfaces takes pairs of a MAC and an address.
func interfaces(pairs ...string) *pvesim.Response {
	var rows []string
	for pair := range slices.Chunk(pairs, 2) {
		rows = append(rows, fmt.Sprintf(`{"hardware-address":%q,"ip-addresses":[{"ip-address":%q}]}`, strings.ToLower(pair[0]), pair[1]))
	}
	return data(`{"result":[` + strings.Join(rows, ",") + `]}`)
}

func (w *world) between(from, to time.Duration, response pvesim.Response) func() *pvesim.Response {
	return func() *pvesim.Response {
		if e := w.elapsed(); e >= from && e < to {
			return &response
		}
		return nil
	}
}

func (w *world) wantHealthy(err error, after time.Duration) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
	w.wantTook(after)
}

func (w *world) wantUnhealthy(err error, after time.Duration, words ...string) {
	w.t.Helper()
	wantVerdict(w.t, err, words...)
	w.wantTook(after)
}

func wantVerdict(t *testing.T, err error, words ...string) {
	t.Helper()
	if !errors.Is(err, ErrUnhealthy) {
		t.Fatalf("got %v, want a verdict", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func (w *world) wantNoVerdict(err error, kind pve.Kind) {
	w.t.Helper()
	if errors.Is(err, ErrUnhealthy) || pve.KindOf(err) != kind {
		w.t.Fatalf("got %v (%s), want no verdict and %s", err, pve.KindOf(err), kind)
	}
}

func (w *world) wantTook(least time.Duration) {
	w.t.Helper()
	if took := w.elapsed(); took < least || took > least+15*time.Second {
		w.t.Errorf("took %s, want %s or one look more", took, least)
	}
}

func TestStayingUp(t *testing.T) {
	scenario(t, "passes after its time, with no agent", pvesim.WordNoAgent, func(w *world) {
		w.wantHealthy(w.await(Check{StayUp: 30 * time.Second}), 30*time.Second)
	})
	scenario(t, "is capped by the timeout", "", func(w *world) {
		w.wantHealthy(w.await(Check{StayUp: time.Hour, Timeout: 25 * time.Second}), 25*time.Second)
	})
	scenario(t, "fails at once on a stopped guest", "", func(w *world) {
		time.AfterFunc(15*time.Second, func() { w.Crash(vm.VMID) })
		w.wantUnhealthy(w.await(Check{StayUp: time.Minute}), 15*time.Second, "VM 100", "stopped")
	})
	scenario(t, "starts over after a restart between two looks", "", func(w *world) {
		w.answer("/status/current", func() *pvesim.Response {
			return data(fmt.Sprintf(`{"status":"running","uptime":%d}`, int(w.elapsed().Seconds())%25))
		})
		w.wantUnhealthy(w.await(Check{StayUp: time.Minute}), timeout, "stay up for 1m0s")
	})
	scenario(t, "does not count a guest that QEMU has halted", "", func(w *world) {
		w.answer("/status/current", func() *pvesim.Response { return data(`{"status":"running","qmpstatus":"io-error"}`) })
		w.wantUnhealthy(w.await(Check{StayUp: time.Minute}), timeout, "io-error")
	})
}

func TestGuestAgent(t *testing.T) {
	scenario(t, "that answers needs no further wait", "", func(w *world) {
		w.wantHealthy(w.await(Check{Agent: true, StayUp: time.Minute}), 0)
	})
	scenario(t, "that appears after 150 s of 300", "", func(w *world) {
		w.answer("/agent/ping", w.between(0, 150*time.Second, pvesim.Failure(500, "QEMU guest agent is not running")))
		w.wantHealthy(w.await(Check{Agent: true}), 150*time.Second)
	})
	scenario(t, "that restarts in mid-answer, as on a first boot", "", func(w *world) {
		w.answer("/agent/ping", w.between(0, time.Minute, pvesim.Failure(500, "VM 100 qga command 'guest-ping' failed - client closed connection")))
		w.wantHealthy(w.await(Check{Agent: true}), time.Minute)
	})
	scenario(t, "that the image lacks", pvesim.WordNoAgent, func(w *world) {
		w.wantUnhealthy(w.await(Check{Agent: true}), timeout, "waited 5m0s for the guest agent", "is not running")
	})
	scenario(t, "is not enough when a port is named too", "", func(w *world) {
		check := Check{Agent: true, Health: spec.Health{TCP: &spec.Endpoint{Host: "192.0.2.7", Port: 5432}}}
		w.wantUnhealthy(w.await(check), timeout, "tcp port 5432", "192.0.2.7: connection refused")
	})
}

func TestTroubleWithProxmoxIsNoVerdict(t *testing.T) {
	outage := pvesim.Failure(595, "no route to host")
	scenario(t, "an outage", "", func(w *world) {
		w.answer(".", w.between(0, time.Hour, outage))
		w.wantNoVerdict(w.await(Check{Agent: true}), pve.Unreachable)
	})
	scenario(t, "an outage just when a bad guest's time is up", pvesim.WordNoAgent, func(w *world) {
		w.answer(".", w.between(timeout-5*time.Second, time.Hour, outage))
		w.wantNoVerdict(w.await(Check{Agent: true}), pve.Unreachable)
	})
	scenario(t, "a short one does not start the wait over", "", func(w *world) {
		w.answer(".", w.between(15*time.Second, 35*time.Second, outage))
		w.wantHealthy(w.await(Check{StayUp: time.Minute}), time.Minute)
	})
	scenario(t, "a missing privilege", "", func(w *world) {
		w.Client = w.ClientFor(w.Token(pvesim.AuditorToken))
		w.wantNoVerdict(w.await(Check{Health: spec.Health{Exec: []string{"true"}}}), pve.Forbidden)
		w.wantTook(0)
	})
	scenario(t, "a guest that moved away", "", func(w *world) {
		moved := Check{Guest: pve.Address{Node: "pve1", Type: option.VM, VMID: 101}, Agent: true}
		w.wantNoVerdict(Await(w.t.Context(), w.Client, moved), pve.NotFound)
	})
	scenario(t, "nor is our own end", pvesim.WordNoAgent, func(w *world) {
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Minute)
		defer cancel()
		err := Await(ctx, w.Client, Check{Guest: vm, Agent: true, Timeout: time.Minute})
		if errors.Is(err, ErrUnhealthy) || !errors.Is(err, context.DeadlineExceeded) {
			w.t.Fatalf("got %v, want the context's error alone", err)
		}
	})
}

func TestExec(t *testing.T) {
	run := Check{Health: spec.Health{Exec: []string{"pg_isready", "--password=hunter2"}}}
	starts := func(w *world) int {
		return len(slices.DeleteFunc(w.Requests(), func(r pvesim.Request) bool { return !strings.HasSuffix(r.Path, "/exec") }))
	}
	scenario(t, "that succeeds", "", func(w *world) { w.wantHealthy(w.await(run), 0) })
	scenario(t, "that fails is run again, and its arguments stay hidden", pvesim.WordExecFails, func(w *world) {
		err := w.await(run)
		w.wantUnhealthy(err, timeout, "pg_isready", "exit status 1")
		if starts(w) < 2 || strings.Contains(err.Error(), "hunter2") {
			w.t.Errorf("%d runs ended in %q", starts(w), err)
		}
	})
	scenario(t, "is quoted by its last line", "", func(w *world) {
		w.answer("/exec-status", func() *pvesim.Response {
			return data(`{"exited":1,"exitcode":2,"err-data":"trying\nno \u001b[1mresponse\n"}`)
		})
		w.wantUnhealthy(w.await(run), timeout, `exit status 2, "no \x1b[1mresponse"`)
	})
	scenario(t, "of a program that the image lacks", "", func(w *world) {
		w.answer("POST .*/exec", w.between(0, time.Hour, pvesim.Failure(500, "Agent error: Failed to execute child process (No such file or directory)")))
		w.wantUnhealthy(w.await(run), timeout, "No such file")
	})
	scenario(t, "that hangs is started once", "", func(w *world) {
		w.answer("/exec-status", func() *pvesim.Response { return data(`{"exited":0}`) })
		w.wantUnhealthy(w.await(run), timeout, "still running")
		if starts(w) != 1 {
			w.t.Errorf("it was started %d times", starts(w))
		}
	})
	for _, takes := range []time.Duration{50 * time.Millisecond, 700 * time.Millisecond, 1100 * time.Millisecond, 20 * time.Second} {
		scenario(t, fmt.Sprint("that takes ", takes, " is noticed within a pause, and seldom polled"), "", func(w *world) {
			polls := 0
			w.answer("/exec-status", func() *pvesim.Response {
				if polls++; w.elapsed() < takes {
					return data(`{"exited":0}`)
				}
				return data(`{"exited":1,"exitcode":0}`)
			})
			w.wantHealthy(Await(w.t.Context(), w.Client, Check{Guest: vm, Health: run.Health}), takes)
			if late := w.elapsed() - takes; late > defaultProbe || polls > 6+int(takes/defaultProbe) {
				w.t.Errorf("it was noticed %s late, after %d polls", late, polls)
			}
		})
	}
	scenario(t, "whose result is lost is run again", "", func(w *world) {
		w.Inject(pvesim.Fault{Match: pvesim.Matching("/exec-status"), Mishap: pvesim.FailAfter})
		w.wantHealthy(w.await(run), 0)
		if starts(w) != 2 {
			w.t.Errorf("it was started %d times", starts(w))
		}
	})
}

func TestAddresses(t *testing.T) {
	const other = "02:42:00:00:00:01"
	port := func(family string) Check {
		return Check{Health: spec.Health{TCP: &spec.Endpoint{Port: 22, Family: family}}}
	}
	scenario(t, "a global IPv6 address is waited for", "", func(w *world) {
		w.open = []string{"192.0.2.7:22", "[fe80::7]:22", "[2001:db8::7]:22"}
		w.answer("/network-get", w.between(0, 20*time.Second, *interfaces(nic, "192.0.2.7", nic, "fe80::7")))
		w.answer("/network-get", func() *pvesim.Response { return interfaces(nic, "fe80::7", nic, "2001:db8::7") })
		w.wantHealthy(w.await(port("ipv6")), 20*time.Second)
	})
	scenario(t, "a guest with no agent has none", pvesim.WordNoAgent, func(w *world) {
		w.wantUnhealthy(w.await(port("")), timeout, "an address, to check tcp port 22", "guest agent is not running")
	})
	scenario(t, "an agent may refuse to tell them", "", func(w *world) {
		w.answer("/network-get", func() *pvesim.Response { return data(`{"result":{"error":{"desc":"the command is disabled"}}}`) })
		w.wantUnhealthy(w.await(port("")), timeout, "the command is disabled")
	})
	for _, c := range []struct {
		name             string
		reported, dialed []string
	}{
		{"all of the NIC's are tried", []string{nic, "192.0.2.7", nic, "2001:db8::7"}, []string{"192.0.2.7:22", "[2001:db8::7]:22"}},
		{"the NIC's shut out the rest", []string{other, "198.51.100.1", nic, "192.0.2.7"}, []string{"192.0.2.7:22"}},
		{"a bridge in the guest serves if the NIC has none", []string{other, "198.51.100.1"}, []string{"198.51.100.1:22"}},
		{"our own are never the guest's", []string{other, "172.17.0.1", nic, "127.0.0.1"}, nil},
	} {
		scenario(t, c.name, "", func(w *world) {
			w.answer("/network-get", func() *pvesim.Response { return interfaces(c.reported...) })
			wantVerdict(w.t, w.await(port("")), "tcp port 22")
			if slices.Sort(w.dialed); !slices.Equal(w.dialed, c.dialed) {
				w.t.Fatalf("dialed %v, want %v", w.dialed, c.dialed)
			}
			if len(c.dialed) > 0 {
				w.open, w.began = c.dialed[len(c.dialed)-1:], time.Now()
				w.wantHealthy(w.await(port("")), 0)
			}
		})
	}
}
