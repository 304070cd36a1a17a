package option

import (
	"cmp"
	"slices"
	"strconv"
)

// Role says what an option is to a document.
type Role int

// The roles.
const (
	Setting  Role = iota // holds no volume
	Drive                // ide, sata, scsi and virtio: a disk, a CD-ROM or the cloud-init drive
	Firmware             // efidisk0 and tpmstate0
	Mount                // rootfs and mp
	Unused               // a detached volume
	Internal             // Proxmox's own bookkeeping
)

// RootOnly is the Privilege of an option that only the login root@pam may set.
const RootOnly = "root@pam"

// Option describes one key of a guest's config, or one numbered family of
// keys. Options are shared: never change one.
type Option struct {
	Name string
	// Slots is how many numbered keys there are, from 0. It is zero for a plain key.
	Slots int
	Role  Role
	// Refusal says why a document may not name the option. It is set for the
	// roles Unused and Internal.
	Refusal string

	// Type and Default describe an option without sub-keys.
	Type    Type
	Default string
	SubKeys []SubKey

	// Privilege is what a token needs to set the option, or RootOnly.
	Privilege string
	// Releases are the releases of Proxmox VE that have the option.
	Releases
	// CloudInit marks an option that the guest sees at its next start, although
	// Proxmox never shows it as pending.
	CloudInit bool
	// Secret marks an option whose value is never shown.
	Secret      bool
	Description string

	change    changeRule
	root      rootRule
	permanent bool     // Proxmox refuses to delete it, or then ignores Default
	absent    string   // what leaving it out means, where that is not Default
	generated bool     // Proxmox makes up a value
	keyed     bool     // its bare sub-key is written with its name all the same
	oneOf     []string // sub-keys that exclude each other
}

// SubKey describes one key of a property string.
type SubKey struct {
	Name    string
	Aliases []string
	Type    Type
	// Default is what leaving the sub-key out means, if that can be said.
	Default string
	// Bare marks the one sub-key whose name may be left out.
	Bare     bool
	Required bool
	// spelledOut marks a Default that Proxmox wants written beside any other sub-key.
	spelledOut bool
	// Generated marks a value that Proxmox makes up, such as a MAC address.
	Generated bool
	// Refusal, if set, says why a document may not name the sub-key.
	Refusal string
	Releases
	Description string
}

// Releases is a range of major releases of Proxmox VE. Zero leaves an end open.
type Releases struct {
	Since int
	Until int
}

// Include reports whether a major release is in the range.
func (r Releases) Include(major int) bool {
	return major >= r.Since && (r.Until == 0 || major <= r.Until)
}

var (
	since9 = Releases{Since: 9}
	until8 = Releases{Until: 8}
)

// Table holds the options of one type of guest.
type Table struct {
	options  []*Option
	plain    map[string]*Option
	numbered map[string]*Option
}

var (
	vmTable        = newTable(commonOptions, vmOptions, vmDevices, vmCloudInit, vmDrives, vmInternal)
	containerTable = newTable(commonOptions, containerOptions, containerMounts, containerInternal)
)

// For returns the table of a type of guest.
func For(guest GuestType) *Table {
	if guest == Container {
		return containerTable
	}
	return vmTable
}

func newTable(groups ...[]*Option) *Table {
	t := &Table{options: slices.Concat(groups...), plain: map[string]*Option{}, numbered: map[string]*Option{}}
	slices.SortFunc(t.options, func(a, b *Option) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Slots, b.Slots))
	})
	for _, o := range t.options {
		if o.Slots > 0 {
			t.numbered[o.Name] = o
		} else {
			t.plain[o.Name] = o
		}
	}
	return t
}

// Lookup finds the option of a config key, such as cores or scsi3.
func (t *Table) Lookup(key string) (*Option, bool) {
	if o, ok := t.plain[key]; ok {
		return o, true
	}
	name, slot, numbered := SplitKey(key)
	if o, ok := t.numbered[name]; ok && numbered && slot < o.Slots {
		return o, true
	}
	return nil, false
}

// Options lists the options by name. A name can occur twice: numa is both a
// plain key and a numbered family.
func (t *Table) Options() []*Option { return slices.Clone(t.options) }

// SplitKey splits scsi3 into scsi and 3. A key without a number, or with a
// leading zero in it, comes back whole.
func SplitKey(key string) (name string, slot int, numbered bool) {
	end := len(key)
	for end > 0 && '0' <= key[end-1] && key[end-1] <= '9' {
		end--
	}
	name, digits := key[:end], key[end:]
	if name == "" || digits == "" || (digits[0] == '0' && digits != "0") {
		return key, 0, false
	}
	slot, err := strconv.Atoi(digits)
	if err != nil {
		return key, 0, false
	}
	return name, slot, true
}

// CompareKeys orders config keys as people do: scsi2 before scsi10.
func CompareKeys(a, b string) int {
	nameA, slotA, _ := SplitKey(a)
	nameB, slotB, _ := SplitKey(b)
	return cmp.Or(cmp.Compare(nameA, nameB), cmp.Compare(slotA, slotB), cmp.Compare(a, b))
}

// HasSubKeys reports whether the option is a property string.
func (o *Option) HasSubKeys() bool { return len(o.SubKeys) > 0 }

// SubKey finds a sub-key by its name or an alias.
func (o *Option) SubKey(name string) (*SubKey, bool) {
	for i := range o.SubKeys {
		if sub := &o.SubKeys[i]; sub.Name == name || slices.Contains(sub.Aliases, name) {
			return sub, true
		}
	}
	return nil, false
}

// SubKeyNames lists the sub-keys that a document may name, without aliases.
func (o *Option) SubKeyNames() []string {
	var names []string
	for _, sub := range o.SubKeys {
		if sub.Refusal == "" {
			names = append(names, sub.Name)
		}
	}
	return names
}

// BareKey returns the sub-key whose name may be left out, or "".
func (o *Option) BareKey() string {
	for i := range o.SubKeys {
		if o.SubKeys[i].Bare {
			return o.SubKeys[i].Name
		}
	}
	return ""
}

// VolumeKey returns the sub-key that holds the volume: file for VMs, volume for
// containers, and "" for an option without one.
func (o *Option) VolumeKey() string {
	if o.Role == Setting || o.Role == Internal {
		return ""
	}
	return o.BareKey()
}

// Generated reports whether Proxmox makes up the sub-key's value. Such a value
// stays when a document stops naming it.
func (o *Option) Generated(subKey string) bool {
	if sub, ok := o.SubKey(subKey); ok {
		return sub.Generated
	}
	return subKey == Scalar && o.generated
}

// Deletable reports whether deleting the key brings back its default. If not,
// set it to DefaultValue, or leave it where that is nil.
func (o *Option) Deletable() bool { return !o.permanent }

// DefaultValue returns the value of a guest that was never given one, or nil.
func (o *Option) DefaultValue() Value {
	if o.Default != "" {
		return Value{Scalar: o.Default}
	}
	if sub, ok := o.SubKey(o.BareKey()); ok && sub.Default != "" {
		return Value{sub.Name: sub.Default}
	}
	return nil
}

// Unsupported names the option, or the first sub-key of v, that a major release
// of Proxmox VE lacks. It returns "" if the release has them all.
func (o *Option) Unsupported(v Value, major int) string {
	if !o.Include(major) {
		return o.Name
	}
	for _, sub := range o.SubKeys {
		if v[sub.Name] != "" && !sub.Include(major) {
			return sub.Name
		}
	}
	return ""
}
