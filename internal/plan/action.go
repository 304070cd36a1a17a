package plan

import (
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Action is what a Step does. It is so exact that the executor has no choice left.
type Action interface {
	// Name is a short, fixed word for metrics.
	Name() string
}

// Write is an Action that changes Proxmox.
type Write interface {
	Action
	// Touches returns the guests that must be read just before, and again after.
	Touches() []*Guest
}

// Look is an Action that only reads, so a dry run may take it.
type Look interface {
	Action
	look()
}

// On is the guest that a Write changes.
type On struct{ Guest *Guest }

// Touches implements Write.
func (o On) Touches() []*Guest { return []*Guest{o.Guest} }

type reads struct{}

func (reads) look() {}

// The writes.
type (
	// Create makes a guest. Only the VMID, Node and Type of its Guest are set.
	Create struct {
		On
		Params map[string]string
		// Storage takes the bulk of the bytes, if there are any.
		Storage string
	}
	// Clone makes its Guest as a copy of Source.
	Clone struct {
		On
		Source         *Guest
		Hostname       string
		Notes          string
		Pool           string
		Full           bool
		Storage        string
		BandwidthLimit int
	}
	// Update changes options. Deleting an unusedN frees its volume.
	Update struct {
		On
		Set    map[string]string
		Delete []string
		Revert []string
		// Slow is true when volumes are made, plugged or freed.
		Slow bool
		// Storage is where a volume is made.
		Storage string
	}
	// Resize grows a slot's volume.
	Resize struct {
		On
		Slot string
		Size option.Size
	}
	// Move copies a slot's volume to another storage, and frees the original.
	Move struct {
		On
		Slot, Storage string
	}
	// Reassign renames a volume so that To owns it.
	Reassign struct {
		On
		Slot   string
		To     *Guest
		ToSlot string
	}
	// Allocate makes a volume that the guest owns, and its config does not list.
	Allocate struct {
		On
		Storage, File string
		Size          option.Size
	}
	// Start starts a guest, and returns once it runs.
	Start struct{ On }
	// Shutdown asks a guest to stop, and returns once it has.
	Shutdown struct {
		On
		Timeout time.Duration
		Force   bool
	}
	// Destroy removes a guest with the volumes that it owns and lists.
	Destroy struct{ On }
	// Migrate moves a guest to another node.
	Migrate struct {
		On
		Node string
	}
	// MakeTemplate turns a guest into a template.
	MakeTemplate struct{ On }
	// SetPool puts a guest in a pool, or with "" takes it out of its own.
	SetPool struct {
		On
		Pool string
	}
	// SetHA makes the guest's HA resource as given.
	SetHA struct {
		On
		HA HA
	}
	// RemoveHA takes a guest out of HA.
	RemoveHA struct {
		On
		// KeepRules is for a guest that will come back.
		KeepRules bool
	}
	// RefreshCloudInit writes the cloud-init drive anew.
	RefreshCloudInit struct{ On }
)

// Touches implements Write.
func (r Reassign) Touches() []*Guest { return []*Guest{r.Guest, r.To} }

// The looks.
type (
	// LookSnapshots fills Facts.Snapshots.
	LookSnapshots struct {
		reads
		Guest *Guest
	}
	// LookBelongings fills Facts.Belongings.
	LookBelongings struct {
		reads
		Guest      *Guest
		RawLXCOnly bool
	}
	// LookPrivileges fills Facts.Privileges.
	LookPrivileges struct {
		reads
		Guest *Guest
	}
	// LookPower fills Facts.Power.
	LookPower struct {
		reads
		Guest *Guest
	}
	// LookVolumes fills Facts.Volumes with what one vmid owns on one storage.
	LookVolumes struct {
		reads
		Node, Storage string
		VMID          int
	}
)

// The actions that leave Proxmox as it is.
type (
	// Reserve finds a vmid that is free and owns no volume on Node.
	Reserve struct {
		Role mark.Role
		Node string
	}
	// TakeTurn asks for a turn, and sets Facts.Denied if there is none.
	TakeTurn struct{ Turn Turn }
	// Confirm checks that an image file is as it was when a copy began.
	Confirm struct{ Source mark.Source }
	// CheckHealth waits until a guest passes the check of its document.
	CheckHealth struct {
		Guest *Guest
		Want  *spec.Guest
		// Life is nil for a guest whose counters are not to be judged.
		Life   *Life
		Mounts []Mount
	}
	// RunHook runs a program from the hooks folder.
	RunHook struct {
		Guest         *Guest
		Hook, Program string
	}
	// WriteSnippets has agents write files, by name.
	WriteSnippets struct {
		Storage string
		Nodes   []string
		Files   map[string]string
	}
	// StoreDisk stores a Disk document.
	StoreDisk struct{ Disk spec.Disk }
	// Forget removes the document from the store.
	Forget struct{}
)

func (Create) Name() string           { return "create" }
func (Clone) Name() string            { return "clone" }
func (Update) Name() string           { return "update" }
func (Resize) Name() string           { return "resize" }
func (Move) Name() string             { return "move" }
func (Reassign) Name() string         { return "reassign" }
func (Allocate) Name() string         { return "allocate" }
func (Start) Name() string            { return "start" }
func (Shutdown) Name() string         { return "shutdown" }
func (Destroy) Name() string          { return "destroy" }
func (Migrate) Name() string          { return "migrate" }
func (MakeTemplate) Name() string     { return "template" }
func (SetPool) Name() string          { return "pool" }
func (SetHA) Name() string            { return "ha" }
func (RemoveHA) Name() string         { return "ha" }
func (RefreshCloudInit) Name() string { return "cloudinit" }
func (LookSnapshots) Name() string    { return "look" }
func (LookBelongings) Name() string   { return "look" }
func (LookPrivileges) Name() string   { return "look" }
func (LookPower) Name() string        { return "look" }
func (LookVolumes) Name() string      { return "look" }
func (Reserve) Name() string          { return "reserve" }
func (TakeTurn) Name() string         { return "turn" }
func (Confirm) Name() string          { return "confirm" }
func (CheckHealth) Name() string      { return "health" }
func (RunHook) Name() string          { return "hook" }
func (WriteSnippets) Name() string    { return "snippets" }
func (StoreDisk) Name() string        { return "store" }
func (Forget) Name() string           { return "forget" }
