// Package cluster describes guests and storages as Proxmox shows them. It does no I/O.
package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rootonly"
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
	// Forbidden is true once the token may not read it any more. The rest is then as last read.
	Forbidden bool `json:",omitempty"`
	// Started is zero when it is not known.
	Started time.Time
	Pool    string
	HA      *HA
}

// HA is a guest's high-availability resource.
type HA struct{ State, Group string }

// The states of an HA resource.
const (
	HAStarted  = "started"
	HAStopped  = "stopped"
	HADisabled = "disabled"
	HAIgnored  = "ignored"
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
	case m.VMID != g.VMID || TypeOf(m) != g.Type:
		g.Foreign = fmt.Errorf("its notes were copied from guest %d", m.VMID)
	case m.Installation != installation:
		g.Foreign = fmt.Errorf("%w (%q)", ErrOtherInstallation, m.Installation)
	case m.UUID != "" && !strings.EqualFold(m.UUID, g.UUID()):
		g.Foreign = errors.New("its UUID is not the one in its notes")
	default:
		g.Mark = m
	}
}

// TypeOf returns the type of the guest that bears a mark.
func TypeOf(m *mark.Mark) option.GuestType {
	if m.Kind == spec.KindContainer {
		return option.Container
	}
	return option.VM
}

func (g *Guest) String() string {
	if g.IsContainer() {
		return fmt.Sprintf("container %d", g.VMID)
	}
	return fmt.Sprintf("VM %d", g.VMID)
}

// Name returns a VM's name or a container's hostname.
func (g *Guest) Name() string { return g.Config[NameKey(g.Type)] }

func NameKey(guest option.GuestType) string {
	if guest == option.Container {
		return "hostname"
	}
	return "name"
}

// UUID returns a VM's SMBIOS UUID.
func (g *Guest) UUID() string {
	if g.IsContainer() {
		return ""
	}
	return g.Value("smbios1")["uuid"]
}

// MACs returns the addresses of the guest's NICs.
func (g *Guest) MACs() []string {
	var macs []string
	for _, key := range option.Keys(g.Config) {
		if name, _, _ := option.SplitKey(key); name == "net" {
			macs = append(macs, g.Value(key)[MACKey(g.Type)])
		}
	}
	return macs
}

func MACKey(guest option.GuestType) string {
	if guest == option.Container {
		return "hwaddr"
	}
	return "macaddr"
}

// References returns every volume that the guest lists, or has a claim on.
func (g *Guest) References() []string {
	var volumes []string
	for _, d := range g.Drives() {
		if d.IsDisk() && !option.IsPath(d.Volume) {
			volumes = append(volumes, d.Volume)
		}
	}
	m := g.Mark
	if m != nil && m.Recreation != nil {
		m = m.Recreation.Guest
	}
	if m != nil {
		for _, record := range m.Volumes {
			if strings.HasPrefix(record.Name, mark.DiskPrefix) {
				volumes = append(volumes, record.ID)
			}
		}
	}
	slices.Sort(volumes)
	return slices.Compact(volumes)
}

func (g *Guest) IsContainer() bool    { return g.Type == option.Container }
func (g *Guest) IsTemplate() bool     { return g.Config["template"] == "1" }
func (g *Guest) IsProtected() bool    { return g.Config["protection"] == "1" }
func (g *Guest) IsUnprivileged() bool { return g.Config["unprivileged"] == "1" }

func (g *Guest) HasRole(role mark.Role) bool { return g.Mark != nil && g.Mark.Role == role }

// Tool is the node's own command for this type of guest.
func (g *Guest) Tool() string {
	if g.IsContainer() {
		return "pct"
	}
	return "qm"
}

// Value returns an option as it is in force, or nil.
func (g *Guest) Value(key string) option.Value { return ReadOption(g.Type, key, g.Config[key]) }

// Coming returns an option as it will be once nothing is pending, or nil.
func (g *Guest) Coming(key string) option.Value {
	if slices.Contains(g.Deleted, key) {
		return nil
	}
	if text, ok := g.Pending[key]; ok {
		return ReadOption(g.Type, key, text)
	}
	return g.Value(key)
}

// RootChange describes giving an option a value, for the node that is to do that as root.
func (g *Guest) RootChange(key string, to option.Value) rootonly.Change {
	return rootonly.Change{Guest: g.Type, Privileged: g.IsContainer() && !g.IsUnprivileged(), Key: key, From: g.Coming(key), To: to}
}

func (g *Guest) IsPending(key string) bool {
	_, set := g.Pending[key]
	return set || slices.Contains(g.Deleted, key)
}

func (g *Guest) PendingKeys() []string {
	keys := slices.AppendSeq(slices.Clone(g.Deleted), maps.Keys(g.Pending))
	slices.SortFunc(keys, option.CompareKeys)
	return slices.Compact(keys)
}

func ReadOption(guest option.GuestType, key, text string) option.Value {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	if o, ok := option.For(guest).Lookup(key); ok {
		return o.Read(text)
	}
	return option.Value{option.Scalar: text}
}

// BootOrder returns the devices that a VM tries, first to last.
func (g *Guest) BootOrder() []string {
	if g.IsContainer() {
		return nil
	}
	return BootDevices(g.Coming("boot"))
}

func (h *HA) String() string {
	switch {
	case h == nil:
		return ""
	case h.Group == "":
		return h.State
	}
	return strings.Join([]string{h.State, "in", h.Group}, " ")
}

func BootLine(order []string) string { return "order=" + strings.Join(order, ";") }

func BootDevices(boot option.Value) []string {
	return strings.FieldsFunc(boot["order"], func(r rune) bool { return r == ';' })
}

// Describe names a guest by its document where it has one.
func (g *Guest) Describe() string {
	if g.Mark == nil || g.HasRole(mark.RoleHolder) {
		return g.String()
	}
	return g.Mark.Ref().String()
}

// HasAgent reports whether Proxmox would pass a question on to a guest agent.
func (g *Guest) HasAgent() bool { return !g.IsContainer() && g.Value("agent")["enabled"] == "1" }

// ComingGeneration is the vmgenid that a stop of ours leaves the guest with.
func (g *Guest) ComingGeneration() string { return g.Coming("vmgenid")[option.Scalar] }

// ConfigFile is the path of a container's config on its node.
func (g *Guest) ConfigFile() string { return fmt.Sprintf("/etc/pve/lxc/%d.conf", g.VMID) }

// Version identifies the state of the config that was read.
func (g *Guest) Version() string { return fmt.Sprintf("%d %s", g.VMID, g.Digest) }

// PasswordKey is the option whose value Proxmox never shows.
const PasswordKey = "cipassword"
