package standby

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/agent"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pve"
	"pve-operator/internal/pve/pvetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
)

const documents = `
kind: Image
name: os
match: os-*.raw
---
kind: Profile
name: web
node: pve1
onNewImage: replace
config:
  agent: true
  scsi0: {image: os, storage: data, size: 1G}
  scsi1: {storage: data, size: 1G}
---
{kind: VM, name: a, vmid: 101, profile: web}
---
{kind: VM, name: b, vmid: 102, profile: web}
`

var vmids = []int{101, 102}

type site struct {
	t       *testing.T
	servers *bustest.Cluster
	sim     *pvetest.Cluster
	conn    *nats.Conn
	daemons sync.WaitGroup
}

// candidate is one orchestrator, and its way to Proxmox.
type candidate struct {
	sim    http.RoundTripper
	writes atomic.Int64
	dead   atomic.Bool
	kill   func()
}

func (c *candidate) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.dead.Load() {
		return nil, errors.New("the process has been killed")
	}
	if request.Method != http.MethodGet {
		c.writes.Add(1)
	}
	return c.sim.RoundTrip(request)
}

func (s *site) startOrchestrator() *candidate {
	ctx, cancel := context.WithCancel(s.t.Context())
	conn, ready := s.servers.Connect(), make(chan struct{})
	c := &candidate{sim: s.sim}
	c.kill = func() {
		c.dead.Store(true)
		conn.Close()
		cancel()
	}
	config := orchestrator.Config{
		Conn: conn, Replicas: 3, StateDir: s.t.TempDir(), LeaseTTL: 4 * time.Second, Ready: func() { close(ready) },
		Proxmox: pve.Options{URLs: s.sim.Nodes(), Token: pve.Token(s.sim.Token(pvesim.AdminToken)), Transport: c},
	}
	s.daemons.Go(func() {
		if err := orchestrator.Run(ctx, config); ctx.Err() == nil {
			s.t.Errorf("an orchestrator ended: %v", err)
		}
	})
	s.until("the orchestrator is ready", func() bool { return isClosed(ready) })
	return c
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (s *site) startAgent() {
	etc, err := s.sim.EtcDir("pve1")
	s.must(err)
	config := agent.Config{Node: "pve1", PVEDir: etc, StateDir: s.t.TempDir(), NATS: bus.Settings{URL: s.servers.URL()}, Settle: 100 * time.Millisecond}
	s.daemons.Go(func() {
		if err := agent.Run(s.t.Context(), config); err != nil {
			s.t.Errorf("the agent ended: %v", err)
		}
	})
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) until(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) || s.t.Failed() {
			reply, err := call[api.GetReply](s, api.VerbGet, api.GetRequest{})
			s.t.Fatalf("still waiting until %s: %+v, %v", what, reply.Resources, err)
		}
	}
}

func call[Reply, Request any](s *site, verb api.Verb, request Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Second)
	defer cancel()
	return bus.Call[Reply](ctx, s.conn, verb, request)
}

func (s *site) publish(version int) image.Digest {
	volid, content := rig.Image(fmt.Sprintf("os-%d.raw", version), fmt.Sprint("version ", version))
	s.must(s.sim.WriteFile("pve1", volid, content))
	return imagetest.Digest(content)
}

func (s *site) awaitRollout(digest image.Digest) {
	s.t.Helper()
	s.until("both guests run "+digest.Short(), func() bool {
		reply, err := call[api.GetReply](s, api.VerbGet, api.GetRequest{Kind: "vm"})
		return err == nil && len(reply.Resources) == len(vmids) && !slices.ContainsFunc(reply.Resources, func(r api.Resource) bool {
			return r.Status.Digest != digest || r.Status.Reason != status.Converged
		})
	})
}

// stopLeaseServer stops the server that the lease depends on most.
func (s *site) stopLeaseServer() {
	js, err := jetstream.New(s.conn)
	s.must(err)
	var number int
	s.until("the lease has a server", func() bool {
		stream, err := js.Stream(s.t.Context(), "PVE_LEASE")
		if err == nil {
			_, err = fmt.Sscanf(stream.CachedInfo().Cluster.Leader, "test-%d", &number)
		}
		return err == nil
	})
	s.servers.Servers[number-1].Stop()
}

func TestTheStandbyFinishesARebuildAfterTheLeaderAndAServerAreLost(t *testing.T) {
	s := &site{t: t, servers: bustest.StartCluster(t), sim: pvetest.Start(t, pvesim.Options{})}
	s.conn = s.servers.Connect()
	first := s.publish(1)
	s.startAgent()
	leader := s.startOrchestrator()
	s.until("the documents are stored", func() bool {
		_, err := call[api.ApplyReply](s, api.VerbApply, api.ApplyRequest{Sources: []spec.Source{{Name: "site.yaml", Text: documents}}})
		return err == nil
	})
	standby := s.startOrchestrator()
	t.Cleanup(s.daemons.Wait)
	s.awaitRollout(first)
	if leader.writes.Load() == 0 {
		leader, standby = standby, leader // On a slow machine the lease may have changed hands.
	}

	// The leader dies with a guest down, its new disk in place and its start not yet sent.
	down := make(chan struct{})
	lose, isStart := sync.OnceFunc(func() { leader.kill(); close(down) }), pvesim.Matching("status/start")
	s.sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if isStart(request) && !isClosed(down) {
			lose()
			return pvesim.Response{Drop: true}
		}
		return next()
	})
	second := s.publish(2)
	s.until("a guest is down", func() bool { return isClosed(down) })
	s.stopLeaseServer()
	s.awaitRollout(second)

	var outages [][]pvesim.PowerEvent
	for _, vmid := range vmids {
		history := s.sim.PowerHistory(vmid)
		if len(history) != 3 || !bytes.Contains(s.sim.Head(vmid, "scsi0"), []byte("version 2")) {
			t.Fatalf("VM %d does not run version 2 after one restart: %v", vmid, history)
		}
		outages = append(outages, history[1:])
	}
	if a, b := outages[0], outages[1]; a[0].Time.Before(b[1].Time) && b[0].Time.Before(a[1].Time) {
		t.Errorf("both guests were down together: %v", outages)
	}
	if len(s.sim.Imports()) != 4 || len(s.sim.Freed()) != 0 || len(s.sim.Volumes()) != 6 || standby.writes.Load() == 0 {
		t.Errorf("imported %v, freed %v and left %v", s.sim.Imports(), s.sim.Freed(), s.sim.Volumes())
	}
	t.Logf("the guests were down for %v and %v", s.sim.Downtimes(vmids[0]), s.sim.Downtimes(vmids[1]))
}
