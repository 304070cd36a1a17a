package pvesim

import (
	"cmp"
	"slices"
	"strings"
)

// containerPermit decides which options of one container a caller may change.
type containerPermit struct {
	*worker
	vmid int
	// pool is the one that a new container will join.
	pool         string
	old          params
	unprivileged bool
}

func (p containerPermit) check(set params, removed []string) error {
	if p.who.isRoot() {
		return nil
	}
	for _, key := range slices.Concat(removed, set.keys()) {
		if err := p.checkOption(key, set[key]); err != nil {
			return err
		}
	}
	return nil
}

func (p containerPermit) require(privilege string) error {
	if p.pool != "" && p.cluster.allowedAny(p.who, poolPath(p.pool), privilege) {
		return nil
	}
	return p.cluster.require(p.who, guestPath(p.vmid), privilege)
}

// checkOption takes an empty value for a removal.
func (p containerPermit) checkOption(key, value string) error {
	switch family(key) {
	case "cores", "cpuunits", "cpulimit":
		return p.require("VM.Config.CPU")
	case "memory", "swap":
		return p.require("VM.Config.Memory")
	case "nameserver", "searchdomain", "hostname":
		return p.require("VM.Config.Network")
	case "net":
		return cmp.Or(p.require("VM.Config.Network"), p.checkNICAccess(p.old[key]), p.checkNICAccess(value))
	case "rootfs", "mp":
		if err := p.require("VM.Config.Disk"); err != nil || value == "" {
			return err
		}
		return p.checkMount(readMount(key, value))
	case "features":
		return p.checkFeatures(value)
	case "dev":
		return onlyForRoot("configuring device passthrough")
	case "hookscript":
		return onlyForRoot("changing the hookscript")
	case "tags":
		// Rights on the pool that a new container will join do not count.
		return p.cluster.require(p.who, guestPath(p.vmid), "VM.Config.Options")
	}
	return p.require("VM.Config.Options")
}

func onlyForRoot(what string) error { return forbidden(what + " is only allowed for root@pam") }

func (w *worker) checkNICAccess(value string) error {
	nic := containerNICParts.read(value)
	return w.cluster.checkBridgeAccess(w.who, nic["bridge"], nic["tag"])
}

func (p containerPermit) checkMount(m mount) error {
	if !m.isVolume() {
		return onlyForRoot("mount point type " + m.kind())
	}
	if _, isNew := m.newSize(); isNew {
		storageID, _, _ := strings.Cut(m.volid(), ":")
		return p.cluster.require(p.who, "/storage/"+storageID, "Datastore.AllocateSpace")
	}
	return p.checkVolume(m.volid(), "rootdir")
}

// checkVolume decides whether the container may use a volume as that type of content.
func (p containerPermit) checkVolume(volid, content string) error {
	if !volidPattern.MatchString(volid) {
		return p.cluster.checkVolumeAccess(p.who, p.node, volid)
	}
	v, err := p.cluster.volume(p.node, volid)
	switch {
	case err != nil:
		return err
	case v.content != content && (content != "rootdir" || v.content != "images"):
		return fail("unable to use volume %s - content type needs to be '%s'", volid, content)
	case v.owner == p.vmid:
		return nil
	}
	return v.checkAccess(p.who)
}

// checkFeatures compares text, so an explicit keyctl=0 is a change too.
func (p containerPermit) checkFeatures(value string) error {
	if !p.unprivileged {
		return onlyForRoot("changing feature flags for privileged container")
	}
	before, after := containerFeatureParts.read(p.old["features"]), containerFeatureParts.read(value)
	for name := range containerFeatureParts {
		if name != "nesting" && before[name] != after[name] {
			return onlyForRoot("changing feature flags (except nesting)")
		}
	}
	if before["nesting"] != after["nesting"] {
		return p.require("VM.Allocate")
	}
	return nil
}
