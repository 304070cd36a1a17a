package guest

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// What an OCI image asks of a container and its document.

// NextOCI describes the image that the container would get now, or is nil if that is no OCI image.
func (c *Context) NextOCI() *image.OCI {
	if c.Boot.Slot == "" || c.Boot.Best.Digest == "" || c.Want.Type() != option.Container {
		return nil
	}
	return c.Images.OCI(c.Boot.Best.Digest)
}

// CannotRunOCI refuses to give the container a root from that image.
func (c *Context) CannotRunOCI() *step.Outcome {
	oci, file := c.NextOCI(), c.NameOf(c.Boot.Best)
	switch {
	case oci == nil:
		return nil
	case c.Site.Release < 9:
		return step.Refuse("config.rootfs", status.Unsupported, "upgrade to Proxmox VE 9.1 or later, or name an Image of ordinary templates",
			"%s is an OCI image, of which Proxmox VE %d makes no container", file, c.Site.Release)
	}
	return cmp.Or(c.LacksMounts(file, oci, ""), c.CannotAutoconfigure(file, oci))
}

// CannotAutoconfigure refuses ip6=auto on a NIC whose addresses the node has to set for an image.
func (c *Context) CannotAutoconfigure(file string, oci *image.OCI) *step.Outcome {
	return step.Each(option.KeysOfFamily(c.Want.Settings, "net"), func(key string) *step.Outcome {
		nic := c.Want.Settings[key]
		return step.Refuse("config."+key, status.Unsupported, "write ip6=dhcp or an address there",
			"%s runs no system, so the node sets the addresses of %s, and it cannot do ip6=auto", file, key).
			If(oci.HasEntrypoint() && nic["ip6"] == "auto" && nic[HostManaged] != "0")
	})
}

// LacksMounts refuses a document that leaves a volume of an image on the root. A test guest's data does not matter.
func (c *Context) LacksMounts(file string, oci *image.OCI, first string) *step.Outcome {
	var mounts, taken []string
	for slot, v := range c.Want.Volumes {
		mounts, taken = append(mounts, v.Options["mp"]), append(taken, slot)
	}
	if c.Have != nil {
		for _, key := range option.KeysOfFamily(c.Have.Config, "mp") {
			if taken = append(taken, key); !c.Names(key) && !c.Have.Mark.Managed.Has(key) && !c.IsLeaving(c.Have.Drive(key)) {
				mounts = append(mounts, c.Have.Coming(key)["mp"])
			}
		}
	}
	paths := uncovered(oci, mounts)
	if len(paths) == 0 || c.Want.Tests != "" {
		return nil
	}
	const problem = "%s keeps data in %s, which no mount point covers, so a new root would lose it"
	if slot, mount := c.presentMount(paths); slot != "" { // A new volume there would hide the data from its service.
		return step.Refuse("config."+slot, status.Unsupported, fmt.Sprintf("that data is on %s, so keep that in config, with mp: %s", slot, yamlPath(mount)),
			problem, file, strings.Join(paths, " and "))
	}
	var lines []string
	for n := 0; len(lines) < len(paths); n++ {
		if slot := "mp" + strconv.Itoa(n); !slices.Contains(taken, slot) {
			lines = append(lines, fmt.Sprintf("%s: {storage: %s, size: 8G, mp: %s}", slot, c.Want.Volumes[c.Boot.Slot].Storage, yamlPath(paths[len(lines)])))
		}
	}
	return step.Refuse("config.rootfs", status.Unsupported, first+"add to config: "+strings.Join(lines, " and "), problem, file, strings.Join(paths, " and "))
}

// presentMount returns the mount point that covers one of some paths now, if there is one.
func (c *Context) presentMount(paths []string) (slot, mount string) {
	if c.Have == nil {
		return "", ""
	}
	for _, key := range option.KeysOfFamily(c.Have.Config, "mp") {
		if mount := c.Have.Value(key)["mp"]; slices.ContainsFunc(paths, func(volume string) bool { return covers(mount, volume) }) {
			return key, mount
		}
	}
	return "", ""
}

