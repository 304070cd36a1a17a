package rollout

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
)

func TestEachCheckInTheGuestPassesAndFails(t *testing.T) {
	for name, c := range map[string]struct {
		fields        []string
		word, awaited string
	}{
		"agent":        {nil, pvesim.WordNoAgent, "the guest agent"},
		"exec":         {[]string{"health: {exec: [pg_isready, -q], timeout: 10s}"}, pvesim.WordExecFails, "pg_isready"},
		"sign of life": {[]string{"  agent: false"}, pvesim.WordCrash, "sign of life"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				f.start(osImage("")+vm("a", c.fields...), "vm a")
				f.publish(2, c.word)
				f.awaitStep(c.awaited, "vm a")
				f.want("vm a", status.RolledBack)
				f.wantServing(1, "vm a")
			})
		})
	}
}

func TestTCPAndHTTPAreCheckedFromTheOrchestrator(t *testing.T) {
	var broken atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if broken.Load() || r.URL.Path != "/healthz" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	// Nothing can listen on the port of a connection's near end.
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	run(t, func(f *fleet) {
		checked := func(tcp net.Addr) string {
			return vm("a", fmt.Sprintf(`health: {tcp: "%s", http: "%s/healthz", timeout: 3s}`, tcp, server.URL))
		}
		f.start(osImage("")+checked(server.Listener.Addr()), "vm a")
		f.rolledOut(f.publish(2, pvesim.WordNoAgent))

		broken.Store(true)
		f.publish(3)
		f.Await("vm a", status.RollingBack)
		broken.Store(false)
		f.want("vm a", status.RolledBack, "/healthz", "status 503")

		f.Apply(checked(conn.LocalAddr()))
		f.publish(4)
		f.want("vm a", status.RollbackFailed, "tcp port", "refused")
		f.wantServing(2, "vm a")
	})
}

func TestAnAgentThatIsLateButInTimeCausesNoRollback(t *testing.T) {
	runWith(t, leisurely, func(f *fleet) {
		f.start(osImage("")+vm("a", "health: {timeout: 300s}"), "vm a")
		appears, isPing := time.Now().Add(150*time.Second), pvesim.Matching("agent/ping")
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if isPing(request) && time.Now().Before(appears) {
				time.Sleep(3 * time.Second)
				return pvesim.Failure(http.StatusInternalServerError, "QEMU guest agent is not running")
			}
			return next()
		})
		digest := f.publish(2)
		f.awaitStep("the guest agent in VM 100, for up to 5m", "vm a")
		time.Sleep(time.Until(appears))
		f.rolledOut(digest)
		f.wantServing(2, "vm a")
		f.wantStops(1, "vm a")
	})
}

func TestANewGuestWithoutItsAgentHoldsUpNoOther(t *testing.T) {
	run(t, func(f *fleet) {
		f.AddImage("pve1", "bare-1.raw", pvesim.WordNoAgent)
		f.Apply(osImage("") + "---\nkind: Image\nname: bare\nmatch: bare-*\n" +
			vm("a", "health: {timeout: 1m}", "  scsi0: {image: bare, storage: data, size: 1G}") + vm("b"))
		f.Await("vm b", status.Converged)
		f.awaitStep("the guest agent", "vm a")
		f.want("vm a", status.Unhealthy, "waited 1m0s for the guest agent")
	})
}

func TestAnOutageOfProxmoxDuringACheckBlamesNoImage(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", "  agent: false"), "vm a")
		digest := f.publish(2)
		f.awaitStep("sign of life", "vm a")
		restore := f.Sim.Intercept(func(pvesim.Request, func() pvesim.Response) pvesim.Response { return pvesim.Response{Drop: true} })
		time.Sleep(time.Minute)
		restore()
		f.rolledOut(digest)
		f.wantStops(1, "vm a")
	})
}
