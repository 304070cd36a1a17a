package cluster

import (
	"cmp"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
)

// Where our marks and helper guests keep their volumes.

// A placeholder is a volume of ours that only fills a key for a moment.
const (
	PlaceholderSize = 16 * option.MiB
	PlaceholderSlot = "mp255"
	PlaceholderName = "pve-operator-stub"
	// PlaceholderFlag tells one in rootfs from a small root: no container could start with it.
	PlaceholderFlag = "noexec"
)

// IsPlaceholder reports whether a container's drive is a placeholder.
func (d Drive) IsPlaceholder() bool {
	return d.Value["mp"] == "/"+PlaceholderName || (d.Key == RootSlot && d.Size == PlaceholderSize && d.Value["mountoptions"] == PlaceholderFlag)
}

// IsPlaceholderID reports whether a volume of a Disk's holder is a placeholder.
func IsPlaceholderID(volume string) bool {
	return strings.HasSuffix(strings.TrimSuffix(volume, ".raw"), "-"+PlaceholderName)
}

// StagingSlot is where a staging guest of this type holds a boot disk that is free to go.
func (g *Guest) StagingSlot() string {
	if g.IsContainer() {
		return "unused0"
	}
	return "scsi0"
}

// BootSize returns the size that a boot disk of this guest had in its slot.
func (g *Guest) BootSize(boot mark.Boot) option.Size {
	slot := RootSlot
	if !g.IsContainer() {
		slot = g.StagingSlot()
	}
	return option.ReadSize(ReadOption(g.Type, slot, boot.Options)["size"])
}

// FirstVolume is the volume that a staging guest was made with.
func (g *Guest) FirstVolume() Drive {
	if g.IsContainer() {
		return g.InForce(RootSlot)
	}
	if staged := g.Mark.Staged; staged != nil && staged.Slot != "" {
		return g.InForce(staged.Slot)
	}
	return g.InForce(g.StagingSlot())
}

// PreviousDrive returns the drive in which a guest holds its mark's Previous.
func (g *Guest) PreviousDrive() Drive {
	previous := g.Mark.Previous
	switch {
	case previous == nil:
		return Drive{}
	case previous.Volume == "":
		return g.InForce(g.StagingSlot())
	}
	d, _ := g.Find(previous.Volume)
	return d
}

// Offered returns the id of the boot disk that a staging guest has to give, or has just given.
func (g *Guest) Offered() string {
	if staged := g.Mark.Staged; staged != nil {
		return staged.Volume
	}
	return cmp.Or(g.Mark.Previous.Volume, g.PreviousDrive().Volume)
}

// SizeOf returns the size of a volume of a guest that bears our mark. It is zero
// for one that someone else detached, since an unusedN has no size.
func (g *Guest) SizeOf(d Drive) option.Size {
	switch record := g.Mark.RecordOf(d.Volume); {
	case d.Size != 0:
		return d.Size
	case record != nil:
		return option.Size(record.SizeBytes)
	case g.Mark.Held != nil:
		return option.Size(g.Mark.Held.Sizes[d.Key])
	}
	return 0
}
