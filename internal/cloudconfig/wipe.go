package cloudconfig

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Wipe is something in a snippet that destroys what a disk holds already.
type Wipe struct {
	Place
	// Device is as the guest names it, or "" where the snippet cannot be read.
	Device string
	// Cause says what happens, and Change how to make the snippet safe.
	Cause, Change string
	// EveryBoot is true for one that does not wait for a new boot disk or instance id.
	EveryBoot bool
	// Swap is true for one that makes swap space.
	Swap bool
}

// Wipes returns the wipes in a guest's user and vendor data, in the order of
// their lines. Either text may be empty.
func Wipes(user, vendor string) []Wipe {
	wipes := ignitionWipes(readIgnition("user", user))
	configs := []*config{readConfig("user", user)}
	if settings := configs[0].keys["vendor_data"]; len(settings) != 1 || !switchesOff(settings[0]) {
		configs = append(configs, readConfig("vendor", vendor))
		wipes = append(wipes, ignitionWipes(readIgnition("vendor", vendor))...)
	}
	merged := &config{keys: map[string][]*value{}}
	for _, c := range configs {
		merged.takeDefaults(c)
		wipes = append(wipes, c.unjudged()...)
	}
	wipes = slices.Concat(wipes, merged.diskSetup(), merged.fsSetup(), merged.swapFile(), merged.scripts())
	slices.SortStableFunc(wipes, func(a, b Wipe) int {
		return cmp.Or(cmp.Compare(a.Snippet, b.Snippet), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Device, b.Device))
	})
	return slices.Compact(wipes)
}

// takeDefaults adds vendor data to user data: the user's list replaces the
// vendor's whole, and maps are merged.
func (c *config) takeDefaults(defaults *config) {
	c.parts = append(c.parts, defaults.parts...)
	for key, values := range defaults.keys {
		switch own := c.keys[key]; {
		case own == nil:
			c.keys[key] = values
		case len(own) == 1 && len(values) == 1:
			c.keys[key] = []*value{own[0].over(values[0], 2)}
		case own[0].is(mapping):
			c.keys[key] = slices.Concat(own, values)
		}
	}
}

func (v *value) over(base *value, depth int) *value {
	if depth == 0 || !v.is(mapping) || !base.is(mapping) {
		return v
	}
	merged := &value{kind: mapping, at: v.at, fields: map[string]*value{}}
	maps.Copy(merged.fields, base.fields)
	for key, own := range v.fields {
		merged.fields[key] = own.over(base.fields[key], depth-1)
	}
	return merged
}

var setupKey = regexp.MustCompile(`(?m)^[^#\n]*\b(fs_setup|disk_setup)\b`)

// unjudged counts as a wipe what may hide one.
func (c *config) unjudged() (wipes []Wipe) {
	if c.exceeded != nil {
		wipes = append(wipes, Wipe{Place: *c.exceeded, Change: "make it a plain #cloud-config",
			Cause: fmt.Sprintf("it has over %d levels of parts or unpacks to over %d MiB, so what it formats is unknown", maxNesting, maxUnpacked>>20)})
	}
	for _, p := range c.unreadable {
		if at := setupKey.FindStringSubmatchIndex(p.text); at != nil {
			wipes = append(wipes, Wipe{Place: p.at.below(strings.Count(p.text[:at[2]], "\n")), Change: "mend the YAML, which `cloud-init schema -c FILE` checks",
				Cause: fmt.Sprintf("the text around %s cannot be read as YAML, so what it formats is unknown", p.text[at[2]:at[3]])})
		}
	}
	return wipes
}

var (
	noDisk    = regexp.MustCompile(`^/dev/((null|zero|full|u?random|console|kmsg|std(in|out|err))$|(shm|fd|pts|tcp|udp)/|tty|z?ram|loop|nbd)`)
	partition = regexp.MustCompile(`(^/dev/(sd|vd|hd|xvd)[a-z]+|-part|[0-9]p)[0-9]+$`)
	bySlot    = regexp.MustCompile(`^/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_drive-(scsi[0-9]+)(-part[0-9]+)?$`)
)

// mayBeDisk is false for files, and for devices that no volume is behind.
func mayBeDisk(device string) bool {
	device = path.Clean(device)
	return strings.HasPrefix(device, "/dev/") && !noDisk.MatchString(device)
}

// Slot returns the drive that the device's name proves it to be on, or "". A
// name such as /dev/sda proves nothing: Linux deals those out anew at each boot.
func (w Wipe) Slot() string {
	if match := bySlot.FindStringSubmatch(w.Device); match != nil {
		return match[1]
	}
	return ""
}
