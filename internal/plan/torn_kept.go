package plan

import (
	"fmt"
	"maps"
	"slices"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// A handover that broke during a delete with --keep-data. The request may be
// aborted or lost meanwhile, so the guest looks for one whatever it is asked.

// settleKept mends such a handover, or waits for root to.
func (p *guestPlanner) settleKept() bool {
	switch {
	case p.asked(Release):
		return false
	case p.have.isContainer():
		return slices.ContainsFunc(p.holders, p.settleHolder)
	case p.asked(Delete):
		return false // The Disk meets the break by trying again, as it does for a detached volume.
	}
	takers := p.takers(p.have.owns)
	return slices.ContainsFunc(p.have.ownDisks(), func(d drive) bool {
		if d.isUnused() {
			return false
		}
		holder := p.holderAwaiting(d, takers)
		return holder != nil && holder.Node == p.have.Node && p.brokeOff(d, holder, "unused0")
	})
}

// holderAwaiting returns the holder of a Disk that is yet to take a VM's volume.
// A Disk that a delete stored goes with the store, so its name is tried too.
func (p *guestPlanner) holderAwaiting(d drive, takers []*spec.Disk) *Guest {
	for _, disk := range takers {
		if disk.Volume == d.volume {
			return p.holderOf(disk.Name)
		}
	}
	for n := 1; ; n++ {
		holder := p.holderOf(p.diskName(p.volumeName(d), n))
		if holder == nil || (holder.Mark.Held.Source == d.volume && holder.Mark.Held.Volume == "") {
			return holder
		}
	}
}

// brokeOff is halfRenamed for a handover that may never have been tried.
func (p *guestPlanner) brokeOff(d drive, holder *Guest, key string) bool {
	arrived, known := p.arrived(holder, d.storage())
	return !known || (len(arrived) > 0 && p.halfRenamed(p.have, d, holder, key))
}

// settleHolder sees to the volume that was last on its way to a container's
// holder. That vmid owned nothing when we chose it, so what it owns is not another's.
func (p *guestPlanner) settleHolder(holder *Guest) bool {
	held := holder.Mark.Held
	if held.Key == "" || holder.Config[held.Key] != "" || holder.Node != p.have.Node {
		return false
	}
	deleting := p.asked(Delete) && holder == p.dataHolder()
	if d, listed := p.have.find(held.Source); listed {
		return !deleting && (p.brokeOff(d, holder, held.Key) || p.forgetArrival(holder))
	}
	switch volumes, known := p.arrived(holder, option.StorageOf(held.Source)); {
	case !known:
		return true
	case len(volumes) == 0:
		return p.forgetArrival(holder)
	case len(volumes) == 1:
		return p.do(stepf(set(holder, held.Key, volumes[0].ID), "list %s in %s of %s", volumes[0].ID, held.Key, holder))
	}
	p.wakeAt(p.Now.Add(lookAgain))
	return p.wait(status.VolumeMissing, fmt.Sprintf("find it, and put it in %s of %s", held.Key, holder),
		"the volume %s (%s) was to be kept, and is in no config", held.Names[held.Key], held.Source)
}

func (p *guestPlanner) forgetArrival(holder *Guest) bool {
	held := *holder.Mark.Held
	held.Names = maps.Clone(held.Names)
	delete(held.Names, held.Key)
	held.Source, held.Key = "", ""
	return p.writeHeld(holder, held, "record that no volume is on its way to %s", holder)
}
