package guesttype

import (
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// VM is the Type of a virtual machine, whose boot disk has its digest as its serial.
type VM struct{}

func (VM) BootNoun() string    { return "boot disk" }
func (VM) ImageUse() image.Use { return image.UseDisk }

func (VM) BootDiskParams(slot string, volume spec.Volume, file string, origin *mark.Origin) map[string]string {
	line := cluster.DriveLine(option.VM, slot, volume.Storage+":0", volume.Options.With("serial", origin.Serial()))
	return map[string]string{slot: line + ",import-from=" + file}
}

func (VM) StagingParams(g *cluster.Guest, _ string) (string, map[string]string) {
	return g.StagingSlot(), map[string]string{}
}

// StagedOptions keeps the disk out of a backup job for all guests, which cannot leave out a pool.
func (VM) StagedOptions(named option.Value) option.Value {
	return option.Value{"backup": "0"}.With("format", named["format"])
}

func (VM) FinishStaging(s *cluster.Guest, size option.Size) *step.Outcome {
	d := s.FirstVolume()
	return step.Run(step.Resize{On: step.On{Guest: s}, Slot: d.Key, Size: size}, "grow the new boot disk to %s", size).If(d.Size < size)
}

func (VM) BootOptions(old option.Value, _ option.Size, origin mark.Origin) option.Value {
	return old.With("size", "").With("serial", origin.Serial())
}

func (VM) BootSettings(*cluster.Guest) map[string]string { return map[string]string{} }

// SwapOptions puts a first boot disk at the head of the boot order.
func (VM) SwapOptions(g *cluster.Guest, op *mark.Operation, in, out mark.Boot) map[string]string {
	if in.Volume == "" || out.Volume != "" {
		return nil
	}
	others := slices.DeleteFunc(g.BootOrder(), func(key string) bool { return key == op.Slot })
	return map[string]string{"boot": cluster.BootLine(slices.Insert(others, 0, op.Slot))}
}
