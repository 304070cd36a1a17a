package export

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

func (s *subject) read(key string) option.Value {
	o, ok := option.For(s.Type).Lookup(key)
	if !ok {
		return nil
	}
	return o.Read(s.Config[key])
}

func (s *subject) addConfig(g *spec.Guest) {
	g.Settings, g.Volumes, g.Extra = map[string]option.Value{}, map[string]spec.Volume{}, map[string]string{}
	config := map[string]string{"description": s.Notes}
	maps.Copy(config, s.Config)
	for _, key := range slices.SortedFunc(maps.Keys(config), option.CompareKeys) {
		text := config[key]
		switch o, known := option.For(s.Type).Lookup(key); {
		case strings.TrimSpace(text) == "":
		case key == "template":
			if text == "1" {
				g.State = spec.Template
			}
		case !known && strings.Contains(key, "password"):
			s.leftOut(key, "no password is exported")
		case !known:
			g.Extra[key] = text
		case o.Secret:
			s.leftOut(key, "no password is exported")
		case o.Role == option.Unused:
			s.leftOut(key, text+" is detached")
		case key == "lxc":
			s.leftOut(key, "the API cannot write raw LXC settings")
		case o.Refusal != "":
		case o.Role != option.Setting && mayMoveBetweenGuests(s.VMID, o, text):
			s.leftOut(key, o.Read(text)[o.VolumeKey()]+" looks like a volume that another tool, such as a CSI driver, moves between guests; if none does, name it as {volume: ID}")
		case o.Role != option.Setting:
			g.Volumes[key] = s.volume(key, o)
		default:
			if value := s.writable(key, o, withoutIdentity(key, o.Read(text))); len(value) > 0 {
				g.Settings[key] = value
			}
		}
	}
}

// withoutIdentity drops the ids that Proxmox makes up. A snapshot's rollback
// changes vmgenid, and a copy of the document must not share the SMBIOS uuid.
func withoutIdentity(key string, value option.Value) option.Value {
	switch {
	case key == "vmgenid" && value[option.Scalar] != "0":
		return nil
	case key == "smbios1":
		delete(value, "uuid")
	}
	return value
}

// writable returns the sub-keys of value that a document may name.
func (s *subject) writable(key string, o *option.Option, value option.Value) option.Value {
	kept := option.Value{}
	for _, subKey := range slices.Sorted(maps.Keys(value)) {
		if _, _, err := o.ParseSubKey(subKey, value[subKey]); err != nil {
			s.leftOut(strings.TrimSuffix(key+"."+subKey, "."), err.Error())
		} else {
			kept[subKey] = value[subKey]
		}
	}
	return kept
}

func (s *subject) volume(slot string, o *option.Option) spec.Volume {
	value := s.read(slot)
	id, size, isMedium := value[o.VolumeKey()], option.ReadSize(value["size"]), value["media"] == "cdrom"
	for _, subKey := range []string{o.VolumeKey(), "size", "media"} {
		delete(value, subKey)
	}

	var v spec.Volume
	switch {
	case o.Role == option.Drive && option.IsCloudInit(id) && !option.IsPath(id):
		v = spec.Volume{Source: spec.CloudInit, Storage: option.StorageOf(id)}
	case isMedium || id == "none" || id == "cdrom":
		v = spec.Volume{Source: spec.CDROM, ID: id}
	case !s.owns(slot, id):
		v = spec.Volume{Source: spec.Existing, ID: id}
	case s.madeFromImage(slot, id, value["serial"]):
		v = spec.Volume{Source: spec.FromImage, Image: s.Mark.Boot.Image, Storage: option.StorageOf(id), Size: size}
		delete(value, "serial")
	default:
		v = spec.Volume{Source: spec.Own, Name: s.volumeName(slot), Storage: option.StorageOf(id), Size: size}
	}
	if o.Role == option.Firmware {
		v.Size = 0
	}
	v.Options = s.writable(slot, o, value)
	return v
}

var (
	driverName  = regexp.MustCompile(`(^|[^a-z])(pvc|csi)-`)
	proxmoxName = regexp.MustCompile(`-disk-\d+(\.\w+)?$`)
)

// mayMoveBetweenGuests reports whether another tool may have attached a volume. A document that
// named it would have it attached again after it has moved on, and two guests would write to it.
func mayMoveBetweenGuests(vmid int, o *option.Option, text string) bool {
	value := o.Read(text)
	id := value[o.VolumeKey()]
	if option.IsPath(id) || value["media"] == "cdrom" {
		return false
	}
	_, name, _ := strings.Cut(id, ":")
	owner, owned := option.OwnerOf(id)
	return driverName.MatchString(name) || (owned && owner != vmid && !proxmoxName.MatchString(name))
}

// owns reports whether a volume is the guest's, and in this slot alone. One
// that is attached twice is named by its id, so that it is never resized or freed.
func (s *subject) owns(slot, id string) bool {
	if owner, ok := option.OwnerOf(id); !ok || owner != s.VMID {
		return false
	}
	for key, text := range s.Config {
		if key == slot || !strings.Contains(text, id) {
			continue
		}
		if o, ok := option.For(s.Type).Lookup(key); ok && o.Role != option.Unused && o.VolumeKey() != "" && o.Read(text)[o.VolumeKey()] == id {
			return false
		}
	}
	return true
}

func (s *subject) madeFromImage(slot, id, serial string) bool {
	switch {
	case s.Mark == nil || s.Mark.Boot == nil:
		return false
	case s.Type == option.Container:
		return slot == "rootfs" && id == s.Mark.Boot.Volume
	}
	return serial != "" && serial == s.Mark.Boot.Serial()
}

// volumeName is what the guest's lost document called the volume in a slot.
func (s *subject) volumeName(slot string) string {
	if s.Mark == nil {
		return ""
	}
	for _, v := range s.Mark.Volumes {
		if v.Slot == slot && v.Name != slot && !strings.HasPrefix(v.Name, "@") {
			return v.Name
		}
	}
	return ""
}
