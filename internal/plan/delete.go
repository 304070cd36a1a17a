package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// leave serves a delete or a release.
func (p *guestPlanner) leave() bool {
	switch {
	case p.asked(Release):
		return p.release()
	case p.asked(Delete):
		return p.delete()
	}
	return false
}

func (p *planner) forget() bool {
	p.activity, p.unpausable = status.Deleting, true
	return p.do(stepf(Forget{}, "forget the document"))
}

// release leaves the guest as if we had never known it. Its previous boot disk
// stays where it is, since nobody asked for it to be freed.
func (p *guestPlanner) release() bool {
	p.activity, p.why, p.unpausable = status.Deleting, "someone asked for a release", true
	p.Changes, p.Notes, p.Refusal, p.holds, p.Step = nil, nil, nil, nil, nil
	if p.discardStaged() {
		return true
	}
	if previous := p.previousOfAny(); previous != nil {
		p.notef("%s holds a previous boot disk of %s; destroy it when you no longer need that", previous, p.Ref)
	}
	if g := p.have; g != nil {
		return (!g.Running && p.foreignPending("writing to the stopped guest")) || p.unmark(g)
	}
	return p.forget()
}

func (p *guestPlanner) previousOfAny() *Guest {
	for _, s := range p.stagings {
		if s.previousDrive().volume != "" {
			return s
		}
	}
	return nil
}

func (p *planner) unmark(g *Guest) bool {
	update := set(g, "description", mark.Join(g.Notes, nil))
	if g.Notes == "" {
		update = Update{On: On{g}, Delete: []string{"description"}}
	}
	return p.do(stepf(update, "take our block out of the notes of %s", g))
}

// data returns the guest's own volumes that are not disposable.
func (p *guestPlanner) data() []drive {
	return slices.DeleteFunc(p.have.ownDisks(), func(d drive) bool {
		record := recordIn(p.next, d)
		return d.key == efiSlot || d.isStub() || (record != nil && record.Name == bootRecord && p.next.Boot != nil && !p.originDiffers())
	})
}

func (p *guestPlanner) delete() bool {
	p.activity, p.why = status.Deleting, "someone asked for a delete"
	p.Changes, p.Notes, p.Refusal, p.holds, p.Step = nil, nil, nil, nil, nil
	g := p.have
	if g == nil {
		return p.deleteStagings() || p.forget()
	}
	if p.unreachable(g.Node) || p.cannotDelete() {
		return true
	}
	if g.HA != nil {
		p.notef("it is taken out of HA")
		return p.do(stepf(RemoveHA{On: On{g}}, "take %s out of HA", g))
	}
	keeps := p.Intent.Request.KeepData && len(p.data()) > 0
	if g.Running {
		// A power cut can harm only data that outlives the guest.
		lasting := keeps || slices.ContainsFunc(g.drives(), func(d drive) bool { return d.isDisk() && !g.owns(d.volume) })
		return p.drain() || p.do(stepf(Shutdown{On: On{g}, Timeout: p.want.ShutdownTimeout(), Force: p.want.MayForce() || !lasting}, "shut down %s", g))
	}
	switch {
	case keeps && g.isContainer():
		return p.keepInHolder()
	case keeps:
		return p.keepAsDisks()
	}
	return p.destroy(g, "as was asked")
}

func (p *guestPlanner) cannotDelete() bool {
	g, request, data := p.have, p.Intent.Request, p.data()
	var names []string
	for _, d := range data {
		names = append(names, fmt.Sprintf("%s (%s)", d.key, d.volume))
	}
	for _, s := range p.stagings {
		for _, d := range s.undisposable() {
			names = append(names, fmt.Sprintf("the kept boot disk %s", d.volume))
		}
	}
	switch {
	case g.VMID == p.Site.Self:
		return p.refuse("", status.Unsupported, p.command("release"), "the orchestrator runs in %s", g)
	case g.isProtected():
		return p.refuse("", status.Unsupported, "set protection: false in its document first", "%s is protected", g)
	case p.Cluster.Replicated(g.VMID):
		return p.refuse("", status.Unsupported, "remove the job in Proxmox first", "%s has a replication job", g)
	case len(names) > 0 && !request.KeepData && !request.DeleteData:
		return p.refuse("", status.VolumeConflict, "add --keep-data or --delete-data", "%s has data of its own: %s", p.Ref, strings.Join(names, ", "))
	}
	if g.Pool != "" {
		p.notef("it leaves pool %s; its permissions and firewall rules go with it, and its backups stay", g.Pool)
	}
	for _, d := range g.ownDisks() {
		if user := p.otherUser(d.volume, g); user != nil {
			return p.refuse("", status.VolumeConflict, "detach it there first", "%s uses %s", describe(user), d.volume)
		}
	}
	if !request.KeepData || len(data) == 0 || g.isContainer() {
		return false
	}
	if g.isTemplate() {
		return p.refuse("", status.Unsupported, p.command("release"), "a template's volumes cannot become Disks")
	}
	snapshots, known := p.snapshots(g)
	for _, d := range data {
		if name := snapshots.pinning(g.Type, d.volume); name != "" {
			return p.refuse("", status.Unsupported, "delete the snapshot first", "snapshot %s keeps %s from becoming a Disk", name, d.volume)
		}
		if p.cannotRename("", g.Node, d.storage()) {
			return true
		}
	}
	return !known
}

