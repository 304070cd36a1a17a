package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Guest is a VM or container as Proxmox shows it. It is never changed in place.
type Guest struct {
	VMID int
	Node string
	Type option.GuestType
	// Config is in force. Pending and Deleted wait for a restart.
	Config  map[string]string
	Pending map[string]string
	Deleted []string
	Digest  string

	// Notes is the user's part of the description, which Config leaves out.
	Notes string
	// Mark is nil unless the guest is ours. Foreign then says why a block in its
	// notes does not count, and is nil when there is none.
	Mark    *mark.Mark
	Foreign error

	Running bool
	// Started is zero when it is not known.
	Started time.Time
	Pool    string
	HA      *HA
}

// HA is a guest's high-availability resource.
type HA struct{ State, Group string }

const (
	haStarted  = "started"
	haStopped  = "stopped"
	haDisabled = "disabled"
	haIgnored  = "ignored"
)

// ErrOtherInstallation means that another orchestrator manages the guest.
var ErrOtherInstallation = errors.New("another installation manages it")

// ReadNotes moves the description from Config to Notes and Mark. A mark counts
// only on the guest that it was written for, so a clone is a stranger.
func (g *Guest) ReadNotes(installation string) {
	var m *mark.Mark
	g.Notes, m, g.Foreign = mark.Split(g.Config["description"])
	delete(g.Config, "description")
	switch {
	case m == nil:
	case m.VMID != g.VMID || guestType(m) != g.Type:
		g.Foreign = fmt.Errorf("its notes were copied from guest %d", m.VMID)
	case m.Installation != installation:
		g.Foreign = fmt.Errorf("%w (%q)", ErrOtherInstallation, m.Installation)
	case m.UUID != "" && !strings.EqualFold(m.UUID, g.UUID()):
		g.Foreign = errors.New("its UUID is not the one in its notes")
	default:
		g.Mark = m
	}
}

func guestType(m *mark.Mark) option.GuestType {
	if m.Kind == spec.KindContainer {
		return option.Container
	}
	return option.VM
}

func (g *Guest) String() string {
	if g.isContainer() {
		return fmt.Sprintf("container %d", g.VMID)
	}
	return fmt.Sprintf("VM %d", g.VMID)
}

// Name returns a VM's name or a container's hostname.
func (g *Guest) Name() string { return g.Config[nameKey(g.Type)] }

func nameKey(guest option.GuestType) string {
	if guest == option.Container {
		return "hostname"
	}
	return "name"
}

// UUID returns a VM's SMBIOS UUID.
func (g *Guest) UUID() string {
	if g.isContainer() {
		return ""
	}
	return g.value("smbios1")["uuid"]
}

// MACs returns the addresses of the guest's NICs.
func (g *Guest) MACs() []string {
	var macs []string
	for _, key := range sortedKeys(g.Config) {
		if name, _, _ := option.SplitKey(key); name == "net" {
			macs = append(macs, g.value(key)[macKey(g.Type)])
		}
	}
	return macs
}

func macKey(guest option.GuestType) string {
	if guest == option.Container {
		return "hwaddr"
	}
	return "macaddr"
}

// References returns every volume that the guest lists, or has a claim on.
func (g *Guest) References() []string {
	var volumes []string
	for _, d := range g.drives() {
		if d.isDisk() && !option.IsPath(d.volume) {
			volumes = append(volumes, d.volume)
		}
	}
	m := g.Mark
	if m != nil && m.Recreation != nil {
		m = m.Recreation.Guest
	}
	if m != nil {
		for _, record := range m.Volumes {
			if strings.HasPrefix(record.Name, diskPrefix) {
				volumes = append(volumes, record.ID)
			}
		}
	}
	slices.Sort(volumes)
	return slices.Compact(volumes)
}

// Media returns the volumes in the guest's CD drives.
func (g *Guest) Media() []string {
	var volumes []string
	for _, d := range g.drives() {
		if d.isCDROM() && option.StorageOf(d.volume) != "" {
			volumes = append(volumes, d.volume)
		}
	}
	return volumes
}

func (g *Guest) isContainer() bool { return g.Type == option.Container }
func (g *Guest) isTemplate() bool  { return g.Config["template"] == "1" }
func (g *Guest) isProtected() bool { return g.Config["protection"] == "1" }

func (g *Guest) hasRole(role mark.Role) bool { return g.Mark != nil && g.Mark.Role == role }

// tool is the node's own command for this type of guest.
func (g *Guest) tool() string {
	if g.isContainer() {
		return "pct"
	}
	return "qm"
}

// value returns an option as it is in force, or nil.
func (g *Guest) value(key string) option.Value { return readOption(g.Type, key, g.Config[key]) }

// coming returns an option as it will be once nothing is pending, or nil.
func (g *Guest) coming(key string) option.Value {
	if slices.Contains(g.Deleted, key) {
		return nil
	}
	if text, ok := g.Pending[key]; ok {
		return readOption(g.Type, key, text)
	}
	return g.value(key)
}

func (g *Guest) isPending(key string) bool {
	_, set := g.Pending[key]
	return set || slices.Contains(g.Deleted, key)
}

func (g *Guest) pendingKeys() []string {
	keys := slices.AppendSeq(slices.Clone(g.Deleted), maps.Keys(g.Pending))
	slices.SortFunc(keys, option.CompareKeys)
	return slices.Compact(keys)
}

func readOption(guest option.GuestType, key, text string) option.Value {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	if o, ok := option.For(guest).Lookup(key); ok {
		return o.Read(text)
	}
	return option.Value{option.Scalar: text}
}

// bootOrder returns the devices that a VM tries, first to last.
func (g *Guest) bootOrder() []string {
	if g.isContainer() {
		return nil
	}
	return devicesOf(g.coming("boot"))
}

// Storage is a storage as one node sees it.
type Storage struct {
	Plugin    string
	Content   []string
	Shared    bool
	Available bool
	Free      option.Size
}

// StoredVolume is one row of a storage's list.
type StoredVolume struct {
	ID   string
	Size option.Size
}

// Snapshots maps each of a guest's snapshots to its config.
type Snapshots map[string]map[string]string

// pinning returns a snapshot that refers to a volume, or "".
func (s Snapshots) pinning(guest option.GuestType, volume string) string {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if _, found := (&Guest{Type: guest, Config: s[name]}).find(volume); found {
			return name
		}
	}
	return ""
}

// PowerHistory is when, by its node's clock, a guest was last started, stopped by
// someone else, and migrated away. A time that the node does not tell is zero.
type PowerHistory struct{ Started, Stopped, Migrated time.Time }

// Belongings is what a guest has outside the options that the API can write.
type Belongings struct {
	ACLs     int
	Firewall bool
	// RawLXC are a container's lxc.* lines.
	RawLXC []string
	// Privileges are those that our token would have on the guest, were it made anew.
	Privileges []string
}
