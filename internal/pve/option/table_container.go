package option

import (
	"slices"
	"strings"
)

var containerOptions = []*Option{
	{Name: "arch", Type: choice("amd64", "i386", "arm64", "armhf", "riscv32", "riscv64"), Default: "amd64", generated: true, Privilege: privOptions, Description: "The processor architecture; detected from the template."},
	{Name: "cmode", Type: choice("shell", "console", "tty"), Default: "tty", Privilege: privOptions, Description: "What the console attaches to."},
	{Name: "console", Type: boolean, Default: "1", Privilege: privOptions, Description: "Give the container a `/dev/console`."},
	{Name: "cores", Type: integer(1, 8192), Privilege: privCPU, change: live, Description: "Cores that the container sees; all of the node's by default."},
	{Name: "cpulimit", Type: number(0, 8192), Default: "0", Privilege: privCPU, change: live, Description: "The most CPU time, in cores; 0 is no limit."},
	{Name: "cpuunits", Type: integer(0, 500000).comparedBy(capWeight), Default: "100", Privilege: privCPU, change: live, Description: "CPU weight against other guests; Proxmox caps it at 10000."},
	{Name: "debug", Type: boolean, Default: "0", Privilege: privOptions, Description: "Log each start in detail."},
	{Name: "dev", Slots: 256, Privilege: RootOnly, change: liveToAdd, Description: "A device of the node.", SubKeys: []SubKey{
		{Name: "path", Type: devicePath, Bare: true, Required: true, Description: "The device."},
		{Name: "deny-write", Type: boolean, Default: "0", Description: "Refuse writes."},
		{Name: "gid", Type: count, Description: "Its group in the container."},
		{Name: "mode", Type: pattern(`0[0-7]{3}`, "an octal mode such as 0660"), Description: "Its permissions."},
		{Name: "uid", Type: count, Description: "Its owner in the container."},
	}},
	{Name: "entrypoint", Type: freeText, Default: "/sbin/init", Releases: since9, Privilege: privOptions, Description: "The first program, with its arguments."},
	{Name: "env", Type: environment(), Releases: since9, Privilege: privOptions, Description: "The first program's environment."},
	{Name: "features", Privilege: privAllocate, root: rootForFeatures, Description: "What the container may do beyond the usual.", SubKeys: []SubKey{
		{Name: "force_rw_sys", Type: boolean, Default: "0", Description: "Mount `/sys` writable."},
		{Name: "fuse", Type: boolean, Default: "0", Description: "Mount FUSE file systems."},
		{Name: "keyctl", Type: boolean, Default: "0", Description: "Use the kernel's keyring."},
		{Name: "mknod", Type: boolean, Default: "0", Description: "Make some device nodes."},
		{Name: "mount", Type: set(";", pattern(`\w+`, "a file system such as nfs")), Description: "Mount these file systems."},
		{Name: "nesting", Type: boolean, Default: "0", Description: "Run containers inside; current systemd needs it too."},
	}},
	{Name: "hostname", Type: dnsName.upTo(255), Privilege: privNetwork, change: live, Description: "The host name, which the guest sees at its next start. A new container takes the document's name."},
	{Name: "memory", Type: mebibytes(16, unbounded), Default: "512", permanent: true, Privilege: privMemory, change: live, Description: "The container's memory."},
	{Name: "nameserver", Type: list(" ", ipAddress), Privilege: privNetwork, Description: "DNS servers; the node's by default."},
	{Name: "net", Slots: maxNICs, Privilege: privNetwork + " and SDN.Use", change: containerNICChange, Description: "A network interface.", SubKeys: slices.Concat([]SubKey{
		{Name: "name", Type: deviceName, Required: true, Description: "Its name in the container."},
		{Name: "bridge", Type: deviceName, Description: "The bridge or VNet."},
	}, addressKeys, []SubKey{
		{Name: "firewall", Type: boolean, Default: "0", Description: "Apply the Proxmox firewall."},
		{Name: "host-managed", Type: boolean, Default: "0", Releases: since9, Description: "Let the node set the addresses, for images without a network stack."},
		{Name: "hwaddr", Type: macAddress, Generated: true, Description: "The MAC address."},
		{Name: "link_down", Type: boolean, Default: "0", Description: "Pull the cable."},
		{Name: "mtu", Type: integer(64, 65535), Description: "The MTU, at most the bridge's."},
		{Name: "rate", Type: amount, Default: "0", Description: "The most MB/s; 0 is no limit."},
		{Name: "tag", Type: vlanTag, Description: "The VLAN."},
		{Name: "trunks", Type: set(";", pattern(`\d+`, "a VLAN's number")), Description: "VLANs passed through tagged."},
		{Name: "type", Type: choice("veth"), Default: "veth", Generated: true, Description: "The kind of interface."},
	})},
	{Name: "ostype", Type: choice(strings.Fields("debian devuan ubuntu centos fedora opensuse archlinux alpine gentoo nixos unmanaged")...), permanent: true, generated: true, Privilege: privOptions, Description: "How Proxmox sets the system up; detected from the template."},
	{Name: "searchdomain", Type: list(" ", dnsName.comparedBy(strings.ToLower)), Privilege: privNetwork, Description: "DNS search domains; the node's by default."},
	{Name: "startup", SubKeys: startupKeys, keyed: true, Privilege: privOptions, change: live, Description: "The container's turn when its node boots and shuts down."},
	{Name: "swap", Type: mebibytes(0, unbounded), Default: "512", absent: "0", permanent: true, Privilege: privMemory, change: live, Description: "Swap, on top of the memory."},
	{Name: "timezone", Type: pattern(`[\w+-]+(/[\w+-]+)*`, "host, or a zone such as Europe/Berlin"), Privilege: privOptions, Description: "The time zone; left alone by default."},
	{Name: "tty", Type: integer(0, 6), Default: "2", Privilege: privOptions, Description: "How many terminals there are."},
	{Name: "unprivileged", Type: boolean, absent: "0", permanent: true, Privilege: privOptions, change: createOnly, Description: "Map the container's root to a user without rights on the node."},
}

