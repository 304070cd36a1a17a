package cluster

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
)

// Drive is a config key that holds a volume or a medium.
type Drive struct {
	Key    string
	Option *option.Option
	Value  option.Value
	Volume string
	// Size is zero where the config does not say.
	Size option.Size
}

func ReadDrive(guest option.GuestType, key, text string) (Drive, bool) {
	o, ok := option.For(guest).Lookup(key)
	if !ok || text == "" || o.VolumeKey() == "" {
		return Drive{}, false
	}
	value := o.Read(text)
	return Drive{Key: key, Option: o, Value: value, Volume: value[o.VolumeKey()], Size: option.ReadSize(value["size"])}, true
}

func (d Drive) IsCloudInit() bool { return option.IsCloudInit(d.Volume) }
func (d Drive) IsCDROM() bool     { return d.Value["media"] == "cdrom" && !d.IsCloudInit() }
func (d Drive) IsUnused() bool    { return IsUnusedKey(d.Key) }
func (d Drive) Storage() string   { return option.StorageOf(d.Volume) }

// IsDisk reports whether the drive may hold data: a CD-ROM never does.
func (d Drive) IsDisk() bool {
	return d.Volume != "" && d.Volume != "none" && !d.IsCDROM() && !d.IsCloudInit()
}

func IsUnusedKey(key string) bool { return strings.HasPrefix(key, "unused") }

// Options returns the drive's sub-keys without its volume.
func (d Drive) Options() option.Value {
	options := maps.Clone(d.Value)
	if d.Option != nil {
		delete(options, d.Option.VolumeKey())
	}
	return options
}

// DriveLine returns the text that puts a volume in a slot.
func DriveLine(guest option.GuestType, slot, volume string, options option.Value) string {
	o, _ := option.For(guest).Lookup(slot)
	return o.Format(options.With(o.VolumeKey(), volume))
}

// InForce returns what a slot holds now. The zero drive is an empty slot.
func (g *Guest) InForce(slot string) Drive {
	d, _ := ReadDrive(g.Type, slot, g.Config[slot])
	return d
}

// Drive returns what a slot holds or is about to. A drive whose removal is
// pending is still there.
func (g *Guest) Drive(slot string) Drive {
	if d, ok := ReadDrive(g.Type, slot, g.Pending[slot]); ok {
		return d
	}
	return g.InForce(slot)
}

// Drives returns every drive, in force or pending, by key.
func (g *Guest) Drives() []Drive { return g.DrivesWith("") }

// DrivesWith reads only the drives whose text holds some part.
func (g *Guest) DrivesWith(part string) []Drive {
	var drives []Drive
	for _, options := range []map[string]string{g.Config, g.Pending} {
		for key, text := range options {
			if !strings.Contains(text, part) {
				continue
			}
			d, ok := ReadDrive(g.Type, key, text)
			if ok && !slices.ContainsFunc(drives, func(seen Drive) bool { return seen.Key == key && seen.Volume == d.Volume }) {
				drives = append(drives, d)
			}
		}
	}
	slices.SortStableFunc(drives, func(a, b Drive) int { return option.CompareKeys(a.Key, b.Key) })
	return drives
}

// Find returns the drive that holds a volume.
func (g *Guest) Find(volume string) (Drive, bool) {
	for _, d := range g.DrivesWith(volume) {
		if volume != "" && d.Volume == volume {
			return d, true
		}
	}
	return Drive{}, false
}

// HasCloudInit reports whether a VM has a cloud-init drive.
func (g *Guest) HasCloudInit() bool { return slices.ContainsFunc(g.Drives(), Drive.IsCloudInit) }

// HasUnused spares reading the drives of a guest with nothing detached.
func (g *Guest) HasUnused() bool {
	for _, options := range []map[string]string{g.Config, g.Pending} {
		for key := range options {
			if IsUnusedKey(key) {
				return true
			}
		}
	}
	return false
}

// Owns takes a volume whose name shows no owner for that of the guest that lists
// it, unless it is a Disk, which Proxmox has named as its holder's.
func (g *Guest) Owns(volume string) bool {
	if owner, ok := option.OwnerOf(volume); ok || !option.OwnerIsUnknown(volume) {
		return ok && owner == g.VMID
	}
	d, listed := g.Find(volume)
	if listed && g.Mark != nil {
		record := g.Mark.RecordOf(d.Volume)
		return record == nil || !strings.HasPrefix(record.Name, mark.DiskPrefix)
	}
	return listed
}

// OwnDisks returns the volumes that destroying the guest would free.
func (g *Guest) OwnDisks() []Drive {
	return slices.DeleteFunc(g.Drives(), func(d Drive) bool { return !d.IsDisk() || !g.Owns(d.Volume) })
}

// IsBase reports whether a VM's volume has been converted for linked clones.
func (d Drive) IsBase() bool {
	return strings.HasPrefix(d.Volume[strings.LastIndexAny(d.Volume, ":/")+1:], "base-")
}

var linkedClone = regexp.MustCompile(`^(.+:(?:\d+/)?base-[^/]+)/(?:\d+/)?vm-[^/]+$`)

// LinkedTo returns the id of the base volume that a VM's volume pins, or "".
func (d Drive) LinkedTo() string {
	if match := linkedClone.FindStringSubmatch(d.Volume); match != nil {
		return match[1]
	}
	return ""
}

// FreeUnused returns an empty unusedN that is not among taken. It counts down,
// since Proxmox fills them from the bottom.
func (g *Guest) FreeUnused(taken ...string) string {
	for n := 255; ; n-- {
		if key := "unused" + strconv.Itoa(n); g.Config[key] == "" && !g.IsPending(key) && !slices.Contains(taken, key) {
			return key
		}
	}
}

// Has reports whether the guest lists a volume.
func (g *Guest) Has(volume string) bool {
	_, found := g.Find(volume)
	return found
}

// The slots that have a meaning of their own.
const (
	RootSlot = "rootfs"
	EFISlot  = "efidisk0"
)
