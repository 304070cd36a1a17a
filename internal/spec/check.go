package spec

import (
	"fmt"
	"path"
	"strconv"

	"pve-operator/internal/pve/option"
)

// guestCheck finds what is wrong with a guest although each field is right.
type guestCheck struct {
	document *Document
	*Guest
	problems Problems
}

// checkGuest checks g, which is d's guest with its Profile. It asks for what is
// missing only if g is whole.
func checkGuest(d *Document, g *Guest, whole bool) Problems {
	c := guestCheck{document: d, Guest: g}
	slots := option.Keys(g.Volumes)
	if whole {
		c.completeness(slots)
	}
	if whole && g.Snapshot.Takes() && g.BootSlot() == "" {
		c.fail("snapshot", "it is taken when a boot disk is replaced, and this guest has none from an Image; give its boot disk an image, or leave snapshot out")
	}
	if whole && g.IsCanary() && (g.BootSlot() == "" || (g.OnNewImage != Replace && g.OnNewImage != Recreate)) {
		c.fail("canary", "only a guest whose boot disk follows its Image can go first; write onNewImage: replace, or leave canary out")
	}
	c.power()
	c.origin()
	c.volumes(slots)
	if g.Kind == KindContainer {
		c.mounts(slots)
		c.interfaces()
	} else {
		c.hardware()
		c.vmMounts(slots, whole)
	}
	return c.problems
}

func (c *guestCheck) fail(field, format string, args ...any) {
	c.problems = append(c.problems, c.document.Problem(field, fmt.Sprintf(format, args...)))
}

func (c *guestCheck) completeness(slots []string) {
	table := option.For(c.Type())
	if c.Node == "" && c.Among.IsZero() {
		c.fail("node", "missing; name the node on which the guest is made, a list of nodes, or any")
	}
	if ranges := c.ranges(); len(ranges) > 0 && c.Replicas == nil {
		c.fail(ranges[0].Field, "a range has an address for each replica, and there are none; give one address, or replicas")
	}
	for key, value := range c.Settings {
		if o, ok := table.Lookup(key); ok {
			if err := o.Complete(value); err != nil {
				c.fail("config."+key, "%v", err)
			}
		}
	}
	for _, slot := range slots {
		v := c.Volumes[slot]
		o, ok := table.Lookup(slot)
		if !ok {
			continue
		}
		if err := o.Complete(v.Options); err != nil {
			c.fail("config."+slot, "%v", err)
		}
		if (v.Source == Own || v.Source == FromImage) && v.Storage == "" {
			c.fail("config."+slot+".storage", "missing; name the storage that holds the volume")
		}
		if v.Linked != nil && v.Source != FromImage {
			c.fail("config."+slot+".linked", "only a boot disk that is made from an Image can be a clone; leave linked out")
		}
		// A guest that is adopted, cloned or restored may have the volume already.
		fromScratch := c.VMID == 0 && c.Create.Clone == 0 && c.Create.Restore == ""
		if v.Source == Own && v.Size == 0 && o.Role != option.Firmware && fromScratch {
			c.fail("config."+slot+".size", "missing; give a size such as 20G")
		}
	}
	if c.Create.Storage != "" && c.Create.Clone == 0 && c.Create.Restore == "" {
		c.fail("create.storage", "it places a clone or a restore, and there is neither; name the storage in each volume")
	}
}

func (c *guestCheck) power() {
	switch {
	case c.HA == nil:
	case c.State == Template:
		c.fail("ha", "a template never runs, so HA cannot manage it; leave ha out")
	case c.State == Stopped && c.HA.State == "started", c.State == Running && (c.HA.State == "stopped" || c.HA.State == "disabled"):
		c.fail("ha.state", "%s contradicts state: %s; change one of the two", c.HA.State, c.State)
	}
}

func (c *guestCheck) origin() {
	switch create := c.Create; {
	case create.Clone == 0:
	case create.Restore != "":
		c.fail("create.restore", "clone is given too; a container has one origin")
	case create.Clone == c.VMID:
		c.fail("create.clone", "a guest cannot be a clone of itself; give the vmid of a template")
	case create.Storage != "" && create.Full != nil && !*create.Full:
		c.fail("create.storage", "a linked clone stays on its template's storage; write full: true, or leave storage out")
	}
}

// claims notices two slots that have the same thing.
type claims map[string]string

func (c *claims) claim(thing, slot string) (first string, taken bool) {
	if first, taken = (*c)[thing]; !taken {
		put((*map[string]string)(c), thing, slot)
	}
	return first, taken
}

func (c *guestCheck) volumes(slots []string) {
	var sources, names claims
	for _, slot := range slots {
		v, field := c.Volumes[slot], "config."+slot
		if v.Source == FromImage || v.Source == CloudInit {
			if first, taken := sources.claim(string(v.Source), slot); taken {
				c.fail(field+"."+string(v.Source), "%s has %s too, and a guest can have only one such drive", first, v.Source)
			}
		}
		if v.Name != "" {
			if first, taken := names.claim(v.Name, slot); taken {
				c.fail(field+".name", "%s is named %s too; give each volume its own name", first, v.Name)
			}
		}
		switch {
		case v.Options["serial"] == "":
		case v.Source == FromImage:
			c.fail(field+".serial", "a boot disk's serial records its image; leave it out")
		case v.Source == FromDisk:
			c.fail(field+".serial", "a Disk's serial is its name; leave it out")
		}
	}
}

func (c *guestCheck) mounts(slots []string) {
	var paths claims
	for _, slot := range slots {
		v, field := c.Volumes[slot], "config."+slot
		if v.Options["quota"] == "1" && c.Settings["unprivileged"][option.Scalar] == "1" {
			c.fail(field+".quota", "an unprivileged container cannot have quotas; leave quota out")
		}
		switch mount := v.Options["mp"]; {
		case mount == "":
		case !path.IsAbs(mount) || path.Clean(mount) == "/":
			c.fail(field+".mp", "%s is not a folder to mount on; give a full path such as /srv/data", quote(mount))
		default:
			if first, taken := paths.claim(path.Clean(mount), slot); taken {
				c.fail(field+".mp", "%s is mounted there too, and one would hide the other; choose another path", first)
			}
		}
	}
}

func (c *guestCheck) interfaces() {
	var names claims
	for _, key := range option.Keys(c.Settings) {
		if family, _, _ := option.SplitKey(key); family == "net" && c.Settings[key]["name"] != "" {
			if first, taken := names.claim(c.Settings[key]["name"], key); taken {
				c.fail("config."+key+".name", "%s has that name too; give each interface its own", first)
			}
		}
	}
}

func (c *guestCheck) hardware() {
	number := func(key, subKey string) int {
		n, _ := strconv.Atoi(c.Settings[key][subKey])
		return n
	}
	if memory, balloon := number("memory", "current"), number("balloon", option.Scalar); memory > 0 && balloon > memory {
		c.fail("config.balloon", "%d MiB is more than the memory, %d MiB; lower it", balloon, memory)
	}
	if all, vcpus := number("sockets", option.Scalar)*number("cores", option.Scalar), number("vcpus", option.Scalar); all > 0 && vcpus > all {
		c.fail("config.vcpus", "%d is more than sockets times cores, %d; lower it", vcpus, all)
	}
	if c.Settings["agent"]["enabled"] == "0" && c.Health.NeedsAgent() {
		c.fail("health", "the check needs the guest agent, which config turns off; write agent: true there, or check with tcp or http")
	}
}
