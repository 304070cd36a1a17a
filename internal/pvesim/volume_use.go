package pvesim

import (
	"maps"
	"slices"
	"strings"
)

// volumeUse is a volume or path that a guest's file names anywhere.
type volumeUse struct {
	disk
	// line is the first entry that names it, and attached says that this is a slot in force.
	line                 string
	attached, inSnapshot bool
}

// volumeUses lists each volume once, those of the config in force first.
func (g *guest) volumeUses() []volumeUse {
	var uses []volumeUse
	for i, section := range g.allSections() {
		for _, d := range g.driver().disks(section) {
			if d.volid != "none" && !slices.ContainsFunc(uses, func(u volumeUse) bool { return u.volid == d.volid }) {
				uses = append(uses, volumeUse{d, section[d.key], i == 0 && !d.isUnused(), g.inSnapshot(g.kind, d.volid)})
			}
		}
	}
	return uses
}

func (f *guestFile) allSections() []params {
	all := []params{f.config, f.pending}
	for _, name := range slices.Sorted(maps.Keys(f.snapshots)) {
		all = append(all, f.snapshots[name])
	}
	return all
}

func (u volumeUse) isCloudInit() bool { return u.cdrom && strings.Contains(u.volid, "-cloudinit") }

func (u volumeUse) turnsOff(option string) bool { return u.option(option) == "0" }
func (u volumeUse) turnsOn(option string) bool  { return u.option(option) == "1" }

func (u volumeUse) option(name string) string {
	for part := range strings.SplitSeq(u.line, ",") {
		if value, ok := strings.CutPrefix(part, name+"="); ok {
			return parseBoolean(value)
		}
	}
	return ""
}

// renameVolumes replaces volume ids all at once, so two may change places.
func (f *guestFile) renameVolumes(kind guestKind, renamed map[string]*volume) {
	for _, section := range f.allSections() {
		for _, d := range drivers[kind].disks(section) {
			if v, ok := renamed[d.volid]; ok {
				section[d.key] = strings.Replace(section[d.key], d.volid, v.id(), 1)
			}
		}
	}
}

// send copies a volume with its snapshots to a storage of any node. With no file
// name it takes the owner's lowest free one.
func (w *worker) send(v *volume, to *node, s *storage, file string) (*volume, error) {
	if !v.exists() {
		return nil, fail("volume '%s' does not exist", v.id())
	}
	sent, err := w.allocateOn(to, s, v.owner, file, s.pickFormat(v.format), v.size())
	if err != nil {
		return nil, err
	}
	return sent, v.copyTo(sent)
}

// copyTo makes another volume equal to this one, snapshots included.
func (v *volume) copyTo(target *volume) error {
	if err := target.grow(v.size()); err != nil {
		return err
	}
	from, to := v.state(), target.state()
	to.hasFileSystem, to.imported = from.hasFileSystem, from.imported
	to.copyContents(from)
	if target.storage.replicates() {
		to.replicationSnapshots = sortedSet(slices.Concat(to.replicationSnapshots, from.replicationSnapshots))
	}
	target.keepSnapshots(from.hasSnapshot)
	for _, snapshot := range from.snapshots {
		if to.hasSnapshot(snapshot) {
			continue
		}
		if err := target.addSnapshot(snapshot); err != nil {
			return err
		}
	}
	if err := replaceFile(target.file(), v.file()); err != nil {
		return err
	}
	return extend(target.file(), target.size())
}
