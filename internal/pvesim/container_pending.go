package pvesim

import (
	"maps"
	"slices"
)

// instantContainerOptions change in the config at once, with nothing to do to a running container.
var instantContainerOptions = []string{"description", "onboot", "startup", "protection", "hostname", "hookscript", "cores", "tags", "lock"}

// apply carries out the selected pending changes: all on a stopped container,
// and on a running one those that need no restart.
func (e *containerEdit) apply(selected func(key string) bool) {
	running := e.target.isRunning()
	note := func(key string, err error) {
		if e.problems[key] = "unable to apply pending change " + key + " : " + err.Error() + "\n"; running {
			e.problems[key] = "unable to hotplug " + key + ": " + err.Error() + "\n"
		}
	}
	for _, key := range slices.Sorted(maps.Keys(e.deletes)) {
		if !selected(key) || running && !removesLive(key) {
			continue
		}
		if err := e.release(key); err != nil {
			note(key, err)
			continue
		}
		delete(e.config, key)
		delete(e.deletes, key)
	}
	e.dropSettled()
	for _, key := range e.pending.keys() {
		if !selected(key) || running && !e.setsLive(key) {
			continue
		}
		value, err := e.realise(key, e.pending[key])
		if err != nil {
			note(key, err)
			continue
		}
		e.config[key] = value
		delete(e.pending, key)
	}
}

func removesLive(key string) bool {
	switch family(key) {
	case "unused", "swap", "cpulimit", "cpuunits":
		return true
	case "net":
		return len(key) == len("net9") // Proxmox's pattern has one digit
	}
	return slices.Contains(instantContainerOptions, key)
}

func (e *containerEdit) setsLive(key string) bool {
	switch family(key) {
	case "net", "memory", "swap", "cpulimit", "cpuunits":
		return true
	case "mp":
		return !e.config.has(key)
	case "dev":
		return !e.config.has(key) && e.cluster.options.Release != Release8
	}
	return slices.Contains(instantContainerOptions, key)
}

// release deals with the volume of a key that is about to go or to be overwritten.
func (e *containerEdit) release(key string) error {
	switch value := e.config[key]; family(key) {
	case "mp":
		if m := readMount(key, value); value != "" && m.isVolume() {
			_, err := e.addUnused(m.volid())
			return err
		}
	case "unused":
		if !e.needsMount(value) {
			return e.freeMount(e.target.id, value)
		}
	}
	return nil
}

// realise returns a pending value as it becomes current. That of rootfs is
// taken as it is, and the volume that it replaces is forgotten.
func (e *containerEdit) realise(key, value string) (string, error) {
	switch family(key) {
	case "mp":
		return e.realiseMount(readMount(key, value))
	case "net":
		return e.realiseNIC(key, e.cluster.completeNIC(value))
	}
	return value, nil
}

func (e *containerEdit) realiseMount(m mount) (string, error) {
	m, made, err := e.provideMount(m, e.target.id)
	if err != nil {
		return "", err
	}
	if made == nil && m.isVolume() {
		if v, err := e.cluster.volume(e.node, m.volid()); err == nil {
			if m = m.on(v, v.size()); !v.exists() {
				delete(m.parts, "size")
			}
		}
		if _, err := e.mountable(m, "/var/lib/lxc/.pve-staged-mounts/"+m.key); err != nil && e.target.isRunning() {
			return "", err
		}
	}
	if e.target.isRunning() {
		e.cluster.keepAttributes(e.target, m)
	}
	return m.String(), e.release(m.key)
}

// completeNIC makes up a MAC unless there is one.
func (c *Cluster) completeNIC(value string) params {
	nic := containerNICParts.read(value)
	if nic["type"] = "veth"; !nic.has("hwaddr") {
		nic["hwaddr"] = c.newMAC()
	}
	return nic
}

func (e *containerEdit) realiseNIC(key string, nic params) (string, error) {
	value := containerNICParts.print(nic)
	if !e.target.isRunning() {
		return value, nil
	}
	switch old := containerNICParts.read(e.config[key]); {
	case len(old) == 0:
	case old["name"] != nic["name"] || old["hwaddr"] != nic["hwaddr"]:
		// The old NIC is unplugged and saved as gone, whatever follows.
		delete(e.config, key)
		if err := e.save(); err != nil {
			return "", err
		}
	case e.node.checkBridge(nic) != nil:
		return "", fail("interface %s does not exist\n", nic["bridge"])
	}
	return value, e.node.checkBridge(nic)
}

func (n *node) checkContainerBridges(config params) error {
	for _, key := range config.keys() {
		if family(key) == "net" {
			if err := n.checkBridge(containerNICParts.read(config[key])); err != nil {
				return err
			}
		}
	}
	return nil
}

// applyContainerPending applies all that is pending on a stopped container.
func (w *worker) applyContainerPending(g *guest) error {
	if len(g.pending)+len(g.deletes) == 0 {
		return nil
	}
	edit := w.editContainer(g)
	edit.apply(func(string) bool { return true })
	for _, key := range slices.Sorted(maps.Keys(edit.problems)) {
		w.logf("%s", edit.problems[key])
	}
	return edit.save()
}
