package pvesim

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

// applyPending applies everyone's pending changes to a stopped VM, and returns
// the problems by key. The caller saves.
func (w *worker) applyPending(g *guest, f *guestFile) map[string]string {
	problems := map[string]string{}
	succeeded := func(key string, err error) bool {
		if err != nil {
			problems[key] = "unable to apply pending change " + key + " : " + err.Error() + "\n"
			w.logf("%s", strings.TrimSpace(problems[key]))
		}
		return err == nil
	}
	for _, key := range slices.Sorted(maps.Keys(f.deletes)) {
		if !isDriveSlot(key) || !f.config.has(key) || succeeded(key, w.dropDrive(g, f, key)) {
			delete(f.deletes, key)
			delete(f.config, key)
		}
	}
	f.dropSettled()
	for _, key := range f.pending.keys() {
		if !isDriveSlot(key) || !f.config.has(key) || succeeded(key, w.displace(g, f, key)) {
			f.config[key] = f.pending.take(key)
		}
	}
	return problems
}

// displace detaches the current volume of a slot that has another one pending.
func (w *worker) displace(g *guest, f *guestFile, key string) error {
	old := readDrive(key, f.config[key])
	if old.volid() == readDrive(key, f.pending[key]).volid() {
		return nil
	}
	return w.detach(g, f, old)
}

// dropDrive carries out a pending delete of a drive.
func (w *worker) dropDrive(g *guest, f *guestFile, key string) error {
	d := readDrive(key, f.config[key])
	if f.deletes[key] {
		return w.deallocate(g, f, d)
	}
	return w.detach(g, f, d)
}

// errNeedsRestart leaves a change pending without complaint.
var errNeedsRestart = errors.New("needs a restart")

// isLive reports whether a key changes on a running VM with no help from QEMU.
func isLive(key string) bool {
	return isCloudInitOption(key) || slices.Contains([]string{
		"description", "hookscript", "lock", "migrate_downtime", "migrate_speed", "name",
		"onboot", "protection", "shares", "startup", "tags", "vmstatestorage",
	}, key)
}

// hotplug is one attempt to change a running VM.
type hotplug struct {
	*worker
	guest    *guest
	process  *process
	file     *guestFile
	features []string
}

// hotplugPending applies what it can of the selected keys, and returns the
// problems by key. A change that fails stays pending. The caller saves.
func (w *worker) hotplugPending(g *guest, f *guestFile, selected map[string]bool) map[string]string {
	features := cmp.Or(f.config["hotplug"], "1")
	if features == "1" {
		features = "network,disk,usb"
	}
	h, problems := hotplug{w, g, g.process, f, splitList(features)}, map[string]string{}
	succeeded := func(key string, err error) bool {
		if err != nil && !errors.Is(err, errNeedsRestart) {
			problems[key] = "hotplug problem - " + err.Error() + "\n"
		}
		return err == nil
	}
	for _, key := range slices.Sorted(maps.Keys(f.deletes)) {
		if selected[key] && succeeded(key, h.remove(key)) {
			f.noteCloudInit(key, "")
			delete(f.deletes, key)
			delete(f.config, key)
		}
	}
	for _, key := range f.pending.keys() {
		if isLive(key) || selected[key] && succeeded(key, h.set(key, f.pending[key])) {
			f.noteCloudInit(key, f.pending[key])
			f.config[key] = f.pending.take(key)
		}
	}
	if h.needs("cloudinit") == nil && len(f.cloudinit) > 0 && (h.process.machine == nil || succeeded("cloudinit", w.makeCloudInit(g, f.config))) {
		clear(f.cloudinit)
	}
	return problems
}

func (h hotplug) needs(feature string) error {
	return restartUnless(slices.Contains(h.features, feature))
}

func restartUnless(live bool) error {
	if live {
		return nil
	}
	return errNeedsRestart
}

func (h hotplug) remove(key string) error {
	switch family(key) {
	case "net":
		if err := h.needs("network"); err != nil {
			return err
		}
		return h.unplug(key)
	case "scsi", "virtio":
		if err := h.needs("disk"); err != nil {
			return err
		}
		if err := h.unplug(key); err != nil {
			return err
		}
		return h.dropDrive(h.guest, h.file, key)
	case "agent":
		return errNeedsRestart
	}
	if isLive(key) {
		return nil
	}
	return h.setOption(key, "")
}

