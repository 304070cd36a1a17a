package plan

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// baseVolume matches the id of a template's disk, and of a linked clone of one.
var baseVolume = regexp.MustCompile(`[:/]base-\d+-`)

// cannotRecreate refuses a guest that has anything we could not bring back.
func (p *guestPlanner) cannotRecreate() bool {
	g := p.have
	refuse := func(next, format string, args ...any) bool {
		if p.boot.slot != "" {
			next += ", or replace only its boot disk"
		}
		return p.refuse("onNewImage", status.Unsupported, next, "%s cannot be recreated: %s", g, fmt.Sprintf(format, args...))
	}
	switch {
	case g.isProtected():
		return refuse("lift the protection", "it is protected")
	case p.Cluster.Replicated(g.VMID):
		return refuse("remove the job", "it has a replication job")
	case g.Config[passwordKey] != "" && (p.want.Password == nil || *p.want.Password == spec.Secret{}):
		return refuse("name cipassword in the document", "its cloud-init password cannot be read back")
	}
	for _, key := range sortedKeys(g.Config) {
		o, known := option.For(g.Type).Lookup(key)
		if known && !slices.Contains(madeAnew, key) && o.NeedsRoot(nil, g.value(key), g.Config) {
			return refuse("remove it", "only root@pam could set %s again", key)
		}
	}
	for _, d := range g.ownDisks() {
		if record := recordIn(p.next, d); record != nil && isBorrowed(record.Name) {
			return refuse("give it storage and size in place of volume", "%s is named by its id, which would change", d.key)
		}
		if strings.HasSuffix(d.volume, ".subvol") || baseVolume.MatchString(d.volume) {
			return refuse("move it to another storage", "Proxmox cannot rename %s", d.volume)
		}
		if p.inUse(d.volume, g) || p.ownerInDoubt("onNewImage", d.volume) || p.cannotRename("onNewImage", g.Node, d.storage()) {
			return true
		}
	}
	if p.promised(g.owns) {
		return true
	}

	snapshots, known := p.snapshots(g)
	if !known {
		return true
	}
	belongings, known := p.belongings(LookBelongings{Guest: g})
	switch {
	case !known:
		return true
	case len(snapshots) > 0:
		return refuse("delete them", "it has snapshots")
	case belongings.ACLs > 0:
		return refuse("grant them on its pool instead", "it has permissions of its own")
	case belongings.Firewall:
		return refuse("remove them", "it has firewall rules or options")
	case len(belongings.RawLXC) > 0:
		return refuse("remove them", "it has lxc.* lines, which the API cannot write")
	}
	if p.hasHiddenData("onNewImage", g, " first") {
		return true
	}
	for _, privilege := range []string{"VM.Allocate", "VM.PowerMgmt", "VM.Config.Disk", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options"} {
		if !slices.Contains(belongings.Privileges, privilege) {
			return p.wait(status.Forbidden, "pvectl doctor", "the token would lack %s to make %s again", privilege, g)
		}
	}
	if discarded := p.discarded(); len(discarded) > 0 {
		p.notef("a recreation discards what the document does not name: %s", strings.Join(discarded, ", "))
	}
	_, ready := p.creationParams(g)
	return !ready
}

// discarded returns the options that a recreation would not bring back.
func (p *guestPlanner) discarded() []string {
	wanted := p.wantedSettings()
	kept := slices.Concat(madeAnew, []string{"smbios1", "boot", "name", "hostname", "arch", "unprivileged"})
	return slices.DeleteFunc(sortedKeys(p.have.Config), func(key string) bool {
		_, named := wanted[key]
		_, isVolume := p.want.Volumes[key]
		d := p.have.inForce(key)
		o, known := option.For(p.have.Type).Lookup(key)
		atDefault := known && cmp.Or(p.imageDefaults()[key], o.Default) == p.have.Config[key]
		return named || isVolume || atDefault || slices.Contains(kept, key) || (d.isDisk() && p.have.owns(d.volume)) || (key == "ostype" && p.have.isContainer())
	})
}
