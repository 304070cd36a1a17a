package volume

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Serial returns the drive serial for a Disk's or a volume's name.
func Serial(name string) string {
	const limit, kept = 20, 11
	if len(name) <= limit {
		return name
	}
	return name[:kept] + "-" + stored.Fingerprint(name)[:limit-kept-1]
}

// hasSerial reports whether a drive other than that of a volume has a serial.
func hasSerial(g *cluster.Guest, serial, except string) bool {
	return g != nil && serial != "" && slices.ContainsFunc(g.DrivesWith("serial="+serial), func(d cluster.Drive) bool {
		return d.Value["serial"] == serial && d.Volume != except
	})
}

// SerialFor returns the serial of the own volume that the document has in a slot: the
// document's, the one that it has, or else its name, made unique within the guest.
func SerialFor(c *guest.Context, slot string) string {
	name, record := mark.RecordName(slot, c.Want.Volumes[slot]), *cmp.Or(c.RecordFor(slot), &mark.Volume{})
	usable := func(serial string) bool {
		for other, v := range c.Want.Volumes {
			if other != slot && (v.Options["serial"] == serial || (v.Source == spec.FromDisk && Serial(v.Disk) == serial)) {
				return false
			}
		}
		reserved := c.Next != nil && c.Next.FindRecord(func(other mark.Volume) bool { return other.Serial == serial && other.Name != name }) != nil
		return spec.MountSerial.MatchString(serial) && !reserved && !hasSerial(c.Have, serial, record.ID)
	}
	serial := cmp.Or(c.DriveFor(slot).Value["serial"], record.Serial)
	if !usable(serial) {
		serial = Serial(name)
	}
	for n := 2; !usable(serial); n++ {
		serial = Serial(fmt.Sprintf("%s_%d", name, n))
	}
	return cmp.Or(c.Want.Volumes[slot].Options["serial"], serial)
}

// Allocation returns the text that makes the document's volume in an empty slot. A VM's
// data disk gets its serial in that write: a later one would change its path in the guest.
func Allocation(c *guest.Context, slot string) string {
	v := c.Allocated(slot)
	if v.Source == spec.CloudInit {
		return cluster.DriveLine(c.Want.Type(), slot, v.Storage+":cloudinit", v.Options)
	}
	if c.IsDataDrive(slot) {
		v.Options = v.Options.With("serial", SerialFor(c, slot))
	}
	if IsBackedUp(slot, v) {
		v.Options = v.Options.With("backup", "1")
	}
	// An EFI disk or TPM has no size in its document, and Proxmox ignores this one.
	return cluster.DriveLine(c.Want.Type(), slot, v.Storage+":"+cmp.Or(v.Size, option.GiB).GiBText(), v.Options)
}

// IsBackedUp reports whether a volume gets backup=1 unasked: Proxmox leaves a mount point out of backups.
func IsBackedUp(slot string, v spec.Volume) bool {
	_, named := v.Options["backup"]
	return !named && v.Source == spec.Own && strings.HasPrefix(slot, "mp")
}