// deleteStagings frees the guest's other boot disks. An original stays, unless
// the request says to delete data.
func (p *guestPlanner) deleteStagings() bool {
	return slices.ContainsFunc(p.stagings, func(s *Guest) bool {
		data := s.undisposable()
		if p.Intent.Request.DeleteData && len(data) == 1 && data[0].volume == s.previousDrive().volume {
			return p.destroy(s, "which holds the original boot disk")
		}
		return p.destroyStaging(s, "a boot disk of the deleted guest")
	})
}

// keepAsDisks stores a Disk for each data volume. Each Disk then takes its
// volume, as any Disk that is made from an existing one does.
func (p *guestPlanner) keepAsDisks() bool {
	data := p.data()
	for _, d := range data {
		if p.takerOf(d.volume) != "" {
			continue
		}
		disk := spec.Disk{Name: p.diskNameFor(d), Node: p.have.Node, Storage: d.storage(), Volume: d.volume}
		p.notef("%s becomes disk %s", d.key, disk.Name)
		return p.do(stepf(StoreDisk{disk}, "keep %s as disk %s", d.volume, disk.Name))
	}
	p.wakeAt(p.Now.Add(lookAgain))
	name := p.takerOf(data[0].volume)
	return p.wait(status.Deleting, "pvectl describe disk "+name, "disk %s is taking over %s", name, data[0].volume)
}

// takerOf returns the Disk that is yet to take over a volume, or "".
func (p *planner) takerOf(volume string) string {
	for name, disk := range p.Set.Disks {
		if disk.Volume != volume {
			continue
		}
		if holder := p.holderOf(name); holder == nil || holder.Mark.Held.Volume == "" {
			return name
		}
	}
	return ""
}

func (p *guestPlanner) volumeName(d drive) string {
	if record := recordIn(p.next, d); record != nil && !strings.HasPrefix(record.Name, "@") {
		return record.Name
	}
	return d.key
}

func (p *guestPlanner) diskNameFor(d drive) string {
	const room = 58
	base := p.Ref.Name + "-" + p.volumeName(d)
	base = strings.TrimRight(base[:min(len(base), room)], "-")
	name := base
	for n := 2; p.Set.Disks[name] != nil || p.holderOf(name) != nil; n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

// keepInHolder moves a container's data to a protected container that never
// starts. Where that cannot be done, the container itself becomes the holder.
func (p *guestPlanner) keepInHolder() bool {
	g, data := p.have, p.data()
	snapshots, known := p.snapshots(g)
	if !known {
		return true
	}
	m := p.newMark(mark.RoleHolder, 0)
	m.Held = &mark.Held{From: p.Ref, Since: p.Intent.Request.At, Names: map[string]string{}}

	holder := p.dataHolder()
	template := p.Images.Locate(supply.Need{Digest: cmp.Or(p.boot.running(p.next), p.boot.best.Digest), Node: g.Node, Use: image.UseTemplate})
	if template.Wait != nil {
		template = p.Images.Locate(supply.Need{Digest: p.boot.best.Digest, Node: g.Node, Use: image.UseTemplate})
	}
	fixed := slices.ContainsFunc(data, func(d drive) bool { return strings.HasSuffix(d.volume, ".subvol") })
	if holder == nil && (p.boot.slot == "" || template.Wait != nil || len(snapshots) > 0 || fixed || g.isTemplate()) {
		m.VMID = g.VMID
		for _, d := range data {
			m.Held.Names[d.key] = p.volumeName(d)
		}
		p.notef("%s stays, stopped and protected, as the holder of its data", g)
		update := Update{On: On{g}, Set: map[string]string{"description": mark.Join(g.Notes, m), "onboot": "0", "protection": "1"}}
		return p.do(stepf(update, "make %s the holder of its own data", g))
	}
	if holder == nil {
		params := map[string]string{"unprivileged": cmp.Or(g.Config["unprivileged"], "0"), "protection": "1"}
		p.addBootDisk(params, rootSlot, nil, template.Location, nil)
		m.Held.StubRoot = true
		return p.createHelper(m, g.Node, params, p.want.Volumes[rootSlot].Storage, "make")
	}

	d, key := data[0], holder.freeUnused()
	if name := p.volumeName(d); holder.Mark.Held.Names[key] != name {
		named := holder.Mark.Clone()
		named.Held = new(*named.Held)
		named.Held.Names = with(named.Held.Names, key, name)
		return p.writeMark(holder, named, "record that %s of %s is %s", key, holder, name)
	}
	return p.handOver(g, d, holder, key)
}

// dataHolder returns the holder that this delete made.
func (p *guestPlanner) dataHolder() *Guest {
	for _, g := range p.Cluster.Marked(p.Ref) {
		if g.hasRole(mark.RoleHolder) && g.Node == p.have.Node && g.Mark.Held.Since.Equal(p.Intent.Request.At) {
			return g
		}
	}
	return nil
}
