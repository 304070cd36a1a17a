package metrics

import "github.com/prometheus/client_golang/prometheus"

// scraped lists every series that is computed from a Snapshot.
var scraped []*prometheus.Desc

func declare(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc(Prefix+name, help, labels, nil)
	scraped = append(scraped, desc)
	return desc
}

var (
	leader      = declare("leader", "Whether this orchestrator leads. A standby shows no resources.")
	pausedAll   = declare("paused", "Whether everything is paused.")
	queueDepth  = declare("queue_depth", "Resources that wait to be looked at, or for their turn on a node or storage.")
	tokenExpiry = declare("token_expiry_timestamp_seconds", "When the Proxmox token expires. Absent if it never does.")

	resources       = declare("resources", "Resources by kind, phase and reason.", "kind", "phase", "reason")
	resourcesPaused = declare("resources_paused", "Resources that are paused.", "kind")
	guestsDown      = declare("guests_down", "Guests that served until we stopped them, and are not back, by phase.", "phase")
	longestOutage   = declare("longest_outage_seconds", "Time for which scrapes have seen the longest of those guests down.")
	longestStep     = declare("longest_step_seconds", "Age of the oldest step that is running.")

	imageInfo        = declare("image_info", "Always 1; the labels say what an Image resolves to.", "image", "file", "digest")
	imageGuests      = declare("image_guests", "Guests that use an Image.", "image")
	imageUpToDate    = declare("image_guests_up_to_date", "Guests that run what their Image resolves to.", "image")
	imageOutdated    = declare("image_guests_outdated", "Guests that run an older file of their Image, whether they follow it or not.", "image")
	imageBehind      = declare("image_guests_behind", "Guests that follow an Image and do not run it, healthy, yet.", "image")
	imageDue         = declare("image_guests_due", "Guests of an Image's rollout that no pause, window, soak or other guest holds back.", "image")
	imageStuck       = declare("image_guests_stuck", "Guests that are due, and that wait, retry or have failed.", "image")
	imageHalted      = declare("image_halted", "Whether an Image's rollout is halted by a blocked digest.", "image")
	imageRejected    = declare("image_rejected_files", "Files that match an Image and are unusable, or do not match their checksum.", "image")
	imageLastRollout = declare("image_last_rollout_seconds", "Time that an Image's latest finished rollout took.", "image")

	imageTestFailed = declare("image_test_failed", "Whether an Image's newest file failed its test.", "image")
	newestInfo      = declare("image_newest_info", "Always 1; the labels name an Image's newest file, what trust in it rests on, and its test's verdict.", "image", "file", "digest", "trust", "test")
	newestNodes     = declare("image_newest_nodes", "Nodes on which an Image's newest file has arrived.", "image")
	newestGuests    = declare("image_newest_guests", "Guests of an Image that have its newest file.", "image")
	promotionInfo   = declare("image_promotion_info", "Always 1; the labels name the file that an Image would take next from another.", "image", "from", "file", "digest")
	promotionHeld   = declare("image_promotion_held", "Whether the time of the file that awaits promotion does not count now.", "image")
	promotionEarned = declare("image_promotion_earned_seconds", "Time for which the file that awaits promotion has served.", "image")
	promotionNeeded = declare("image_promotion_needed_seconds", "Time for which a file must serve before it is promoted. Absent if only a command promotes it.", "image")

	diskBytes       = declare("disks_bytes", "Size of all Disks, by whether a guest has them attached.", "state")
	disks           = declare("disks", "Disks, by whether a guest has them attached.", "state")
	detachedVolumes = declare("detached_volumes", "Volumes that no guest uses, kept until someone deletes them.")
	detachedBytes   = declare("detached_volumes_bytes", "Size of the detached volumes.")
	previousDisks   = declare("previous_disks", "Previous boot disks that are kept for a rollback.")
	previousBytes   = declare("previous_disks_bytes", "Size of the previous boot disks.")

	agentUp      = declare("agent_up", "Whether a node's agent is heard from.", "node")
	agentContact = declare("agent_last_contact_timestamp_seconds", "When a node's agent was last heard from.", "node")
	agentRefused = declare("agent_refused_messages_total", "An agent's messages that were malformed or came too fast.", "node")

	guestInfo     = declare("guest_info", "Always 1; the labels say where a guest is and what it runs.", "kind", "name", "vmid", "node", "image", "file", "digest")
	guestOutdated = declare("guest_outdated", "Whether a guest runs an older file than its Image resolves to.", "kind", "name", "image")
	guestDown     = declare("guest_down", "Always 1; present while a guest that we stopped is not back.", "kind", "name")
	unreadySince  = declare("resource_unready_since_timestamp_seconds", "Since when a resource has had its reason. Absent while it is Ready.", "kind", "name", "phase", "reason")
)
