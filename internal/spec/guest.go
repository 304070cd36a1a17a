package spec

import (
	"slices"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/pve/option"
)

// Guest is a VM or a container. A zero field is one that the document does not
// name; the methods in defaults.go say what holds then.
type Guest struct {
	Ref
	// Node is where the guest belongs, unless the document leaves us to choose Among some.
	Node         string
	Among        Among
	VMID         int
	Profile      string
	OnNewImage   OnNewImage
	State        State
	Restart      Restart
	Group        string
	Shutdown     Shutdown
	Health       Health
	Hooks        Hooks
	KeepPrevious *time.Duration
	// Persist are further paths of a VM that are kept on an own volume with a Mount.
	Persist []string
	Pool    string
	HA      *HA
	Create  Create
	// After are the guests and fleets that must be Ready before its first start.
	After []Ref

	// Replicas makes the document a fleet's, and Each holds what is particular to some, by index.
	Replicas *int
	Each     map[int]*Guest
	Replica  Replica
	// Tests is the digest that a test guest tries. No file can give it.
	Tests    image.Digest
	Canary   *bool
	Snapshot Snapshot
	// ContainerProfile marks a Profile that was read with the options of
	// containers, because it does not suit VMs.
	ContainerProfile bool

	// The document's config, sorted by what each key is.

	// Settings are the options that are not volumes or secrets.
	Settings map[string]option.Value
	// Volumes are the drives and mount points, by slot.
	Volumes map[string]Volume
	// Password is cipassword.
	Password *Secret
	// Snippets are the parts of cicustom (user, network, meta, vendor) whose
	// text the document holds. Parts given as volume ids are in Settings.
	Snippets map[string]string
	// Vars go by part too. A guest of a Set has them in its Snippets, but for
	// secrets, which have stand-ins there until WithSecrets.
	Vars           map[string]Vars
	SecretSnippets map[string]SecretSnippet
	// Extra are options that the table does not know, sent unchecked.
	Extra map[string]string
}

// Among are the nodes on one of which a guest is placed.
type Among struct {
	Nodes []string
	Any   bool
}

// IsZero reports whether the document leaves no choice.
func (a Among) IsZero() bool { return !a.Any && len(a.Nodes) == 0 }

// Has reports whether a node is one of them.
func (a Among) Has(node string) bool { return node != "" && (a.Any || slices.Contains(a.Nodes, node)) }

// Snapshot says whether a rebuild takes a snapshot of the data. Empty is NoSnapshot.
type Snapshot string

// What snapshot can be.
const (
	NoSnapshot   Snapshot = "false"
	TakeSnapshot Snapshot = "true"
	// Rewind also goes back to it when the first check fails.
	Rewind Snapshot = "rewind"
)

// Takes reports whether a rebuild takes one.
func (s Snapshot) Takes() bool { return s == TakeSnapshot || s == Rewind }

// OnNewImage is a guest's consent to being rebuilt. Empty is Ignore.
type OnNewImage string

// The answers to a new image.
const (
	Ignore   OnNewImage = "ignore"
	Replace  OnNewImage = "replace"
	Recreate OnNewImage = "recreate"
)

// State is the power state to keep. Empty starts a new guest once, and then
// leaves its power alone.
type State string

// The states.
const (
	Running  State = "running"
	Stopped  State = "stopped"
	Template State = "template"
	// Absent asks for a delete that keeps the data. Such a document is not stored.
	Absent State = "absent"
)

// Restart says who restarts a guest for a change. Empty is RestartManual.
type Restart string

// The restart policies.
const (
	RestartManual Restart = "manual"
	RestartAuto   Restart = "auto"
)

// Shutdown is how long a guest gets to stop, and what happens then.
type Shutdown struct {
	Timeout time.Duration
	Force   *bool
}

// Health is the check that a guest must pass after we start it. Every check
// that is named must pass; with none, the default check applies.
type Health struct {
	Agent   *bool
	TCP     *Endpoint
	HTTP    *HTTPCheck
	Exec    []string // a program and its arguments, run in a VM by its guest agent
	Timeout time.Duration
}

// NeedsAgent reports whether the check names the guest agent, or runs a program through it.
func (h Health) NeedsAgent() bool { return isTrue(h.Agent) || len(h.Exec) > 0 }

// Endpoint is a port on a guest.
type Endpoint struct {
	// Host is a name or address. Empty asks the guest for its addresses.
	Host string
	Port int
	// Family is "ipv4" or "ipv6" to use only the guest's addresses of that
	// family. Empty uses both.
	Family string
}

// HTTPCheck is a GET that must answer with a status from 200 to 399.
type HTTPCheck struct {
	Endpoint
	TLS  bool
	Path string
	// Insecure accepts any certificate.
	Insecure bool
}

// Hooks names programs in the orchestrator's hooks folder.
type Hooks struct {
	BeforeStop string
	AfterStart string
}

// HA is a guest's high-availability resource.
type HA struct {
	State string // started, stopped, disabled or ignored; empty is started
	Group string // a group on Proxmox 8, a node-affinity rule on 9
}

// Create is used when a guest or its root is made, and is never compared.
type Create struct {
	Clone   int // the vmid to clone
	Full    *bool
	Storage string // of a full clone, or of a restore
	BWLimit int    // KiB/s

	// Containers only.
	Restore            string // the volume id of a backup
	Unique             *bool
	Password           *Secret
	SSHPublicKeys      string
	IgnoreUnpackErrors *bool
}

// Secret is a password, given by name or as text. With neither, it stands for
// a password that was hidden in a dump: the guest keeps the one that it has.
type Secret struct {
	Name string
	Text string
}

// Volume is what a document puts in a drive slot or mount point.
type Volume struct {
	Source VolumeSource
	// Name lets an Own volume be known apart from its slot.
	Name string
	// Image is the Image of a FromImage disk, or of a CDROM.
	Image string
	// Disk is the Disk of a FromDisk drive.
	Disk string
	// ID is the volume id or path of an Existing volume, or a CDROM's medium:
	// a volume id, "none" or "cdrom".
	ID string
	// Storage is where a FromImage, Own or CloudInit volume lives.
	Storage string
	// Size is zero for an EFI disk or TPM, and where the document leaves it out.
	Size option.Size
	// Linked says whether a VM's boot disks are clones of a base. Nil leaves that to the storage.
	Linked *bool
	// Mount is where a VM mounts the volume, and FS its file system. A container's
	// mp is Proxmox's own, and so among the Options.
	Mount string
	FS    FileSystem
	// Options are the other sub-keys, such as discard. They never hold the
	// volume, size or media; format is used only when the volume is made.
	Options option.Value
}

// FileSystem is what a VM's mounted volume holds. Empty is Ext4.
type FileSystem string

// The file systems.
const (
	Ext4 FileSystem = "ext4"
	XFS  FileSystem = "xfs"
)

// VolumeSource says where a Volume comes from.
type VolumeSource string

// The sources.
const (
	FromImage VolumeSource = "image"     // the disposable boot disk or root
	Own       VolumeSource = "own"       // the guest's own data, EFI disk or TPM
	FromDisk  VolumeSource = "disk"      // a standalone Disk
	Existing  VolumeSource = "volume"    // a volume, device or bind mount that we never make, resize or free
	CDROM     VolumeSource = "cdrom"     // never a disk
	CloudInit VolumeSource = "cloudinit" // generated by Proxmox at each start
)
