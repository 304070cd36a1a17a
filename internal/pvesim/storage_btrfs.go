package pvesim

func init() { storageKinds["btrfs"] = btrfs{} }

// btrfs is a directory whose raw files can have snapshots, and clones that outlive their source.
type btrfs struct{ directory }

func (btrfs) formats() []string { return []string{"raw", "subvol"} }

func (btrfs) can(feature feature, name volumeName) bool {
	switch feature {
	case featureLinkedClone:
		return name.isBase() || name.format == "raw"
	case featureClonePinsBase:
		return false
	default:
		return true
	}
}
