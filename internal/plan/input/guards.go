package input

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// Unreachable waits for a node that does not answer.
func (in *Input) Unreachable(node string) *step.Outcome {
	if in.Cluster.Online(node) {
		return nil
	}
	return step.Wait(status.Unreachable, "bring the node back; nothing is taken for deleted meanwhile", "node %s does not answer", node)
}

// UnknownNode waits for a node that the cluster does not have.
func (in *Input) UnknownNode(node string) *step.Outcome {
	return step.Wait(status.Unreachable, "correct node in the document", "the cluster has no node %q", node).If(!in.HasNode(node))
}

// HasNode reports whether the cluster has a node, online or not.
func (in *Input) HasNode(name string) bool {
	_, has := in.Cluster.Node(name)
	return has
}

// IsDrained reports whether our guests keep off a node.
func (in *Input) IsDrained(node string) bool { return slices.Contains(in.Drained, node) }

// IsReplicated reports whether a guest has a replication job.
func (in *Input) IsReplicated(vmid int) bool { return len(in.Cluster.Replication(vmid)) > 0 }

// FormatOn returns the format to ask for a VM's new volume, or "" to leave that to its storage.
func (in *Input) FormatOn(node, name, named string) string {
	if storage, _ := in.Cluster.Storage(node, name); named == "" && storage.HoldsFiles() {
		return "qcow2"
	}
	return named
}

// Hidden waits while a guest that we could not read might be the document's.
func (in *Input) Hidden() *step.Outcome {
	node := in.Cluster.Hiding(in.Ref)
	return step.Wait(status.Unreachable, "bring the node back", "it may exist already on %s, whose guests have not been read", node).If(node != "")
}

// Unusable waits while a storage cannot take a guest's volume of that size.
func (in *Input) Unusable(guest option.GuestType, node, name string, size option.Size) *step.Outcome {
	content := "images"
	if guest == option.Container {
		content = "rootdir"
	}
	switch storage, known := in.Cluster.Storage(node, name); {
	case !known:
		return step.Wait(status.StorageUnusable, "correct the name, or add or enable the storage in Proxmox", "node %s has no storage %q that the token may see", node, name)
	case !storage.Available:
		return step.Wait(status.StorageUnusable, "enable or mount it", "storage %s is offline on %s", name, node)
	case !slices.Contains(storage.Content, content):
		return step.Wait(status.StorageUnusable, "add that content type to it, or name another storage", "storage %s does not take the content %q", name, content)
	case storage.Reserves(size) > storage.Free:
		return step.Wait(status.StorageUnusable, "free some space, or name another storage", "storage %s on %s has too little free space for %s", name, node, size)
	}
	return nil
}

// IsShared reports whether a volume, if there is one, keeps its id on any node.
func (in *Input) IsShared(node, volume string) bool {
	storage, _ := in.Cluster.Storage(node, option.StorageOf(volume))
	return volume == "" || storage.Shared
}

// InUse waits while a guest other than its owner refers to a volume.
func (in *Input) InUse(volume string, owner *cluster.Guest) *step.Outcome {
	if user := in.OtherUser(volume, owner); user != nil {
		return step.Wait(status.VolumeConflict, "detach it there first", "%s uses %s", user.Describe(), volume)
	}
	return nil
}

// OtherUser returns a guest that refers to a volume, and is none of except.
func (in *Input) OtherUser(volume string, except ...*cluster.Guest) *cluster.Guest {
	for _, user := range in.Cluster.Users(volume) {
		if !slices.ContainsFunc(except, func(g *cluster.Guest) bool { return g != nil && g.VMID == user.VMID }) {
			return user
		}
	}
	return nil
}

// NewMark returns a mark for a guest that serves the document.
func (in *Input) NewMark(role mark.Role, vmid int) *mark.Mark {
	m := &mark.Mark{Version: mark.Version, Installation: in.Site.Installation, Role: role, Kind: in.Ref.Kind, Name: in.Ref.Name, Set: in.Intent.Set, VMID: vmid}
	if role == mark.RoleGuest {
		// A backup of an earlier guest with this vmid can be restored over it, and those notes must count as old.
		m.Revision = max(in.Stored.Revision+1, int(in.Now.UnixMilli()))
	}
	return m
}

// HelperName returns the name of a helper guest in a role.
func (in *Input) HelperName(role mark.Role) string {
	const maxLabel = 63
	name := "staging-" + in.Ref.Name
	if role == mark.RoleHolder {
		name = "disk-" + in.Ref.Name
	}
	return strings.TrimRight(name[:min(len(name), maxLabel)], "-")
}

// CreateHelper makes a guest of ours that never starts.
func (in *Input) CreateHelper(m mark.Mark, node string, params map[string]string, storage, doing string) *step.Outcome {
	return in.makeHelper(m, node, doing, func(on step.On, notes string) step.Action {
		all := map[string]string{cluster.NameKey(on.Guest.Type): in.HelperName(m.Role), "description": notes}
		if maps.Copy(all, params); in.Site.Pool != "" {
			all["pool"] = in.Site.Pool
		}
		return step.Create{On: on, Params: all, Storage: storage}
	})
}

// CloneHelper is CreateHelper for a linked clone of a template.
func (in *Input) CloneHelper(m mark.Mark, source *cluster.Guest, doing string) *step.Outcome {
	return in.makeHelper(m, source.Node, doing, func(on step.On, notes string) step.Action {
		return step.Clone{On: on, Source: source, Hostname: in.HelperName(m.Role), Notes: notes, Pool: in.Site.Pool}
	})
}

var purposes = map[mark.Role]string{
	mark.RoleHolder: "Owns the data of %s. Never start or destroy it.",
	mark.RoleBase:   "Boot disks from %s are cloned from it. It goes by itself when none is to be.",
}

func (in *Input) makeHelper(m mark.Mark, node, doing string, action func(on step.On, notes string) step.Action) *step.Outcome {
	if m.VMID == 0 {
		var reserve *step.Outcome
		if m.VMID, reserve = in.Reserve(m.Role, node); reserve != nil {
			return reserve
		}
	}
	g := &cluster.Guest{VMID: m.VMID, Node: node, Type: cluster.TypeOf(&m)}
	notes := mark.Join(fmt.Sprintf(cmp.Or(purposes[m.Role], "Holds volumes of %s while they are not in use. Never start it."), m.Ref()), &m)
	// The vmid may differ at each try, and the tries must still add up.
	subject := fmt.Sprint(m.Role, " ", node, m.Digests())
	return cmp.Or(step.TooLong(notes), step.Run(action(step.On{Guest: g}, notes), "%s a %s guest on %s", doing, m.Role, node).About(subject))
}

// CannotRename refuses a storage whose volumes have fixed names, and so cannot change owner.
func (in *Input) CannotRename(field, node, name string) *step.Outcome {
	storage, _ := in.Cluster.Storage(node, name)
	return step.Refuse(field, status.Unsupported, "move the volume to another storage first",
		"storage %s (%s) cannot rename a volume, which reassigning it to another guest needs", name, storage.Plugin).
		If(slices.Contains([]string{"iscsi", "iscsidirect", "zfs"}, storage.Plugin))
}

// UnknownOwner refuses to reassign a volume that may be another guest's.
func UnknownOwner(field, volume string) *step.Outcome {
	return step.Refuse(field, status.Unsupported, "move the volume to another storage first",
		"the name of %s does not show which guest owns it, so it is not reassigned to another", volume).If(option.OwnerIsUnknown(volume))
}
