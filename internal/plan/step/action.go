package step

import (
	"strconv"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/fitting"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rootonly"
	"pve-operator/internal/spec"
	"pve-operator/internal/vendordata"
)

// Action is what a Step does. It is so exact that the executor has no choice left.
type Action interface {
	// Name is a short, fixed word for metrics.
	Name() string
	// subject tells the action from others of its name in one document.
	subject() string
}

// Write is an Action that changes Proxmox.
type Write interface {
	Action
	// Touches returns the guests that must be read just before, and again after.
	Touches() []*cluster.Guest
}

// Query is an Action that only reads, so a dry run may take it.
type Query interface {
	Action
	query()
}

// On is the guest that a Write changes.
type On struct{ Guest *cluster.Guest }

// Touches implements Write.
func (o On) Touches() []*cluster.Guest { return []*cluster.Guest{o.Guest} }

func (o On) subject() string { return strconv.Itoa(o.Guest.VMID) }

type reads struct{}

func (reads) query() {}

// The writes.
type (
	// Create makes a guest. Only the VMID, Node and Type of its Guest are set.
	Create struct {
		On
		// Digest is that of the file that its boot disk is made from, if any.
		Digest image.Digest `json:",omitempty"`
		Params map[string]string
		// Storage takes the bulk of the bytes, if there are any.
		Storage string
		// Fit has an agent fit the template in Params for a container first.
		Fit *fitting.Container `json:",omitempty"`
	}
	// Clone makes its Guest as a copy of Source.
	Clone struct {
		On
		Source         *cluster.Guest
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
		// Salt, if set, is what the password is hashed with.
		Salt string
	}
	// SetAsRoot has the guest's node change an option that no token may. An empty To removes it.
	SetAsRoot struct {
		On
		Key string
		To  option.Value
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
		Slot, Storage, Format string
	}
	// Reassign renames a volume so that To owns it.
	Reassign struct {
		On
		Slot   string
		To     *cluster.Guest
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
	// MakeTemplate turns a guest into a template. With Slot it converts one disk of a VM that is one already.
	MakeTemplate struct {
		On
		Slot string `json:",omitempty"`
	}
	// SetPool puts a guest in a pool, or with "" takes it out of its own.
	SetPool struct {
		On
		Pool string
	}
	// SetHA makes the guest's HA resource as given.
	SetHA struct {
		On
		HA cluster.HA
	}
	// RemoveHA takes a guest out of HA.
	RemoveHA struct {
		On
		// KeepRules is for a guest that will come back.
		KeepRules bool
	}
	// Replicate has a replication job run within a minute.
	Replicate struct {
		On
		Job string
	}
	// TakeSnapshot takes one of all the attached volumes of a guest, and of its options.
	TakeSnapshot struct {
		On
		Snapshot, Description string
	}
	// Rewind puts those back as a snapshot has them. It detaches a volume that came later.
	Rewind struct {
		On
		Snapshot string
	}
	// DeleteSnapshot frees no volume. Force is for one that was never finished.
	DeleteSnapshot struct {
		On
		Snapshot string
		Force    bool
	}
	// RefreshCloudInit writes the cloud-init drive anew.
	RefreshCloudInit struct{ On }
)

// Touches implements Write.
func (r Reassign) Touches() []*cluster.Guest { return []*cluster.Guest{r.Guest, r.To} }

// The queries.
type (
	// ReadSnapshots fills Answers.Snapshots.
	ReadSnapshots struct {
		reads
		Guest *cluster.Guest
	}
	// ReadBelongings fills Answers.Belongings.
	ReadBelongings struct {
		reads
		Guest      *cluster.Guest
		RawLXCOnly bool
	}
	// ReadPrivileges fills Answers.Privileges.
	ReadPrivileges struct {
		reads
		Guest *cluster.Guest
	}
	// ReadPower fills Answers.Power.
	ReadPower struct {
		reads
		Guest *cluster.Guest
	}
	// ReadReplication fills Answers.Replication.
	ReadReplication struct {
		reads
		Guest *cluster.Guest
	}
	// ReadMounts fills Answers.Mounts.
	ReadMounts struct {
		reads
		Guest *cluster.Guest
	}
	// ReadMigration fills Answers.Migrations. Group is the HA group or rule that the guest is to have.
	ReadMigration struct {
		reads
		Guest       *cluster.Guest
		Node, Group string
	}
	// Find fills Answers.Missing. At is a node or, for a privilege, an ACL path.
	Find struct {
		reads
		Kind     Requirement
		At, What string
	}
	// AskRoot fills Answers.Verdicts.
	AskRoot struct {
		reads
		Node   string
		Change rootonly.Change
	}
	// ReadVolumes fills Answers.Volumes with what one vmid owns on one storage.
	ReadVolumes struct {
		reads
		Node, Storage string
		VMID          int
		// After is the digest of a config that the list must not be older than.
		After string
	}
)

// Requirement is a kind of thing that a document can name, and that we do not make.
type Requirement string

// The requirements.
const (
	Bridge    Requirement = "bridge"
	ISO       Requirement = "ISO"
	Snippet   Requirement = "snippet"
	Hook      Requirement = "hook"
	Pool      Requirement = "pool"
	Privilege Requirement = "privilege"
	// Mapping is a resource mapping, as pci/NAME, usb/NAME or dir/NAME.
	Mapping Requirement = "mapping"
)

// The actions that leave Proxmox as it is.
type (
	// Reserve finds a vmid that is free and owns no volume on Node.
	Reserve struct {
		Role mark.Role
		Node string
	}
	// TakePermit asks for a permit, and sets Answers.Denied if there is none.
	TakePermit struct{ Permit Permit }
	// Confirm checks that an image file is as it was when a copy began.
	Confirm struct{ Source mark.Source }
	// CheckHealth waits until a guest passes the check of its document.
	CheckHealth struct {
		Guest *cluster.Guest
		Want  *spec.Guest
		// Life is nil for a guest whose counters are not to be judged.
		Life   *Life
		Mounts []Mount
		// Agent asks for an answer from the guest agent.
		Agent bool
	}
	// RunHook runs a program from the hooks folder.
	RunHook struct {
		Guest         *cluster.Guest
		Hook, Program string
		Cause         Cause
	}
	// WriteSnippets has agents write files, by name.
	WriteSnippets struct {
		Storage string
		Nodes   []string
		Files   map[string]string
		// Sum is what the guest's state remembers once they are written.
		Sum string
	}
	// StoreDisk stores a Disk document.
	StoreDisk struct{ Disk spec.Disk }
	// Forget removes the document from the store.
	Forget struct{}
)

// Life says how to read a VM's counters, which tell a running system from a running QEMU.
type Life struct {
	// Disks are the slots that it can write to, and BootDisk the first of them in its boot order.
	Disks    []string
	BootDisk string
	// Installers are the CD drives whose program may show no more than that it was
	// read: it waits for a person, or has no network to use.
	Installers []string
	// Connected is true with a NIC whose link is up.
	Connected bool
	// NetworkFirst and NetworkFallback say that its firmware may send packets,
	// before it tries a drive or after none has booted.
	NetworkFirst, NetworkFallback bool
}

// Mount is a volume that a VM is to have at a path.
type Mount struct {
	Slot string
	vendordata.Mount
}
