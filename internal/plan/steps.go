package plan

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// The small steps that many recipes share.

func stepf(action Action, format string, args ...any) Step {
	return Step{Summary: fmt.Sprintf(format, args...), Action: action}
}

func set(g *Guest, key, text string) Update {
	return Update{On: On{g}, Set: map[string]string{key: text}}
}

// writeMark puts a mark in a guest's notes, beside the user's text.
func (p *planner) writeMark(g *Guest, m *mark.Mark, format string, args ...any) bool {
	notes := mark.Join(g.Notes, m)
	return p.tooLong(notes) || p.do(stepf(set(g, "description", notes), format, args...))
}

func (p *planner) tooLong(notes string) bool {
	length := utf8.RuneCountInString(notes)
	return length > mark.MaxNotes && p.wait(status.Unsupported, "shorten the guest's notes",
		"the notes would be %d characters long with our block, and Proxmox stores %d", length, mark.MaxNotes)
}

func (p *planner) newMark(role mark.Role, vmid int) *mark.Mark {
	return &mark.Mark{Version: mark.Version, Installation: p.Site.Installation, Role: role, Kind: p.Ref.Kind, Name: p.Ref.Name, VMID: vmid}
}

func (p *planner) protect(g *Guest) bool {
	return !g.isProtected() && p.do(stepf(set(g, "protection", "1"), "protect %s", g))
}

func (p *planner) unprotect(g *Guest) bool {
	return g.isProtected() && p.do(stepf(set(g, "protection", "0"), "lift the protection of %s", g))
}

// destroy is the only way in which a guest is destroyed. Proxmox frees what the
// guest owns without asking who else uses it, so we ask.
func (p *planner) destroy(g *Guest, what string) bool {
	for _, d := range g.ownDisks() {
		if p.inUse(d.volume, g) {
			return true
		}
	}
	return p.unprotect(g) || p.do(stepf(Destroy{On{g}}, "destroy %s, %s", g, what))
}

// inUse waits while a guest other than its owner refers to a volume.
func (p *planner) inUse(volume string, owner *Guest) bool {
	user := p.otherUser(volume, owner)
	return user != nil && p.wait(status.VolumeConflict, "detach it there first", "%s uses %s", describe(user), volume)
}

func (p *planner) otherUser(volume string, except ...*Guest) *Guest {
	for _, user := range p.Cluster.Users(volume) {
		if !slices.ContainsFunc(except, func(g *Guest) bool { return g != nil && g.VMID == user.VMID }) {
			return user
		}
	}
	return nil
}

// describe names a guest by its document where it has one.
func describe(g *Guest) string {
	if g.Mark == nil || g.hasRole(mark.RoleHolder) {
		return g.String()
	}
	return g.Mark.Ref().String()
}

func reassign(from *Guest, d drive, to *Guest, slot string) Step {
	return stepf(Reassign{On: On{from}, Slot: d.key, To: to, ToSlot: slot}, "hand %s from %s to %s", d.volume, from, to)
}

func detach(g *Guest, d drive) Step {
	return stepf(Update{On: On{g}, Delete: []string{d.key}, Slow: true}, "detach %s from %s of %s", d.volume, d.key, g)
}

// reserve returns a free vmid, or zero once it has chosen the step that finds one.
func (p *planner) reserve(role mark.Role, node string) int {
	if vmid := p.Facts.Reserved; vmid != 0 && !p.Cluster.Taken(vmid) {
		return vmid
	}
	_ = p.unreachable(node) || p.do(stepf(Reserve{Role: role, Node: node}, "find a free vmid for the %s", role))
	return 0
}

// snapshots returns a guest's snapshots, or false once it has chosen to look.
func (p *planner) snapshots(g *Guest) (Snapshots, bool) {
	snapshots, known := p.Facts.Snapshots[g.Version()]
	if !known {
		_ = p.unreachable(g.Node) || p.do(stepf(LookSnapshots{Guest: g}, "read the snapshots of %s", g))
	}
	return snapshots, known
}

// belongings is like snapshots.
func (p *planner) belongings(look LookBelongings) (Belongings, bool) {
	g := look.Guest
	belongings, known := p.Facts.Belongings[g.VMID]
	if !known {
		_ = p.unreachable(g.Node) || p.do(stepf(look, "read what belongs to %s", g))
	}
	return belongings, known
}

// powerHistory is like snapshots.
func (p *guestPlanner) powerHistory() (PowerHistory, bool) {
	if p.Facts.Power == nil {
		p.do(stepf(LookPower{Guest: p.have}, "read who started, stopped and moved %s", p.have))
		return PowerHistory{}, false
	}
	return *p.Facts.Power, true
}

// stored is like snapshots, for the volumes that a vmid owns on a storage.
func (p *planner) stored(node, storage string, vmid int) ([]StoredVolume, bool) {
	look := LookVolumes{Node: node, Storage: storage, VMID: vmid}
	volumes, known := p.Facts.Volumes[look]
	if !known {
		_ = p.unreachable(node) || p.do(stepf(look, "list the volumes of %d on %s", vmid, storage))
	}
	return volumes, known
}

// unusable waits while a storage cannot take a guest's volume of that size.
func (p *planner) unusable(guest option.GuestType, node, name string, size option.Size) bool {
	content := "images"
	if guest == option.Container {
		content = "rootdir"
	}
	storage, known := p.Cluster.Storage(node, name)
	switch {
	case !known:
		return p.wait(status.StorageUnusable, "correct the name, or add the storage in Proxmox", "node %s has no storage %q that the token may see", node, name)
	case !storage.Available:
		return p.wait(status.StorageUnusable, "enable or mount it", "storage %s is offline on %s", name, node)
	case !slices.Contains(storage.Content, content):
		return p.wait(status.StorageUnusable, "add that content type to it, or name another storage", "storage %s does not take the content %q", name, content)
	case size > storage.Free:
		return p.wait(status.StorageUnusable, "free some space, or name another storage",
			"storage %s on %s has too little free space for %s", name, node, size)
	}
	return false
}

// cannotRename waits when a volume would have to change owner on a storage
// whose volumes have fixed names.
func (p *planner) cannotRename(field, node, name string) bool {
	storage, _ := p.Cluster.Storage(node, name)
	return slices.Contains([]string{"iscsi", "iscsidirect", "zfs"}, storage.Plugin) &&
		p.refuse(field, status.Unsupported, "move the volume to another storage first",
			"storage %s (%s) cannot rename a volume, which handing it to another guest needs", name, storage.Plugin)
}

// rounding is the most that a storage adds to the size that was asked for.
const rounding = 16 * option.MiB

// oversized refuses to shrink.
func (p *planner) oversized(field string, have, want option.Size) bool {
	what := "the volume"
	if slot, inGuest := strings.CutPrefix(field, "config."); inGuest {
		what = strings.TrimSuffix(slot, ".size")
	}
	return want != 0 && have >= want+rounding && p.refuse(field, status.SizeMismatch, "set size to "+have.String()+" or more",
		"%s has %s and the document says %s, but a volume never shrinks", what, have, want)
}
