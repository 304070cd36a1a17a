package plan

import (
	"slices"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// prepareClone returns how to copy the guest from another, or false once it has
// chosen to wait. Proxmox clones to another node only on shared storage, so any
// other copy has g moved beside its source, and is migrated afterwards.
func (p *guestPlanner) prepareClone(g *Guest) (Clone, bool) {
	create := p.want.Create
	source := p.Cluster.Guest(create.Clone)
	if p.cannotClone(source) || p.unreachable(source.Node) || p.locked(source) {
		return Clone{}, false
	}
	travels := source.Node != g.Node && p.isLocal(source, create.Storage)
	full := !source.isTemplate() || create.Storage != "" || travels || !p.canLink(source)
	if create.Full != nil {
		full = *create.Full
	}
	switch {
	case !full && !source.isTemplate():
		return Clone{}, !p.wait(status.Unsupported, "set create.full, or make it a template", "a linked clone needs a template, and %s is none", source)
	case full && source.Running && source.isContainer():
		p.wakeAt(p.Now.Add(lookAgain))
		return Clone{}, !p.wait(status.Unsupported, "stop it for the time of the copy, or clone a template", "Proxmox does not clone %s while it runs", source)
	case !full && travels:
		return Clone{}, !p.refuse("create.full", status.Unsupported, "set create.full, or node: "+source.Node,
			"a linked clone stays on the storage of %s, which only %s has", source, source.Node)
	case travels:
		g.Node = source.Node
	}
	if create.Storage != "" && p.unusable(g.Type, g.Node, create.Storage, 0) {
		return Clone{}, false
	}
	return Clone{On: On{g}, Source: source, Hostname: p.hostname(), Pool: p.want.Pool, Full: full, Storage: create.Storage, BandwidthLimit: create.BWLimit}, true
}

// cannotClone waits for a source that is missing, or that we have yet to finish.
func (p *guestPlanner) cannotClone(source *Guest) bool {
	if source == nil || source.Type != p.want.Type() {
		return p.wait(status.Unsupported, "correct create.clone, or make that guest", "there is no %s %d to clone", p.Ref.Kind, p.want.Create.Clone)
	}
	if source.Mark == nil {
		return false
	}
	document := p.Set.Guests[source.Mark.Ref()]
	unfinished := source.Mark.Operation != nil || (document != nil && document.State == spec.Template && !source.isTemplate())
	return unfinished && p.wait(status.Unsupported, "pvectl describe "+source.Mark.Ref().String(), "%s is not ready to be cloned yet", source)
}

// isLocal reports whether a guest's volumes, or the storage for their copies,
// are out of other nodes' reach.
func (p *guestPlanner) isLocal(g *Guest, target string) bool {
	local := func(name string) bool {
		storage, known := p.Cluster.Storage(g.Node, name)
		return known && !storage.Shared
	}
	return local(target) || slices.ContainsFunc(g.drives(), func(d drive) bool { return !d.isUnused() && !d.isCDROM() && local(d.storage()) })
}

// canLink reports whether a template's storages all make linked clones. A folder
// makes them as qcow2, which no container can mount.
func (p *guestPlanner) canLink(template *Guest) bool {
	unable := []string{"lvm", "iscsi", "iscsidirect"}
	if template.Type == option.Container {
		unable = append(unable, "dir", "nfs", "cifs")
	}
	return !slices.ContainsFunc(template.drives(), func(d drive) bool {
		storage, _ := p.Cluster.Storage(template.Node, d.storage())
		return d.isDisk() && !d.isUnused() && slices.Contains(unable, storage.Plugin)
	})
}
