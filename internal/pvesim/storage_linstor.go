package pvesim

import (
	"fmt"
	"regexp"
	"strconv"
)

func init() {
	storageKinds["drbd"] = linstor{blockStorage{
		noun: "drbd", names: regexp.MustCompile(`^()()((vm)-(\d+)-(?:disk-\d+|cloudinit|state-\S+))$`),
		diskFormats: []string{"raw"}, unit: 4 * kib, lacks: []feature{featureRollbackAny, featureTemplate},
		device: "/dev/drbd/by-res/NAME/0", whenTaken: "volume 'NAME' already exists", whenMissing: "volume_size_info on 'STORAGE:NAME' failed",
	}}
}

// linstor is a plugin from outside Proxmox, whose names, such as pm-0a1b2c3d_104, do not begin with vm-VMID.
type linstor struct{ blockStorage }

var linstorName = regexp.MustCompile(`^pm-[0-9a-f]{8}_(\d+)$`)

func (l linstor) parse(name string) (volumeName, error) {
	match := linstorName.FindStringSubmatch(name)
	if match == nil {
		return l.blockStorage.parse(name)
	}
	owner, _ := strconv.Atoi(match[1]) // the pattern has digits only
	return volumeName{content: "images", owner: owner, fileName: name, format: "raw"}, nil
}

func (l linstor) parseFile(owner int, file string) (volumeName, error) {
	if name, err := l.parse(file); err == nil && name.owner == owner {
		return name, nil
	}
	return l.blockStorage.parseFile(owner, file)
}

func (linstor) newFile(random uint32, owner int) string {
	return fmt.Sprintf("pm-%08x_%d", random, owner)
}
