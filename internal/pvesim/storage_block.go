package pvesim

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// BlockStorages returns one storage of each type that keeps no files, for
// Options.Storages: local-lvm, local-zfs and the shared ceph.
func BlockStorages() []Storage {
	content := []string{"images", "rootdir"}
	return []Storage{
		{ID: "local-lvm", Type: "lvmthin", Content: content, Settings: map[string]string{"vgname": "pve", "thinpool": "data"}},
		{ID: "local-zfs", Type: "zfspool", Content: content, Settings: map[string]string{"pool": "tank", "sparse": "1"}},
		{ID: "ceph", Type: "rbd", Content: content, Shared: true},
	}
}

// blockStorage names its volumes without a folder or an extension.
type blockStorage struct {
	noun string
	// names captures the base with its owner, and the volume with its prefix and owner.
	names       *regexp.Regexp
	diskFormats []string
	unit        int64
	lacks       []feature
	// The texts have STORAGE and NAME in place of the volume group's or pool's, and the volume's.
	device, whenTaken, whenMissing string
}

const (
	lvmDevice  = "/dev/STORAGE/NAME"
	lvmTaken   = `lvcreate 'STORAGE/NAME' error:   Logical Volume "NAME" already exists in volume group "STORAGE"`
	lvmMissing = `can't get size of '/dev/STORAGE/NAME':   Failed to find logical volume "STORAGE/NAME"`
)

func init() {
	storageKinds["lvmthin"] = blockStorage{
		noun: "lvm", names: regexp.MustCompile(`^()()((vm|base)-(\d+)-[\w.-]*[A-Za-z0-9])$`),
		diskFormats: []string{"raw"}, unit: 4 * mib, lacks: []feature{featureClonePinsBase},
		device: lvmDevice, whenTaken: lvmTaken, whenMissing: lvmMissing,
	}
	zfs := blockStorage{
		noun: "zfs", names: regexp.MustCompile(`^(?:(base(?:vol)?-(\d+)-[^\s/]+)/)?((vm|base|subvol|basevol)-(\d+)-[^\s/]+)$`),
		diskFormats: []string{"raw", "subvol"}, unit: mib, lacks: []feature{featureRollbackAny},
		device:      "/dev/zvol/STORAGE/NAME",
		whenTaken:   "zfs error: cannot create 'STORAGE/NAME': dataset already exists",
		whenMissing: "zfs error: cannot open 'STORAGE/NAME': dataset does not exist",
	}
	storageKinds["zfspool"] = zfs
	overISCSI := zfs
	overISCSI.diskFormats, overISCSI.lacks = []string{"raw"}, []feature{featureRollbackAny, featureRename}
	storageKinds["zfs"] = overISCSI
	storageKinds["rbd"] = blockStorage{
		noun: "rbd", names: regexp.MustCompile(`^(?:(base-(\d+)-[^\s/]+)/)?((vm|base)-(\d+)-[^\s/]+)$`),
		diskFormats: []string{"raw"}, unit: mib,
		device:      "rbd:STORAGE/NAME",
		whenTaken:   "rbd create 'NAME' error: rbd: create error: (17) File exists",
		whenMissing: "rbd error: rbd: error opening image NAME: (2) No such file or directory",
	}
}

func (b blockStorage) parse(name string) (volumeName, error) {
	match := b.names.FindStringSubmatch(name)
	if match == nil {
		return volumeName{}, fail("unable to parse %s volume name '%s'", b.noun, name)
	}
	parsed := volumeName{content: "images", baseFile: match[1], fileName: match[3], format: "raw"}
	parsed.baseOwner, _ = strconv.Atoi(match[2]) // 0 without a base
	parsed.owner, _ = strconv.Atoi(match[5])     // the pattern has digits only
	if strings.HasSuffix(match[4], "vol") {
		parsed.format = "subvol"
	}
	return parsed, nil
}

func (b blockStorage) parseFile(owner int, file string) (volumeName, error) {
	parsed, err := b.parse(file)
	if err != nil || parsed.owner != owner || parsed.baseFile != "" {
		return volumeName{}, fail("illegal name '%s' - should be 'vm-%d-*'", file, owner)
	}
	return parsed, nil
}

func (blockStorage) print(name volumeName) string {
	if name.baseFile != "" {
		return name.baseFile + "/" + name.fileName
	}
	return name.fileName
}

func (blockStorage) diskFile(stem, _ string) string { return stem }
func (b blockStorage) formats() []string            { return b.diskFormats }
func (b blockStorage) granularity() int64           { return b.unit }

func (b blockStorage) can(feature feature, name volumeName) bool {
	return !slices.Contains(b.lacks, feature) && (feature != featureLinkedClone || name.isBase())
}

func (b blockStorage) path(s *storage, name volumeName) string {
	if name.format == "subvol" {
		return fillNames("/STORAGE/NAME", s, name)
	}
	return fillNames(b.device, s, name)
}

func (b blockStorage) taken(v *volume) error {
	return fail("%s", fillNames(b.whenTaken, v.storage, v.volumeName))
}

func (b blockStorage) missing(v *volume) error {
	return fail("%s", fillNames(b.whenMissing, v.storage, v.volumeName))
}

func fillNames(text string, s *storage, name volumeName) string {
	return strings.NewReplacer("STORAGE", cmp.Or(s.settings["vgname"], s.settings["pool"], s.ID), "NAME", name.fileName).Replace(text)
}
