package guesttype

import (
	"cmp"

	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Container is the Type of a container, whose root only a creation can make.
type Container struct{}

func (Container) BootNoun() string    { return "root" }
func (Container) ImageUse() image.Use { return image.UseTemplate }

func (Container) BootDiskParams(slot string, volume spec.Volume, file string, _ *mark.Origin) map[string]string {
	return map[string]string{"ostemplate": file, slot: cluster.DriveLine(option.Container, slot, volume.Storage+":"+volume.Size.GiBText(), volume.Options)}
}

// StagingParams has what Proxmox writes into a root, or owns its files by.
func (Container) StagingParams(g *cluster.Guest, hostname string) (string, map[string]string) {
	params := map[string]string{"hostname": cmp.Or(g.Name(), hostname), "unprivileged": cmp.Or(g.Config["unprivileged"], "0")}
	if g.Value("features")["nesting"] == "1" && params["unprivileged"] == "1" {
		params["features"] = "nesting=1" // Or Proxmox warns that a systemd template needs it.
	}
	if g.Config["ostype"] == "unmanaged" {
		params["ostype"] = "unmanaged"
	}
	return cluster.RootSlot, params
}

func (Container) StagedOptions(option.Value) option.Value { return nil }

func (Container) FinishStaging(s *cluster.Guest, _ option.Size) *step.Outcome {
	return step.DetachRoot(s, s.Mark.Staged.Volume, s.StagingSlot())
}

func (Container) BootOptions(old option.Value, size option.Size, _ mark.Origin) option.Value {
	return old.With("size", size.String())
}

func (Container) BootSettings(g *cluster.Guest) map[string]string {
	settings := map[string]string{}
	for _, key := range []string{"ostype", "arch"} {
		if text := g.Config[key]; text != "" {
			settings[key] = text
		}
	}
	return settings
}

// SwapOptions lists the old root, which Proxmox would forget.
func (Container) SwapOptions(g *cluster.Guest, op *mark.Operation, _, out mark.Boot) map[string]string {
	if !g.Owns(out.Volume) {
		return nil
	}
	return map[string]string{g.FreeUnused(op.Inbox): out.Volume}
}
