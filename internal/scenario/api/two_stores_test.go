package api_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
)

// rival is a second orchestrator on the rig's cluster, with a store of its own.
type rival struct {
	r      *rig.Rig
	conn   *nats.Conn
	writes atomic.Int64
}

func startRival(r *rig.Rig) *rival {
	server, err := natsd.NewServer(&natsd.Options{DontListen: true, NoSigs: true, NoLog: true, JetStream: true, StoreDir: r.T.TempDir(), JetStreamMaxStore: 8 << 30})
	r.Must(err)
	server.Start()
	server.ReadyForConnections(time.Minute)
	v := &rival{r: r}
	v.conn, err = nats.Connect("", nats.InProcessServer(server))
	r.Must(err)
	r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if request.User == pvesim.AdminToken && request.IsWrite() {
			v.writes.Add(1)
		}
		return next()
	})

	ctx, cancel := context.WithCancel(context.Background())
	ready, done := make(chan struct{}), make(chan error)
	go func() {
		done <- orchestrator.Run(ctx, orchestrator.Config{
			Conn: v.conn, Sole: true, StayUp: rig.StayUp, Ready: func() { close(ready) },
			Proxmox: pve.Options{URLs: r.Sim.Nodes(), Token: pve.Token(r.Sim.Token(pvesim.AdminToken)), Transport: r.Sim},
		})
	}()
	r.T.Cleanup(func() {
		cancel()
		r.Must(<-done)
		v.conn.Close()
		server.Shutdown()
		server.WaitForShutdown()
	})
	<-ready
	return v
}

// apply returns once both orchestrators have had the time to notice each other.
func (v *rival) apply(documents string, adopt bool) {
	_, err := bus.Call[api.ApplyReply](v.r.T.Context(), v.conn, api.VerbApply, api.ApplyRequest{Sources: []spec.Source{{Text: documents}}, Adopt: adopt})
	v.r.Must(err)
	time.Sleep(3 * time.Minute)
}

func (v *rival) resources() []api.Resource {
	reply, err := bus.Call[api.GetReply](v.r.T.Context(), v.conn, api.VerbGet, api.GetRequest{})
	v.r.Must(err)
	return reply.Resources
}

func (v *rival) want(reason status.Reason) {
	v.r.T.Helper()
	if s := v.resources()[0].Status; s.Reason != reason {
		v.r.T.Errorf("the second orchestrator says %s (%s), want %s", s.Reason, s.Message, reason)
	}
}

func plain(fields string) string {
	return "{kind: VM, name: web, node: pve1, restart: auto, " + fields + "}"
}

func TestASecondStoreWithAnotherDocumentWritesNothing(t *testing.T) {
	for name, documents := range map[string][2]string{
		"a restart":   {plain("config: {cores: 1}"), plain("config: {cores: 2}")},
		"live":        {plain("config: {tags: a}"), plain("config: {tags: b}")},
		"power":       {plain("state: running"), plain("state: stopped")},
		"a Disk size": {"{kind: Disk, name: d, node: pve1, storage: data, size: 1G}", "{kind: Disk, name: d, node: pve1, storage: data, size: 2G}"},
	} {
		for _, stale := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				rig.Run(t, rig.Options{}, func(r *rig.Rig) {
					ours, theirs := documents[0], documents[1]
					r.Converge(ours)
					if stale { // The second has the document that the first had before.
						ours, theirs = theirs, ours
						r.Converge(ours)
					}
					writes, second := r.Writes(), startRival(r)
					second.apply(theirs, false)
					second.want(status.OtherStore)

					ref := second.resources()[0].Ref
					_, err := bus.Call[api.ActionReply](r.T.Context(), second.conn, api.VerbDelete, api.ActionRequest{Kind: ref.Kind.Word(), Name: ref.Name, DeleteData: true})
					refusal(r, err, api.CodeRefused, "another store")
					_, err = bus.Call[api.ActionReply](r.T.Context(), second.conn, api.VerbRelease, rig.On(ref.String()))
					r.Must(err)
					r.Until("the second has let go", func() bool { return len(second.resources()) == 0 })
					if r.Await(ref.String(), status.Converged); second.writes.Load() > 0 || len(writes()) > 0 {
						t.Errorf("the second wrote %d times, and the first %q", second.writes.Load(), writes())
					}
				})
			})
		}
	}
}

func TestAnAdoptionStopsTheOtherStore(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.Converge(plain("state: running"))
		writes, second := r.Writes(), startRival(r)
		second.apply(plain("state: stopped"), true)
		second.want(status.Converged)
		if s := r.Await("vm web", status.OtherStore); !strings.Contains(s.Next, "--adopt") || len(writes()) > 0 || r.Guest("vm web").Running {
			t.Errorf("the first says %+v, and wrote %q", s, writes())
		}

		r.Adopt(plain("state: running"))
		time.Sleep(3 * time.Minute)
		second.want(status.OtherStore)
		if r.Await("vm web", status.Converged); len(r.Sim.PowerHistory(r.Status("vm web").VMID)) != 3 {
			t.Errorf("its power went %v", r.Sim.PowerHistory(r.Status("vm web").VMID))
		}
	})
}

func TestASecondStoreThatAgreedStopsWhenTheFirstGoesOn(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.Converge(plain("config: {tags: a}"))
		second := startRival(r)
		second.apply(plain("config: {tags: a}"), false)
		second.want(status.Converged)
		r.Converge(plain("config: {tags: b}"))
		time.Sleep(3 * time.Minute)
		if second.want(status.OtherStore); second.writes.Load() > 0 {
			t.Errorf("the second wrote %d times", second.writes.Load())
		}
	})
}

func TestALostStoreIsRebuiltAndThenChangesItsGuests(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.Converge(plain("config: {tags: a}"))
		r.Converge(plain("config: {tags: b}"))
		r.Crash()
		r.AsRoot("PUT", "/nodes/pve1/qemu/100/config", "tags", "drifted")
		r.RestartEmpty()
		r.Converge(plain("config: {tags: b}"))
		r.RestartEmpty()
		r.Converge(plain("config: {tags: b}"))
		r.Converge(plain("config: {tags: c}"))
		if tags := r.Guest("vm web").Config["tags"]; tags != "c" {
			t.Errorf("the tags are %q", tags)
		}
	})
}
