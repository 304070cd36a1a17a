package main

import (
	"fmt"
	"slices"
)

// row is a target that can be measured alone.
type row struct {
	name    string
	figures []figure
	// after are the benchmarks that must have run for the figures to mean something.
	after []benchmark
	// onlyByName keeps a row out of a run that names none.
	onlyByName bool
}

type figure struct {
	measure   string
	benchmark benchmark
	unit      string
	target    target
}

type benchmark struct {
	suite suite
	name  string
}

func (r row) benchmarks() []benchmark {
	all := slices.Clone(r.after)
	for _, f := range r.figures {
		all = append(all, f.benchmark)
	}
	return all
}

type target struct {
	limit float64
	floor bool
}

func atMost(limit float64) target  { return target{limit: limit} }
func atLeast(limit float64) target { return target{limit: limit, floor: true} }

func (t target) holds(value float64) bool { return value == t.limit || (value > t.limit) == t.floor }

func (t target) String() string {
	if t.floor {
		return fmt.Sprint("at least ", t.limit)
	}
	return fmt.Sprint("at most ", t.limit)
}

var (
	read      = benchmark{agentSpeed, "Read"}
	unpackXZ  = benchmark{agentSpeed, "Unpack/xz"}
	unpackZst = benchmark{agentSpeed, "Unpack/zstd"}
	copying   = benchmark{agentSpeed, "Copy"}
	manyFiles = benchmark{agentCost, "TenThousandFiles"}

	copies   = benchmark{daemons, "Rollout/copies"}
	clones   = benchmark{daemons, "Rollout/clones"}
	replicas = benchmark{daemons, "Replicas/1000"}

	realGuest = benchmark{realGuests, "Replace"}

	fleetApply  = benchmark{daemons, "Fleet/Apply"}
	fleetPlan   = benchmark{daemons, "Fleet/Plan"}
	fleetIdle   = benchmark{daemons, "Fleet/Idle"}
	fleetDrift  = benchmark{daemons, "Fleet/Drift"}
	fleetStart  = benchmark{daemons, "Fleet/ColdStart"}
	fleetMemory = benchmark{daemons, "Fleet/Memory"}
)

var rows = []row{
	{name: "downtime", figures: []figure{
		{"VM, 64 MiB: times a bare shutdown and start", benchmark{daemons, "Downtime/vm/64MiB"}, "x-bare", atMost(1.1)},
		{"VM, 4 GiB", benchmark{daemons, "Downtime/vm/4096MiB"}, "x-bare", atMost(1.1)},
		{"container, 64 MiB", benchmark{daemons, "Downtime/container/64MiB"}, "x-bare", atMost(1.1)},
		{"container, 4 GiB", benchmark{daemons, "Downtime/container/4096MiB"}, "x-bare", atMost(1.1)},
		{"VM, a recreation", benchmark{daemons, "Downtime/vm/recreation"}, "x-bare", atMost(1.1)},
		{"container, a recreation", benchmark{daemons, "Downtime/container/recreation"}, "x-bare", atMost(1.1)},
	}},
	{name: "reaction", figures: []figure{
		{"last byte to first request: seconds beyond one read", benchmark{daemons, "Reaction"}, "s-beyond-read", atMost(0.5)},
	}},
	{name: "read", figures: []figure{
		{"times the speed of openssl dgst -sha256", read, "x-native-read", atLeast(0.9)},
	}},
	{name: "unpack", figures: []figure{
		{"times the speed of xz", unpackXZ, "x-native", atLeast(0.8)},
		{"times the speed of zstd", unpackZst, "x-native", atLeast(0.8)},
	}},
	{name: "copy", figures: []figure{
		{"times the speed of curl", copying, "x-native", atLeast(0.8)},
	}},
	{name: "rollout", figures: []figure{
		{"100 VMs: times the bound", copies, "x-bound", atMost(1.1)},
		{"requests for one replace", copies, "requests/guest", atMost(60)},
	}},
	{name: "clones", figures: []figure{
		{"imports, for 100 VMs on one LVM-thin storage", clones, "imports", atMost(1)},
		{"times the bound of one import and their restarts", clones, "x-bound", atMost(1.15)},
	}},
	{name: "idle", figures: []figure{
		{"requests a minute, 1,000 guests", fleetIdle, "requests/min@1000", atMost(30)},
		{"requests a minute, 10,000 guests", fleetIdle, "requests/min@10000", atMost(30)},
		{"an agent's CPU: percent of a core", fleetIdle, "agent-%cpu@10000", atMost(0.1)},
	}},
	{name: "plan", figures: []figure{
		{"requests with no changes, 1,000 guests", fleetPlan, "requests@1000", atMost(3)},
		{"requests with no changes, 10,000 guests", fleetPlan, "requests@10000", atMost(3)},
	}},
	{name: "start", figures: []figure{
		{"requests per guest, 1,000 guests", fleetStart, "requests/guest@1000", atMost(1.1)},
		{"requests per guest, 10,000 guests", fleetStart, "requests/guest@10000", atMost(1.1)},
	}},
	{name: "drift", figures: []figure{
		{"edit to correction: most seconds, 1,000 guests", fleetDrift, "s-worst@1000", atMost(2)},
		{"edit to correction: most seconds, 10,000 guests", fleetDrift, "s-worst@10000", atMost(2)},
	}},
	{name: "scale", figures: []figure{
		{"apply of 10,000 guests: times that of 1,000", fleetApply, "x-1000", atMost(12)},
		{"plan of 10,000 guests: times that of 1,000", fleetPlan, "x-1000", atMost(12)},
	}},
	{name: "replicas", after: []benchmark{{daemons, "Replicas/100"}}, figures: []figure{
		{"making 1,000 replicas of one document: times that of 100", replicas, "x-100", atMost(12)},
		{"guests that one of 50 nodes has above another", replicas, "spread", atMost(1)},
		{"idle requests a minute, with addresses", replicas, "requests/min", atMost(30)},
	}},
	{name: "memory", after: []benchmark{fleetApply, fleetPlan, fleetStart}, figures: []figure{
		{"orchestrator's peak MiB, 1,000 guests", fleetMemory, "peak-MiB@1000", atMost(100)},
		{"orchestrator's peak MiB, 10,000 guests", fleetMemory, "peak-MiB@10000", atMost(400)},
	}},
	{name: "agent", figures: []figure{
		{"peak MiB, reading 1 GiB", read, "peak-MiB", atMost(40)},
		{"peak MiB, 10,000 files", manyFiles, "peak-MiB-first", atMost(40)},
		{"peak MiB, 10,000 files, after a restart", manyFiles, "peak-MiB-cached", atMost(40)},
	}},
	{name: "guest", onlyByName: true, figures: []figure{
		{"shutdown until the database answers: times a bare restart", realGuest, "x-bare", atMost(1.25)},
		{"the same in QEMU's CPU time", realGuest, "x-bare-cpu", atMost(1.25)},
		{"seconds from that answer until the guest is healthy", realGuest, "s-to-healthy", atMost(1)},
	}},
}
