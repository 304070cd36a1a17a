package api_test

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/internal/rig"
)

func TestOneChangeHidesNoOtherInAPlan(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		documents := func(keep, data string) string {
			return "{kind: Image, name: os, match: os-*}\n---\n{kind: VM, name: web, node: pve1, onNewImage: replace, keepPrevious: " + keep +
				", config: {scsi0: {image: os, storage: data}, scsi1: {storage: data, " + data + "}}}"
		}
		r.AddImage("pve1", "os-1.raw", "version 1")
		r.Converge(documents("1h", "size: 1G"))
		r.AddImage("pve1", "os-2.raw", "version 2")
		r.Settle()

		planned := r.Plan(documents("0s", "size: 2G, name: rows, mbps_rd: 100"))["vm web"]
		said := fmt.Sprint(planned.Changes, planned.Notes)
		for _, words := range []string{"scsi1.size 1G 2G", "mbps_rd=100", "config.scsi1.name  rows", r.Status("vm web").Previous.Volume + ") would be freed"} {
			if !strings.Contains(said, words) {
				t.Errorf("the plan lacks %q: %s", words, said)
			}
		}
	})
}
