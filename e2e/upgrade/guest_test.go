package upgrade

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// shape is the documents of a guest. Its Image, which is its own so that no other
// guest holds it up, pins the file VERSION.
type shape struct {
	kind, documents, boot string
	// data are the slots that get a marker.
	data []string
	// detached is the line of the last of them, which leaves the document once it has its marker.
	detached string
}

const (
	vmDocuments = `---
{kind: Image, name: NAME, match: os-*.raw, pin: os-VERSION.raw}
---
kind: VM
name: NAME
node: pve1
onNewImage: POLICY
config:
  agent: true
  net0: virtio,bridge=vmbr0
  scsi0: {image: NAME, storage: data, size: 1G, discard: on}
  scsi1: {storage: data, size: 1G, serial: own}
  ide2: {cloudinit: data}
  cipassword: {secret: password}
`
	diskDocument = `  scsi2: {disk: NAME}
---
{kind: Disk, name: NAME, node: pve1, storage: data, size: 1G}
`
	containerDocuments = `---
{kind: Image, name: NAME, match: root-*.tar, pin: root-VERSION.tar}
---
kind: Container
name: NAME
node: pve1
onNewImage: POLICY
create: {password: {secret: password}}
config:
  net0: name=eth0,bridge=vmbr0,ip=dhcp
  rootfs: {image: NAME, storage: data, size: 1G}
  mp0: {name: zones, storage: data, size: 1G, mp: /var/lib/bind}
  mp1: {storage: data, size: 1G, mp: /var/log}
`
	detachedLine = "  scsi3: {name: old, storage: data, size: 1G}\n"
	furtherLines = `  bios: ovmf
  efidisk0: {storage: data, efitype: 4m}
  scsi4: {name: logs, storage: fast, size: 1G}
  cicustom: {vendor: {text: "#cloud-config\nhostname: NAME\n"}}
`
)

var (
	plainVM    = shape{kind: "vm", documents: vmDocuments, boot: "scsi0", data: []string{"scsi1"}}
	vmWithDisk = shape{kind: "vm", documents: vmDocuments + diskDocument, boot: "scsi0", data: []string{"scsi1", "scsi2"}}
	fullVM     = shape{
		kind: "vm", documents: vmDocuments + furtherLines + detachedLine + diskDocument, boot: "scsi0",
		data: []string{"scsi1", "scsi2", "scsi4", "efidisk0", "scsi3"}, detached: detachedLine,
	}
	container = shape{kind: "container", documents: containerDocuments, boot: "rootfs", data: []string{"mp0", "mp1"}}
)

// guest is a VM or container with all that serves it. Each of those has the guest's name in its own.
type guest struct {
	shape
	name, policy string
	// markers are the slots that its markers were written in.
	markers  []string
	identity string
}

var guestName = regexp.MustCompile(`g\d{3}`)

func newGuest(number int, shape shape, policy string) *guest {
	return &guest{shape: shape, name: fmt.Sprintf("g%03d", number), policy: policy}
}

func (g *guest) ref() string { return g.kind + " " + g.name }

func (g *guest) fill(documents, version string) string {
	return strings.NewReplacer("NAME", g.name, "POLICY", g.policy, "VERSION", version).Replace(documents)
}

// on returns the guest's documents, with its Image at a version.
func (g *guest) on(version string) string {
	return g.fill(strings.Replace(g.documents, g.detached, "", 1), version)
}

func (g *guest) marker(slot string) string { return "data of " + g.name + " from " + slot }

// populate makes guests on the first image, writes their markers, and detaches what they are to have detached.
func (s *site) populate(guests []*guest) {
	s.converge(guests, func(g *guest) string { return g.fill(g.documents, first) })
	v := s.look()
	for _, g := range guests {
		found, _ := v.find(g)
		g.markers, g.identity = g.data, identity(found)
		for _, slot := range g.data {
			must(s.t, rig.WriteMarker(v.volumes[found.Volumes[slot]].Path, g.marker(slot)))
		}
	}
	s.converge(slices.DeleteFunc(slices.Clone(guests), func(g *guest) bool { return g.detached == "" }), func(g *guest) string { return g.on(first) })
}

func (s *site) converge(guests []*guest, documents func(*guest) string) {
	s.t.Helper()
	if len(guests) == 0 {
		return
	}
	var all strings.Builder
	for _, g := range guests {
		all.WriteString(documents(g))
	}
	s.apply(all.String())
	s.pvectl("", "wait", "--timeout", "2m")
}

// end is how a guest is to be.
type end struct {
	// reason is empty for a guest that is gone.
	reason status.Reason
	// runs is the version on its boot disk, and previous the one that a rollback would put back, if any.
	runs, previous string
}

// view is the cluster and the statuses at one time.
type view struct {
	statuses map[string]api.Status
	guests   []pvesim.Guest
	volumes  map[string]volume
}

// volume is known by its contents: a marker, an image's text, or nothing.
type volume struct {
	pvesim.Volume
	contents string
}

var systemText = regexp.MustCompile(`system \d`)

func (s *site) look() view {
	v := view{statuses: s.statuses(), guests: s.sim.Guests(), volumes: map[string]volume{}}
	for _, found := range s.sim.Volumes() {
		head := make([]byte, 8<<10)
		if file, err := os.Open(found.Path); err == nil {
			_, _ = file.ReadAt(head, 0) // A volume may be shorter.
			_ = file.Close()
		}
		v.volumes[found.VolID] = volume{found, rig.ReadMarker(found.Path) + string(systemText.Find(head))}
	}
	return v
}

func (v view) find(g *guest) (pvesim.Guest, bool) {
	for _, found := range v.guests {
		if found.Name == g.name {
			return found, true
		}
	}
	return pvesim.Guest{}, false
}

