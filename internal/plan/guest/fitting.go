package guest

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"pve-operator/internal/fitting"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// What a container keeps through a new root, by the files that package fitting adds to its template.

// The systems, by ostype, on which those files do not work.
var (
	ownClientID    = []string{"nixos", "opensuse", "unmanaged"}
	withoutSystemd = []string{"alpine", "devuan", "gentoo", "nixos", "unmanaged"}
)

// KeepAttrs is the sub-key by which a mount point takes the owner of the folder that it covers.
const KeepAttrs = "keepattrs"

// Fit returns what the root of the container with a vmid is fitted for, or nil if its template goes in as it is.
func (c *Context) Fit(vmid int, newVolumes bool) *fitting.Container {
	oci := c.NextOCI()
	lacksOwner := func(slot string) bool { return newVolumes || c.takesOwner(slot) }
	if !c.isFitted() && (oci == nil || oci.User == "" || !slices.ContainsFunc(c.ownMounts(), lacksOwner)) {
		return nil
	}
	return &fitting.Container{VMID: vmid, Mounts: c.OwnPaths(), NewVolumes: newVolumes, FromOCI: oci != nil}
}

// takesOwner reports whether a mount point gets its owner from the next root.
func (c *Context) takesOwner(slot string) bool {
	if c.Parking != nil {
		return c.Option(slot).Read(c.Parking.Mark.Recreation.Config[slot])[KeepAttrs] == "1"
	}
	return c.Have != nil && c.Have.Coming(slot)[KeepAttrs] == "1"
}

// BootOrigin is the origin of a boot disk that is made now.
func (c *Context) BootOrigin() *mark.Origin {
	origin, mounts := c.Boot.Origin(c.Now), c.ownMounts()
	origin.Fitted = c.isFitted()
	switch {
	case c.Have != nil && c.Have.Mark.Boot != nil:
		origin.KeysOn = c.Have.Mark.Boot.KeysOn
	case c.Have == nil && !c.IsCopy() && origin.Fitted && len(mounts) > 0:
		origin.KeysOn = mark.RecordName(mounts[0], c.Want.Volumes[mounts[0]])
	}
	return origin
}

// isFitted is false for an OCI image, and where the document asks even Proxmox to leave the root alone.
func (c *Context) isFitted() bool {
	return c.Want.Type() == option.Container && c.Boot.Slot != "" && c.NextOCI() == nil && c.Want.Settings["ostype"][option.Scalar] != "unmanaged"
}

// ownMounts returns the slots of a container's own mount points that it may write to.
func (c *Context) ownMounts() []string {
	return slices.DeleteFunc(option.KeysOfFamily(c.Want.Volumes, "mp"), func(slot string) bool {
		v := c.Want.Volumes[slot]
		return v.Source != spec.Own || v.Options["ro"] == "1" || c.mountPath(slot) == "/"
	})
}

// OwnPaths returns where those are mounted.
func (c *Context) OwnPaths() (paths []string) {
	for _, slot := range c.ownMounts() {
		paths = append(paths, c.mountPath(slot))
	}
	return paths
}

func (c *Context) mountPath(slot string) string {
	return path.Clean("/" + c.Want.Volumes[slot].Options["mp"])
}

// system returns the container's ostype. Until Proxmox has detected that, the name of its template tells.
func (c *Context) system() string {
	named, _, _ := strings.Cut(c.Boot.Best.File, "-")
	if c.Have != nil {
		named = c.Have.Config["ostype"]
	}
	return cmp.Or(c.Want.Settings["ostype"][option.Scalar], named)
}

func (c *Context) describeSystem() string {
	if c.NextOCI() != nil {
		return "a system from an OCI image"
	}
	return "ostype " + c.system()
}

// isApplication reports whether the container runs one program in place of a system. The node then asks for its address.
// An image that is yet to be pulled is taken for one.
func (c *Context) isApplication() bool {
	return c.NextOCI().HasEntrypoint() || c.Setting("entrypoint")[option.Scalar] != "" || (c.Boot.Best.Digest == "" && c.isPulled())
}

// isPulled reports whether the files of the guest's Image come from a registry, through any promotions.
func (c *Context) isPulled() bool {
	doc := c.Set.Images[c.Boot.Name]
	for range c.Set.Images {
		if doc == nil || doc.From.Image == "" {
			break
		}
		doc = c.Set.Images[doc.From.Image]
	}
	return doc != nil && doc.IsPulled()
}

// KeepsHostKeys reports whether a container's next root is known to get the SSH host keys of this one.
func (c *Context) KeepsHostKeys() bool {
	keysOn := c.BootOrigin().KeysOn
	return c.isFitted() && !c.isApplication() && !slices.Contains(withoutSystemd, c.system()) &&
		slices.ContainsFunc(c.ownMounts(), func(slot string) bool { return mark.RecordName(slot, c.Want.Volumes[slot]) == keysOn })
}

// LostWithRoot says what a container cannot keep through its next rebuild, and what to do about it.
func (c *Context) LostWithRoot() []string {
	if c.Want.Type() != option.Container || c.isApplication() {
		return nil
	}
	return slices.DeleteFunc([]string{c.lostLease(), c.lostHostKeys()}, func(note string) bool { return note == "" })
}

func (c *Context) lostLease() string {
	asks := slices.ContainsFunc(option.KeysOfFamily(c.Want.Settings, "net"), func(key string) bool {
		nic := c.Want.Settings[key]
		return (nic["ip"] == "dhcp" || nic["ip6"] == "dhcp") && nic[HostManaged] != "1"
	})
	const remedy = "to be sure of it, reserve it for the MAC address on the DHCP server"
	switch system := c.system(); {
	case !asks || system == "alpine":
	case slices.Contains(ownClientID, system) || c.NextOCI() != nil:
		return fmt.Sprintf("with %s, each new root may be a new DHCP client and get another address; %s", c.describeSystem(), remedy)
	case c.Have != nil && (c.Have.Mark.Boot == nil || !c.Have.Mark.Boot.Fitted):
		return "its DHCP client id follows its MAC address only from its next root on, so its address may change that once; " + remedy
	}
	return ""
}

func (c *Context) lostHostKeys() string {
	mounts := c.ownMounts()
	switch {
	case c.KeepsHostKeys():
		return ""
	case slices.Contains(withoutSystemd, c.system()) || c.NextOCI() != nil:
		return fmt.Sprintf("with %s, each new root has new SSH host keys, unless its sshd_config names keys on a mount point", c.describeSystem())
	case len(mounts) == 0:
		return "each new root has new SSH host keys, since it has no mount point of its own to keep them on"
	case c.Have == nil:
		return "each new root has new SSH host keys, until its mount point has a folder for them; a plan says how, once it is made"
	}
	folder, _ := syntax.Quote(fitting.KeysFolder(c.mountPath(mounts[0]), c.Have.VMID), syntax.LangPOSIX)
	return fmt.Sprintf("we add nothing to a volume that may hold data, so its SSH host keys are kept only once you have run in it: install -d -m 700 %s && cp -p /etc/ssh/ssh_host_* %[1]s", folder)
}

// UnownedMounts names the mount points of a new container that stay root's, whoever has their folders in its template.
func (c *Context) UnownedMounts() string {
	mounts, system := c.ownMounts(), c.system()
	if len(mounts) == 0 || c.Boot.Slot == "" || c.IsCopy() || c.NextOCI() != nil || !slices.Contains(withoutSystemd, system) {
		return ""
	}
	return fmt.Sprintf("with ostype %s, a new mount point belongs to root; if a service is to write to %s, run chown in the container, once", system, strings.Join(mounts, ", "))
}
