package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/pve/option"
)

// drive is a config key that holds a volume or a medium.
type drive struct {
	key    string
	option *option.Option
	value  option.Value
	volume string
	// size is zero where the config does not say.
	size option.Size
}

func readDrive(guest option.GuestType, key, text string) (drive, bool) {
	o, ok := option.For(guest).Lookup(key)
	if !ok || text == "" || o.VolumeKey() == "" {
		return drive{}, false
	}
	value := o.Read(text)
	return drive{key: key, option: o, value: value, volume: value[o.VolumeKey()], size: option.ReadSize(value["size"])}, true
}

func (d drive) isCloudInit() bool { return option.IsCloudInit(d.volume) }
func (d drive) isCDROM() bool     { return d.value["media"] == "cdrom" && !d.isCloudInit() }
func (d drive) isUnused() bool    { return isUnusedKey(d.key) }
func (d drive) storage() string   { return option.StorageOf(d.volume) }

// isDisk reports whether the drive may hold data: a CD-ROM never does.
func (d drive) isDisk() bool {
	return d.volume != "" && d.volume != "none" && !d.isCDROM() && !d.isCloudInit()
}

func isUnusedKey(key string) bool { return strings.HasPrefix(key, "unused") }

// options returns the drive's sub-keys without its volume.
func (d drive) options() option.Value {
	options := maps.Clone(d.value)
	if d.option != nil {
		delete(options, d.option.VolumeKey())
	}
	return options
}

// driveLine returns the text that puts a volume in a slot.
func driveLine(guest option.GuestType, slot, volume string, options option.Value) string {
	o, _ := option.For(guest).Lookup(slot)
	return o.Format(with(options, o.VolumeKey(), volume))
}

// with returns a copy of a value with one more sub-key, or without it for "".
func with(value option.Value, subKey, text string) option.Value {
	changed := option.Value{}
	maps.Copy(changed, value)
	changed[subKey] = text
	if text == "" {
		delete(changed, subKey)
	}
	return changed
}

// inForce returns what a slot holds now. The zero drive is an empty slot.
func (g *Guest) inForce(slot string) drive {
	d, _ := readDrive(g.Type, slot, g.Config[slot])
	return d
}

// drive returns what a slot holds or is about to. A drive whose removal is
// pending is still there.
func (g *Guest) drive(slot string) drive {
	if d, ok := readDrive(g.Type, slot, g.Pending[slot]); ok {
		return d
	}
	return g.inForce(slot)
}

// drives returns every drive, in force or pending, by key.
func (g *Guest) drives() []drive { return g.drivesWith("") }

// drivesWith reads only the drives whose text holds some part.
func (g *Guest) drivesWith(part string) []drive {
	var drives []drive
	for _, options := range []map[string]string{g.Config, g.Pending} {
		for key, text := range options {
			if !strings.Contains(text, part) {
				continue
			}
			d, ok := readDrive(g.Type, key, text)
			if ok && !slices.ContainsFunc(drives, func(seen drive) bool { return seen.key == key && seen.volume == d.volume }) {
				drives = append(drives, d)
			}
		}
	}
	slices.SortStableFunc(drives, func(a, b drive) int { return option.CompareKeys(a.key, b.key) })
	return drives
}

// find returns the drive that holds a volume.
func (g *Guest) find(volume string) (drive, bool) {
	for _, d := range g.drivesWith(volume) {
		if volume != "" && d.volume == volume {
			return d, true
		}
	}
	return drive{}, false
}

// hasUnused spares reading the drives of a guest with nothing detached.
func (g *Guest) hasUnused() bool {
	for _, options := range []map[string]string{g.Config, g.Pending} {
		for key := range options {
			if isUnusedKey(key) {
				return true
			}
		}
	}
	return false
}

// owns takes a volume whose name shows no owner for that of the guest that lists
// it, unless it is a Disk, which Proxmox has named as its holder's.
func (g *Guest) owns(volume string) bool {
	if owner, ok := option.OwnerOf(volume); ok || !option.OwnerIsUnknown(volume) {
		return ok && owner == g.VMID
	}
	d, listed := g.find(volume)
	if listed && g.Mark != nil {
		record := recordIn(g.Mark, d)
		return record == nil || !strings.HasPrefix(record.Name, diskPrefix)
	}
	return listed
}

// ownDisks returns the volumes that destroying the guest would free.
func (g *Guest) ownDisks() []drive {
	return slices.DeleteFunc(g.drives(), func(d drive) bool { return !d.isDisk() || !g.owns(d.volume) })
}

// freeUnused returns an empty unusedN that is not among taken. It counts down,
// since Proxmox fills them from the bottom.
func (g *Guest) freeUnused(taken ...string) string {
	for n := 255; ; n-- {
		if key := "unused" + strconv.Itoa(n); g.Config[key] == "" && !g.isPending(key) && !slices.Contains(taken, key) {
			return key
		}
	}
}
