package rig_test

import (
	"testing"
	"time"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const documents = `
kind: Image
name: os
match: os-*.raw
---
kind: VM
name: web
node: pve2
config:
  scsi0: {image: os, storage: data, size: 1G}
  scsi1: {storage: data, size: 1G}
`

func TestAGuestIsMadeAndFoundAgainAfterEveryKindOfRestart(t *testing.T) {
	rig.Run(t, rig.Options{Cluster: pvesim.Options{Nodes: 2}}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "version 1")
		r.Converge(documents)
		if !r.Holds("vm web", "scsi0", "version 1") {
			t.Error("the boot disk does not hold the image")
		}
		r.Mark("vm web", "scsi1", "precious")

		writes := r.Writes()
		for _, restart := range []func(){r.Restart, r.RestartNATS, r.RestartEmpty} {
			restart()
			r.Converge(documents)
		}
		time.Sleep(time.Minute)
		if len(writes()) > 0 {
			t.Errorf("wrote %q", writes())
		}
		if r.Marker("vm web", "scsi1") != "precious" || len(r.Marked("precious")) != 1 || len(r.Orphans()) > 0 {
			t.Errorf("the volumes are %v", r.Sim.Volumes())
		}
	})
}
