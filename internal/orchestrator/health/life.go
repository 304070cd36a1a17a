package health

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
)

// QEMU keeps running under a kernel that has panicked, so a VM without an agent
// is judged by QEMU's counters.

// A booted Debian has written over 8 MB. A panic, an initramfs shell and a blank
// disk write nothing, and a boot loader or an initramfs at most some sectors.
const (
	systemWrites = 256 * int64(option.KiB)
	kernelBytes  = 4 * int64(option.MiB)
	loaderBytes  = 64 * int64(option.KiB)
)

// showsLife passes once the counters show a system at work, and not only firmware.
func (w *watch) showsLife(life step.Life) probe {
	const awaited = "a sign of life"
	return func(context.Context) error {
		switch {
		case isAlive(life, w.counters):
			return nil
		case w.counters.Drives != nil:
			return &miss{awaited, describeIdle(life, w.counters)}
		case w.givesNoCounters() && (!life.Connected || w.counters.Sent > 0):
			return nil // Nothing more can be seen of it.
		case life.Connected && w.counters.Sent == 0:
			return &miss{awaited, "it has sent nothing, and Proxmox shows no counters of its disks"}
		}
		return &miss{awaited, "Proxmox shows no counters of its disks"}
	}
}

func isAlive(life step.Life, c pve.Counters) bool {
	var read, written int64
	for slot, drive := range c.Drives {
		if slices.Contains(life.Installers, slot) && drive.Read >= loaderBytes {
			return true
		}
		if read += drive.Read; slices.Contains(life.Disks, slot) {
			written += drive.Written
		}
	}
	switch {
	case written >= systemWrites:
		return true
	case life.NetworkFirst && read < kernelBytes:
		return c.Received >= kernelBytes
	}
	// Firmware that falls back to the network sends too, but has read no kernel.
	return c.Sent > 0 && !life.NetworkFirst && (!life.NetworkFallback || read >= kernelBytes)
}

func describeIdle(life step.Life, c pve.Counters) string {
	text := "it has written nothing to its boot disk"
	if written := c.Drives[life.BootDisk].Written; written > 0 {
		text = fmt.Sprintf("it has written only %d bytes to its boot disk", written)
	} else if life.BootDisk == "" {
		text = "it has written nothing to a disk"
	}
	if life.Connected && c.Sent == 0 {
		text += " and sent nothing"
	}
	return text + ", as after a kernel panic, in an initramfs shell or on a blank disk; see its console"
}

// hasMounted asks the guest agent, if one answers. Otherwise it goes by the
// counters: mounting a file system writes to it, and probing a disk does not.
func (w *watch) hasMounted(mounts []step.Mount, agent bool) probe {
	return func(ctx context.Context) error {
		var listed []string
		told := false
		if agent {
			systems, err := w.client.FileSystems(ctx, w.address)
			for _, system := range systems {
				listed = append(listed, system.MountPoint)
			}
			if kind := pve.KindOf(err); err != nil && kind != pve.AgentDown && kind != pve.AgentRefused && kind != pve.Forbidden {
				return err
			}
			told = err == nil
		}
		for _, m := range mounts {
			awaited := fmt.Sprintf("%s to be mounted at %s", m.Slot, m.Path)
			switch {
			case told && !slices.Contains(listed, m.Path):
				return &miss{awaited, fmt.Sprintf("the guest agent lists only %.*s; %s", maxQuoted, strings.Join(listed, ", "), needsCloudInit)}
			case told:
			case w.counters.Drives == nil && !w.givesNoCounters():
				return &miss{awaited, "Proxmox shows no counters of its disks"}
			case w.counters.Drives != nil && w.counters.Drives[m.Slot].Written == 0:
				return &miss{awaited, "it has written nothing to that volume; " + needsCloudInit}
			}
		}
		return nil
	}
}

const needsCloudInit = "see its console, and that its image runs cloud-init"
