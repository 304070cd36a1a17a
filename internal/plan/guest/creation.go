package guest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// What a guest is given when it is made.

// UpgradeKey is the option that has each new boot disk upgrade its packages.
const UpgradeKey = "ciupgrade"

// ImageDefaults returns what a VM that boots from an Image has where its document is
// silent. The API's defaults do not suit cloud images: their kernels lack the controller
// lsi, several need more than the CPU kvm64, and an upgrade comes after the check.
func (c *Context) ImageDefaults() map[string]string {
	if c.Want.Type() != option.VM || c.Boot.Name == "" {
		return nil
	}
	defaults := map[string]string{"scsihw": "virtio-scsi-single"}
	if !c.IsARM() {
		defaults["cpu"] = "x86-64-v2-AES"
	}
	if c.Boot.Slot != "" && (c.Want.HasCloudInit() || (c.Have != nil && c.Have.HasCloudInit())) {
		defaults[UpgradeKey] = "0"
	}
	maps.DeleteFunc(defaults, func(key, _ string) bool { return c.Names(key) })
	return defaults
}

// IsARM reports whether the VM has the machine type virt.
func (c *Context) IsARM() bool {
	return strings.HasPrefix(c.Setting("machine")["type"], "virt") || c.Setting("arch")[option.Scalar] == "aarch64"
}

// CreationParams returns the settings that a token may give a new guest.
func (c *Context) CreationParams() map[string]string {
	want := c.Want
	params := map[string]string{cluster.NameKey(want.Type()): c.Hostname()}
	if want.Type() == option.Container && want.Create.Restore == "" {
		// Proxmox 8 and 9 disagree on the default.
		params["unprivileged"] = cmp.Or(want.Settings["unprivileged"][option.Scalar], "1")
	}
	maps.Copy(params, c.ImageDefaults())
	for key, value := range want.Settings {
		o := c.Option(key)
		// These wait until the guest has its drives, and is in its pool.
		later := key == "boot" || key == "protection" || key == "tags"
		later = later || (slices.Contains(ImageKeys, key) && c.NextOCI() != nil) // The image's values are recorded first.
		// Without nesting, Proxmox warns of the template's systemd.
		if key == "features" && o.NeedsRoot(nil, value, params) {
			value = option.Value{}.With("nesting", value["nesting"])
		}
		if text := o.FormatRequest(value); !later && text != "" && !o.NeedsRoot(nil, value, params) {
			params[key] = text
		}
	}
	if maps.Copy(params, want.Extra); want.Pool != "" {
		params["pool"] = want.Pool
	}
	return params
}

// RootParams returns what a container's root is made with, each time. A VM has none.
func (c *Context) RootParams() (map[string]string, *step.Outcome) {
	if c.Want.Type() != option.Container {
		return nil, nil
	}
	password, wait := c.Reveal(c.Want.Create.Password)
	params := c.UnpackParams()
	params["password"], params["ssh-public-keys"] = password, c.Want.Create.SSHPublicKeys
	maps.DeleteFunc(params, func(_, text string) bool { return text == "" })
	return params, wait
}

// UnpackParams returns those of them that a restore takes too.
func (c *Context) UnpackParams() map[string]string {
	create, params := c.Want.Create, map[string]string{}
	if create.BWLimit != 0 {
		params["bwlimit"] = strconv.Itoa(create.BWLimit)
	}
	if create.IgnoreUnpackErrors != nil && *create.IgnoreUnpackErrors {
		params["ignore-unpack-errors"] = "1"
	}
	return params
}

// FirstBootOrder is the order of a new VM. Proxmox's own would put an IDE data
// disk before the boot disk, and take the cloud-init drive for the installer.
func (c *Context) FirstBootOrder() []string {
	if named := cluster.BootDevices(c.Want.Settings["boot"]); len(named) > 0 {
		return named
	}
	if c.Boot.Slot != "" {
		return []string{c.Boot.Slot}
	}
	var disks, cdroms []string
	for _, bus := range []string{"scsi", "virtio", "sata", "ide"} {
		for _, slot := range option.KeysOfFamily(c.Want.Volumes, bus) {
			switch c.Want.Volumes[slot].Source {
			case spec.CDROM:
				cdroms = append(cdroms, slot)
			case spec.CloudInit:
			default:
				disks = append(disks, slot)
			}
		}
	}
	nics := option.KeysOfFamily(c.Want.Settings, "net")
	return slices.Concat(disks[:min(len(disks), 1)], cdroms, nics[:min(len(nics), 1)])
}

// IsDataDrive reports whether the document has an own data volume of a VM in a slot.
func (c *Context) IsDataDrive(slot string) bool {
	return c.Option(slot).Role == option.Drive && c.Want.Volumes[slot].Source == spec.Own
}

// MediumLine returns the text that puts a medium in a CD drive.
func MediumLine(slot, volume string, options option.Value) string {
	return cluster.DriveLine(option.VM, slot, volume, options.With("media", "cdrom"))
}

// FirstMediumLine returns the text of a new guest's CD drive. An Image's file is put in later.
func FirstMediumLine(slot string, v spec.Volume) string {
	return MediumLine(slot, cmp.Or(v.ID, "none"), v.Options)
}

// ChangeMedium puts another medium in a CD drive.
func (c *Context) ChangeMedium(d cluster.Drive, medium string) *step.Outcome {
	return step.Set(c.Have, d.Key, MediumLine(d.Key, medium, d.Options().With("size", "")), "put %s in %s of %s", medium, d.Key, c.Have)
}

// TidyNotes returns a text as it reads back from a guest's notes.
func TidyNotes(text string) string {
	text, _, _ = mark.Split(mark.Join(strings.ReplaceAll(text, "\r\n", "\n"), nil))
	return text
}

// KeptDiskName returns the nth name, from 1, for the Disks that a delete keeps of a volume.
func (c *Context) KeptDiskName(volumeName string, n int) string {
	const room = 58
	name := c.Ref.Name + "-" + volumeName
	if name = strings.TrimRight(name[:min(len(name), room)], "-"); n > 1 {
		name += "-" + strconv.Itoa(n)
	}
	return name
}

// defaultRootSize is that of a new container's root whose document gives none.
const defaultRootSize = 4 * option.GiB

// BootVolume returns the document's boot disk. A root with no size keeps the one that
// it has, which is zero for a subvolume without a limit.
func (c *Context) BootVolume() spec.Volume {
	v := c.Allocated(c.Boot.Slot)
	if v.Size != 0 || c.Boot.Slot != cluster.RootSlot {
		return v
	}
	if v.Size = defaultRootSize; c.Have != nil && c.Have.InForce(cluster.RootSlot).Value["size"] != "" {
		v.Size = c.Have.InForce(cluster.RootSlot).Size
	}
	return v
}

// Allocated returns the document's volume in a slot, with the format to ask for.
func (c *Context) Allocated(slot string) spec.Volume {
	v := c.Want.Volumes[slot]
	if c.Want.Type() == option.VM && slot != "tpmstate0" && (v.Source == spec.Own || v.Source == spec.FromImage) {
		v.Options = v.Options.With("format", c.FormatOn(c.Node(), v.Storage, v.Options["format"]))
	}
	return v
}
