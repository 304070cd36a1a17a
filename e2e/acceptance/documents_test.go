package acceptance

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
)

// guest is a document that a scenario edits, and a view of the guest in
// Proxmox that does not go through the orchestrator.
type guest struct {
	s          *scenario
	kind, name string
	address    pve.Address
	// fields and config hold YAML, in which $STORAGE, $OTHER and $BRIDGE are the site's.
	fields, config map[string]string
	image          *imageFamily
	bootSlot       string
}

func (s *scenario) newGuest(kind, name string, guestType option.GuestType, bootSlot string) *guest {
	// The range's first vmid is left for the orchestrator to choose.
	vmid := s.vmids.first + int(s.vmidsGiven.Add(1))
	if vmid >= s.vmids.holders() {
		s.Fatal("the scenarios have outgrown fewestVMIDs")
	}
	g := &guest{s: s, kind: kind, name: s.title + "-" + name, address: pve.Address{Node: s.node, Type: guestType, VMID: vmid}, bootSlot: bootSlot}
	g.fields = map[string]string{"node": s.node, "vmid": strconv.Itoa(vmid), "pool": s.name()}
	g.image = &imageFamily{s: s, name: g.name, guestType: guestType}
	return g
}

// vm returns a VM that is yet to be applied, whose image is in place.
func (s *scenario) vm(name string) *guest {
	s.Helper()
	g := s.newGuest("vm", name, option.VM, "scsi0")
	g.config = map[string]string{
		"memory": "64",
		// With one controller for all disks, an unplug needs no help from the guest.
		"scsihw": "virtio-scsi-pci",
		"net0":   "virtio,bridge=$BRIDGE,link_down=1",
		"scsi0":  "{image: " + g.name + ", storage: $STORAGE, size: 8M}",
	}
	g.image.release(good)
	s.apply(g.image)
	return g
}

// container is like vm.
func (s *scenario) container() *guest {
	s.Helper()
	g := s.newGuest("container", "a", option.Container, "rootfs")
	g.config = map[string]string{
		"memory": "64",
		"ostype": "unmanaged",
		"net0":   "name=eth0,bridge=$BRIDGE,link_down=1",
		"rootfs": "{image: " + g.name + ", storage: $STORAGE, size: 32M}",
	}
	g.image.release(good)
	s.apply(g.image)
	return g
}

// dataSlot is where addData puts its volume.
func (g *guest) dataSlot() string {
	if g.address.Type == option.Container {
		return "mp0"
	}
	return "scsi1"
}

// addData gives the document a data volume that a migrating release can write to.
func (g *guest) addData(storage string) {
	if g.address.Type == option.Container {
		g.config["mp0"] = "{storage: " + storage + ", size: 16M, mp: /mnt/data}"
		return
	}
	// The firmware knows only the disks in the boot order, and never flushes a qcow2 file's tables.
	g.config["boot"] = "order=scsi0;scsi1"
	g.config["scsi1"] = "{storage: " + storage + ", size: 8M, cache: writethrough}"
}

func (g *guest) ref() string { return g.kind + "/" + g.name }

func (g *guest) yaml() string {
	return fmt.Sprintf("kind: %s\nname: %s\n%sconfig:\n%s", g.kind, g.name, lines("", g.fields), lines("  ", g.config))
}

func lines(indent string, fields map[string]string) string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		fmt.Fprintf(&text, "%s%s: %s\n", indent, key, fields[key])
	}
	return text.String()
}

func (g *guest) read() pve.Config {
	g.s.Helper()
	config, err := g.s.admin.Config(g.s.ctx, g.address)
	g.s.must(err)
	return config
}

// option returns the value that is in force.
func (g *guest) option(key string) string {
	g.s.Helper()
	return g.read().Current[key]
}

// part returns one sub-key of an option.
func (g *guest) part(key, subKey string) string {
	g.s.Helper()
	return partOf(g.option(key), subKey)
}

func partOf(value, subKey string) string {
	for part := range strings.SplitSeq(value, ",") {
		if text, found := strings.CutPrefix(part, subKey+"="); found {
			return text
		}
	}
	return ""
}

// volume returns the id of the volume in a slot, which must have one.
func (g *guest) volume(slot string) string {
	g.s.Helper()
	config := g.read()
	id, _, _ := strings.Cut(config.Current[slot], ",")
	if id == "" {
		g.s.Fatalf("%s has nothing in %s: %+v", g.ref(), slot, config)
	}
	return id
}

