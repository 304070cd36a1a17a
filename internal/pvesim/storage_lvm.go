package pvesim

import (
	"regexp"
	"strings"
)

// volumeChain is the setting with which thick LVM keeps qcow2 volumes, and so has snapshots.
const volumeChain = "snapshot-as-volume-chain"

func init() {
	storageKinds["lvm"] = thickLVM{blockStorage{
		noun: "lvm", names: regexp.MustCompile(`^()()((vm)-(\d+)-[\w.-]*[A-Za-z0-9])$`), diskFormats: []string{"raw"}, unit: 4 * mib,
		device: lvmDevice, whenTaken: lvmTaken, whenMissing: lvmMissing,
	}}
}

// thickLVM tells a volume's format by its name.
type thickLVM struct{ blockStorage }

func (l thickLVM) withVolumeChain() thickLVM {
	l.diskFormats = []string{"qcow2", "raw"}
	return l
}

func (l thickLVM) parse(name string) (volumeName, error) {
	return withLVMFormat(l.blockStorage.parse(name))
}

func (l thickLVM) parseFile(owner int, file string) (volumeName, error) {
	return withLVMFormat(l.blockStorage.parseFile(owner, file))
}

func withLVMFormat(name volumeName, err error) (volumeName, error) {
	if strings.HasSuffix(name.fileName, ".qcow2") {
		name.format = "qcow2"
	}
	return name, err
}

func (thickLVM) diskFile(stem, format string) string {
	if format == "qcow2" {
		return stem + ".qcow2"
	}
	return stem
}

func (thickLVM) can(f feature, name volumeName) bool {
	return f == featureRename || f == featureSnapshot && name.format == "qcow2"
}

// checkName fails for a new volume whose name says another format. 8.4 has only raw.
func (l thickLVM) checkName(name volumeName, format string) error {
	if name.format == format {
		return nil
	}
	stem, _, _ := strings.Cut(name.fileName, ".")
	return fail("volume name '%s' does not match requested format '%s' (did you mean '%s'?)", name.fileName, format, l.diskFile(stem, format))
}
