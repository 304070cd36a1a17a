package spec

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/pve/option"
)

var (
	// volumeKeys are the sub-keys that say which volume is meant, as against how
	// it is attached.
	volumeKeys = []string{"image", "disk", "volume", "cdrom", "cloudinit", "storage", "size", "name"}

	// allocation is Proxmox's STORAGE:GIB for a new volume.
	allocation = regexp.MustCompile(`^(` + storagePattern + `):(\d+(?:\.\d+)?)([KMGTkmgt]i?[Bb]?)?$`)
	hostPath   = newFormat(`/[^,]*`, "a path without commas")
)

// volume reads a drive or mount point. One that names no source is Own, which a
// Profile may still change.
func (r *reader) volume(root *node, o *option.Option) Volume {
	pasted, problems := root.shape == scalar, len(r.problems)
	if pasted {
		root = r.splitProperties(root)
	} else if root.shape == null || (len(root.children) == 0 && !r.stored) {
		r.fail(root, "the slot is empty; give a volume such as {storage: local-lvm, size: 20G}, or leave the slot out")
	}
	v, options := Volume{Source: Own}, option.Value{}
	given := map[string]*node{}
	var source *node
	for key, n := range r.entries(root, volumeKey) {
		switch key {
		case "image", "disk", "volume", "cdrom", "cloudinit":
			if source != nil {
				r.failKey(n, "%s is given too; a slot holds one volume", strings.ToLower(source.key))
			} else {
				source = n
			}
		case "storage", "size", "name":
			given[key] = n
		default:
			r.volumeOption(n, o, &v, options)
		}
	}
	if source != nil {
		r.volumeSource(source, &v, options["media"])
	}
	if options["media"] == "cdrom" && v.Source != CDROM && v.Source != CloudInit {
		r.fail(root, "a CD-ROM is written {cdrom: MEDIUM}, with none, an Image's name or a volume id")
	}
	delete(options, "media")
	if len(options) > 0 {
		v.Options = options
	}
	r.placement(given, &v, pasted)
	if o.Role == option.Firmware {
		v.Size = 0 // Proxmox picks it
	}
	if message := misfit(v, o); message != "" {
		r.fail(root, "%s", message)
	}
	if len(r.problems) == problems && !r.stored && reflect.DeepEqual(v, Volume{Source: Own}) {
		r.fail(root, "the slot says only what Proxmox decides by itself; give it a storage, or leave the slot out")
	}
	return v
}

// volumeOption reads a sub-key. On a VM's drive, mp, fs and linked are ours and not Proxmox's.
func (r *reader) volumeOption(n *node, o *option.Option, v *Volume, options option.Value) {
	switch {
	case o.Role != option.Drive:
		r.subKey(n, o, options, volumeKeys...)
	case sameWord(n.key, "mp"):
		v.Mount = parsed(r, n, parseGuestPath)
	case sameWord(n.key, "fs"):
		v.FS = choice(r, n, Ext4, XFS)
	case sameWord(n.key, "linked"):
		v.Linked = r.boolean(n)
	default:
		r.subKey(n, o, options, slices.Concat(volumeKeys, []string{"mp", "fs", "linked"})...)
	}
}

func volumeKey(n *node) string {
	if sameWord(n.key, "file") {
		return "volume"
	}
	if key, ok := findWord(n.key, volumeKeys); ok {
		return key
	}
	return lowerKey(n)
}

// splitProperties turns a property string into the map that it stands for.
func (r *reader) splitProperties(n *node) *node {
	entries := &node{shape: mapping, key: n.key, parent: n.parent, at: n.at, keyAt: n.at}
	text := r.line(n)
	for part := range strings.SplitSeq(text, ",") {
		key, value, named := strings.Cut(part, "=")
		if !named {
			key, value = "volume", part
		}
		if strings.TrimSpace(part) != "" {
			entries.adopt(&node{shape: scalar, key: strings.TrimSpace(key), text: value, at: n.at, keyAt: n.at})
		}
	}
	if text != "" && len(entries.children) == 0 {
		r.fail(n, "the slot is empty; give a volume, or leave the slot out")
	}
	return entries
}

