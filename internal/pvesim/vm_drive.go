package pvesim

import (
	"regexp"
	"strings"
)

var (
	volumeParts = schema{
		"file":   formatted(like(`none|cdrom|/.*|`+volidPattern.String(), "unable to parse volume ID '%s'")).defaultKey().required(),
		"volume": alias("file"), "size": diskSizeField, "format": oneOf("raw qcow qed qcow2 vmdk cloop"),
		"import-from": formatted(like(`/.*|`+volidPattern.String(), "unable to parse volume ID '%s'")),
	}
	busParts = volumeParts.with(throttleParts(), schema{
		"aio": oneOf("native threads io_uring"), "cache": oneOf("none writethrough writeback unsafe directsync"),
		"discard": oneOf("ignore on"), "media": oneOf("cdrom disk"), "serial": urlEncoded.upTo(60),
		"rerror": oneOf("ignore report stop"), "werror": oneOf("enospc ignore report stop"),
		"backup": boolean(), "detect_zeroes": boolean(), "replicate": boolean(), "shared": boolean(), "snapshot": boolean(),
	})
	sataParts   = busParts.with(schema{"ssd": boolean(), "wwn": matching(`0x[0-9a-fA-F]{16}`)})
	virtioParts = busParts.with(schema{"iothread": boolean(), "ro": boolean()})
	scsiParts   = sataParts.with(virtioParts, schema{
		"queues": integer().atLeast(2), "scsiblock": boolean(), "product": matching(`[\w\s-]{0,16}`), "vendor": matching(`[\w\s-]{0,8}`),
	})
	// anyDriveParts reads a drive of any slot.
	anyDriveParts = scsiParts.with(schema{"pre-enrolled-keys": boolean()})

	driveSlots = schema{
		"efidisk0": propertyString(volumeParts.with(schema{
			"efitype": oneOf("2m 4m"), "pre-enrolled-keys": boolean(), "ms-cert": oneOf("2011 2023 2023w 2023k").since9(),
		})),
		"tpmstate0": propertyString(volumeParts.with(schema{"version": oneOf("v1.2 v2.0")})),
	}.with(
		numbered("ide", 4, propertyString(sataParts.with(schema{"model": urlEncoded.upTo(120)}))),
		numbered("sata", 6, propertyString(sataParts)),
		numbered("virtio", 16, propertyString(virtioParts)),
		numbered("scsi", 31, propertyString(scsiParts)),
	)
	unusedSlots = numbered("unused", maxUnused, propertyString(schema{"file": volumeField.defaultKey().required(), "volume": alias("file")}))
)

func throttleParts() schema {
	parts := schema{"bps_rd_length": alias("bps_rd_max_length"), "bps_wr_length": alias("bps_wr_max_length"),
		"iops_rd_length": alias("iops_rd_max_length"), "iops_wr_length": alias("iops_wr_max_length")}
	for _, direction := range []string{"", "_rd", "_wr"} {
		parts["bps"+direction], parts["bps"+direction+"_max_length"] = integer(), integer().atLeast(1)
		parts["mbps"+direction], parts["mbps"+direction+"_max"] = number(), number()
		parts["iops"+direction], parts["iops"+direction+"_max"] = integer(), integer()
		parts["iops"+direction+"_max_length"] = integer().atLeast(1)
	}
	return parts
}

func isDriveSlot(key string) bool  { _, ok := driveSlots[key]; return ok }
func isUnusedSlot(key string) bool { _, ok := unusedSlots[key]; return ok }

// drive is the value of a drive slot or of an unused entry.
type drive struct {
	params
	key string
}

func readDrive(key, value string) drive { return drive{anyDriveParts.read(value), key} }

func (d drive) String() string { return anyDriveParts.print(d.params) }
func (d drive) volid() string  { return d.params["file"] }

// isCDROM is true for a cloud-init drive too; isMedium is not.
func (d drive) isCDROM() bool  { return d.params["media"] == "cdrom" }
func (d drive) isMedium() bool { return d.isCDROM() && !d.isCloudInit() }
func (d drive) isEmpty() bool  { return d.volid() == "none" || d.volid() == "cdrom" }

// isOnBus is false for an unused entry and for the firmware's disks.
func (d drive) isOnBus() bool { return isDriveSlot(d.key) && fixedSize(d) == 0 }

var (
	cloudInitPattern = regexp.MustCompile(`[:/](?:vm-\d+-)?cloudinit(?:\.(?:raw|qcow2|vmdk))?$`)
	newDiskPattern   = regexp.MustCompile(`^([^/:\s]+):(\d+(?:\.\d+)?)$`)
)

func (d drive) isCloudInit() bool {
	return strings.Contains(d.volid(), "cloudinit") && cloudInitPattern.MatchString(d.volid())
}

func (d drive) wantsCloudInit() bool { return strings.HasSuffix(d.volid(), ":cloudinit") }

// wantsVolume reads STORAGE:GIB.
func (d drive) wantsVolume() (storageID string, size int64, ok bool) {
	match := newDiskPattern.FindStringSubmatch(d.volid())
	if match == nil {
		return "", 0, false
	}
	size, _ = parseSize(match[2] + "G")
	return match[1], size, true
}

func (d drive) size() int64 {
	size, _ := parseSize(d.params["size"])
	return size
}

// use points the drive at a volume.
func (d drive) use(v *volume) {
	d.params["file"], d.params["size"] = v.id(), formatSize(v.size())
	delete(d.params, "format")
}

// isConsistent applies the rules that span several parts.
func (d drive) isConsistent() bool {
	for _, unit := range []string{"mbps", "iops"} {
		if d.flag(unit) && (d.flag(unit+"_rd") || d.flag(unit+"_wr")) {
			return false
		}
	}
	return !d.isCDROM() || family(d.key) != "virtio" && !d.flag("snapshot") && !d.flag("format")
}

// drives returns a section's drives and unused entries, by key.
func drives(section params) []drive {
	var list []drive
	for _, key := range section.keys() {
		if isDriveSlot(key) || isUnusedSlot(key) {
			list = append(list, readDrive(key, section[key]))
		}
	}
	return list
}

// cloudInitDrive returns the key of a cloud-init drive other than skipKey, or "".
func cloudInitDrive(section params, skipKey string) string {
	for _, d := range drives(section) {
		if d.key != skipKey && d.isCloudInit() && !d.wantsCloudInit() {
			return d.key
		}
	}
	return ""
}
