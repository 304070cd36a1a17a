package operation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// What a recreation is to reset, and what stands in its way.

// PlanReset returns what a recreation does to the guest's options, which may be nil. It
// refuses a guest with one that an undo could not put back.
func PlanReset(d *diff.Diff) (*mark.Reset, *step.Outcome) {
	g, reset := d.Have, &mark.Reset{From: map[string]string{}, To: map[string]string{}}
	for _, key := range slices.Concat(option.Keys(g.Config), option.Keys(d.ImageDefaults()), []string{"swap"}) { // Only a new container gets swap unasked.
		from := comingText(g, key)
		to := newOption(d, key)
		if hasOption(g, key, to) {
			continue
		}
		before, after := g.Coming(key), cluster.ReadOption(g.Type, key, to)
		switch o, known := option.For(g.Type).Lookup(key); {
		case key == cluster.PasswordKey:
			return nil, CannotRecreate(d, "name cipassword in the document", "its cloud-init password cannot be read back")
		case known && (o.NeedsRoot(before, after, g.Config) || o.NeedsRoot(after, before, g.Config)):
			return nil, CannotRecreate(d, "remove it, or name it in the document", "only root@pam could set %s again", key)
		case to == "" && slices.Contains(cluster.BootDevices(d.Want.Settings[bootKey]), key):
			return nil, CannotRecreate(d, "name it in the document, or take it out of the order", "its document boots from %s, which it does not name", key)
		}
		if drive := g.Drive(key); drive.IsCloudInit() && to == "" { // Proxmox frees it, and an undo has it made again.
			from = cluster.DriveLine(g.Type, key, drive.Storage()+":cloudinit", drive.Options().With("size", ""))
		}
		reset.From[key], reset.To[key] = from, to
	}
	if order := newBootOrder(d, reset); len(order) > 0 || len(g.BootOrder()) > 0 {
		if len(reset.To) > 0 || !slices.Equal(order, g.BootOrder()) {
			reset.From[bootKey], reset.To[bootKey] = comingText(g, bootKey), bootLine(order)
		}
		if disk := comingText(g, bootDiskKey); disk != "" && !d.Names(bootDiskKey) {
			reset.From[bootDiskKey], reset.To[bootDiskKey] = disk, ""
		}
	}
	if len(reset.To) == 0 {
		return nil, nil
	}
	return reset, nil
}

// newBootOrder keeps the order of the devices that stay: a VM may boot from a disk that
// its document does not name. It is empty for an order in the legacy form that is to stay.
func newBootOrder(d *diff.Diff, reset *mark.Reset) []string {
	g := d.Have
	goes := func(key string) bool {
		to, changes := reset.To[key]
		return g.Coming(key) == nil || (changes && to == "")
	}
	order := slices.DeleteFunc(g.BootOrder(), goes)
	legacyStays := len(g.BootOrder()) == 0 && (d.Boot.Slot == "" || d.Names(bootKey) || d.Names(bootDiskKey))
	if len(order) > 0 || legacyStays || g.IsContainer() {
		return order
	}
	return slices.DeleteFunc(d.FirstBootOrder(), goes)
}

// survivors are the options that a recreation leaves alone: Proxmox's own bookkeeping, what
// identifies the guest, and the boot order, which is planned apart.
var survivors = []string{"digest", "template", "name", "hostname", "unprivileged", bootKey, bootDiskKey}

// newOption returns what an option is to be on a guest that is made from the document alone.
func newOption(d *diff.Diff, key string) string {
	g, present := d.Have, comingText(d.Have, key)
	o, known := option.For(g.Type).Lookup(key)
	_, isExtra := d.Want.Extra[key]
	switch {
	case isExtra || slices.Contains(survivors, key) || input.HiddenVolume(g, key, present) != "":
		return present
	case !known:
		return ""
	case d.Next.OCI != nil && slices.Contains(guest.ImageKeys, key):
		return present // It changes with the root.
	case o.VolumeKey() != "":
		return newDrive(d, key)
	case o.Role == option.Internal || o.Generated(option.Scalar) || (key == "protection" && g.IsProtected()):
		return present
	case d.Next.Managed.Has(key) || key == "smbios1":
		return withoutUnnamed(d, o, key)
	case key == "machine" && strings.HasPrefix(d.Want.Settings["ostype"][option.Scalar], "w"):
		return present // Windows would see new hardware.
	case key == guest.UpgradeKey && d.ImageDefaults()[key] != "":
		return present // It changes with the boot disk.
	case d.ImageDefaults()[key] != "":
		return d.ImageDefaults()[key]
	case !o.Deletable():
		return o.Default
	}
	return ""
}