func (r *reader) volumeSource(n *node, v *Volume, media string) {
	switch volumeKey(n) {
	case "image":
		if v.Source = FromImage; strings.ContainsAny(n.text, ":/@") {
			r.fail(n, "give the name of an Image document; for an image in a registry, declare one with source: {oci: NAME:TAG}")
		} else {
			v.Image = r.name(n, documentName)
		}
	case "disk":
		v.Source, v.Disk = FromDisk, r.name(n, documentName)
	case "cloudinit":
		v.Source = CloudInit
		if _, err := parseBool(n.text); err == nil {
			r.fail(n, "name the storage for the drive, as in {cloudinit: local-lvm}")
		} else {
			v.Storage = r.name(n, storageName)
		}
	case "cdrom":
		v.Source = CDROM
		if text := strings.TrimSpace(n.text); isNoneOrHostDrive(text) || strings.ContainsAny(text, ":/") {
			v.ID = r.volumeID(n)
		} else if strings.Contains(text, ".") {
			r.fail(n, "%s is not a medium; give a volume id such as local:iso/NAME.iso, an Image's name, or none", quote(text))
		} else {
			v.Image = r.name(n, documentName)
		}
	default:
		r.proxmoxVolume(n, v, media)
	}
}

// isNoneOrHostDrive reports whether a medium is the empty drive or the node's own.
func isNoneOrHostDrive(medium string) bool {
	return strings.EqualFold(medium, "none") || strings.EqualFold(medium, "cdrom")
}

func (r *reader) volumeID(n *node) string {
	switch text := strings.TrimSpace(n.text); {
	case isNoneOrHostDrive(text):
		return strings.ToLower(text)
	case option.IsPath(text) && slices.Contains(strings.Split(text, "/"), ".."):
		r.fail(n, "%s has .. in it; give the path itself", quote(text))
		return ""
	case option.IsPath(text):
		return r.name(n, hostPath)
	}
	return r.name(n, volumeID)
}

// proxmoxVolume reads the volume as qm and pct take it, where one word can ask
// for a new disk, a CD-ROM or the cloud-init drive.
func (r *reader) proxmoxVolume(n *node, v *Volume, media string) {
	id := r.volumeID(n)
	switch parts := allocation.FindStringSubmatch(id); {
	case parts != nil:
		if parts[3] == "" {
			parts[3] = "G"
		}
		size, err := option.ParseSize(parts[2] + parts[3])
		if err != nil {
			r.fail(n, "%v", err)
		}
		v.Storage, v.Size = parts[1], size
	case option.IsCloudInit(id) && !option.IsPath(id):
		v.Source, v.Storage = CloudInit, option.StorageOf(id)
	case isNoneOrHostDrive(id) || media == "cdrom" || (strings.Contains(id, ":iso/") && strings.HasSuffix(strings.ToLower(id), ".iso")):
		v.Source, v.ID = CDROM, id
	default:
		v.Source, v.ID = Existing, id
	}
}

// placement reads storage, size and name, where the source leaves room for them.
// A line pasted from qm config also has a size where it only informs.
func (r *reader) placement(given map[string]*node, v *Volume, pasted bool) {
	allocated := v.Source == Own || v.Source == FromImage
	if n := given["storage"]; n != nil {
		switch storage := r.name(n, storageName); {
		case storage == "" || (v.Source == Existing && storage == option.StorageOf(v.ID)):
		case allocated && v.Storage == "":
			v.Storage = storage
		case v.Source == FromDisk:
			r.failKey(n, "the Disk's own document says where it is; leave storage out here")
		default:
			r.failKey(n, "the volume says where it is already; leave storage out")
		}
	}
	if n := given["size"]; n != nil {
		switch {
		case v.Source == FromDisk:
			r.failKey(n, "the Disk's own document has its size; leave size out here")
		case allocated && v.Size == 0:
			v.Size = r.size(n)
		case allocated:
			if size := r.size(n); size != 0 && size != v.Size {
				r.failKey(n, "the volume is given as %s too; keep one size", v.Size)
			}
		case pasted:
		case v.Source == Existing:
			r.failKey(n, "a volume given by its id is never resized; leave size out, or write storage and size for one that the guest owns")
		default:
			r.failKey(n, "a CD-ROM or cloud-init drive has no size; leave it out")
		}
	}
	if n := given["name"]; n != nil {
		if v.Name = r.name(n, documentName); v.Source != Own {
			r.failKey(n, "only a guest's own data volume takes a name; leave it out")
		}
	}
}

// misfit says why a slot cannot hold a volume, or returns "".
func misfit(v Volume, o *option.Option) string {
	isMedium := v.Source == CDROM || v.Source == CloudInit
	switch {
	case isMedium && (o.Role != option.Drive || o.Name == "virtio"):
		return "a CD-ROM or cloud-init drive needs a VM's ide, sata or scsi slot"
	case o.Role == option.Firmware && v.Source != Own && v.Source != Existing:
		return "this slot holds the VM's own state; write {storage: NAME}"
	case o.Role == option.Mount && v.Source == FromDisk:
		return "only a VM can use a Disk; give the container its own volume, with name, storage and size"
	case o.Name == "mp" && v.Source == FromImage:
		return "only rootfs is made from an Image"
	}
	return ""
}
