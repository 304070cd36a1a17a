package spec

import (
	"cmp"
	"time"

	"pve-operator/internal/pve/option"
)

// What holds where a guest's document is silent.
const (
	DefaultShutdownTimeout = 3 * time.Minute
	DefaultHealthTimeout   = 5 * time.Minute
	DefaultKeepPrevious    = 24 * time.Hour
)

// Type returns Proxmox's word for the guest's kind.
func (g *Guest) Type() option.GuestType {
	if g.Kind == KindContainer || g.ContainerProfile {
		return option.Container
	}
	return option.VM
}

// ShutdownTimeout is how long the guest gets to stop.
func (g *Guest) ShutdownTimeout() time.Duration {
	return cmp.Or(g.Shutdown.Timeout, DefaultShutdownTimeout)
}

// MayForce reports whether a guest that does not stop in time is powered off.
func (g *Guest) MayForce() bool { return isTrue(g.Shutdown.Force) }

// MayForceFailed is MayForce for a guest that has failed its check, and may hang.
func (g *Guest) MayForceFailed() bool { return g.Shutdown.Force == nil || *g.Shutdown.Force }

// HealthTimeout is how long the guest gets to pass its check.
func (g *Guest) HealthTimeout() time.Duration { return cmp.Or(g.Health.Timeout, DefaultHealthTimeout) }

// KeepPreviousFor is how long the previous boot disk stays for a rollback.
func (g *Guest) KeepPreviousFor() time.Duration {
	if g.KeepPrevious == nil {
		return DefaultKeepPrevious
	}
	return *g.KeepPrevious
}

// BootSlot returns the slot of the one volume that is made from an Image, or "".
func (g *Guest) BootSlot() string {
	for slot, volume := range g.Volumes {
		if volume.Source == FromImage {
			return slot
		}
	}
	return ""
}

// HasCloudInit reports whether the document names a cloud-init drive.
func (g *Guest) HasCloudInit() bool {
	for _, volume := range g.Volumes {
		if volume.Source == CloudInit {
			return true
		}
	}
	return false
}
