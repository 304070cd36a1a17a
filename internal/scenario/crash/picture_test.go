package crash

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// chance matches what Proxmox draws by lot.
var chance = regexp.MustCompile(`(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}|[0-9a-f]{8}-[0-9a-f-]{27}|ctime=\d+`)

var systemText = regexp.MustCompile(`system \d`)

// picture describes the cluster in sorted lines, without the ids and times that
// may differ between two runs that ended alike. A volume is known by what it holds.
func picture(r *rig.Rig) []string {
	var lines []string
	for _, guest := range r.Sim.Guests() {
		_, m, err := mark.Split(guest.Config["description"])
		if m == nil {
			lines = append(lines, fmt.Sprintf("guest %d has no mark: %v", guest.VMID, err))
			continue
		}
		add := func(format string, args ...any) {
			lines = append(lines, fmt.Sprintf("%s of %s: ", m.Role, m.Ref())+fmt.Sprintf(format, args...))
		}
		add("running %t, in pool %q, pending %v %v", guest.Running, guest.Pool, guest.Pending, guest.Deletes)
		add("operating %t, recreating %t, %d blocked", m.Operation != nil, m.Recreation != nil, len(m.Blocked))
		add("%d snapshots, of which the notes have %d", len(guest.Snapshots), len(m.Snapshots))
		for _, record := range m.Volumes {
			add("record %s in %q is %s", record.Name, record.Slot, contents(r, guest.Node, record.ID))
		}
		for key, value := range guest.Config {
			if volid := guest.Volumes[key]; volid != "" {
				value = strings.Replace(value, volid, contents(r, guest.Node, volid), 1)
			}
			if key == "parent" {
				value = "a snapshot"
			}
			if key != "description" {
				add("%s = %s", key, chance.ReplaceAllString(value, "…"))
			}
		}
	}
	for _, volume := range r.Orphans() {
		lines = append(lines, "in no config: "+contents(r, volume.Node, volume.VolID))
	}
	resources, err := r.Sim.Client.HAResources(r.T.Context())
	r.Must(err)
	for _, resource := range resources {
		lines = append(lines, fmt.Sprintf("HA wants a guest %s", resource.State))
	}
	slices.Sort(lines)
	return lines
}

func contents(r *rig.Rig, node, volid string) string {
	marker, head := r.Contents(node, volid)
	switch system := systemText.Find(head); {
	case head == nil:
		return "MISSING"
	case marker != "" || system != nil:
		return "<" + marker + string(system) + ">"
	}
	return "<blank>"
}

// identity is what must outlast even a recreation.
func identity(guest pvesim.Guest) string {
	return fmt.Sprint(guest.VMID, chance.FindAllString(guest.Config["net0"]+" "+guest.Config["smbios1"], -1))
}

// difference lists the lines that only one of two pictures has.
func difference(got, want []string) string {
	counts := map[string]int{}
	for _, line := range got {
		counts[line]++
	}
	for _, line := range want {
		counts[line]--
	}
	var text strings.Builder
	for _, line := range slices.Sorted(maps.Keys(counts)) {
		if counts[line] != 0 {
			fmt.Fprintf(&text, "%+d %s\n", counts[line], line)
		}
	}
	return text.String()
}
