package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"pve-operator/internal/sandbox"
)

const replicasDocuments = `
kind: Image
name: os
match: os-*.raw
---
kind: VM
name: web
replicas: %d
node: any
onNewImage: replace
config:
  cores: 1
  memory: 1024
  agent: true
  net0: virtio,bridge=vmbr0
  scsi0: {image: os, storage: data, size: 4G}
  scsi1: {storage: data, size: 10G}
  ide2: {cloudinit: data}
  ipconfig0: {ip: 10.0.1.1-10.0.8.254/16, gw: 10.0.0.1}
`

// BenchmarkReplicas makes each fleet in a cluster of its own, while no other runs.
func BenchmarkReplicas(b *testing.B) {
	var small time.Duration
	once(b, "100", func(b *testing.B) { small = makeReplicas(b, startSite(b, sandbox.MaxNodes), 100) })
	once(b, "1000", func(b *testing.B) { measureReplicas(b, small) })
}

func measureReplicas(b *testing.B, small time.Duration) {
	s := startSite(b, sandbox.MaxNodes)
	b.ReportMetric(makeReplicas(b, s, 1000).Seconds()/small.Seconds(), "x-100")
	b.ReportMetric(float64(s.spread(1000)), "spread")
	time.Sleep(time.Minute) // No config is read again, just in case, until it is that old.
	heard := s.listen()
	time.Sleep(time.Minute)
	b.ReportMetric(float64(len(heard())), "requests/min")
}

func makeReplicas(b *testing.B, s site, count int) time.Duration {
	s.addImage(vm, "pve-shared", 1, mib)
	took := timed(func() { s.pvectl(fmt.Sprintf(replicasDocuments, count), "apply", "-f", "-", "--timeout=30m") })
	b.ReportMetric(took.Seconds(), "s@"+strconv.Itoa(count))
	return took
}

// spread returns how many guests the fullest node has above the emptiest. Each must be in the inventory, with its address.
func (s site) spread(guests int) int {
	var inventory map[string]struct{ Hosts []string }
	s.check(json.Unmarshal([]byte(s.Pvectl("inventory", "--list")), &inventory))
	if listed := len(inventory["fleet_web"].Hosts); listed != guests {
		s.tb.Fatalf("%d of %d replicas have an address", listed, guests)
	}
	byNode := map[string]int{}
	for _, node := range s.Cluster.Nodes() {
		byNode[node] = 0
	}
	for _, guest := range s.Cluster.Guests() {
		byNode[guest.Node]++
	}
	counts := slices.Collect(maps.Values(byNode))
	return slices.Max(counts) - slices.Min(counts)
}