// AwaitsMounts waits until the container has the mount points for the next image, which its document may only name.
func (c *Context) AwaitsMounts() *step.Outcome {
	var mounts []string
	for _, key := range slices.Concat(option.KeysOfFamily(c.Have.Config, "mp"), option.KeysOfFamily(c.Have.Pending, "mp")) {
		mounts = append(mounts, c.Have.Coming(key)["mp"])
	}
	paths := uncovered(c.NextOCI(), mounts)
	return step.Wait(status.Unsupported, c.Command("describe"), "%s keeps data in %s, and %s has no mount point there yet", c.NameOf(c.Boot.Best), strings.Join(paths, " and "), c.Have).
		If(len(paths) > 0 && c.Want.Tests == "")
}

// uncovered returns the paths at which an image's volumes need a mount point, beside those that are given.
func uncovered(oci *image.OCI, mounts []string) (paths []string) {
	if oci == nil {
		return nil
	}
	mounts = append(slices.Clip(mounts), "/proc", "/sys", "/dev")
	for _, volume := range oci.Volumes {
		if volume != "/" && !slices.ContainsFunc(mounts, func(mount string) bool { return covers(mount, volume) }) {
			paths, mounts = append(paths, volume), append(mounts, volume)
		}
	}
	return paths
}

func covers(mount, volume string) bool {
	return mount != "" && strings.HasPrefix(volume+"/", path.Clean("/"+mount)+"/")
}

var plainPath = regexp.MustCompile(`^[\w./-]+$`)

func yamlPath(text string) string {
	if plainPath.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

// OwnerChange says that a root's program runs as another user than the one who wrote to the mount points, or is "".
func (c *Context) OwnerChange(from, to *mark.OCI) string {
	uid := func(root *mark.OCI) string {
		id, _, _ := strings.Cut(root.Owner(), ":")
		return cmp.Or(id, "0")
	}
	if uid(to) == "0" || uid(to) == uid(from) || len(c.OwnPaths()) == 0 {
		return ""
	}
	return fmt.Sprintf("its program runs as uid %s in place of %s, and the files in %s keep their owners", uid(to), uid(from), strings.Join(c.OwnPaths(), " and "))
}

// Chown is the advice that gives some of the container's paths to an owner.
func (c *Context) Chown(owner string, paths ...string) string {
	words := []string{owner}
	for _, name := range paths {
		word, _ := syntax.Quote(name, syntax.LangPOSIX)
		words = append(words, word)
	}
	return fmt.Sprintf("run as root on %s: pct exec %d -- chown -R %s", c.Have.Node, c.Have.VMID, strings.Join(words, " "))
}

// imageLineKeys are those of the raw lines that Proxmox makes of an image.
var imageLineKeys = []string{"lxc.init.uid", "lxc.init.gid", "lxc.init.groups", "lxc.init.cwd", "lxc.signal.halt"}

// ImageLines returns those of a container's raw lines that an image could have given it, in Proxmox's order.
func ImageLines(rawLXC []string) (lines []string) {
	for _, key := range imageLineKeys {
		if i := slices.IndexFunc(rawLXC, func(line string) bool { return strings.HasPrefix(line, key+":") }); i >= 0 {
			lines = append(lines, rawLXC[i])
		}
	}
	return lines
}

// FixedChange names what differs between two images and is fixed when a container is made, or is "".
// Nil stands for an ordinary template. Only Proxmox finds out that a user's name has got another id.
func FixedChange(from, to *image.OCI) string {
	switch {
	case from == nil && to == nil:
		return ""
	case from == nil:
		return "is an OCI image"
	case to == nil:
		return "is no OCI image"
	case from.User != to.User:
		return "has another user"
	case from.WorkingDir != to.WorkingDir:
		return "has another folder"
	case cmp.Or(from.StopSignal, "SIGTERM") != cmp.Or(to.StopSignal, "SIGTERM"):
		return "has another stop signal"
	}
	return ""
}
