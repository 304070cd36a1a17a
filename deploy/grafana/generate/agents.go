package main

import "github.com/grafana/grafana-foundation-sdk/go/dashboard"

var agents = board{
	name: "agents", title: "Agents and images", since: "6h",
	about: "Each node's agent, the image files that it sees, and its work on them.",
	variables: []*dashboard.QueryVariableBuilder{
		choice("agents", "Agent job", "pveop_agent_nats_connected", "job"),
		choice("node", "Node", `pveop_agent_nats_connected{job="$agents"}`, "node").Multi(true).IncludeAll(true).AllValue(".*"),
	},
	rows: []row{
		{"Is anything wrong?", [][]panel{{
			silentAgents,
			figure{
				title: "Not scraped", about: "Agents that Prometheus cannot reach. The panels below know nothing of them.",
				unit: count, expr: sum(`1 - up{job="$agents", node=~"$node"}`), colours: alarm("orange", 1),
			},
			figure{
				title: "Disconnected", about: "Agents that run, but have no connection to NATS.",
				unit: count, expr: sum("1 - " + agent("nats_connected")), colours: alarm("orange", 1),
			},
			figure{
				title: "Unreadable storages", about: "Storages that an agent cannot read, such as a share that is not mounted. Their files do not count as deleted.",
				unit: count, expr: sum(agent("storage_state", `state="unknown"`)), colours: alarm("orange", 1),
			},
			figure{
				title: "Rejected files", about: "Files that are unusable, or do not match their checksum. pvectl get file says why.",
				unit: count, expr: sum(agent("rejected_files")), colours: alarm("orange", 1),
			},
			figure{
				title: "Oldest scan", about: "Time since the last full scan of the storage that has waited longest.",
				unit: seconds, expr: sinceAtLeastZero("min(" + agent("last_scan_timestamp_seconds") + ")"), colours: alarm("orange", 600),
			},
		}}},
		{"Images", [][]panel{{
			list{
				title: "Files per storage", about: "A shared storage appears once, under the node that reads it.",
				unit: count, labels: []string{"node", "storage"},
				queries: []query{
					{"usable", sum(agent("images"), "node", "storage")},
					{"pending", sum(agent("pending_files"), "node", "storage")},
					{"rejected", sum(agent("rejected_files"), "node", "storage")},
				},
			},
			graph{
				title: "Size of images", about: "The usable files of each storage.",
				unit: size, style: stacked, queries: []query{{"{{node}} {{storage}}", sum(agent("image_bytes"), "node", "storage") + " > 0"}},
			},
		}, {
			graph{
				title: "File events", about: "What the agents announced about image files.",
				unit: count, style: bars, queries: []query{{"{{kind}}", occurred(agent("events_total", `kind=~"image.*"`), "kind")}},
			},
			graph{
				title: "Rejections", about: "Files found unusable, by reason.",
				unit: count, style: bars, queries: []query{{"{{reason}}", occurred(agent("rejections_total"), "reason")}},
			},
			graph{
				title: "Time to hash a file", about: "The mean in each interval. A file is read once.",
				unit: seconds, style: points, queries: []query{{"{{node}}", mean(agent, "hash_duration_seconds", "node")}},
			},
		}}},
		{"Jobs", [][]panel{{
			graph{
				title: "Jobs", about: "Unpacking (prepare), copies, downloads and pushes that ended.",
				unit: count, style: bars, queries: []query{{"{{kind}}: {{result}}", occurred(agent("jobs_total"), "kind", "result")}},
			},
			graph{
				title: "Time per job", about: "The mean of those that succeeded in each interval.",
				unit: seconds, style: points, queries: []query{{"{{kind}}", mean(agent, "job_duration_seconds", "kind")}},
			},
			graph{
				title: "Transfers", about: "Image bytes on the network.",
				unit: bytesPerSecond, queries: []query{{"{{direction}}", sum(rate(agent("transfer_bytes_total")), "direction")}},
			},
		}}},
		{"Agents", [][]panel{{
			list{
				title: "Agents", about: "Each agent's build. One that does not watch guests leaves the orchestrator to poll their configs.",
				unit: count, labels: []string{"node", "version"},
				queries: []query{
					{"connected", largest(agent("nats_connected")+" * on (instance) group_left (version) "+agent("build_info"), "node", "version")},
					{"watches guests", largest(agent("watching_guests"), "node")},
					{"jobs running", sum(agent("jobs_running"), "node")},
				},
			},
			graph{
				title: "Time since last contact", about: "As the orchestrator hears each agent.",
				unit: seconds, queries: []query{{"{{node}}", sinceAtLeastZero(largest(orchestrator("agent_last_contact_timestamp_seconds", `node=~"$node"`), "node"))}},
			},
		}}},
	},
}

// sinceAtLeastZero is the age of a timestamp from a clock that may be ahead.
func sinceAtLeastZero(timestamp string) string { return "clamp_min(time() - " + timestamp + ", 0)" }
