package chaos

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/spec"
)

// Two fleets that are scaled, and whose nodes are drained, under the same faults.

const mostReplicas = 6

const fleetDocuments = `{kind: Image, name: os, match: os-*.raw, rollout: {maxUnavailable: 2}}
---
{kind: Image, name: root, match: root-*.tar}
---
kind: VM
name: db
replicas: %d
node: any
onNewImage: replace
health: {timeout: 10s}
config:
  agent: true
  onboot: true
  net0: virtio,bridge=vmbr0
  scsi0: {image: os, storage: data, size: 1G}
  scsi1: {storage: data, size: 1G}
  ide2: {cloudinit: data}
  ipconfig0: ip=192.0.2.21-40/24
  cicustom: {vendor: {text: "#cloud-config\ntoken: ${{ token }}", vars: {token: {secret: password}}}}
---
kind: Container
name: web
replicas: %d
node: [pve1, pve2, pve3]
onNewImage: replace
after: vm/db-1
config:
  net0: name=eth0,bridge=vmbr0,ip=192.0.2.41-60/24
  rootfs: {image: root, storage: data, size: 1G}
  mp0: {storage: data, size: 1G, mp: /srv}
`

// faults are the deeds that need no particular documents.
var faults = []string{"orchestrator killed", "agent killed", "NATS restarted", "node cut off", "image published", "restart asked"}

func TestFleetsKeepTheirDataThroughScalingAndDrains(t *testing.T) {
	if *duration == 0 {
		t.Skip("skipped: run make chaos")
	}
	t.Parallel()
	s := start(t)
	for i := 1; i <= mostReplicas; i++ {
		s.fleet = append(s.fleet,
			&member{Ref: spec.Ref{Kind: spec.KindVM, Name: fmt.Sprint("db-", i)}, dataSlots: []string{"scsi1"}},
			&member{Ref: spec.Ref{Kind: spec.KindContainer, Name: fmt.Sprint("web-", i)}, dataSlots: []string{"mp0"}})
	}
	all := fmt.Sprintf(fleetDocuments, mostReplicas, mostReplicas)
	s.publishImages(false)
	s.Apply(all)
	s.converge()
	s.writeData()

	stopFaults, done := s.Cluster.Chaos(faultShare, isOurs), map[string]int{}
	for began := time.Now(); time.Since(began) < *duration && !t.Failed(); time.Sleep(2 * deedEvery) {
		d := s.pickFleetDeed()
		d.do(s)
		done[d.name]++
	}
	stopFaults()
	s.undoing.Wait()
	s.publishImages(false)
	for _, node := range s.Cluster.Nodes() {
		sandboxtest.Eventually(t, node+" is undrained", func() bool { return s.onNode(api.VerbUndrain, node) == nil })
	}
	sandboxtest.Eventually(t, "all replicas count again", func() bool { return s.offerText(all) == nil })
	retries := s.converge()
	t.Logf("seed %d: %s; %s; %d retries by hand", *seed, tally(done), s.watch.summary(), retries)
	s.checkData()
	s.checkRemains()
	for _, m := range s.fleet {
		if guest, _ := s.Cluster.Guest(m.vmid); guest.Node != m.node {
			t.Errorf("%s belongs on %s, and is on %s", m.Ref, m.node, guest.Node)
		}
	}
}

func (s *site) pickFleetDeed() deed {
	switch lot := s.random.IntN(10); {
	case lot < 2:
		return deed{name: "scaled", do: func(s *site) {
			_ = s.offerText(fmt.Sprintf(fleetDocuments, s.random.IntN(mostReplicas+1), s.random.IntN(mostReplicas+1)))
		}}
	case lot < 3:
		return deed{name: "node drained", do: func(s *site) { _ = s.onNode(api.VerbDrain, s.anyNode()) }}
	case lot < 5:
		return deed{name: "node undrained", do: func(s *site) { _ = s.onNode(api.VerbUndrain, s.anyNode()) }}
	}
	for {
		if d := s.pickDeed(); slices.Contains(faults, d.name) {
			return d
		}
	}
}

func (s *site) offerText(documents string) error {
	_, err := call[api.ApplyReply](s, api.VerbApply, api.ApplyRequest{Sources: []spec.Source{{Text: documents}}})
	return err
}

func (s *site) onNode(verb api.Verb, node string) error {
	_, err := call[api.NodeReply](s, verb, api.NodeRequest{Node: node})
	return err
}
