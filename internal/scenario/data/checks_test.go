package data_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
)

func (s site) expect(holds bool, format string, args ...any) {
	s.T.Helper()
	if !holds {
		s.T.Fatalf("%s\n%s", fmt.Sprintf(format, args...), s.Statuses())
	}
}

func (s site) says(text string, words ...string) {
	s.T.Helper()
	for _, word := range words {
		s.expect(strings.Contains(text, word), "%q does not say %q", text, word)
	}
}

// markAll gives each slot its own name as a marker.
func (s site) markAll(ref string, slots ...string) {
	s.T.Helper()
	for _, slot := range slots {
		s.Mark(ref, slot, slot)
	}
}

// has checks pairs of a slot and the marker in it.
func (s site) has(ref string, pairs ...string) {
	s.T.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		found := s.Marker(ref, pair[0])
		s.expect(found == pair[1], "%s of %s has the marker %q, want %q", pair[0], ref, found, pair[1])
	}
}

func (s site) lacks(ref string, slots ...string) {
	s.T.Helper()
	for _, slot := range slots {
		s.expect(s.Guest(ref).Config[slot] == "", "%s still has %s: %s", ref, slot, s.Guest(ref).Config[slot])
	}
}

func (s site) runs(ref string, version int) {
	s.T.Helper()
	slot := "scsi0"
	if strings.HasPrefix(ref, "container") {
		slot = "rootfs"
	}
	s.expect(s.Guest(ref).Running && s.Holds(ref, slot, fmt.Sprint("version ", version)), "%s does not run version %d", ref, version)
}

// only returns the one volume that holds a marker.
func (s site) only(marker string) pvesim.Volume {
	s.T.Helper()
	volumes := s.Marked(marker)
	s.expect(len(volumes) == 1, "the marker %q is in %v, want one volume", marker, volumes)
	return volumes[0]
}

func (s site) sized(marker string, size option.Size) {
	s.T.Helper()
	found := option.Size(s.only(marker).Size)
	s.expect(found == size, "the volume with %q has %s, want %s", marker, found, size)
}

// is settles, and checks a resource's reason and the words of its message and next move.
func (s site) is(ref string, reason status.Reason, words ...string) {
	s.T.Helper()
	s.Settle()
	found := s.Await(ref, reason)
	s.says(found.Message+"; "+found.Next, words...)
}

func (s site) notes(ref string) string { return strings.Join(s.Status(ref).Notes, "\n") }

func (s site) planNotes(documents, ref string) string {
	return strings.Join(s.Plan(documents)[ref].Notes, "\n")
}

// writesNothing checks that, from now until all has settled after act, we write nothing.
// A base that was there may go, since it belongs to no guest.
func (s site) writesNothing(act func()) {
	s.T.Helper()
	writes, guests := s.Writes(), s.Sim.Guests()
	act()
	s.Settle()
	wrote := slices.DeleteFunc(writes(), func(write string) bool {
		return slices.ContainsFunc(guests, func(g pvesim.Guest) bool {
			return strings.HasPrefix(g.Name, "base-") && strings.HasPrefix(write, "DELETE "+pathOf(g)+" ")
		})
	})
	s.expect(len(wrote) == 0, "wrote %q", wrote)
}

// staysUp checks that a guest is neither stopped nor started by act.
func (s site) staysUp(ref string, act func()) {
	s.T.Helper()
	vmid := s.Guest(ref).VMID
	before := len(s.Sim.PowerHistory(vmid))
	act()
	s.expect(len(s.Sim.PowerHistory(vmid)) == before, "%s was stopped or started: %v", ref, s.Sim.PowerHistory(vmid)[before:])
}

func (s site) refuses(documents string, words ...string) {
	s.T.Helper()
	s.writesNothing(func() {
		_, err := s.TryApply(documents, false)
		s.expect(err != nil, "the documents were accepted:\n%s", documents)
		s.says(err.Error(), words...)
	})
}

func (s site) declines(verb api.Verb, request api.ActionRequest, words ...string) {
	s.T.Helper()
	s.writesNothing(func() {
		_, err := s.TryDo(verb, request)
		s.expect(err != nil, "%s %s %s was accepted", verb, request.Kind, request.Name)
		s.says(err.Error(), words...)
	})
}

// detached returns the id of each detached volume by its name, or else by why it is detached.
func (s site) detached() map[string]string {
	s.T.Helper()
	ids := map[string]string{}
	for _, volume := range s.Get(api.KindVolume).Volumes {
		ids[cmp.Or(volume.Name, volume.Why)] = volume.Volume
	}
	return ids
}

func (s site) noOrphans() {
	s.T.Helper()
	s.expect(len(s.Orphans()) == 0, "no config names %v", s.Orphans())
}

func (s site) nothingLeft() {
	s.T.Helper()
	s.expect(len(s.Sim.Guests()) == 0 && len(s.Sim.Volumes()) == 0, "left over: %v and %v", s.Sim.Guests(), s.Sim.Volumes())
}

// volumes leaves out the images in bases.
func (s site) volumes() []pvesim.Volume {
	return slices.DeleteFunc(s.Sim.Volumes(), func(v pvesim.Volume) bool { return strings.Contains(v.VolID, ":base-") })
}
