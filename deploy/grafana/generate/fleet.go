package main

import "github.com/grafana/grafana-foundation-sdk/go/dashboard"

const needsGuestSeries = " With --guest-metrics=false it lists no guests."

var fleet = board{
	name: "fleet", title: "Fleet", since: "6h",
	about: "Which guests run old images, what is rolling out, and what needs a person.",
	rows: []row{
		{"Is anything wrong?", [][]panel{{
			figure{
				title: "Leaders", about: "Orchestrators that lead. With none, nothing is done and the other panels know nothing.",
				unit: count, expr: sum(orchestrator("leader")) + " or vector(0)",
				colours: []dashboard.Threshold{{Color: "red"}, {Color: "green", Value: new(1.0)}, {Color: "red", Value: new(2.0)}},
			},
			figure{
				title: "Left down", about: "Guests that we stopped, and are not at work on bringing back.",
				unit: count, expr: sum(orchestrator("guests_down", `phase!="Working"`)), colours: alarm("red", 1),
			},
			figure{
				title: "Failed", about: "Resources that a person must look at.",
				unit: count, expr: sum(orchestrator("resources", `phase="Failed"`)), colours: alarm("red", 1),
			},
			figure{
				title: "Blocked", about: "Resources that wait for something other than their turn, their window, a promotion or the end of a pause.",
				unit: count, expr: sum(orchestrator("resources", `phase="Waiting"`, `reason!~"AwaitingTurn|AwaitingPromotion|WindowClosed|Paused"`)), colours: alarm("orange", 1),
			},
			figure{
				title: "Halted rollouts", about: "Images whose newest digest is blocked.",
				unit: count, expr: sum(orchestrator("image_halted")) + orZeroWhileLed, colours: alarm("orange", 1),
			},
			silentAgents,
			figure{
				title: "Pauses", about: "Paused resources, plus one while everything is paused.",
				unit: count, expr: sum(orchestrator("resources_paused")) + " + " + sum(orchestrator("paused")), colours: alarm("yellow", 1),
			},
			figure{
				title: "Outdated guests", about: "Guests that run an older file than their Image resolves to.",
				unit: count, expr: sum(orchestrator("image_guests_outdated")) + orZeroWhileLed, colours: alarm("yellow", 1),
			},
		}, {
			list{
				title: "Not ready", about: "Each resource that is not Ready, and for how long it has had its reason. pvectl describe says more." + needsGuestSeries,
				unit: seconds, labels: []string{"kind", "name", "phase", "reason"},
				queries: []query{{"for", "time() - " + largest(orchestrator("resource_unready_since_timestamp_seconds"), "kind", "name", "phase", "reason")}},
			},
			graph{
				title: "Resources by phase", about: "VMs, containers, Disks and Images.",
				unit: count, style: stacked, queries: []query{{"{{phase}}", sum(orchestrator("resources"), "phase")}},
				colours: [][2]string{{"Ready", "green"}, {"Working", "blue"}, {"Waiting", "orange"}, {"Failed", "red"}},
			},
		}}},
		{"Rollouts", [][]panel{{
			list{
				title: "Images", about: "What each Image resolves to. Behind are the guests that follow it and do not run it yet; outdated also has those that do not follow.",
				unit: count, labels: []string{"image", "file", "digest"},
				queries: []query{
					{"guests", largest(orchestrator("image_guests")+" * on (instance, image) group_left (file, digest) "+orchestrator("image_info"), "image", "file", "digest")},
					{"up to date", largest(orchestrator("image_guests_up_to_date"), "image")},
					{"behind", largest(orchestrator("image_guests_behind"), "image")},
					{"outdated", largest(orchestrator("image_guests_outdated"), "image")},
					{"halted", largest(orchestrator("image_halted"), "image")},
				},
			},
		}, {
			graph{
				title: "Rollout progress", about: "The share of each Image's guests that run what it resolves to.",
				unit: share, queries: []query{{"{{image}}", largest(orchestrator("image_guests_up_to_date")+" / ("+orchestrator("image_guests")+" > 0)", "image")}},
			},
			graph{
				title: "Rollbacks", about: "Previous boot disks put back.",
				unit: count, style: bars, queries: []query{{"{{result}}", occurred(orchestrator("rollbacks_total"), "result")}},
				colours: [][2]string{{"ok", "orange"}, {"failed", "red"}},
			},
			list{
				title: "Latest rollout", about: "Time from an Image's new digest until all guests that follow it ran it.",
				unit: seconds, labels: []string{"image"}, queries: []query{{"took", largest(orchestrator("image_last_rollout_seconds"), "image")}},
			},
		}, {
			list{
				title: "Outdated guests", about: "The guests on old images, and the file that each runs." + needsGuestSeries,
				unit: count, labels: []string{"kind", "name", "vmid", "node", "image", "file"},
				queries: []query{{"outdated", largest(orchestrator("guest_info")+" and on (instance, kind, name) "+orchestrator("guest_outdated")+" == 1", "kind", "name", "vmid", "node", "image", "file")}},
			},
		}}},
		{"Tests and promotions", [][]panel{{
			list{
				title: "Newest files", about: "How far each Image's newest file has come: the nodes that hold it, what trust in it rests on, its test's verdict, and the guests that have it.",
				unit: count, labels: []string{"image", "file", "digest", "trust", "test"},
				queries: []query{
					{"nodes", largest(orchestrator("image_newest_nodes")+" * on (instance, image) group_left (file, digest, trust, test) "+orchestrator("image_newest_info"), "image", "file", "digest", "trust", "test")},
					{"guests", largest(orchestrator("image_newest_guests"), "image")},
				},
			},
			graph{
				title: "Tests", about: "Verdicts of test guests.",
				unit: count, style: bars, queries: []query{{"{{result}}", occurred(orchestrator("image_tests_total"), "result")}},
				colours: [][2]string{{"ok", "green"}, {"failed", "red"}},
			},
		}, {
			list{
				title: "Waiting for promotion", about: "The file that each Image would take next. While it is held its time does not count; pvectl describe image says why.",
				unit: count, labels: []string{"image", "from", "file", "digest"},
				queries: []query{{"held", largest(orchestrator("image_promotion_held")+" * on (instance, image) group_left (from, file, digest) "+orchestrator("image_promotion_info"), "image", "from", "file", "digest")}},
			},
			list{
				title: "Time served", about: "How long that file has served in the Image before, and how long it must. An Image that waits for pvectl promote is not listed.",
				unit: seconds, labels: []string{"image"},
				queries: []query{
					{"earned", largest(orchestrator("image_promotion_earned_seconds"), "image")},
					{"needed", largest(orchestrator("image_promotion_needed_seconds"), "image")},
				},
			},
		}}},
		{"Disks", [][]panel{{
			graph{
				title: "Volumes", about: "Disks, and the volumes that we keep though no guest uses them.",
				unit: count, queries: []query{
					{"{{state}} Disks", sum(orchestrator("disks"), "state")},
					{"previous boot disks", sum(orchestrator("previous_disks"))},
					{"detached volumes", sum(orchestrator("detached_volumes"))},
				},
			},
			graph{
				title: "Their size", about: "Nominal sizes; thin storage holds less. pvectl get volume lists the detached ones.",
				unit: size, queries: []query{
					{"{{state}} Disks", sum(orchestrator("disks_bytes"), "state")},
					{"previous boot disks", sum(orchestrator("previous_disks_bytes"))},
					{"detached volumes", sum(orchestrator("detached_volumes_bytes"))},
				},
			},
		}}},
	},
}

// orZeroWhileLed ends a sum over what may not exist. With no leader it stays empty.
var orZeroWhileLed = " or 0 * " + largest(orchestrator("leader")+" == 1")

var silentAgents = figure{
	title: "Silent agents", about: "Nodes whose agent the orchestrator does not hear from.",
	unit: count, expr: sum("1 - "+orchestrator("agent_up")) + orZeroWhileLed, colours: alarm("orange", 1),
}
