package operation

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// A recreation resets the guest in place, so no data volume changes its name, and
// snapshots, permissions, firewall rules, HA and replication stay as they are.
//
// The boot order has a write of its own: Proxmox appends each CD drive that is
// written to, even over an order in the same request.
var (
	resetOptions = Stage{Name: "resetOptions", Next: func(c Context) *step.Outcome {
		r := c.Op.Reset
		return c.Once(c.setOptions(r.To, c.keysAt(r.From, r.To), "reset %s on %s"))
	}}.While(hasReset)

	resetBootOrder = Stage{Name: "resetBootOrder", Next: func(c Context) *step.Outcome {
		return c.Once(c.setBootOrder(c.Op.Reset.To, "reset the boot order of %s"))
	}}.While(hasReset)

	restoreOptions = Stage{Name: "restoreOptions", Next: Context.restoreOptions}

	restoreBootOrder = Stage{Name: "restoreBootOrder", Next: func(c Context) *step.Outcome {
		return c.Once(c.setBootOrder(c.Op.Reset.From, "put back the boot order of %s")).If(!c.Have.Running)
	}}.While(hasReset)
)

const (
	bootKey     = "boot"
	bootDiskKey = "bootdisk" // It completes an order in the legacy form.
)

func hasReset(c Context) bool { return c.Op.Reset != nil }

// keysAt returns the options that have their value in one set, and not that in the other.
// An option that has neither was changed during the operation, and is left alone.
func (c Context) keysAt(present, other map[string]string) []string {
	return slices.DeleteFunc(option.Keys(present), func(key string) bool {
		return key == bootKey || key == bootDiskKey || !hasOption(c.Have, key, present[key]) || hasOption(c.Have, key, other[key])
	})
}

func (c Context) setOptions(options map[string]string, keys []string, format string) *step.Outcome {
	chosen := map[string]string{}
	for _, key := range keys {
		chosen[key] = options[key]
	}
	update := step.Writing(c.Have, chosen)
	update.Slow = true
	return step.Run(update, format, strings.Join(keys, ", "), c.Have).In(c.round()).If(len(keys) > 0)
}

// setBootOrder leaves out the devices that the guest lacks, for which Proxmox would refuse the order.
func (c Context) setBootOrder(options map[string]string, format string) *step.Outcome {
	g := c.Have
	text, saved := options[bootKey]
	if order := cluster.BootDevices(cluster.ReadOption(g.Type, bootKey, text)); len(order) > 0 && !hasOption(g, bootKey, text) {
		text = bootLine(slices.DeleteFunc(order, func(key string) bool { return g.Coming(key) == nil }))
	}
	differing := map[string]string{}
	if saved && !hasOption(g, bootKey, text) {
		differing[bootKey] = text
	}
	if disk, saved := options[bootDiskKey]; saved && !hasOption(g, bootDiskKey, disk) {
		differing[bootDiskKey] = disk
	}
	return step.Run(step.Writing(g, differing), format, g).In(c.round()).If(len(differing) > 0)
}

// giveUpBootOrder has the guest come up all the same, and names the order that a person has to set again.
func giveUpBootOrder(c Context, failed *step.Outcome) *step.Outcome {
	rest := &mark.Reset{From: maps.Clone(c.Op.Reset.From), To: maps.Clone(c.Op.Reset.To)}
	var saved []string
	for _, key := range []string{bootKey, bootDiskKey} {
		if text, found := rest.From[key]; found {
			saved = append(saved, key+": "+cmp.Or(text, "unset"))
		}
		delete(rest.From, key)
		delete(rest.To, key)
	}
	return c.with(func(_ *mark.Mark, op *mark.Operation) {
		op.Reset = rest
		op.Failure = adding(op.Failure, "its boot order ("+strings.Join(saved, ", ")+") could not be set again: "+c.Cause(failed))
	}).Record("record that %s keeps the boot order of its reset", c.Have)
}

func bootLine(order []string) string {
	if len(order) == 0 {
		return ""
	}
	return cluster.BootLine(order)
}

// stillReset returns the options that an undo has yet to put back.
func (c Context) stillReset() []string {
	if !hasReset(c) {
		return nil
	}
	return c.keysAt(c.Op.Reset.To, c.Op.Reset.From)
}

func (c Context) restore(keys ...string) *step.Outcome {
	return c.setOptions(c.Op.Reset.From, keys, "put back %s on %s")
}

// restoreOptions takes the options one by one once they have failed together, so that
// an ISO which has been deleted does not keep the guest down. A missing disk does.
func (c Context) restoreOptions() *step.Outcome {
	keys := c.stillReset()
	if len(keys) == 0 {
		return nil
	}
	failed := func(key string) bool { return c.Attempt(c.restore(key)).GaveUp() }
	together := c.restore(keys...).In("together")
	if len(keys) > 1 && !c.Attempt(together).GaveUp() && !slices.ContainsFunc(keys, failed) {
		return together
	}
	return step.Each(keys, func(key string) *step.Outcome {
		d, _ := cluster.ReadDrive(c.Have.Type, key, c.Op.Reset.From[key])
		return c.restore(key).If(!failed(key) || d.IsDisk())
	})
}

// namingUnrestored adds to an undo's failure the options that Proxmox would not take back.
func (c Context) namingUnrestored(failure *mark.Failure) *mark.Failure {
	if keys := c.stillReset(); len(keys) > 0 {
		return adding(failure, strings.Join(keys, ", ")+" could not be put back: "+c.Cause(c.restore(keys[0])))
	}
	return failure
}

// comingText returns an option's text as it will be once nothing is pending, which a stop sees to.
func comingText(g *cluster.Guest, key string) string {
	if slices.Contains(g.Deleted, key) {
		return ""
	}
	return strings.TrimSpace(cmp.Or(g.Pending[key], g.Config[key]))
}

// hasOption reports whether an option means the same as a text, once nothing is pending.
func hasOption(g *cluster.Guest, key, text string) bool {
	o, known := option.For(g.Type).Lookup(key)
	present := comingText(g, key)
	if !known || text == "" || present == "" {
		return present == text
	}
	have, want := o.Read(present), o.Read(text)
	if volume := o.VolumeKey(); volume != "" { // Proxmox writes the size by itself, and names a cloud-init drive.
		have, want = have.With("size", ""), want.With("size", "")
		if option.IsCloudInit(have[volume]) && option.IsCloudInit(want[volume]) {
			want = want.With(volume, have[volume])
		}
	}
	return o.Equal(have, want)
}
