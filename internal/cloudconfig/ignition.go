package cloudconfig

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// IsIgnition reports whether a snippet is an Ignition config, or the Butane
// text that one is made from.
func IsIgnition(text string) bool { return readIgnition("user", text) != nil }

// jsonEscapes finds each escape of a JSON text. YAML lacks two of them.
var jsonEscapes = regexp.MustCompile(`\\u[dD][89a-fA-F]..|\\.`)

// readIgnition returns nil for any other sort of snippet.
func readIgnition(name, text string) *value {
	if text = plainText(text); typeOf(text, "") != "" {
		return nil
	}
	if json.Valid([]byte(text)) {
		// Read as YAML, its values have lines.
		text = jsonEscapes.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(escape string) string {
			if escape == `\/` || len(escape) > 2 {
				return escape[1:]
			}
			return escape
		})
	}
	root, _ := readYAML(text, Place{Snippet: name, Line: 1})
	if root.field("ignition").is(mapping) || (root.get("variant").is(str) && root.get("version") != nil) {
		return root
	}
	return nil
}

// field finds a key as Ignition does, in any case, or in Butane's spelling.
func (v *value) field(name string) *value {
	if exact := v.get(name); exact != nil || v == nil {
		return exact
	}
	for _, key := range v.keys() {
		if strings.EqualFold(strings.ReplaceAll(key, "_", ""), name) {
			return v.fields[key]
		}
	}
	return nil
}

// bootDevice matches the names that Fedora CoreOS and Flatcar give their boot disk and its parts.
var bootDevice = regexp.MustCompile(`^/dev/disk/(by-id/coreos-boot-disk(-part[0-9]+)?|by-(part)?label/(root|boot|ROOT|OEM))$`)

func ignitionWipes(root *value) (wipes []Wipe) {
	storage := root.field("storage")
	// behind maps the names that the config makes to the devices that they are on.
	behind := map[string]string{}
	resolve := func(device *value) string { return cmp.Or(behind[device.String()], device.String()) }
	check := func(entry *value, flag, device, effect string) {
		set := entry.field(flag)
		if !set.saysYes() || !mayBeDisk(device) || bootDevice.MatchString(device) {
			return
		}
		if entry.get(flag) == nil && root.get("variant") != nil {
			flag = strings.ToLower(capital.ReplaceAllString(flag, "_$0"))
		}
		wipes = append(wipes, Wipe{Place: set.at, Device: device, Swap: entry.field("format").String() == "swap",
			Cause: fmt.Sprintf("%s %s %s, whatever it holds", flag, effect, device), Change: fmt.Sprintf("set %s to false", flag)})
	}
	for _, disk := range storage.field("disks").elements() {
		device := resolve(disk.field("device"))
		check(disk, "wipeTable", device, "erases the partition table of")
		for _, p := range disk.field("partitions").elements() {
			behind["/dev/disk/by-partlabel/"+p.field("label").String()] = device
			check(p, "wipePartitionEntry", device, "deletes a partition that differs from its entry on")
		}
	}
	for _, volume := range storage.field("luks").elements() {
		device, name := resolve(volume.field("device")), volume.field("name").String()
		behind["/dev/mapper/"+name], behind["/dev/disk/by-id/dm-name-"+name] = device, device
		check(volume, "wipeVolume", device, "encrypts anew")
	}
	for _, fs := range storage.field("filesystems").elements() {
		if mount := fs.field("mount"); mount != nil { // as in version 2
			fs = mount
		}
		device := resolve(fs.field("device"))
		check(fs, "wipeFilesystem", device, "formats")
		check(fs.field("create"), "force", device, "formats")
	}
	return wipes
}

var capital = regexp.MustCompile(`[A-Z]`)