// newDrive never touches a volume that the guest owns.
func newDrive(d *diff.Diff, key string) string {
	g, drive := d.Have, d.Have.Drive(key)
	_, named := d.Want.Volumes[key]
	switch {
	case drive.Volume == "" || drive.IsUnused() || key == d.Boot.Slot || g.Owns(drive.Volume) && drive.IsDisk() || g.InForce(key).Volume != drive.Volume:
	case named && d.Next.Managed.Has(key):
		return withoutUnnamed(d, drive.Option, key, drive.Option.VolumeKey(), "media", "format", "size", "serial")
	case !named && d.Next.RecordOf(drive.Volume) == nil && !d.Next.Managed.Has(key):
		return ""
	}
	return comingText(g, key)
}

// withoutUnnamed returns an option without the sub-keys that someone set by hand.
func withoutUnnamed(d *diff.Diff, o *option.Option, key string, kept ...string) string {
	value := d.Have.Coming(key)
	count := len(value)
	maps.DeleteFunc(value, func(name, _ string) bool {
		sub, known := o.SubKey(name)
		return !slices.Contains(d.Next.Managed[key], name) && !slices.Contains(kept, name) && !o.Generated(name) && (!known || !sub.Required)
	})
	if !o.HasSubKeys() || len(value) == count {
		return comingText(d.Have, key)
	}
	return o.FormatRequest(value)
}

// Discarded returns the options in which a reset loses something that a person may have set.
func Discarded(d *diff.Diff, reset *mark.Reset) []string {
	if reset == nil {
		return nil
	}
	ofBootDisk := d.Type.BootSettings(d.Have)
	return slices.DeleteFunc(option.Keys(reset.From), func(key string) bool { return key == bootKey || reset.From[key] == "" || ofBootDisk[key] != "" })
}

// ResetPrivileges returns what the token needs on the guest for a reset and its undo.
func ResetPrivileges(g *cluster.Guest, reset *mark.Reset) (needed []string) {
	if reset == nil {
		return nil
	}
	for key := range reset.To {
		o, known := option.For(g.Type).Lookup(key)
		switch drive := g.Drive(key); {
		case drive.IsCloudInit():
			needed = append(needed, "VM.Config.CDROM", "VM.Config.Cloudinit")
		case drive.IsCDROM():
			needed = append(needed, "VM.Config.CDROM")
		case known:
			needed = append(needed, slices.DeleteFunc(strings.Fields(o.Privilege), func(word string) bool { return !strings.HasPrefix(word, "VM.") })...)
		}
	}
	slices.Sort(needed)
	return slices.Compact(needed)
}

// removesDrive reports whether a reset does what protection forbids a VM.
func removesDrive(g *cluster.Guest, reset *mark.Reset) bool {
	return reset != nil && slices.ContainsFunc(g.Drives(), func(d cluster.Drive) bool { return reset.From[d.Key] != "" && reset.To[d.Key] == "" })
}

// CannotRecreate refuses a recreation.
func CannotRecreate(d *diff.Diff, next, format string, args ...any) *step.Outcome {
	if d.Destroying != "" {
		return step.Refuse("onNewImage", status.Unsupported, next, "%s, which takes a new container, and %s cannot be made again: %s", d.Destroying, d.Have, fmt.Sprintf(format, args...))
	}
	if d.Boot.Slot != "" {
		next += ", or replace only its boot disk"
	}
	return step.Refuse("onNewImage", status.Unsupported, next, "%s cannot be recreated: %s", d.Have, fmt.Sprintf(format, args...))
}