var (
	volumeKey = SubKey{Name: "volume", Type: mountPath, Bare: true, Required: true, Description: "The volume, or a folder or device of the node."}
	mountFlag = pattern(`discard|lazytime|noatime|nodev|noexec|nosuid`, "discard, lazytime, noatime, nodev, noexec or nosuid")
	idMapping = pattern(`passthrough|[ug]:\d+:\d+:[1-9]\d*`, "a range such as u:1000:1000:1, or passthrough")

	rootKeys = []SubKey{
		volumeKey, sizeKey, readOnlyKey,
		{Name: "acl", Type: boolean, Description: "Turn POSIX ACLs on or off."},
		{Name: "idmap", Type: list(";", idMapping), Releases: since9, Description: "Map user and group ids for this volume alone."},
		{Name: "mountoptions", Type: set(";", mountFlag), Description: "Flags for the mount."},
		{Name: "quota", Type: boolean, Default: "0", Description: "User quotas; only for a privileged container."},
		{Name: "replicate", Type: boolean, Default: "1", Description: "Include the volume in replication."},
		{Name: "shared", Type: boolean, Default: "0", Description: "Claim that every node has this folder or device."},
	}
)

var containerMounts = []*Option{
	{Name: "rootfs", Role: Mount, SubKeys: rootKeys, permanent: true, Privilege: privDisk, root: rootForPaths, Description: "The root file system."},
	{Name: "mp", Slots: 256, Role: Mount, Privilege: privDisk, change: liveToAdd, root: rootForPaths, Description: "A mount point.", SubKeys: slices.Concat(rootKeys, []SubKey{
		{Name: "mp", Type: mountPath, Required: true, Description: "Where it appears in the container."},
		{Name: "backup", Type: boolean, Default: "0", Description: "Include the volume in backups."},
		{Name: "keepattrs", Type: boolean, Default: "0", Releases: since9, Description: "Keep the owner and mode of the folder that it covers."},
	})},
	{Name: "unused", Slots: 256, Role: Unused, Refusal: refusedUnused, Privilege: privOptions, change: live, SubKeys: []SubKey{volumeKey}},
}

var containerInternal = []*Option{
	internal("lxc", "the API cannot write raw LXC settings; edit the config file on the node, and they are left alone"),
}
