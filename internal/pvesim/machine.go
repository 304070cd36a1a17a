package pvesim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"pve-operator/internal/qemu"
)

// statusWait is how long Proxmox gives QEMU to answer for a VM's status.
const statusWait = 2 * time.Second

// machine returns the QEMU process of a booted VM, or nil for any other guest.
func (g *guest) machine() *qemu.Machine {
	if !g.isRunning() {
		return nil
	}
	return g.process.machine
}

func (c *Cluster) machineDir(vmid int) string {
	return filepath.Join(c.options.Dir, "vms", strconv.Itoa(vmid))
}

// SerialLog returns the file with all that a booted VM has written to its serial port, over all its starts.
func (c *Cluster) SerialLog(vmid int) string {
	return filepath.Join(c.machineDir(vmid), qemu.SerialLog)
}

// bootMachine is powerOn for a cluster with QEMU.
func (w *worker) bootMachine(g *guest) error {
	c := w.cluster
	spec, err := w.machineSpec(g)
	if err != nil {
		return fail("start failed: %w", err)
	}
	if err := c.announceStart(g, spec); err != nil {
		return err
	}
	m, err := c.options.QEMU.Start(spec)
	if err != nil {
		return fail("start failed: %w", err)
	}
	p := &process{pid: m.PID(), started: time.Now(), exited: make(chan struct{}), machine: m}
	event := PowerEvent{VMID: g.id, Node: g.node.name, Time: p.started, Running: true}
	if boot := c.bootVolume(g); boot != nil {
		event.Boot = boot.id()
	}
	g.process = p
	c.powerChanged(g, event)
	c.running.Go(func() {
		select {
		case <-m.Exited():
		case <-c.closing:
			m.Kill()
		}
		c.lock()
		defer c.unlock()
		if g.process == p {
			c.powerOff(g)
			c.wakeHA()
		}
	})
	return nil
}

// announceStart tells one start from the next in the serial log.
func (c *Cluster) announceStart(g *guest, spec qemu.Spec) error {
	if err := os.MkdirAll(spec.Dir, 0o755); err != nil {
		return err
	}
	log, err := os.OpenFile(c.SerialLog(g.id), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	line := fmt.Sprintf("\npve-sim: VM %d starts at %s.", g.id, time.Now().Format(time.TimeOnly))
	if len(spec.Serial) == 0 {
		line += ` It has no serial port; "serial0: socket" in its config gives it one.`
	}
	_, err = fmt.Fprintln(log, line)
	return errors.Join(err, log.Close())
}

// askToShutDown goes through the guest agent if that is enabled and answers, and else presses the power button.
func (w *worker) askToShutDown(g *guest, m *qemu.Machine) {
	hasAgent := g.hasAgent()
	w.unlocked(func() {
		if hasAgent {
			if _, err := m.Agent(agentWait, "guest-ping", nil); err == nil {
				_, _ = m.Agent(agentWait, "guest-shutdown", nil) // It has no answer.
				return
			}
		}
		_ = m.PressPowerButton() // A QEMU that has ended needs none.
	})
}

// holdWrites pauses a booted VM until release is called, so that a copy of its disks shows one moment.
func (c *Cluster) holdWrites(vmid int) (release func()) {
	g := c.guests[vmid]
	if g == nil || g.machine() == nil {
		return func() {}
	}
	m := g.machine()
	_ = m.Pause() // A QEMU that has ended writes nothing.
	return func() { _ = m.Resume() }
}

// followVolumes has a booted VM go on with the volumes that its config now names, which were copied under
// holdWrites. If it cannot, the VM stops, so that it writes nothing to a volume that is about to be freed.
func (w *worker) followVolumes(g *guest) {
	for _, d := range drives(g.config) {
		v, err := w.cluster.volume(g.node, d.volid())
		if m := g.machine(); m != nil && err == nil {
			if err := m.SwitchFile(d.key, v.file()); err != nil {
				w.warnf("stopped VM %d, since QEMU could not switch to '%s': %v", g.id, v.id(), err)
				w.cluster.powerOff(g)
			}
		}
	}
}

// machineCounters leaves out what QEMU does not tell in time, as Proxmox does. It does not ask for drives unless full.
func machineCounters(m *qemu.Machine, full bool) counters {
	all := counters{nics: map[string]nicCounters{}}
	traffic, _ := m.Traffic()
	for key, t := range traffic {
		all.nics[key] = nicCounters{received: t.Received, sent: t.Sent}
	}
	if !full {
		return all
	}
	if stats, err := m.Drives(statusWait); err == nil {
		all.drives = map[string]driveCounters{}
		for key, s := range stats {
			all.drives[key] = driveCounters{read: s.Read, written: s.Written, measured: s.All}
		}
	}
	return all
}

// convertImage fills a new volume with the disk that an image holds. Whatever its name says, the volume is raw.
func (w *worker) convertImage(v *volume, image, format string) (err error) {
	if err := w.work(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	target, done := v.file(), make(chan struct{})
	w.cluster.running.Go(func() {
		defer close(done)
		err = qemu.Convert(ctx, image, format, target)
	})
	if _, interrupted := w.wait(forever, done); interrupted != nil {
		cancel()
		<-done
		return interrupted
	}
	return err
}

// plugDrive changes a CD drive's medium, or adds a disk, if the VM is booted.
func (h hotplug) plugDrive(d drive, isNew bool) error {
	m := h.process.machine
	if m == nil {
		return nil
	}
	disk, err := h.cluster.machineDisk(h.guest, d)
	switch {
	case err != nil:
		return err
	case isNew:
		return m.PlugDisk(disk)
	}
	return m.ChangeMedium(d.key, disk.File)
}

func (h hotplug) plugNIC(key string, nic params) error {
	if m := h.process.machine; m != nil {
		return m.PlugNIC(h.cluster.machineNIC(h.file.config, key, nic))
	}
	return nil
}

// unplugFrom waits for a real guest, so Speed does not shorten it.
func (h hotplug) unplugFrom(m *qemu.Machine, key string) (err error) {
	wait := unplugWait
	if strings.HasPrefix(key, "scsi") {
		wait += controllerUnplugWait
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	h.unlocked(func() { err = m.Unplug(ctx, key) })
	return err
}

const controllerUnplugWait = 15 * time.Second