func (h hotplug) set(key, value string) error {
	switch {
	case family(key) == "net":
		return h.setNIC(key, nicFormat.read(value))
	case isDriveSlot(key):
		return h.setDrive(readDrive(key, value))
	}
	return h.setOption(key, value)
}

func (h hotplug) setOption(key, value string) error {
	old := h.file.config[key]
	switch family(key) {
	case "cpulimit", "cpuunits":
		return nil
	case "hotplug":
		return restartUnless(!strings.Contains(old+value, "cpu") && !strings.Contains(old+value, "memory"))
	case "tablet":
		return h.needs("usb")
	case "usb":
		ostype := h.file.config["ostype"]
		return cmp.Or(h.needs("usb"), restartUnless(slices.Contains([]string{"l26", "win8", "win10", "win11"}, ostype) && h.process.machine == nil))
	case "vcpus":
		return cmp.Or(h.needs("cpu"), restartUnless(h.process.machine == nil))
	case "memory":
		return cmp.Or(h.needs("memory"), restartUnless(h.process.machine == nil))
	case "balloon":
		return restartUnless((old == "0") == (value == "0"))
	case "agent":
		return restartUnless(old != "" && !differ(agentFormat.read(old), agentFormat.read(value), "enabled", "type"))
	}
	return errNeedsRestart
}

func differ(a, b params, keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return a[key] != b[key] })
}

func (h hotplug) setNIC(key string, nic params) error {
	old := nicFormat.read(h.file.config[key])
	if differ(old, nic, "model", "macaddr", "queues", "mtu") || !old.has("bridge") || !nic.has("bridge") {
		if err := h.needs("network"); err != nil {
			return err
		}
		if len(old) > 0 {
			if err := h.unplug(key); err != nil {
				return err
			}
		}
	}
	if h.guest.node.checkBridge(nic) != nil {
		return fail("VM %d qmp command 'netdev_add' failed - network script /usr/libexec/qemu-server/pve-bridge-hotplug failed with status 512", h.guest.id)
	}
	return h.plugNIC(key, nic)
}

func (h hotplug) setDrive(d drive) error {
	if d.key == "efidisk0" || d.key == "tpmstate0" {
		return errNeedsRestart
	}
	if h.file.config.has(d.key) {
		old := readDrive(d.key, h.file.config[d.key])
		switch {
		case old.isCDROM() != d.isCDROM():
			return fail("unable to change media type")
		case old.isCDROM() && d.volid() == "none":
			if err := h.plugDrive(d, false); err != nil {
				return err
			}
			return h.detach(h.guest, h.file, old)
		case old.isCDROM():
			return h.plugDrive(d, false)
		case old.volid() == d.volid():
			return restartUnless(!differ(old.params, d.params, "aio", "discard", "iothread", "queues", "product", "cache", "ssd", "vendor", "ro"))
		}
		if err := h.needs("disk"); err != nil {
			return err
		}
		if err := h.unplug(d.key); err != nil {
			return err
		}
		if err := h.detach(h.guest, h.file, old); err != nil {
			return err
		}
	}
	if err := cmp.Or(h.needs("disk"), restartUnless(family(d.key) == "scsi" || family(d.key) == "virtio")); err != nil {
		return err
	}
	return h.plugDrive(d, true)
}

const unplugWait = 5 * time.Second

func (h hotplug) unplug(key string) error {
	err := h.awaitRelease(key)
	if err == nil {
		h.process.system.unmount(key)
	}
	return err
}

// awaitRelease fails if Proxmox or the guest will not let go of a device.
func (h hotplug) awaitRelease(key string) error {
	device := key
	switch bus := family(key); {
	case bus != "net" && slices.Contains(append(bootOrder(h.file.config), h.file.config["bootdisk"]), key):
		return fail("can't unplug bootdisk '%s'", key)
	case bus == "ide" || bus == "sata":
		return fail("can't unplug device '%s'", key)
	case h.process.machine != nil:
		return h.unplugFrom(h.process.machine, key)
	case bus == "scsi" && h.file.config["scsihw"] != "virtio-scsi-single":
		// The guest has a say only in the controller, which goes with its last disk.
		if len(keysOf(h.file.config, "scsi")) > 1 {
			return nil
		}
		device = "scsihw0"
	case bus == "scsi":
		device = "virtio" + key
	}
	if !h.process.noUnplug {
		return nil
	}
	return cmp.Or(h.sleep(unplugWait), fail("error on hot-unplugging device '%s' - still busy in guest?", device))
}
