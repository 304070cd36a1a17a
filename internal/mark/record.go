package mark

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

// A mark has a record for each volume that the document has named. A record is
// how a volume is known again after it changed its slot or its id.

// The names of records, beside own volumes' names and slots.
const (
	BootRecord     = "@image"
	DiskPrefix     = "@disk/"
	ExistingPrefix = "@volume/"
	PreviousPrefix = "@previous/"
)

// RecordName returns the name of a volume's record, or "" for a CD-ROM or the
// cloud-init drive, which hold no data.
func RecordName(slot string, volume spec.Volume) string {
	switch volume.Source {
	case spec.FromImage:
		return BootRecord
	case spec.FromDisk:
		return DiskPrefix + volume.Disk
	case spec.Existing:
		return ExistingPrefix + volume.ID
	case spec.Own:
		return cmp.Or(volume.Name, slot)
	default:
		return ""
	}
}

// IsBorrowed reports whether a record is of a volume whose id the document gives.
func IsBorrowed(name string) bool {
	return strings.HasPrefix(name, DiskPrefix) || strings.HasPrefix(name, ExistingPrefix)
}

// IsPrevious reports whether a record is of an earlier boot disk.
func IsPrevious(name string) bool { return strings.HasPrefix(name, PreviousPrefix) }

// IsOwnData reports whether a record is of one of the guest's own data volumes.
func IsOwnData(name string) bool { return !strings.HasPrefix(name, "@") }

// FindRecord returns the first record that matches, or nil.
func (m *Mark) FindRecord(match func(Volume) bool) *Volume {
	if i := slices.IndexFunc(m.Volumes, match); i >= 0 {
		return &m.Volumes[i]
	}
	return nil
}

// Record returns the record with a name, or nil.
func (m *Mark) Record(name string) *Volume {
	return m.FindRecord(func(record Volume) bool { return record.Name == name })
}

// RecordOf returns the record of a volume, or nil.
func (m *Mark) RecordOf(id string) *Volume {
	return m.FindRecord(func(record Volume) bool { return id != "" && record.ID == id })
}

// NameOf returns what the guest's document calls or called a data volume, or "".
func (m *Mark) NameOf(id string) string {
	if record := m.RecordOf(id); record != nil && IsOwnData(record.Name) {
		return record.Name
	}
	return ""
}

// SortRecords puts the records in the one order in which they are written.
func (m *Mark) SortRecords() {
	slices.SortFunc(m.Volumes, func(a, b Volume) int { return strings.Compare(a.Name, b.Name) })
}

// ChangeBoot replaces Boot, which clones share, with a changed copy.
func (m *Mark) ChangeBoot(change func(*Origin)) {
	m.Boot = new(*m.Boot)
	change(m.Boot)
}

// maxBlocks bounds the blocks in a guest's notes. Older ones are of images that
// newer ones have long since outranked.
const maxBlocks = 8

// Block adds a block, in place of any of its digest.
func (m *Mark) Block(block Block) {
	if block.Digest == "" {
		return
	}
	blocks := append(slices.DeleteFunc(m.Blocked, func(old Block) bool { return old.Digest == block.Digest }), block)
	m.Blocked = blocks[max(0, len(blocks)-maxBlocks):]
}

// Blocks reports whether the guest must not be given a digest again.
func (m *Mark) Blocks(digest image.Digest) bool {
	return slices.ContainsFunc(m.Blocked, func(block Block) bool { return block.Digest == digest })
}

// LacksCheck reports whether a boot disk, if there is one, has yet to pass its check.
func (o *Origin) LacksCheck() bool { return o != nil && (o.Untried || o.Unchecked) }

// IsTainted reports whether a boot disk, if there is one, was copied from a file that changed meanwhile.
func (o *Origin) IsTainted() bool { return o != nil && o.Digest == "" }

// Unproven reports whether the guest failed the last start or check that we gave it.
func (f *Failure) Unproven() bool { return f != nil && (f.Down || f.Reason == status.Unhealthy) }

// Name is what a message calls the disk.
func (b Boot) Name() string {
	if b.Origin == nil {
		return "its original boot disk"
	}
	return b.Origin.File
}

// NameBeside is Name, with the digest where another disk is from other bytes of the same name.
func (b Boot) NameBeside(other *Origin) string {
	if b.Origin == nil || other == nil || b.Origin.File != other.File || b.Origin.Digest == other.Digest || b.Origin.Digest == "" {
		return b.Name()
	}
	return b.Origin.File + " (" + b.Origin.Digest.Short() + ")"
}

// NewName is what a message calls the disk that an operation puts in.
func (o *Operation) NewName() string { return o.New.NameBeside(o.Old.Origin) }

// Noun is what a message calls a replaced boot disk that counts as data.
func (p *Previous) Noun() string {
	if p.Origin == nil {
		return "the original boot disk"
	}
	return "an earlier boot disk"
}

// KeepsImage reports whether both of the operation's disks were made from one file. Giving up
// one of them on request must not block that file, or the next rebuild would take an older one.
func (o *Operation) KeepsImage() bool {
	return o.Old.Origin != nil && o.Old.Origin.Digest == o.Digest()
}
