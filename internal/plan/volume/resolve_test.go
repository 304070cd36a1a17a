package volume_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
)

func vmWith(config map[string]string) *cluster.Guest {
	return &cluster.Guest{VMID: plantest.VMID, Type: option.VM, Config: config}
}

func id(n int) string { return fmt.Sprint("data:vm-100-disk-", n) }

func TestResolve(t *testing.T) {
	const ambiguous, missing = "ambiguous", "missing"
	records := []mark.Volume{{Name: "x", Slot: "scsi1", ID: id(1), Serial: "x"}, {Name: "y", Slot: "scsi2", ID: id(2)}}
	for name, c := range map[string]struct {
		config map[string]string
		x, y   string
	}{
		"as recorded":                          {map[string]string{"scsi1": id(1), "scsi2": id(2)}, "scsi1", "scsi2"},
		"the serial under another key and id":  {map[string]string{"virtio0": id(7) + ",serial=x", "scsi2": id(2)}, "virtio0", "scsi2"},
		"the serial twice":                     {map[string]string{"scsi1": id(1) + ",serial=x", "scsi5": id(7) + ",serial=x"}, ambiguous, missing},
		"the serial on another guest's volume": {map[string]string{"scsi5": "data:vm-900-disk-0,serial=x"}, missing, missing},
		"a new id under the key":               {map[string]string{"scsi1": id(1), "scsi2": id(7)}, "scsi1", "scsi2"},
		"a new id, and the old one detached":   {map[string]string{"scsi2": id(7), "unused0": id(2)}, missing, ambiguous},
		"ids exchanged, with the serial":       {map[string]string{"scsi1": id(2) + ",serial=x", "scsi2": id(1)}, "scsi1", "scsi2"},
		"ids exchanged, without it":            {map[string]string{"scsi1": id(2), "scsi2": id(1)}, ambiguous, ambiguous},
		"detached":                             {map[string]string{"scsi1": id(1), "unused0": id(2)}, "scsi1", "unused0"},
		"detached, beside an unknown volume":   {map[string]string{"scsi1": id(1), "unused0": id(2), "unused1": id(7)}, "scsi1", missing},
		"in the slot of one that is gone":      {map[string]string{"scsi1": id(2)}, missing, ambiguous},
	} {
		var got []string
		for _, v := range volume.Resolve(records, vmWith(c.config), []string{id(1), id(2)}) {
			got = append(got, map[volume.State]string{volume.Found: v.Drive.Key, volume.Missing: missing, volume.Ambiguous: ambiguous}[v.State])
		}
		if want := []string{c.x, c.y}; !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

// A rollback or a person changes the keys, and a restore or a migration the ids.
func TestNoChangeOfOnlyKeysOrOnlyIDsMakesOneVolumePassForAnother(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys, ids := []string{"scsi1", "scsi2", "scsi3", "scsi4", "unused0", "unused1"}, []int{0, 1, 2, 3, 4, 5}
		newKeys, newIDs := keys, ids
		if rapid.Bool().Draw(t, "changes keys") {
			newKeys = rapid.Permutation(keys).Draw(t, "keys")
		} else {
			newIDs = rapid.Permutation(ids).Draw(t, "ids")
		}
		var records []mark.Volume
		var known []string
		config := map[string]string{}
		for i := range rapid.IntRange(1, 4).Draw(t, "volumes") {
			record := mark.Volume{Name: fmt.Sprint("v", i), Slot: keys[i], ID: id(ids[i])}
			if config[newKeys[i]] = id(newIDs[i]); rapid.Bool().Draw(t, "labelled") {
				if record.Serial = record.Name; !cluster.IsUnusedKey(newKeys[i]) {
					config[newKeys[i]] += ",serial=" + record.Serial
				}
			}
			records, known = append(records, record), append(known, record.ID)
		}
		for i, v := range volume.Resolve(records, vmWith(config), known) {
			if v.State == volume.Found && v.Drive.Key != newKeys[i] {
				t.Fatalf("in %v, %s is taken to be in %s", config, v.Name, v.Drive.Key)
			}
			if v.State != volume.Found && strings.Contains(config[newKeys[i]], "serial") {
				t.Fatalf("in %v, %s is not found by its serial", config, v.Name)
			}
		}
	})
}
