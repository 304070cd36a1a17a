package option

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	// A linked clone's name starts with its base's. On file storage the owner is
	// the folder, whatever the file is called.
	ownerFolder = regexp.MustCompile(`^(?:\d+/[^/]+/)?(\d+)/[^/]+$`)
	ownerInName = regexp.MustCompile(`^(?:base(?:vol)?-\d+-[^/]+/)?(?:vm|base|subvol|basevol)-(\d+)-[^/]+$`)
	ownerAtEnd  = regexp.MustCompile(`^pm-[0-9a-f]{8}_(\d+)$`) // LINSTOR

	// Files that are no guest's volumes, and the LUNs of the two iSCSI plugins.
	ownerless = regexp.MustCompile(`^(?:(?:iso|vztmpl|import|backup|snippets)/.+|\d+\.\d+\.\d+\.[^/:]+|lun\d+)$`)

	cloudInitVolume = regexp.MustCompile(`[:/](?:vm-\d+-)?cloudinit(?:\.(?:raw|qcow2?|qed|vmdk|cloop))?$`)
)

// IsPath reports whether a slot holds a path on the node, such as a device or a
// bind mount, in place of a volume id.
func IsPath(volid string) bool { return strings.HasPrefix(volid, "/") }

// StorageOf returns the storage of a volume id, or "" for a path, none or cdrom.
func StorageOf(volid string) string {
	storage, _, ok := strings.Cut(volid, ":")
	if !ok || IsPath(volid) {
		return ""
	}
	return storage
}

// OwnerOf returns the vmid in a volume's name, which is what makes that guest
// its owner. ISOs, paths and LUNs have none; see also OwnerIsUnknown.
func OwnerOf(volid string) (vmid int, ok bool) {
	if StorageOf(volid) == "" {
		return 0, false
	}
	_, name, _ := strings.Cut(volid, ":")
	for _, pattern := range []*regexp.Regexp{ownerFolder, ownerInName, ownerAtEnd} {
		if match := pattern.FindStringSubmatch(name); match != nil {
			if vmid, err := strconv.Atoi(match[1]); err == nil {
				return vmid, true
			}
		}
	}
	return 0, false
}

// OwnerIsUnknown reports whether a volume has a name that only its storage plugin
// can read. Proxmox may free it with any guest that lists it.
func OwnerIsUnknown(volid string) bool {
	_, name, _ := strings.Cut(volid, ":")
	_, known := OwnerOf(volid)
	return !known && StorageOf(volid) != "" && !ownerless.MatchString(name)
}

// IsCloudInit reports whether a volume is a cloud-init drive, or the
// STORAGE:cloudinit that asks for one.
func IsCloudInit(volid string) bool {
	return strings.Contains(volid, "cloudinit") && cloudInitVolume.MatchString(volid)
}
