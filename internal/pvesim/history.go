package pvesim

import (
	"slices"
	"time"
)

// PowerEvent is a start or a stop of a guest.
type PowerEvent struct {
	VMID    int
	Node    string
	Time    time.Time
	Running bool
	// Boot is the volume that the guest started from, if any.
	Boot string
}

// Import is a finished copy of an image file or a volume into a guest's new volume.
type Import struct {
	VMID           int
	Node           string
	Source, Target string
	Time           time.Time
}

// FreedVolume is a volume or file that was deleted.
type FreedVolume struct {
	Node, VolID string
	Time        time.Time
}

type history struct {
	power   map[int][]PowerEvent
	imports []Import
	freed   []FreedVolume
}

func (h *history) addPower(event PowerEvent) {
	if h.power == nil {
		h.power = map[int][]PowerEvent{}
	}
	h.power[event.VMID] = append(h.power[event.VMID], event)
}

// PowerHistory returns every start and stop under a vmid, oldest first.
func (c *Cluster) PowerHistory(vmid int) []PowerEvent {
	c.lock()
	defer c.unlock()
	return slices.Clone(c.history.power[vmid])
}

// Downtimes returns the time from each stop under a vmid to the next start.
func (c *Cluster) Downtimes(vmid int) []time.Duration {
	var downtimes []time.Duration
	events := c.PowerHistory(vmid)
	for i := 1; i < len(events); i++ {
		if events[i].Running {
			downtimes = append(downtimes, events[i].Time.Sub(events[i-1].Time))
		}
	}
	return downtimes
}

// Imports returns the finished imports, oldest first.
func (c *Cluster) Imports() []Import {
	c.lock()
	defer c.unlock()
	return slices.Clone(c.history.imports)
}

// Freed returns the volumes that were deleted, oldest first.
func (c *Cluster) Freed() []FreedVolume {
	c.lock()
	defer c.unlock()
	return slices.Clone(c.history.freed)
}
