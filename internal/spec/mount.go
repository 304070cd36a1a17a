package spec

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/cloudconfig"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/vendordata"
)

// The mp and fs of a VM's volumes, and its persist.

// MountSerial matches the serials by which a VM can find a volume to mount.
var MountSerial = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,19}$`)

// MountSlots returns the slots of a VM's volumes that have mp, in order.
func (g *Guest) MountSlots() (slots []string) {
	for slot, volume := range g.Volumes {
		if volume.Mount != "" {
			slots = append(slots, slot)
		}
	}
	slices.SortFunc(slots, option.CompareKeys)
	return slots
}

// CannotMount says why a VM with these options would not run the script that
// mounts its volumes, and names the option. It returns "" if it would.
func CannotMount(setting func(key string) option.Value) (key, cause string) {
	switch format := setting("citype")[option.Scalar]; {
	case strings.HasPrefix(setting("ostype")[option.Scalar], "w"):
		return "ostype", "Windows does not run the script that mounts it"
	case format != "" && format != "nocloud":
		return "citype", "a cloud-init drive of type " + format + " does not deliver the script that mounts it"
	}
	return "", ""
}

var severalPaths = regexp.MustCompile(`[,; ]/`)

func parseGuestPath(text string) (string, error) {
	switch {
	case severalPaths.MatchString(text):
		return "", fmt.Errorf("%s looks like several paths; give one, or for persist a list such as [/a, /b]", quote(text))
	case strings.Contains(text, "*"):
		return "", fmt.Errorf("%s is not taken as a pattern; name the folder that holds those files", quote(text))
	case !slices.Contains(strings.Split(text, "/"), ".."):
		text = path.Clean(text)
	}
	return text, vendordata.CheckPath(text)
}

func (r *reader) persist(root *node, guestType option.GuestType) (paths []string) {
	items := root.children
	switch {
	case guestType == option.Container:
		r.failKey(root, "only VMs take it; give the container a mount point for each path")
		return nil
	case root.shape != list:
		items = []*node{root}
	case len(items) == 0:
		r.fail(root, "the list is empty; give a path such as /etc/letsencrypt, or leave persist out")
	case len(items) > MaxPersist:
		r.fail(root, "there are more than %d paths; name a folder that holds several", MaxPersist)
		return nil
	}
	for _, n := range items {
		if kept := parsed(r, n, parseGuestPath); kept != "" {
			paths = append(paths, kept)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func isWithin(inner, outer string) bool { return strings.HasPrefix(inner+"/", outer+"/") }

func (c *guestCheck) vmMounts(slots []string, whole bool) {
	var paths, serials claims
	for _, slot := range slots {
		v, field := c.Volumes[slot], "config."+slot
		serial := v.Options["serial"]
		switch {
		case v.Mount == "":
			if v.FS != "" && whole {
				c.fail(field+".fs", "only a volume with mp is formatted; give mp, or leave fs out")
			}
		case v.Source == Existing:
			c.fail(field+".mp", "a volume given by its id is not mounted for you; make a Disk of it, or describe it by storage and size")
		case v.Source != Own && v.Source != FromDisk:
			c.fail(field+".mp", "only a data volume or a Disk is mounted; leave mp out")
		case v.Options["ro"] == "1" || v.Options["snapshot"] == "1":
			c.fail(field+".mp", "a volume with ro or snapshot keeps nothing that is written to it; leave out that, or mp")
		case serial != "" && !MountSerial.MatchString(serial):
			c.fail(field+".serial", "the guest finds the volume by it, so it takes up to 20 letters, digits and . _ -; change it, or leave it out")
		default:
			if first, taken := paths.claim(v.Mount, slot); taken {
				c.fail(field+".mp", "%s is mounted there too, and one would hide the other; choose another path", first)
			}
		}
		if first, taken := serials.claim(serial, slot); taken && serial != "" && v.Mount+c.Volumes[first].Mount != "" {
			c.fail(field+".serial", "%s has that serial too, and the guest finds a volume with mp by it; give each its own", first)
		}
	}
	mounted := c.MountSlots()
	if len(mounted) > 0 {
		c.runsScript("config."+mounted[0]+".mp", whole)
	}
	c.persisted(mounted, whole)
}

// runsScript refuses mp for a VM that would start its services without the volume.
func (c *guestCheck) runsScript(field string, whole bool) {
	switch key, cause := CannotMount(func(key string) option.Value { return c.Settings[key] }); {
	case cause != "":
		c.fail(field, "%s; mount the volume in the guest and leave mp out, or change %s", cause, key)
	case !c.HasCloudInit() && whole:
		c.fail(field, "cloud-init runs the script that mounts it, and the VM has no cloud-init drive; add ide2: {cloudinit: STORAGE}")
	case c.Settings["cicustom"]["vendor"] != "":
		c.fail(field, "the script that mounts it is added to the vendor data, which we cannot read from a volume id; give cicustom.vendor as {file: PATH}")
	case cloudconfig.IsIgnition(c.Snippets["user"]):
		c.fail(field, "the user data is for Ignition, which does not run the script that mounts it; mount the volume there, and leave mp out")
	case cloudconfig.DisablesVendorData(c.Snippets["user"]):
		c.fail(field, "the user data turns off the vendor data, which holds the script that mounts it; take vendor_data out of that snippet")
	}
}

func (c *guestCheck) persisted(mounted []string, whole bool) {
	if len(c.Persist) > 0 && whole && !slices.ContainsFunc(mounted, func(slot string) bool { return c.Volumes[slot].Source == Own }) {
		c.fail("persist", "these paths are kept on a volume of the VM's own, and never on a Disk; add one with mp, such as scsi2: {storage: STORAGE, size: 1G, mp: /srv}")
	}
	for _, kept := range c.Persist {
		for _, slot := range mounted {
			if mount := c.Volumes[slot].Mount; isWithin(kept, mount) {
				c.fail("persist", "%s is on %s, which is kept already; leave it out", quote(kept), slot)
			} else if isWithin(mount, kept) {
				c.fail("persist", "%s holds %s, where %s is mounted; name the folders beside that instead", quote(kept), quote(mount), slot)
			}
		}
		if i := slices.IndexFunc(c.Persist, func(other string) bool { return other != kept && isWithin(kept, other) }); i >= 0 {
			c.fail("persist", "%s is in %s, which is kept already; leave it out", quote(kept), quote(c.Persist[i]))
		}
	}
}
