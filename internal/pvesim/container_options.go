package pvesim

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxMountPoints = 256
	mountOption    = `(?:discard|lazytime|noatime|nodev|noexec|nosuid)`
	idMapping      = `[ug]:\d+:\d+:\d+`
	printable      = `[^\x00-\x08\x10-\x1F\x7F]`
)

var (
	rootFSParts = schema{
		"volume": formatted(checkMountPath).required().defaultKey(), "size": diskSizeField,
		"acl": boolean(), "ro": boolean(), "quota": boolean(), "replicate": boolean(), "shared": boolean(),
		"mountoptions": matching(mountOption + `(?:;` + mountOption + `)*`),
		"idmap":        matching(`passthrough|` + idMapping + `(?:;` + idMapping + `)*`).since9(),
	}
	mountPointParts = rootFSParts.with(schema{
		"mp": formatted(checkMountPath).required(), "backup": boolean(), "keepattrs": boolean().since9(),
	})
	unusedMountParts = schema{"volume": containerVolumeField.required().defaultKey()}

	containerVolumeField = formatted(like(storageIDPattern+`:.+`, "unable to parse volume ID '%s'"))

	containerNICParts = schema{
		"name": matching(`[-.\w]+`).required(), "bridge": matching(`[-.\w]+`), "type": oneOf("veth"), "hwaddr": macField,
		"ip": formatted(ipConfig(4, "dhcp", "manual")), "gw": formatted(ipAddress(4)),
		"ip6": formatted(ipConfig(6, "auto", "dhcp", "manual")), "gw6": formatted(ipAddress(6)),
		"mtu": integer().between(64, 65535), "tag": integer().between(1, 4094), "trunks": matching(`\d+(?:;\d+)*`),
		"rate": number(), "firewall": boolean(), "link_down": boolean(), "host-managed": boolean().since9(),
	}
	containerFeatureParts = schema{
		"nesting": boolean(), "keyctl": boolean(), "fuse": boolean(), "mknod": boolean(), "force_rw_sys": boolean(),
		"mount": matching(`[a-zA-Z0-9_; ]+`),
	}
	containerDeviceParts = schema{
		"path": formatted(checkDevicePath).defaultKey(), "mode": matching(`0[0-7]{3}`),
		"uid": integer().atLeast(0), "gid": integer().atLeast(0), "deny-write": boolean(),
	}
)

// containerOptions are the keys of a container's config that the API sets.
var containerOptions = schema{
	"arch":         oneOf("amd64 i386 arm64 armhf riscv32 riscv64"),
	"cmode":        oneOf("shell console tty"),
	"console":      boolean(),
	"cores":        integer().between(1, 8192),
	"cpulimit":     number().between(0, 8192),
	"cpuunits":     integer().between(0, 500000),
	"debug":        boolean(),
	"description":  text().upTo(8192),
	"entrypoint":   matching(printable + `+`).since9(),
	"env":          matching(`\w+=` + printable + `*(?:\x00\w+=` + printable + `*)*`).since9(),
	"features":     propertyString(containerFeatureParts),
	"hookscript":   containerVolumeField,
	"hostname":     dnsNameField.upTo(255),
	"lock":         oneOf("backup create destroyed disk fstrim migrate mounted rollback snapshot snapshot-delete"),
	"memory":       integer().atLeast(16),
	"nameserver":   formatted(listOf(checkNameServer)),
	"onboot":       boolean(),
	"ostype":       oneOf("debian devuan ubuntu centos fedora opensuse archlinux alpine gentoo nixos unmanaged"),
	"protection":   boolean(),
	"rootfs":       propertyString(rootFSParts),
	"searchdomain": formatted(listOf(dnsNameField.format)),
	"startup":      startupField,
	"swap":         integer().atLeast(0),
	"tags":         tagsField,
	"template":     boolean(),
	"timezone":     formatted(like(`host|UTC|[A-Z][A-Za-z]+(?:/[A-Z][\w+-]*){1,2}`, "invalid time zone '%s'")),
	"tty":          integer().between(0, 6),
	"unprivileged": boolean(),
}.with(
	numbered("mp", maxMountPoints, propertyString(mountPointParts)),
	numbered("unused", maxUnused, propertyString(unusedMountParts)),
	numbered("net", 32, propertyString(containerNICParts)),
	numbered("dev", 256, propertyString(containerDeviceParts)),
)

// containerFile adds the keys that only Proxmox writes.
var containerFile = containerOptions.with(schema{"parent": text(), "snaptime": integer()})

// mountKeyField takes rootfs and the numbered keys of the families.
func mountKeyField(families ...string) field {
	keys := []string{"rootfs"}
	for _, name := range families {
		for i := range maxMountPoints {
			keys = append(keys, name+strconv.Itoa(i))
		}
	}
	return oneOf(strings.Join(keys, " "))
}

var dotSegment = regexp.MustCompile(`/\.\.?(?:/|$)|^\.\./`)

func checkMountPath(path string) error {
	if dotSegment.MatchString(path) {
		return fail("%s contains illegal character sequences", path)
	}
	return nil
}

func checkDevicePath(path string) error {
	if dotSegment.MatchString(path) || !strings.HasPrefix(path, "/dev/") {
		return fail("%s is not a valid device path", path)
	}
	return nil
}

func checkNameServer(server string) error {
	if address, err := netip.ParseAddr(server); err != nil || address.Zone() != "" && !address.IsLinkLocalUnicast() {
		return fail("value does not look like a valid IP address")
	}
	return nil
}

// clampCPUUnits keeps a weight within what the kernel takes.
func clampCPUUnits(p params) {
	if p.has("cpuunits") {
		p["cpuunits"] = strconv.Itoa(min(p.integer("cpuunits"), 10000))
	}
}
