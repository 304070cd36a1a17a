package operation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// A recreation resets the guest in place, so no data volume changes its name, and
// snapshots, permissions, firewall rules, HA and replication stay as they are.
var (
	resetOptions = Stage{Name: "resetOptions", Next: func(c Context) *step.Outcome {
		return c.Once(c.setOptions(c.Op.Reset.To, "reset what its document does not name on %s"))
	}}.While(hasReset)

	restoreOptions = Stage{Name: "restoreOptions", Next: func(c Context) *step.Outcome {
		return c.setOptions(c.Op.Reset.From, "give %s its options back").If(c.isReset())
	}}.While(hasReset)
)

func hasReset(c Context) bool { return c.Op.Reset != nil }

func (c Context) setOptions(options map[string]string, format string) *step.Outcome {
	differing := maps.Clone(options)
	// Proxmox changes the boot order with its devices, unless the same write sets it.
	maps.DeleteFunc(differing, func(key, text string) bool { return key != "boot" && hasOption(c.Have, key, text) })
	if len(differing) == 0 || (len(differing) == 1 && differing["boot"] != "" && hasOption(c.Have, "boot", differing["boot"])) {
		return nil
	}
	update := c.writing(differing)
	update.Slow = true
	return step.Run(update, format, c.Have)
}

// isReset reports whether some option is as the reset made it.
func (c Context) isReset() bool {
	r := c.Op.Reset
	return r != nil && slices.ContainsFunc(option.Keys(r.To), func(key string) bool {
		return hasOption(c.Have, key, r.To[key]) && !hasOption(c.Have, key, r.From[key])
	})
}

func hasOption(g *cluster.Guest, key, text string) bool {
	o, known := option.For(g.Type).Lookup(key)
	d, _ := cluster.ReadDrive(g.Type, key, text)
	switch {
	case !known || text == "" || g.Config[key] == "":
		return g.Config[key] == text
	case d.Volume != "":
		return g.InForce(key).Volume == d.Volume || (d.IsCloudInit() && g.InForce(key).IsCloudInit())
	}
	return o.Equal(g.Value(key), o.Read(text))
}

// survivors are the options that a recreation leaves alone: Proxmox's own
// bookkeeping, what identifies the guest, and what guards its data.
var survivors = []string{"digest", "meta", "vmgenid", "parent", "lock", "template", "boot", "name", "hostname", "arch", "unprivileged", "protection"}

// PlanReset returns what a recreation does to the guest's options, which may be nil. It
// refuses a guest with one that an undo could not put back.
func PlanReset(d *diff.Diff) (*mark.Reset, *step.Outcome) {
	g, reset := d.Have, &mark.Reset{From: map[string]string{}, To: map[string]string{}}
	for _, key := range slices.Concat(option.Keys(g.Config), option.Keys(d.ImageDefaults())) {
		to, changes := resetOption(d, key)
		if !changes || hasOption(g, key, to) {
			continue
		}
		switch o, known := option.For(g.Type).Lookup(key); {
		case key == cluster.PasswordKey:
			return nil, CannotRecreate(d, "name cipassword in the document", "its cloud-init password cannot be read back")
		case known && (o.NeedsRoot(g.Value(key), cluster.ReadOption(g.Type, key, to), g.Config) || o.NeedsRoot(cluster.ReadOption(g.Type, key, to), g.Value(key), g.Config)):
			return nil, CannotRecreate(d, "remove it, or name it in the document", "only root@pam could set %s again", key)
		}
		if reset.From[key], reset.To[key] = g.Config[key], to; g.InForce(key).IsCloudInit() {
			reset.From[key] = g.InForce(key).Storage() + ":cloudinit"
		}
	}
	if len(reset.To) == 0 {
		return nil, nil
	}
	remains := slices.DeleteFunc(g.BootOrder(), func(key string) bool {
		to, changes := reset.To[key]
		return changes && to == ""
	})
	if len(remains) > 0 {
		reset.From["boot"], reset.To["boot"] = cluster.BootLine(g.BootOrder()), cluster.BootLine(remains)
	}
	return reset, nil
}

// resetOption returns what an option would be on a guest that is made from the document alone.
func resetOption(d *diff.Diff, key string) (text string, changes bool) {
	g, drive := d.Have, d.Have.InForce(key)
	o, known := option.For(g.Type).Lookup(key)
	_, isVolume := d.Want.Volumes[key]
	_, isExtra := d.Want.Extra[key]
	_, ofBootDisk := d.Type.BootSettings(g)[key]
	pinned := key == "machine" && strings.HasPrefix(g.Config["ostype"], "w") // Windows would see new hardware.
	switch {
	case isVolume || isExtra || ofBootDisk || pinned || slices.Contains(survivors, key) || (key == guest.UpgradeKey && d.ImageDefaults()[key] != ""):
		return "", false
	case drive.IsUnused() || (drive.IsDisk() && (g.Owns(drive.Volume) || d.Next.RecordOf(drive.Volume) != nil)) || input.HiddenVolume(g, key, g.Config[key]) != "":
		return "", false
	case known && (d.Next.Managed.Has(key) || key == "smbios1"):
		if !o.HasSubKeys() || g.IsPending(key) {
			return "", false
		}
		value := g.Value(key)
		maps.DeleteFunc(value, func(name, _ string) bool {
			sub, known := o.SubKey(name)
			return !slices.Contains(d.Next.Managed[key], name) && !o.Generated(name) && (!known || !sub.Required)
		})
		return o.Format(value), true
	case d.ImageDefaults()[key] != "":
		return d.ImageDefaults()[key], true
	case known && !o.Deletable():
		return o.Default, o.Default != ""
	}
	return "", true
}

// Discarded returns the options in which a reset loses something.
func Discarded(reset *mark.Reset) []string {
	if reset == nil {
		return nil
	}
	return slices.DeleteFunc(option.Keys(reset.From), func(key string) bool { return key == "boot" || reset.From[key] == "" })
}

// CannotRecreate refuses a recreation.
func CannotRecreate(d *diff.Diff, next, format string, args ...any) *step.Outcome {
	if d.Boot.Slot != "" {
		next += ", or replace only its boot disk"
	}
	return step.Refuse("onNewImage", status.Unsupported, next, "%s cannot be recreated: %s", d.Have, fmt.Sprintf(format, args...))
}
