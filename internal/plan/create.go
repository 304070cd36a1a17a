package plan

import (
	"cmp"
	"maps"
	"slices"

	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// create makes the guest in one call, with its mark. What that call cannot do
// is ordinary drift, which finishCreation corrects before the first start.
func (p *guestPlanner) create() bool {
	p.Creates, p.activity, p.why = true, status.Creating, "the guest does not exist"
	p.resolveMounts()
	p.describeCreation()
	p.Known.Adopted = p.Intent.Adopt // Leave to adopt does not cover a guest that comes later.
	node := p.want.Node
	if !p.Cluster.HasNode(node) {
		return p.wait(status.Unreachable, "correct node in the document", "the cluster has no node %q", node)
	}
	g := &Guest{VMID: cmp.Or(p.want.VMID, p.Known.VMID), Node: node, Type: p.want.Type()}
	if p.outOfReach(g) || p.unreachable(node) || p.unsupportedOptions() || (!p.isCopy() && (p.bootsFromNothing() || p.hasQuota("1"))) || p.lacksRoom(g) || p.lacksExisting(g) {
		return true
	}

	m := p.newMark(mark.RoleGuest, g.VMID)
	m.Home, m.Operations, m.Served = node, 1, p.Intent.Request.At
	m.Allocating = p.allocatedSlots()
	m.Operation = &mark.Operation{Type: mark.Create, Phase: mark.Forward, Started: p.Now, Running: p.startsWhenMade()}
	var file supply.Location
	if p.boot.slot != "" && !p.isCopy() {
		var ready bool
		if file, ready = p.bootFile(node); !ready {
			return true
		}
		m.Boot = p.boot.origin(p.Now)
		m.Boot.Untried, m.Operation.Source = !m.Operation.Running, sourceOf(file)
	}
	params, ready := p.creationParams(g)
	if !ready {
		return true
	}
	var clone Clone
	if p.want.Create.Clone != 0 {
		if clone, ready = p.prepareClone(g); !ready {
			return true
		}
		m.Home = g.Node
	}

	if g.VMID == 0 {
		if g.VMID = p.reserve(mark.RoleGuest, node); g.VMID == 0 {
			return true
		}
	}
	m.VMID = g.VMID
	p.Known = Known{VMID: g.VMID, Adopted: p.Known.Adopted, Served: p.Known.Served}
	notes := mark.Join(tidyNotes(p.want.Settings["description"][option.Scalar]), m)
	if p.tooLong(notes) {
		return true
	}
	if clone.Source != nil {
		clone.Notes = notes
		return p.do(stepf(clone, "clone %s to %s on %s", clone.Source, g, g.Node))
	}

	params["description"] = notes
	storage := p.want.Create.Storage
	if p.want.Create.Restore != "" {
		p.addRestore(params)
	} else {
		storage = p.addVolumes(params, file, m.Boot)
	}
	return p.do(stepf(Create{On: On{g}, Params: params, Storage: storage}, "create %s on %s", g, node))
}

func (p *guestPlanner) startsWhenMade() bool {
	if ha := p.want.HA; ha != nil && (ha.State == haStopped || ha.State == haDisabled) {
		return false
	}
	return p.want.State == "" || p.want.State == spec.Running
}

// isCopy reports whether the guest's volumes come from another guest or a backup.
func (p *guestPlanner) isCopy() bool {
	return p.want.Create.Clone != 0 || p.want.Create.Restore != ""
}

func (p *guestPlanner) hostname() string {
	return cmp.Or(p.want.Settings[nameKey(p.want.Type())][option.Scalar], p.Ref.Name)
}

func (p *guestPlanner) describeCreation() {
	table := option.For(p.want.Type())
	for _, key := range sortedKeys(p.want.Settings) {
		o, _ := table.Lookup(key)
		p.change(key, "", show(o, p.want.Settings[key]), status.Live, "")
	}
	for _, slot := range sortedKeys(p.want.Volumes) {
		p.change(slot, "", describeVolume(p.want.Volumes[slot]), status.Live, "")
		p.warnOfBackup(slot, p.want.Volumes[slot])
		p.warnOfKept(slot, p.want.Volumes[slot])
	}
	others := map[string]string{}
	if !p.isCopy() {
		maps.Copy(others, p.imageDefaults())
	}
	maps.Copy(others, p.want.Extra)
	if len(p.mounting.mounts) > 0 {
		others[mountsField] = p.describeMounts()
		p.noteMounts()
	}
	if len(p.want.Snippets)+len(p.mounting.mounts) > 0 {
		if _, _, err := p.Images.SnippetPlace(p.want.Node); err != nil {
			p.notef("it will stay stopped while %s; %s", noSnippets(err).Message, noSnippets(err).Next)
		}
	}
	setUnlessEmpty(others, "pool", p.want.Pool)
	if p.want.HA != nil {
		others["ha"] = (&HA{State: p.wantedHAState(), Group: p.want.HA.Group}).String()
	}
	if p.want.Password != nil {
		others[passwordKey] = hidden
	}
	for part := range p.want.Snippets {
		others["cicustom."+part] = "a snippet"
	}
	for _, field := range sortedKeys(others) {
		p.change(field, "", others[field], status.Live, "")
	}
}

func (p *guestPlanner) unsupportedOptions() bool {
	return slices.ContainsFunc(sortedKeys(p.want.Settings), func(key string) bool { return p.unsupported(key, p.want.Settings[key]) }) ||
		slices.ContainsFunc(sortedKeys(p.want.Volumes), func(slot string) bool {
			return p.unsupported(slot, p.want.Volumes[slot].Options) || p.lacksBus(slot)
		})
}

// lacksRoom checks every storage before anything is allocated.
func (p *guestPlanner) lacksRoom(g *Guest) bool {
	needed := map[string]option.Size{}
	for _, slot := range sortedKeys(p.want.Volumes) {
		volume := p.want.Volumes[slot]
		needed[volume.Storage] += volume.Size
		if volume.Storage != "" && p.unusable(g.Type, g.Node, volume.Storage, needed[volume.Storage]) {
			return true
		}
		if !p.isCopy() && p.lacksSize(slot, volume) {
			return true
		}
	}
	return false
}

// finishCreation takes a new guest to its first start. Anything that it still
// lacks holds that start up: a first boot without its data disk may do harm.
func (p *guestPlanner) finishCreation(op *mark.Operation) bool {
	p.activity, p.why = status.Creating, "the guest is new"
	p.Operating, p.Operation = true, op.Type
	if p.asked(Delete, Release, Abort) {
		return p.finish(op, nil)
	}
	if p.confirmCreation(op) || p.blocked() {
		return true
	}
	if p.converge() {
		return true
	}
	if len(p.holds) > 0 && !p.have.Running {
		return p.waitFor(p.holds[0])
	}
	if p.boot.tainted(p.next) {
		// It never ran, so a replace now costs nothing, and starts it afterwards.
		return p.rebuild()
	}
	if !op.Running || p.want.State == spec.Stopped || p.want.State == spec.Template {
		return p.finish(op, nil)
	}
	checked := p.next.Boot != nil || p.namesCheck() || len(p.mounting.mounts) > 0
	return p.bringUp(op, checked, func(cause string) bool {
		if p.owesCheck() {
			return p.failOwedCheck(op, cause)
		}
		return p.finish(op, &mark.Failure{Reason: status.Unhealthy, Message: cause, At: p.Now, Digest: p.boot.running(p.next)})
	}) || p.finish(op, nil)
}

// confirmCreation makes sure that the image did not change under the import.
func (p *guestPlanner) confirmCreation(op *mark.Operation) bool {
	if op.Source == (mark.Source{}) {
		return false
	}
	step := confirm(op.Source)
	changed := p.Attempts[step.Summary].Final
	if !changed && p.once(step) {
		return true
	}
	if changed && p.next.Boot != nil {
		p.next.Boot = new(*p.next.Boot)
		p.next.Boot.Digest = ""
	}
	op.Source = mark.Source{}
	return p.writeMark(p.have, p.next, "record the boot disk's origin")
}

func sourceOf(file supply.Location) mark.Source {
	return mark.Source{Volume: file.Volume, Stamp: file.Stamp, Witness: file.Witness}
}

func confirm(source mark.Source) Step {
	return stepf(Confirm{source}, "confirm that %s did not change during the copy (%s)", source.Volume, source.Stamp)
}

func isTrue(flag *bool) bool { return flag != nil && *flag }

func setUnlessEmpty(params map[string]string, key, text string) {
	if text != "" {
		params[key] = text
	}
}

func sortedKeys[V any](options map[string]V) []string {
	return slices.SortedFunc(maps.Keys(options), option.CompareKeys)
}
