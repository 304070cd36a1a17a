package cloudconfig

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// What cloud-init's modules disk_setup and mounts destroy.

// alias returns the device that device_aliases gives a name, or "".
func (c *config) alias(name string) string {
	for _, aliases := range slices.Backward(c.keys["device_aliases"]) {
		if device := aliases.get(name).String(); device != "" {
			return device
		}
	}
	return ""
}

// mayNameDisk is mayBeDisk for a name that may also be a Jinja expression.
func mayNameDisk(device string) bool { return mayBeDisk(device) || strings.HasPrefix(device, unknown) }

func (c *config) diskSetup() (wipes []Wipe) {
	for _, disks := range c.keys["disk_setup"] {
		for name, disk := range disks.fields {
			device, layout, overwrite := cmp.Or(c.alias(name), name), disk.get("layout"), disk.get("overwrite")
			switch {
			case !mayNameDisk(device) || !layout.truthy():
			case strings.EqualFold(layout.String(), "remove"):
				wipes = append(wipes, Wipe{Place: layout.at, Device: device, Change: "take that disk out of disk_setup",
					Cause: fmt.Sprintf("disk_setup with layout: remove wipes %s, whatever it holds", device)})
			case overwrite.truthy():
				wipes = append(wipes, Wipe{Place: overwrite.at, Device: device, Change: "write overwrite: false, without quotes",
					Cause: fmt.Sprintf("disk_setup with overwrite%s partitions %s anew unless it has that very layout", asTrue(overwrite), device)})
			}
		}
	}
	return wipes
}

func asTrue(flag *value) string {
	if flag.saysYes() {
		return ""
	}
	return fmt.Sprintf(" (cloud-init takes %q for true)", flag.text)
}

func (c *config) fsSetup() (wipes []Wipe) {
	for _, entry := range c.entries("fs_setup") {
		if fs, runs := c.readFileSystem(entry); runs {
			wipes = append(wipes, fs.wipes()...)
		}
	}
	return wipes
}

// fileSystem is an entry of fs_setup.
type fileSystem struct {
	*value
	// disk is the entry's device, with its alias resolved.
	disk      string
	partition string
	// partitionAt is where the partition is given.
	partitionAt Place
}

// readFileSystem reports too whether cloud-init finds the entry's device.
func (c *config) readFileSystem(entry *value) (fs fileSystem, runs bool) {
	device := entry.get("device")
	if device == nil {
		return fs, false
	}
	fs = fileSystem{value: entry, partition: "any", partitionAt: device.at}
	if given := entry.get("partition"); given != nil {
		if fs.partition, fs.partitionAt = strings.ToLower(given.text), given.at; given.is(null) {
			fs.partition = "none"
		}
	}
	// What follows the last dot is a partition, and only an alias loses it from its name.
	name := device.String()
	if dot := strings.LastIndex(name, "."); dot >= 0 {
		if name[dot+1:] != "" {
			fs.partition, fs.partitionAt = strings.ToLower(name[dot+1:]), device.at
		}
		name = name[:dot]
	}
	fs.disk = cmp.Or(c.alias(name), device.String())
	return fs, mayNameDisk(fs.disk)
}

var partitionNumber = regexp.MustCompile(`^\+?(0x)?[0-9_]*[1-9][0-9_]*$`)

func (fs fileSystem) wipes() []Wipe {
	wipe := Wipe{Place: fs.partitionAt, Device: fs.disk, Swap: fs.get("filesystem").String() == "swap", Change: "write partition: auto"}
	if strings.Contains(fs.get("device").String(), ".") {
		wipe.Change = fmt.Sprintf("write device: %s and partition: auto", fs.disk)
	}
	switch replaced := fs.get("replace_fs"); {
	case fs.partition == "any" && replaced.is(str):
		wipe.Place, wipe.Change = replaced.at, "take replace_fs out"
		wipe.Cause = fmt.Sprintf("fs_setup with replace_fs: %q formats %s when it holds just that", replaced.text, fs.disk)
	case fs.partition == "any" || fs.partition == "auto":
		// These take only what is blank, even with overwrite. A cmd may name another device.
		return slices.DeleteFunc(fs.commandWipes(fs.disk), func(w Wipe) bool { return w.Device == fs.disk })
	case fs.partition == "none" || strings.Contains(fs.partition, unknown):
		wipe.Cause = fmt.Sprintf("fs_setup with partition: none formats %s without looking at it, whatever overwrite says", fs.disk)
	case fs.partition == "" || partitionNumber.MatchString(fs.partition):
		if fs.partition != "" {
			wipe.Device = partitionOf(fs.disk, fs.partition)
			wipe.Change = fmt.Sprintf("write device: %s and partition: auto", wipe.Device)
		}
		wipe.Cause = fmt.Sprintf("fs_setup with partition: %s formats %s whenever its label or type is not exactly the entry's", cmp.Or(fs.partition, `""`), wipe.Device)
		if overwrite := fs.get("overwrite"); overwrite.truthy() {
			wipe.Cause = fmt.Sprintf("fs_setup with overwrite%s formats %s, whatever it holds", asTrue(overwrite), wipe.Device)
		}
	default:
		return nil
	}

	if fs.get("cmd").truthy() {
		wipes := fs.commandWipes(wipe.Device)
		for i := range wipes {
			if wipes[i].Device == wipe.Device {
				wipes[i] = wipe
			}
		}
		return wipes
	}
	// cloud-init forces mkfs on a whole disk, and on a partition only with overwrite.
	if partition.MatchString(wipe.Device) && !fs.get("overwrite").truthy() && refusesUnforced(fs.get("filesystem").String(), fs.get("extra_opts").words()) {
		return nil
	}
	return []Wipe{wipe}
}

// commandWipes judges the entry's cmd as it runs on one device.
func (fs fileSystem) commandWipes(device string) []Wipe {
	cmd := fs.get("cmd")
	if !cmd.truthy() {
		return nil
	}
	fill := strings.NewReplacer("%(device)s", device, "%(filesystem)s", fs.get("filesystem").String(), "%(label)s", "label", "%%", "%")
	s := newShell(nil)
	s.run(script{text: fill.Replace(strings.Join(cmd.words(), " ")), at: cmd.contentAt()})
	return s.wipes
}

func partitionOf(disk, number string) string {
	switch {
	case strings.HasPrefix(disk, "/dev/disk/"):
		return disk + "-part" + number
	case strings.TrimRight(disk, "0123456789") != disk:
		return disk + "p" + number
	}
	return disk + number
}

// swapFile finds a swap file that is a device, which cloud-init fills with zeros.
func (c *config) swapFile() (wipes []Wipe) {
	for _, swap := range c.keys["swap"] {
		if name := swap.get("filename"); mayBeDisk(name.String()) && swap.get("size").truthy() {
			wipes = append(wipes, Wipe{Place: name.at, Device: name.text, Swap: true,
				Cause: fmt.Sprintf("swap overwrites %s, whatever it holds", name.text), Change: "write filename: /swap.img"})
		}
	}
	return wipes
}
