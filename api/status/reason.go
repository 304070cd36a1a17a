// Package status declares the words in which we tell how a resource stands.
// Each reason is declared once, and feeds status, metrics and the manual.
package status

// Phase is how a resource stands, in one word.
type Phase string

// The phases.
const (
	Ready   Phase = "Ready"   // as its document says
	Working Phase = "Working" // we are getting it there
	Waiting Phase = "Waiting" // something outside must change first
	Failed  Phase = "Failed"  // we gave up, and a person must look
	Gone    Phase = "Gone"    // its document has left the store; only its last message says so
)

// Reason is a stable code for why a resource is in its phase.
type Reason string

// Entry describes one Reason.
type Entry struct {
	Reason  Reason
	Phase   Phase
	Meaning string
}

var table []Entry

func declare(reason Reason, phase Phase, meaning string) Reason {
	table = append(table, Entry{reason, phase, meaning})
	return reason
}

// Table returns every reason, in the order of the manual.
func Table() []Entry { return table }

// Phase returns the phase that the reason belongs to.
func (r Reason) Phase() Phase {
	for _, entry := range table {
		if entry.Reason == r {
			return entry.Phase
		}
	}
	return Waiting
}

// The reasons.
var (
	Converged = declare("Converged", Ready, "It is as its document says.")
	Outdated  = declare("Outdated", Ready, "A newer image exists, but the guest ignores it or was rolled back.")
	ScaledIn  = declare("ScaledIn", Ready, "The replica is above its fleet's count, so it is stopped, and kept.")

	Queued         = declare("Queued", Working, "A change has arrived and is about to be looked at.")
	Creating       = declare("Creating", Working, "The guest or Disk is being made.")
	Updating       = declare("Updating", Working, "Options or volumes are being changed in place.")
	Restarting     = declare("Restarting", Working, "The guest is being restarted.")
	Rebuilding     = declare("Rebuilding", Working, "The guest is getting a new boot disk.")
	RollingBack    = declare("RollingBack", Working, "The previous boot disk is being put back.")
	Deleting       = declare("Deleting", Working, "It is being deleted.")
	Releasing      = declare("Releasing", Working, "It is being released, which changes nothing but its notes.")
	Soaking        = declare("Soaking", Working, "The guest is being checked again, at the end of its soak or since it stopped during it.")
	RollingOut     = declare("RollingOut", Working, "Some of the Image's guests do not run it yet, or still soak.")
	Testing        = declare("Testing", Working, "A new file is being tried in a test guest.")
	ImagePreparing = declare("ImagePreparing", Working, "Agents are downloading, copying or unpacking the image.")
	Replicating    = declare("Replicating", Working, "A replication job has yet to run since the guest's volumes changed.")
	Retrying       = declare("Retrying", Working, "A step failed and will be tried again.")

	Paused             = declare("Paused", Waiting, "Someone paused it, its Image or everything.")
	AwaitingTurn       = declare("AwaitingTurn", Waiting, "Another guest of its Image or group goes first or is soaking, or one that it comes after is not Ready.")
	Unplaced           = declare("Unplaced", Waiting, "The guest fits on none of its nodes, or cannot leave one that is drained.")
	WindowClosed       = declare("WindowClosed", Waiting, "The Image's rollout window is closed.")
	RolloutHalted      = declare("RolloutHalted", Waiting, "The newest image is blocked, so the guest stays as it is.")
	AwaitingPromotion  = declare("AwaitingPromotion", Waiting, "The Image has taken no file from the one that it comes from yet.")
	ImageMissing       = declare("ImageMissing", Waiting, "No usable file matches the Image, or none has reached the guest's node.")
	ImageUnverified    = declare("ImageUnverified", Waiting, "The file has no matching checksum yet, or no signed one.")
	ImageConflict      = declare("ImageConflict", Waiting, "It is ambiguous which file the Image means.")
	SourceFailing      = declare("SourceFailing", Waiting, "The Image's source cannot be downloaded.")
	ImageRejected      = declare("ImageRejected", Waiting, "The only matching files are broken, of the wrong type or badly signed.")
	AgentSilent        = declare("AgentSilent", Waiting, "The node's pve-agent is not heard from.")
	RestartNeeded      = declare("RestartNeeded", Waiting, "A change is pending until the guest restarts.")
	RebuildNeeded      = declare("RebuildNeeded", Waiting, "The guest is to follow its Image, but its boot disk counts as data.")
	RecreateNeeded     = declare("RecreateNeeded", Waiting, "Only recreating the guest can make the change.")
	RootNeeded         = declare("RootNeeded", Waiting, "Only root@pam may make the change.")
	PendingChanges     = declare("PendingChanges", Waiting, "Someone else's changes are pending, and going on would apply them.")
	Locked             = declare("Locked", Waiting, "Proxmox has locked the guest, for a backup or the like.")
	Unreachable        = declare("Unreachable", Waiting, "Proxmox or the node does not answer, or has no quorum.")
	Forbidden          = declare("Forbidden", Waiting, "The token lacks a privilege.")
	NotOurs            = declare("NotOurs", Waiting, "The vmid or name belongs to a guest that we do not manage.")
	OtherStore         = declare("OtherStore", Waiting, "An orchestrator with another store has changed the guest, and may still manage it.")
	MarkLost           = declare("MarkLost", Waiting, "Our block in the guest's notes is gone or unreadable.")
	OriginMismatch     = declare("OriginMismatch", Waiting, "The boot disk is not the one that the notes describe.")
	GuestGone          = declare("GuestGone", Waiting, "Someone destroyed the guest, and making it again would give it blank data; or its document is from a backup.")
	VolumeMissing      = declare("VolumeMissing", Waiting, "A data volume is gone, and we never put a blank one in its place.")
	VolumeConflict     = declare("VolumeConflict", Waiting, "A slot or serial holds another volume than the document means.")
	SizeMismatch       = declare("SizeMismatch", Waiting, "A volume is larger than its document says, or smaller than its image.")
	StorageUnusable    = declare("StorageUnusable", Waiting, "A storage is unknown, offline, full or of the wrong content type.")
	DiskUnavailable    = declare("DiskUnavailable", Waiting, "A Disk is not made yet, is in use elsewhere or is out of the guest's reach.")
	ReplicationFailing = declare("ReplicationFailing", Waiting, "A replication job of the guest fails, or is disabled and in the way.")
	DetachPending      = declare("DetachPending", Waiting, "The guest has not let go of a disk.")
	SecretMissing      = declare("SecretMissing", Waiting, "A named secret cannot be read.")
	SnippetFormats     = declare("SnippetFormats", Waiting, "A snippet would format a kept volume, so whatever would run it again waits.")
	HookFailed         = declare("HookFailed", Waiting, "A hook is missing or beforeStop failed, so the stop is postponed.")
	ReceiverFailing    = declare("ReceiverFailing", Waiting, "A Notifier's webhook does not take its messages, which are kept and tried again.")
	Unsupported        = declare("Unsupported", Waiting, "Proxmox cannot do what is asked with the guest as it is.")

	RolledBack      = declare("RolledBack", Failed, "The new image failed, or its Image was rolled back, and its digest is blocked.")
	TestFailed      = declare("TestFailed", Failed, "The Image's newest file failed in a test guest, so no other guest gets it.")
	RollbackFailed  = declare("RollbackFailed", Failed, "The previous boot disk could not be put back, or did not come up.")
	Unhealthy       = declare("Unhealthy", Failed, "The guest did not start, keeps stopping or failed its check, and there is nothing to roll back to.")
	ShutdownTimeout = declare("ShutdownTimeout", Failed, "The guest ignored the shutdown, and its document does not allow force.")
	Aborted         = declare("Aborted", Failed, "Someone aborted the operation.")
	StepFailed      = declare("StepFailed", Failed, "A step failed again and again. It is still retried, slowly.")

	Deleted  = declare("Deleted", Gone, "It was deleted or pruned.")
	Released = declare("Released", Gone, "It was released, and stays in Proxmox.")
)

// Condition is a reason, said for one resource.
type Condition struct {
	Reason  Reason
	Message string
	// Next is what a person can do about it, often a command.
	Next string
}
