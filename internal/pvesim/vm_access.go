package pvesim

import (
	"cmp"
	"slices"
	"strings"
)

// vmPrivileges gives the privileges of which one is needed to set a key or a
// family of keys. Only root may set a key that is neither here nor a device.
var vmPrivileges = func() map[string][]string {
	byKey := map[string][]string{}
	for privileges, keys := range map[string]string{
		"VM.Config.CPU":    "cores cpu cpulimit cpuunits numa smp sockets vcpus",
		"VM.Config.Memory": "memory balloon shares allow-ksm",
		"VM.Config.HWType": "acpi hotplug kvm machine scsihw smbios tablet vga watchdog audio rng",
		"VM.Config.Options": "agent autostart bios description keyboard localtime migrate_downtime migrate_speed " +
			"name onboot ostype protection reboot startdate startup tdf template",
		"VM.PowerMgmt":                          "freeze",
		"VM.Config.Disk":                        "boot bootdisk vmstatestorage vmstate",
		"VM.Config.Network":                     "net",
		"VM.Config.Cloudinit VM.Config.Network": "cicustom cipassword citype ciuser ciupgrade nameserver searchdomain sshkeys ipconfig",
	} {
		for key := range strings.FieldsSeq(keys) {
			byKey[key] = strings.Fields(privileges)
		}
	}
	return byKey
}()

// vmRights answers what a caller may do to a VM. A pool counts only while the VM is created in it.
type vmRights struct {
	*worker
	vmid int
	pool string
}

func (v vmRights) require(anyOf ...string) error {
	if v.pool != "" && v.cluster.allowedAny(v.who, poolPath(v.pool), anyOf...) {
		return nil
	}
	return v.cluster.require(v.who, guestPath(v.vmid), anyOf...)
}

func (v vmRights) checkKeys(keys []string) error {
	for _, key := range keys {
		privileges := vmPrivileges[family(key)]
		switch {
		case v.who.isRoot() || isDriveSlot(key) || slices.Contains([]string{"unused", "serial", "usb", "hostpci", "virtiofs", "tags"}, family(key)):
			continue
		case privileges == nil:
			return fail("only root can set '%s' config", key)
		}
		if err := v.require(privileges...); err != nil {
			return err
		}
		if key == "startup" {
			if err := v.cluster.require(v.who, "/", "Sys.Modify"); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkValue covers the keys whose rights depend on their value. The verb is for the refusal.
func (v vmRights) checkValue(verb, key, value string) error {
	mapped := func(kind, name string) error {
		return cmp.Or(v.cluster.require(v.who, "/mapping/"+kind+"/"+name, "Mapping.Use"), v.require("VM.Config.HWType"))
	}
	if v.who.isRoot() {
		return nil
	}
	switch family(key) {
	case "serial":
		if value != "socket" {
			return fail("only root can %s '%s' config for real devices", verb, key)
		}
		return v.require("VM.Config.HWType")
	case "usb":
		usb := usbFormat.read(value)
		if usb.has("mapping") {
			return mapped("usb", usb["mapping"])
		} else if !strings.EqualFold(usb["host"], "spice") {
			return fail("only root can set '%s' config for real devices", key)
		}
		return v.require("VM.Config.HWType")
	case "hostpci":
		pci := pciFormat.read(value)
		if pci.has("host") {
			return fail("only root can set '%s' config for non-mapped devices", key)
		}
		return mapped("pci", pci["mapping"])
	case "virtiofs":
		return v.require("VM.Config.Disk")
	case "tags":
		return v.require("VM.Config.Options")
	case "net":
		nic := nicFormat.read(value)
		return v.cluster.checkBridgeAccess(v.who, nic["bridge"], nic["tag"])
	}
	return nil
}

func (v vmRights) checkBridges(settings params) error {
	for _, key := range keysOf(settings, "net") {
		if err := v.checkValue("set", key, settings[key]); err != nil {
			return err
		}
	}
	return nil
}

func (v vmRights) checkDrive(d drive) error {
	switch {
	case d.isCloudInit():
		return cmp.Or(v.require("VM.Config.Cloudinit"), v.require("VM.Config.CDROM"))
	case d.isCDROM():
		return v.require("VM.Config.CDROM")
	}
	return v.require("VM.Config.Disk")
}

// checkStorages covers the volumes that settings name, make or import.
func (v vmRights) checkStorages(settings params, workingStorage string) error {
	for _, d := range drives(settings) {
		if err := v.checkTarget(d); err != nil {
			return err
		}
		if d.has("import-from") {
			if err := v.checkSource(d, workingStorage); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v vmRights) checkTarget(d drive) error {
	c := v.cluster
	if id, _, ok := d.wantsVolume(); ok && !d.isCDROM() && !isUnusedSlot(d.key) {
		if err := c.require(v.who, "/storage/"+id, "Datastore.AllocateSpace"); err != nil {
			return err
		}
		_, err := c.imageStorage(v.node, id)
		return err
	}
	switch {
	case d.volid() == "none" || d.wantsCloudInit():
		return nil
	case d.volid() == "cdrom":
		return c.require(v.who, "/", "Sys.Console")
	}
	volume, err := c.volume(v.node, d.volid())
	if err == nil && isUnusedSlot(d.key) && volume.content != "images" {
		return fail("unable to use volume %s - content type needs to be 'images'", d.volid())
	}
	if err := c.checkVolumeAccess(v.who, v.node, d.volid()); err != nil {
		return err
	}
	if err == nil && volume.content != "images" && volume.content != "iso" {
		return badParam(d.key, "content type needs to be 'images' or 'iso'")
	}
	return nil
}

func (v vmRights) checkSource(d drive, workingStorage string) error {
	c, volid := v.cluster, d.params["import-from"]
	if !volidPattern.MatchString(volid) {
		return c.checkVolumeAccess(v.who, v.node, volid)
	}
	source, err := c.volume(v.node, volid)
	switch {
	case err != nil:
		return err
	case source.content == "images":
		return c.require(v.who, guestPath(source.owner), "VM.Clone")
	case source.content != "import":
		return badParam(d.key, "%s has wrong type '%s' - needs to be 'images' or 'import'", volid, source.content)
	case source.member != "":
		id, param := source.storage.ID, d.key
		if workingStorage != "" {
			id, param = workingStorage, "import-working-storage"
		}
		if s := c.storages[id]; s == nil || !s.holds("images") || !s.isFileBased() {
			return badParam(param, "import working storage '%s' does not support 'images' content type or is not file based.", id)
		}
		if err := c.require(v.who, "/storage/"+id, "Datastore.AllocateSpace"); err != nil {
			return err
		}
	}
	return source.checkAccess(v.who)
}

// imageStorage finds a storage for a VM's disks.
func (c *Cluster) imageStorage(n *node, id string) (*storage, error) {
	s, err := c.storage(n, id)
	if err == nil && !s.holds("images") {
		return nil, badParam("storage", "storage '%s' does not support vm images", id)
	}
	return s, err
}
