// Package guesttype holds what differs between a VM and a container when a boot
// disk is made, staged and put in its slot.
package guesttype

import (
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Type is VM or Container.
type Type interface {
	// BootNoun is what a message calls its boot disk.
	BootNoun() string
	// ImageUse is the form in which it takes an image.
	ImageUse() image.Use
	// BootDiskParams returns the parameters of a creation that make a boot disk from a file.
	BootDiskParams(slot string, volume spec.Volume, file string, origin *mark.Origin) map[string]string
	// StagingParams returns the slot and the other parameters of a staging guest for g.
	StagingParams(g *cluster.Guest, hostname string) (slot string, params map[string]string)
	// StagedOptions returns the sub-keys of a boot disk while a staging guest has it, given its document's.
	StagedOptions(named option.Value) option.Value
	// FinishStaging gets a staged disk ready to be reassigned.
	FinishStaging(s *cluster.Guest, size option.Size) *step.Outcome
	// BootOptions returns the sub-keys of a new boot disk, given those of the old one.
	BootOptions(old option.Value, size option.Size, origin mark.Origin) option.Value
	// BootSettings returns those of a guest's options that come and go with its boot disk.
	BootSettings(g *cluster.Guest) map[string]string
	// SwapOptions returns what else the write must set that puts in in the place of out.
	SwapOptions(g *cluster.Guest, op *mark.Operation, in, out mark.Boot) map[string]string
}

// Of returns the Type of a guest.
func Of(guest option.GuestType) Type {
	if guest == option.Container {
		return Container{}
	}
	return VM{}
}
