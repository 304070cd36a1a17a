package main

// apiTrouble leaves out the refusals that are ordinary answers, such as a guest
// agent that is not up yet.
const apiTrouble = `result=~"unreachable|untrusted|unauthorized|forbidden|no_quorum|other"`

var operations = board{
	name: "operations", title: "Operations and API", since: "6h",
	about: "What the orchestrator does, how long it takes, and how Proxmox answers.",
	rows: []row{
		{"Is anything wrong?", [][]panel{{
			figure{
				title: "Longest outage", about: "How long the guest that we stopped first has been down.",
				unit: seconds, expr: largest(orchestrator("longest_outage_seconds")), colours: alarm("red", 900),
			},
			figure{
				title: "Oldest running step", about: "A copy of a large image can rightly take long.",
				unit: seconds, expr: largest(orchestrator("longest_step_seconds")), colours: alarm("orange", 3600),
			},
			figure{
				title: "Retrying", about: "Resources whose last step failed.",
				unit: count, expr: sum(orchestrator("resources", `reason=~"Retrying|StepFailed"`)), colours: alarm("orange", 1),
			},
			figure{
				title: "API trouble", about: "The share of the last five minutes' requests that got no answer, were not allowed, or failed for an unknown cause.",
				unit: share, colours: alarm("orange", 0.05),
				expr: "(" + sum("rate("+orchestrator("api_requests_total", apiTrouble)+"[5m])") + " or vector(0)) / (" + sum("rate("+orchestrator("api_requests_total")+"[5m])") + " > 0)",
			},
		}}},
		{"Operations", [][]panel{{
			graph{
				title: "Operations", about: "Operations that ended, with ok or with the reason that the status got.",
				unit: count, style: bars, queries: []query{{"{{operation}}: {{result}}", occurred(orchestrator("operations_total"), "operation", "result")}},
			},
			graph{
				title: "Time per operation", about: "The mean of those that ended in each interval.",
				unit: seconds, style: points, queries: []query{{"{{operation}} {{kind}}", mean(orchestrator, "operation_duration_seconds", "operation", "kind")}},
			},
			graph{
				title: "Downtime", about: "From our shutdown request until the guest was started, and until it passed its check: the mean in each interval.",
				unit: seconds, style: points, queries: []query{
					{"{{operation}} {{kind}}: started", mean(orchestrator, "downtime_seconds", "operation", "kind")},
					{"{{operation}} {{kind}}: healthy", mean(orchestrator, "outage_seconds", "operation", "kind")},
				},
			},
		}, {
			graph{
				title: "Steps", about: "Steps that ended, by result.",
				unit: count, style: bars, queries: []query{{"{{action}}: {{result}}", occurred(orchestrator("steps_total"), "action", "result")}},
			},
			graph{
				title: "Time per step", about: "The mean of those that ended in each interval.",
				unit: seconds, style: points, queries: []query{{"{{action}}", mean(orchestrator, "step_duration_seconds", "action")}},
			},
		}, {
			graph{
				title: "Work in hand", about: "Queued resources wait to be looked at, or for their turn on a node or storage.",
				unit: count, queries: []query{
					{"queued", sum(orchestrator("queue_depth"))},
					{"working", sum(orchestrator("resources", `phase="Working"`))},
					{"guests down", sum(orchestrator("guests_down"))},
				},
			},
			graph{
				title: "Drift", about: "Changes that someone else made to what a document manages. A steady rate means that another tool fights over an option.",
				unit: count, style: bars, queries: []query{{"{{kind}}", sum(growth(orchestrator("drift_total")), "kind")}},
			},
			graph{
				title: "Published documents", about: "Messages on pve.desired. Nothing of a rejected one is in force; pvectl events has its problems.",
				unit: count, style: bars, queries: []query{{"{{verdict}}", sum(growth(orchestrator("published_total")), "verdict")}},
			},
		}}},
		{"Proxmox API", [][]panel{{
			graph{
				title: "Requests by result", about: "agent_down is ordinary while a guest boots.",
				unit: requestRate, style: stacked, queries: []query{{"{{result}}", sum(rate(orchestrator("api_requests_total")), "result")}},
				colours: [][2]string{{"ok", "green"}},
			},
			graph{
				title: "Latency", about: "Over all endpoints. A task's own time is not in it.",
				unit: seconds, queries: []query{
					{"median", quantile(0.5, orchestrator("api_request_duration_seconds_bucket"))},
					{"99th percentile", quantile(0.99, orchestrator("api_request_duration_seconds_bucket"))},
				},
			},
		}, {
			graph{
				title: "Requests by endpoint", about: "An idle orchestrator reads little but the cluster's list of resources.",
				unit: requestRate, queries: []query{{"{{method}} {{endpoint}}", sum(rate(orchestrator("api_requests_total")), "method", "endpoint") + " > 0"}},
			},
			graph{
				title: "Latency by endpoint", about: "The 90th percentile.",
				unit: seconds, queries: []query{{"{{method}} {{endpoint}}", quantile(0.9, orchestrator("api_request_duration_seconds_bucket"), "method", "endpoint") + " > 0"}},
			},
		}}},
		{"Orchestrators", [][]panel{{
			list{
				title: "Instances", about: "Each orchestrator's build, and whether it leads.",
				unit: count, labels: []string{"instance", "version", "revision"},
				queries: []query{{"leads", largest(orchestrator("leader")+" * on (instance) group_left (version, revision) "+orchestrator("build_info"), "instance", "version", "revision")}},
			},
			graph{
				title: "Memory", about: "Resident memory, with that of the embedded NATS server.",
				unit: size, queries: []query{{"{{instance}}", `process_resident_memory_bytes{job="$job"}`}},
			},
			graph{
				title: "CPU", about: "The share of one core.",
				unit: share, queries: []query{{"{{instance}}", rate(`process_cpu_seconds_total{job="$job"}`)}},
			},
		}}},
	},
}