// passwordHash returns the password that cloud-init would give the VM's user.
func (g *guest) passwordHash() string {
	g.s.Helper()
	var userData string
	g.s.must(g.s.admin.get(g.s.ctx, guestPath(g.address)+"/cloudinit/dump?type=user", &userData))
	_, rest, _ := strings.Cut(userData, "\npassword: ")
	hash, _, _ := strings.Cut(rest, "\n")
	return hash
}

// pid tells one run of the guest from the next, and is zero while it is stopped.
func (g *guest) pid() int {
	g.s.Helper()
	var current struct{ PID int }
	g.s.must(g.s.admin.get(g.s.ctx, guestPath(g.address)+"/status/current", &current))
	return current.PID
}

func (g *guest) exists() bool {
	g.s.Helper()
	free, err := g.s.admin.VMIDFree(g.s.ctx, g.address.VMID)
	g.s.must(err)
	return !free
}

// identity is what must outlast any rebuild: UUID, MAC address and pool.
func (g *guest) identity() string {
	g.s.Helper()
	config := g.read().Current
	mac := partOf(config["net0"], "virtio") + partOf(config["net0"], "hwaddr")
	if mac == "" {
		g.s.Fatalf("%s has no MAC address: %v", g.ref(), config)
	}
	guests, err := g.s.admin.guests(g.s.ctx)
	g.s.must(err)
	listed := slices.IndexFunc(guests, func(other pve.Guest) bool { return other.Address == g.address })
	if listed < 0 {
		g.s.Fatalf("the cluster does not list %s", g.address)
	}
	return fmt.Sprintf("UUID %s, MAC %s, pool %s", partOf(config["smbios1"], "uuid"), mac, guests[listed].Pool)
}

// runs checks that the guest is up, on a boot disk that was made from a release.
func (g *guest) runs(r release) {
	g.s.Helper()
	expect(g.s, "the digest of "+g.ref(), g.s.status(g).Digest, r.digest)
	g.s.holds(g.volume(g.bootSlot), r.marker)
	if g.pid() == 0 {
		g.s.Fatalf("%s does not run", g.ref())
	}
}

// hasSize checks both the config and the storage.
func (g *guest) hasSize(slot string, want option.Size) {
	g.s.Helper()
	expect(g.s, "the size in "+slot, option.ReadSize(g.part(slot, "size")), want)
	g.s.hasSize(g.volume(slot), want)
}

func (s *scenario) hasSize(id string, want option.Size) {
	s.Helper()
	var volume struct {
		Size            json.Number
		ApproximateSize json.Number `json:"approximate-size"` // in place of size, for qcow2 on LVM
	}
	s.must(s.admin.get(s.ctx, s.admin.storagePath(option.StorageOf(id))+"/content/"+url.PathEscape(id), &volume))
	expect(s, "the size of "+id, cmp.Or(option.ReadSize(volume.Size.String()), option.ReadSize(volume.ApproximateSize.String())), want)
}

func (s *scenario) storageType(name string) string {
	s.Helper()
	var storage struct{ Type string }
	s.must(s.admin.get(s.ctx, s.admin.storagePath(name)+"/status", &storage))
	return storage.Type
}

func (s *scenario) hasFormat(volume, want string) {
	s.Helper()
	var found location
	s.must(s.admin.get(s.ctx, s.admin.volumePath(volume), &found))
	expect(s, "the format of "+volume, found.Format, want)
}

// hasDefaultFormat checks a VM's volume whose document names no format. Only on these storages do we choose one.
func (s *scenario) hasDefaultFormat(volume string) {
	s.Helper()
	if slices.Contains([]string{"dir", "nfs", "cifs"}, s.storageType(option.StorageOf(volume))) {
		s.hasFormat(volume, "qcow2")
	}
}

// disk is the document of a Disk.
type disk struct {
	name   string
	fields map[string]string
}

func (s *scenario) disk(name string, fields map[string]string) *disk {
	fields["node"] = s.node
	return &disk{s.title + "-" + name, fields}
}

func (d *disk) ref() string  { return "disk/" + d.name }
func (d *disk) yaml() string { return "kind: Disk\nname: " + d.name + "\n" + lines("", d.fields) }

// slot is what a VM's document says to attach it.
func (d *disk) slot() string { return "{disk: " + d.name + "}" }
