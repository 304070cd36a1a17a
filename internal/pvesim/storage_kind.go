package pvesim

// storageKind is what differs between types of storage: names and abilities.
type storageKind interface {
	// parse reads what follows the colon of a volume id, and print writes it.
	parse(name string) (volumeName, error)
	print(name volumeName) string
	// parseFile reads the name of a file in an owner's folder, or of one to be made there.
	parseFile(owner int, file string) (volumeName, error)
	// diskFile names a volume from a stem such as vm-100-disk-0.
	diskFile(stem, format string) string
	// formats lists the formats of disks, the default first.
	formats() []string
	// granularity is the unit to which sizes are rounded up.
	granularity() int64
	can(feature feature, name volumeName) bool
	// path is where the API says that the volume is.
	path(s *storage, name volumeName) string
	// taken is the error for allocating a volume that exists.
	taken(v *volume) error
	// missing is the error for reading the size of one that does not.
	missing(v *volume) error
}

type feature int

const (
	// featureSnapshot means that the volume can have snapshots.
	featureSnapshot feature = iota
	// featureRollbackAny means that it can go back to others than the newest.
	featureRollbackAny
	// featureLinkedClone means that a clone can share its data.
	featureLinkedClone
	// featureClonePinsBase means that such a clone names its base, which then cannot be freed.
	featureClonePinsBase
	// featureRename means that it can be handed to another guest.
	featureRename
	// featureTemplate means that a template renames it to a base volume.
	featureTemplate
)

// storageKinds holds the kinds by Proxmox's name for the type.
var storageKinds = map[string]storageKind{"dir": directory{}}
