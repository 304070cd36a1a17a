package rig

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"pve-operator/internal/pvesim"
)

// A marker lies past any image of the rig, and within the smallest EFI disk.
const (
	markerOffset = 64 << 10
	markerSize   = 128
)

// Guest returns the guest behind a resource, or a Disk's holder, as Proxmox has it.
func (r *Rig) Guest(ref string) pvesim.Guest {
	r.T.Helper()
	vmid := r.Status(ref).VMID
	guest, found := r.Sim.Guest(vmid)
	if !found {
		r.T.Fatalf("%s has vmid %d, and there is no such guest:\n%s", ref, vmid, r.Statuses())
	}
	return guest
}

// Holds reports whether the volume in a slot has text near its start, as it does
// if it was made from an image with that text.
func (r *Rig) Holds(ref, slot, text string) bool {
	r.T.Helper()
	return bytes.Contains(r.Sim.Head(r.Guest(ref).VMID, slot), []byte(text))
}

// Mark writes a marker into the volume in a slot, as the guest would write data.
func (r *Rig) Mark(ref, slot, marker string) {
	r.T.Helper()
	r.Must(WriteMarker(r.volumeFile(ref, slot), marker))
}

// WriteMarker is Mark for a volume's file.
func WriteMarker(path, marker string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	padded := make([]byte, markerSize)
	copy(padded, marker)
	_, err = file.WriteAt(padded, markerOffset)
	return errors.Join(err, file.Close())
}

// Marker returns the marker of the volume in a slot, or "" if it has none.
func (r *Rig) Marker(ref, slot string) string {
	r.T.Helper()
	return ReadMarker(r.volumeFile(ref, slot))
}

// volumes leaves out the replicas, which have the id of a volume on their guest's node.
func (r *Rig) volumes() []pvesim.Volume {
	return slices.DeleteFunc(r.Sim.Volumes(), func(volume pvesim.Volume) bool {
		guest, _ := r.Sim.Guest(volume.Owner)
		return volume.Node != "" && guest.Node != volume.Node && slices.ContainsFunc(slices.Collect(maps.Keys(guest.Volumes)), func(slot string) bool {
			return guest.Volumes[slot] == volume.VolID && r.Sim.HasReplica(volume.Node, guest.VMID, slot)
		})
	})
}

// Marked returns the volumes that hold a marker, attached or not.
func (r *Rig) Marked(marker string) []pvesim.Volume {
	return slices.DeleteFunc(r.volumes(), func(volume pvesim.Volume) bool { return ReadMarker(volume.Path) != marker })
}

// Contents returns a volume's marker and the bytes before it, or nil if it is gone.
func (r *Rig) Contents(node, volid string) (marker string, head []byte) {
	path, _ := r.Sim.VolumePath(node, volid)
	file, err := os.Open(path)
	if err != nil {
		return "", nil
	}
	defer file.Close()
	head = make([]byte, imageSize)
	_, _ = file.ReadAt(head, 0) // A volume may be shorter.
	return ReadMarker(path), head
}

func (r *Rig) volumeFile(ref, slot string) string {
	r.T.Helper()
	guest := r.Guest(ref)
	path, err := r.Sim.VolumePath(guest.Node, guest.Volumes[slot])
	if err != nil {
		r.T.Fatalf("%s has no volume in %s, only %v: %v", ref, slot, guest.Volumes, err)
	}
	return path
}

// ReadMarker is Marker for a volume's file.
func ReadMarker(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	marker := make([]byte, markerSize)
	_, _ = file.ReadAt(marker, markerOffset) // A short volume has none.
	return string(bytes.TrimRight(marker, "\x00"))
}

// Orphans returns the volumes that no guest's config names.
func (r *Rig) Orphans() []pvesim.Volume {
	named := map[string]bool{}
	for _, guest := range r.Sim.Guests() {
		for _, volid := range guest.Volumes {
			if path, err := r.Sim.VolumePath(guest.Node, volid); err == nil {
				named[path] = true
			}
		}
	}
	return slices.DeleteFunc(r.volumes(), func(volume pvesim.Volume) bool { return named[volume.Path] })
}

// Writes returns a function that lists what the orchestrator has asked Proxmox
// to change since this call.
func (r *Rig) Writes() (since func() []string) {
	before := len(r.writes.all())
	return func() []string { return r.writes.all()[before:] }
}

type writeLog struct {
	mu     sync.Mutex
	writes []string
}

func (l *writeLog) intercept(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
	if request.User == Token && request.IsWrite() {
		l.mu.Lock()
		l.writes = append(l.writes, fmt.Sprint(request, " ", request.Params))
		l.mu.Unlock()
	}
	return next()
}

func (l *writeLog) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.writes)
}
