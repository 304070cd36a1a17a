package pvesim

import (
	"cmp"
	"os"
	"slices"
	"strings"
)

const bridgeMTU = 1500

func init() {
	keys := formatted(listOf(configIDField.format))
	handle("GET "+containerRoute+"/config", schema{"current": boolean(), "snapshot": configIDField.upTo(40)},
		onGuest("VM.Audit"), (*Cluster).containerConfig)
	handle("GET "+containerRoute+"/pending", nil, onGuest("VM.Audit"), (*Cluster).containerPending)
	handle("PUT "+containerRoute+"/config", containerOptions.with(schema{"delete": keys, "revert": keys, "digest": digestField}),
		onGuest("VM.Config.Disk", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options"),
		(*Cluster).updateContainer)
}

func (c *Cluster) containerConfig(r *request) (any, error) {
	g, err := r.guest(kindContainer, r.vmid)
	if err != nil {
		return nil, err
	}
	reply, err := g.configReply(r.params, containerFile)
	if err != nil {
		return nil, err
	}
	if len(g.rawLXC) > 0 {
		reply["lxc"] = g.rawLXC
	}
	_, hasEnvironment := reply["env"]
	return reply, c.checkEnvironmentAccess(r, hasEnvironment)
}

func (c *Cluster) containerPending(r *request) (any, error) {
	g, err := r.guest(kindContainer, r.vmid)
	if err != nil {
		return nil, err
	}
	return g.pendingReply(containerFile), c.checkEnvironmentAccess(r, g.config.has("env") || g.pending.has("env"))
}

// checkEnvironmentAccess refuses a mere reader the whole config once it has an env.
func (c *Cluster) checkEnvironmentAccess(r *request, hasEnvironment bool) error {
	if !hasEnvironment {
		return nil
	}
	return c.require(r.who, guestPath(r.vmid), "VM.Config.Options")
}

// containerChange is a request to change a container's options.
type containerChange struct {
	set              params
	removed, reverts []string
}

// updateContainer saves all of a change or nothing, but keeps what it allocated or freed on the way.
func (c *Cluster) updateContainer(r *request) (any, error) {
	set := r.params.clone()
	delete(set, "node")
	delete(set, "vmid")
	digest := set.take("digest")
	if len(set) == 0 {
		return nil, fail("no options specified")
	}
	change := containerChange{set: set, removed: splitList(set.take("delete")), reverts: splitList(set.take("revert"))}
	clampCPUUnits(set)
	return nil, r.withGuest(kindContainer, r.vmid, func(g *guest) error {
		permit := containerPermit{worker: r.worker, vmid: g.id, old: g.config, unprivileged: g.config.flag("unprivileged")}
		if err := cmp.Or(
			g.checkLock(), g.checkDigest(digest),
			permit.check(nil, slices.Concat(change.removed, change.reverts)), change.checkKeys(), permit.check(set, nil),
			c.checkMountsReplicable(g, set),
		); err != nil {
			return err
		}
		edit := r.editContainer(g)
		if err := edit.change(change); err != nil {
			return err
		}
		if len(edit.problems) > 0 {
			return badParams(edit.problems)
		}
		// A missing bridge is noticed only now, so this write and each later one are saved and yet fail.
		return cmp.Or(edit.save(), g.node.checkContainerBridges(g.config))
	})
}

func (change containerChange) checkKeys() error {
	for _, key := range change.reverts {
		if _, known := containerFile[key]; !known {
			return badParam("revert", "unknown option '%s'", key)
		}
		if change.set.has(key) {
			return badParam("revert", "you can't use '-%[1]s' and '-revert %[1]s' at the same time", key)
		}
	}
	for _, key := range change.removed {
		switch _, known := containerFile[key]; {
		case !known:
			return badParam("delete", "unknown option '%s'", key)
		case change.set.has(key):
			return badParam("delete", "you can't use '-%[1]s' and -delete %[1]s' at the same time", key)
		case slices.Contains(change.reverts, key):
			return badParam("delete", "you can't use '-delete %[1]s' and '-revert %[1]s' at the same time", key)
		}
	}
	return nil
}

func (c *Cluster) checkMountsReplicable(g *guest, section params) error {
	for _, m := range mountsOf(section) {
		storageID, _, _ := strings.Cut(m.volid(), ":")
		if s := c.storages[storageID]; s != nil && m.parts["replicate"] != "0" {
			if err := c.checkReplicable(g, s); err != nil {
				return err
			}
		}
	}
	return nil
}

// containerEdit is a container's config while it is being changed.
type containerEdit struct {
	*worker
	*guestFile
	target *guest
	// problems holds why options could not be applied. They stay pending.
	problems map[string]string
}

func (w *worker) editContainer(g *guest) *containerEdit {
	return &containerEdit{w, g.edit(), g, map[string]string{}}
}

func (e *containerEdit) save() error { return containerDriver{}.save(e.cluster, e.target, e.guestFile) }

// change makes the change pending, and applies what it can of it. Other pending changes stay.
func (e *containerEdit) change(change containerChange) error {
	for _, key := range change.reverts {
		delete(e.pending, key)
		delete(e.deletes, key)
	}
	touched := change.set.keys()
	for _, key := range change.removed {
		if !e.config.has(key) && !e.pending.has(key) {
			continue
		}
		if err := e.checkRemoval(key); err != nil {
			return err
		}
		e.deletes[key], touched = false, append(touched, key)
	}
	for _, key := range change.set.keys() {
		value, err := e.accept(key, change.set[key])
		if err != nil {
			return err
		}
		e.pending[key] = value
		delete(e.deletes, key)
	}
	e.dropSettled()
	e.apply(func(key string) bool { return slices.Contains(touched, key) })
	return nil
}

func (e *containerEdit) checkRemoval(key string) error {
	switch family(key) {
	case "memory", "rootfs", "ostype":
		return fail("unable to delete required option '%s'", key)
	case "mp", "unused":
		return e.checkProtection("can't remove CT %d drive '%s'", e.target.id, key)
	case "unprivileged":
		return fail("unable to delete read-only option: '%s'", key)
	}
	return nil
}

// accept checks a new value, and returns it as it is stored.
func (e *containerEdit) accept(key, value string) (string, error) {
	switch family(key) {
	case "rootfs", "mp":
		return value, cmp.Or(e.checkProtection("can't update CT %d drive '%s'", e.target.id, key), e.checkMountStorage(readMount(key, value)))
	case "nameserver", "searchdomain":
		return strings.Join(splitList(value), " "), nil
	case "tags":
		return tidyTags(value), nil
	case "unprivileged":
		return "", fail("unable to modify read-only option: '%s'", key)
	case "hookscript":
		return value, e.checkHookScript(value)
	case "net":
		return value, e.node.checkContainerNIC(key, containerNICParts.read(value))
	case "dev":
		if !containerDeviceParts.read(value).has("path") {
			return "", fail("Path is not defined for passthrough device %s", key)
		}
	}
	return value, nil
}

func (w *worker) checkMountStorage(m mount) error {
	if !m.isVolume() {
		return nil
	}
	id, err := m.storageID()
	if err != nil {
		return err
	}
	s, err := w.cluster.storageConfig(id)
	if err == nil && !s.holds("rootdir") {
		return fail("storage '%s' does not allow content type 'rootdir' (Container)", id)
	}
	return err
}

func (w *worker) checkHookScript(volid string) error {
	v, err := w.cluster.volume(w.node, volid)
	if err != nil {
		return err
	}
	switch info, err := os.Stat(v.file()); {
	case v.content != "snippets":
		return fail("'%s' is not in the snippets directory", volid)
	case err != nil:
		return fail("script '%s' does not exist", volid)
	case info.Mode()&0o111 == 0:
		return fail("script '%s' is not executable", volid)
	}
	return nil
}

func (n *node) checkContainerNIC(key string, nic params) error {
	switch {
	case nic.has("mtu") && !slices.Contains(n.bridges, nic["bridge"]):
		return fail("bridge '%s' does not exist", nic["bridge"])
	case nic.integer("mtu") > bridgeMTU:
		return fail("%s: MTU size '%s' is bigger than bridge MTU '%d'", key, nic["mtu"], bridgeMTU)
	case nic.flag("host-managed") && nic["ip6"] == "auto" && !nic.flag("link_down"):
		return fail("%s: SLAAC is not supported for host-managed network configuration.", key)
	}
	return nil
}
