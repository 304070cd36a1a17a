package preflight_test

import (
	"strings"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/preflight"
)

func TestWhichOptionsProxmoxWouldStartAVMWith(t *testing.T) {
	const hotplug = "hotplug: memory; numa: true; "
	for options, words := range map[string]string{
		hotplug + "memory: 2048":                             "nothing",
		"hotplug: memory; memory: 2048":                      "without NUMA",
		hotplug + "memory: 512":                              "less than 1024",
		hotplug + "memory: 1500":                             "multiple of 512",
		hotplug + "memory: 1024; numa0: {cpus: 0}":           "NUMA nodes of its own",
		hotplug + "memory: 1024; virtiofs0: {dirid: www}":    "virtiofs",
		"hugepages: 2":                                       "huge pages",
		"numa: true; numa0: {cpus: 0, memory: 256}":          "do not share",
		"numa: true; numa0: {cpus: 0, memory: 512}":          "nothing",
		"cores: 2; vcpus: 3":                                 "more vcpus",
		"cores: 2; sockets: 2; vcpus: 3":                     "nothing",
		"bios: ovmf; cpu: kvm32":                             "32-bit",
		"amd-sev: {type: std}":                               "encrypted",
		"hostpci0: {mapping: gpu, pcie: true}":               "q35",
		"hostpci0: {mapping: gpu, pcie: true}; machine: q35": "nothing",
		"hostpci0: {mapping: gpu, legacy-igd: true}":         "legacy-igd",
		"usb5: {mapping: stick}":                             "with usb5",
		"usb5: {mapping: stick}; ostype: l26":                "nothing",
	} {
		t.Run(options, func(t *testing.T) {
			in, _ := plantest.Example(t)
			in.Apply(t, plantest.Document+"  "+strings.ReplaceAll(options, "; ", "\n  ")+"\n")
			plantest.Want(t, preflight.Unstartable(new(in.Context(t))), words)
		})
	}
}

func TestWhereAGuestCanMoveAndStay(t *testing.T) {
	for words, migration := range map[string]cluster.Migration{
		"nothing":            {Priorities: map[string]int{"pve1": 2, "pve2": 1}, Strict: true},
		"hostpci0 ties":      {Devices: []string{"hostpci0"}},
		"HA would move":      {Priorities: map[string]int{"pve1": 0}, Strict: true},
		"off pve2 again":     {Priorities: map[string]int{"pve1": 2, "pve2": 1}, Failback: true},
		"snapshot old keeps": {},
	} {
		in, g := plantest.Example(t)
		in.Cluster.Storages["pve2/data"] = in.Cluster.Storages["pve1/data"]
		if in.Answers.Migrations = map[string]cluster.Migration{"pve2": migration}; strings.HasPrefix(words, "snapshot") {
			in.Answers.Snapshots[g.Version()] = cluster.Snapshots{"old": g.Config}
		}
		plantest.Want(t, preflight.Migration(new(in.Context(t).WithNext()), "pve2"), words)
	}
}