// family returns the guest and its helper guests.
func (v view) family(g *guest) []pvesim.Guest {
	return slices.DeleteFunc(slices.Clone(v.guests), func(found pvesim.Guest) bool { return guestName.FindString(found.Name) != g.name })
}

// chance matches what Proxmox draws by lot.
var chance = regexp.MustCompile(`(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}|[0-9a-f]{8}-[0-9a-f-]{27}|ctime=\d+`)

// identity is what must outlast even a recreation.
func identity(found pvesim.Guest) string {
	return fmt.Sprint(found.VMID, chance.FindAllString(found.Config["net0"]+" "+found.Config["smbios1"], -1))
}

// faults lists how a guest differs from its end.
func (v view) faults(g *guest, want end) (faults []string) {
	check := func(what string, got, want any) {
		if fmt.Sprint(got) != fmt.Sprint(want) {
			faults = append(faults, fmt.Sprintf("%s: got %q, want %q", what, fmt.Sprint(got), fmt.Sprint(want)))
		}
	}
	found, exists := v.find(g)
	st := v.statuses[g.ref()]
	check("the reason ("+st.Message+")", st.Reason, want.reason)
	check("whether it exists", exists, want.reason != "")
	for ref, disk := range v.statuses {
		if strings.HasPrefix(ref, "disk "+g.name) {
			check("the reason of "+ref+" ("+disk.Message+")", disk.Reason, status.Converged)
		}
	}
	for i, slot := range g.markers {
		holding := slices.DeleteFunc(slices.Collect(maps.Keys(v.volumes)), func(id string) bool { return v.volumes[id].contents != g.marker(slot) })
		if check("the volumes with the DATA from "+slot, len(holding), 1); !exists || len(holding) != 1 {
			continue
		}
		if g.detached != "" && i == len(g.markers)-1 {
			slot = "unused"
		}
		check("the slots with the DATA from "+g.markers[i], slotsOf(found, holding[0]), []string{slot})
	}
	if exists {
		check("whether it runs", found.Running, true)
		check("its boot disk", v.volumes[found.Volumes[g.boot]].contents, images[want.runs])
	}
	if exists && g.identity != "" {
		check("its identity", identity(found), g.identity)
	}
	check("what its helper guests hold, beside data", v.spares(g), slices.DeleteFunc([]string{images[want.previous]}, func(text string) bool { return text == "" }))
	return faults
}

var unusedKey = regexp.MustCompile(`^unused\d+$`)

func slotsOf(found pvesim.Guest, volid string) (slots []string) {
	for slot, id := range found.Volumes {
		if id == volid {
			slots = append(slots, unusedKey.ReplaceAllString(slot, "unused"))
		}
	}
	return slots
}

// spares describes each helper guest that holds no Disk and no kept data, by the boot disks that it owns.
func (v view) spares(g *guest) (spares []string) {
	for _, helper := range v.family(g) {
		if role := markOf(helper).Role; role == mark.RoleGuest || role == mark.RoleHolder {
			continue
		}
		var held []string
		for _, owned := range v.volumes {
			if owned.Owner == helper.VMID && owned.contents != "" && helper.Volumes["rootfs"] != owned.VolID {
				held = append(held, owned.contents)
			}
		}
		if len(held) == 0 {
			held = []string{"nothing"}
		}
		spares = append(spares, held...)
	}
	return spares
}

// markOf returns an empty mark for a guest that has none.
func markOf(found pvesim.Guest) *mark.Mark {
	if _, m, _ := mark.Split(found.Config["description"]); m != nil {
		return m
	}
	return &mark.Mark{}
}

// orphans lists the volumes that no guest owns, or that no config lists and no Disk's holder owns.
func (v view) orphans() (orphans []string) {
	for id, found := range v.volumes {
		if !slices.ContainsFunc(v.guests, func(owner pvesim.Guest) bool {
			return owner.VMID == found.Owner && (len(slotsOf(owner, id)) > 0 || markOf(owner).Role == mark.RoleHolder)
		}) {
			orphans = append(orphans, fmt.Sprintf("%s, which holds %q, is an orphan", id, found.contents))
		}
	}
	return orphans
}

// picture describes a guest and its helper guests in sorted lines, without the
// names and ids that differ between two guests that are alike.
func (v view) picture(g *guest) (lines []string) {
	for _, found := range v.family(g) {
		m := markOf(found)
		add := func(format string, args ...any) {
			lines = append(lines, strings.ReplaceAll(found.Name+": "+fmt.Sprintf(format, args...), g.name, "NAME"))
		}
		add("role %s, pool %q, pending %v %v", m.Role, found.Pool, found.Pending, found.Deletes)
		add("operating %t, recreating %t, %d blocked", m.Operation != nil, m.Recreation != nil, len(m.Blocked))
		for _, owned := range v.volumes {
			if owned.Owner == found.VMID {
				add("owns <%s> of %d bytes", owned.contents, owned.Size)
			}
		}
		if m.Role != mark.RoleGuest {
			continue
		}
		for _, record := range m.Volumes {
			add("record %s in %q is <%s>", record.Name, record.Slot, v.volumes[record.ID].contents)
		}
		for key, value := range found.Config {
			if id := found.Volumes[key]; id != "" {
				value = strings.Replace(value, id, "<"+v.volumes[id].contents+">", 1)
			}
			switch key {
			case "cipassword", "cicustom", "description":
				value = "set" // These are salted, or depend on the name.
			case "ciupgrade", "cpu", "scsihw":
				continue // A VM that is made or rebuilt today gets defaults for these, which the first release did not have.
			}
			add("%s = %s", unusedKey.ReplaceAllString(key, "unused"), chance.ReplaceAllString(value, "…"))
		}
	}
	slices.Sort(lines)
	return lines
}
