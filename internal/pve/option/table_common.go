package option

// Proxmox's privileges for changing a guest's config.
const (
	privCPU       = "VM.Config.CPU"
	privMemory    = "VM.Config.Memory"
	privHardware  = "VM.Config.HWType"
	privOptions   = "VM.Config.Options"
	privDisk      = "VM.Config.Disk"
	privNetwork   = "VM.Config.Network"
	privCloudInit = "VM.Config.Cloudinit"
	privPower     = "VM.PowerMgmt"
	privAllocate  = "VM.Allocate"
)

const (
	maxNICs = 32

	refusedUnused   = "Proxmox lists detached volumes there by itself; to attach one, put {volume: VOLID} in a slot"
	refusedSnapshot = "Proxmox keeps it for snapshots; leave it out"
	refusedRequest  = "it is a parameter of one API request, not a setting of the guest; leave it out"
)

func internal(name, refusal string) *Option {
	return &Option{Name: name, Role: Internal, Refusal: refusal}
}

var startupKeys = []SubKey{
	{Name: "order", Type: count, Bare: true, Description: "Lower numbers start first and stop last."},
	{Name: "up", Type: count, Description: "Seconds to wait before the next guest starts."},
	{Name: "down", Type: count, Description: "Seconds that the guest gets to stop."},
}

// commonOptions are the same for VMs and containers.
var commonOptions = []*Option{
	{Name: "description", Type: notes, Privilege: privOptions, change: live, Description: "The notes shown in the web UI."},
	{Name: "hookscript", Type: volumeID, Privilege: RootOnly, change: live, Description: "A snippet that the node runs around each start and stop."},
	{Name: "onboot", Type: boolean, Default: "0", Privilege: privOptions, change: live, Description: "Start the guest when its node boots."},
	{Name: "protection", Type: boolean, Default: "0", Privilege: privOptions, change: live, Description: "Make Proxmox refuse to destroy the guest or remove its disks."},
	{Name: "tags", Type: tagList, Privilege: privOptions, change: live, Description: "Labels; their order and letter case do not count."},

	internal("delete", "to remove an option, drop it from the document"),
	internal("digest", "it is Proxmox's checksum of the config; leave it out"),
	internal("force", "it lets one request destroy data, and is not a setting of the guest; leave it out"),
	internal("lock", "Proxmox sets it while a task runs, and no token can clear it; to keep a guest as it is, use protection or pvectl pause"),
	internal("node", "write node beside config, not inside it"),
	internal("parent", refusedSnapshot),
	internal("revert", refusedRequest),
	internal("snapstate", refusedSnapshot),
	internal("snaptime", refusedSnapshot),
	internal("template", "write state: template beside config, which also converts the disks"),
	internal("vmid", "write vmid beside config, not inside it"),
}
