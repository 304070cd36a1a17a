package pvesim

import (
	"cmp"
	"time"
)

const (
	defaultShutdownWait = 60
	rebootPause         = time.Second
	// A start within quickRestart of a stop can meet the old process's clean-up,
	// which then holds the lock file for cleanupWait.
	quickRestart = 2 * time.Second
	cleanupWait  = 30 * time.Second
	zvolWait     = 300 * time.Second
)

func init() {
	power, skip := onGuest("VM.PowerMgmt"), schema{"skiplock": boolean()}
	timed := skip.with(schema{"timeout": integer().atLeast(0)})
	handle("POST "+vmPath+"/status/start", timed.with(schema{"machine": propertyString(machineFormat)}), power, (*Cluster).postVMStart)
	handle("POST "+vmPath+"/status/stop", timed.with(schema{"keepActive": boolean(), "overrule-shutdown": boolean()}), power, (*Cluster).postVMStop)
	handle("POST "+vmPath+"/status/shutdown", timed.with(schema{"keepActive": boolean(), "forceStop": boolean()}), power, (*Cluster).postVMShutdown)
	handle("POST "+vmPath+"/status/reboot", schema{"timeout": integer().atLeast(0)}, power, (*Cluster).postVMReboot)
	handle("POST "+vmPath+"/status/reset", skip, power, onRunningVM("qmreset", (*process).reset))
	handle("POST "+vmPath+"/status/suspend", skip, power, onRunningVM("qmpause", func(p *process) error { return p.setPaused(true) }))
	handle("POST "+vmPath+"/status/resume", skip, power, onRunningVM("qmresume", func(p *process) error { return p.setPaused(false) }))
}

func (c *Cluster) postVMStart(r *request) (any, error) {
	if err := cmp.Or(r.onlyRoot("skiplock"), c.checkQuorum(r.node)); err != nil {
		return nil, err
	}
	if c.haState(r.vmid) != "" {
		return c.haRequest(r, "start", 0)
	}
	return r.forkFor("qmstart", r.vmid, func(w *worker) error { return w.startVM(r.vmid, r.params.flag("skiplock")) }), nil
}

func (w *worker) startVM(vmid int, skipLock bool) error {
	c := w.cluster
	err := w.withGuest(kindVM, vmid, func(g *guest) error {
		switch {
		case g.config.flag("template"):
			return fail("you can't start a vm if it's a template")
		case g.checkLockUnless(skipLock) != nil:
			return g.checkLock()
		case g.isRunning():
			return fail("VM %d already running", vmid)
		}
		if err := w.work(); err != nil {
			return err
		}
		if err := w.applyVMPending(g); err != nil {
			return err
		}
		if err := w.prepareStart(g); err != nil {
			return err
		}
		if c.options.QEMU != nil {
			return w.bootMachine(g)
		}
		c.powerOn(g, c.bootVolume(g))
		return nil
	})
	if events := c.history.power[vmid]; err == nil && c.options.QuickRestartLock && len(events) > 1 && time.Since(events[len(events)-2].Time) < quickRestart {
		c.after(cleanupWait, c.takeFlock(flockKey{w.node, kindVM.lockFile(vmid)}, nil))
	}
	return err
}

// applyVMPending applies what is pending on a VM that is not running. What fails stays pending.
func (w *worker) applyVMPending(g *guest) error {
	if len(g.pending)+len(g.deletes) == 0 {
		return nil
	}
	f := g.edit()
	w.applyPending(g, f)
	return w.cluster.saveVM(g, f)
}

// prepareStart checks that all which the VM needs is there.
func (w *worker) prepareStart(g *guest) error {
	if err := w.regenerateCloudInit(g); err != nil {
		return err
	}
	for _, d := range drives(g.config) {
		if isDriveSlot(d.key) && volidPattern.MatchString(d.volid()) {
			if err := w.activate(g, d.volid()); err != nil {
				return err
			}
		}
	}
	for _, key := range keysOf(g.config, "net") {
		if err := g.node.checkBridge(nicFormat.read(g.config[key])); err != nil {
			return err
		}
	}
	if most := g.config.integerOr("sockets", 1) * g.config.integerOr("cores", 1); g.config.integer("vcpus") > most {
		w.logf("kvm: Invalid CPU topology: maxcpus must be equal to or greater than smp")
		return fail("start failed: QEMU exited with code 1")
	}
	if g.config["bios"] == "ovmf" && !g.config.has("efidisk0") {
		w.warnf("no efidisk configured! Using temporary efivars disk.")
	}
	return nil
}

// activate fails for a volume that is missing. For a zvol, Proxmox first waits for its device.
func (w *worker) activate(g *guest, volid string) error {
	if v, err := w.cluster.volume(g.node, volid); err == nil && v.storage.replicates() && !v.exists() {
		return cmp.Or(w.sleep(zvolWait), fail("timeout: no zvol device link for '%s' found after %.0f sec.", v.fileName, zvolWait.Seconds()))
	}
	_, err := w.cluster.existingVolume(g.node, volid)
	return err
}

// stopRequest says how to stop a VM. The zero value cuts the power.
type stopRequest struct {
	// shutdown asks the guest and waits for timeout. force then cuts the power.
	shutdown, force bool
	timeout         time.Duration
	skipLock        bool
}

func (r *request) shutdownRequest() stopRequest {
	return stopRequest{
		shutdown: true, force: r.params.flag("forceStop"), skipLock: r.params.flag("skiplock"),
		timeout: time.Duration(r.params.integerOr("timeout", defaultShutdownWait)) * time.Second,
	}
}

func (c *Cluster) postVMStop(r *request) (any, error) {
	if err := r.onlyRoot("skiplock", "keepActive"); err != nil {
		return nil, err
	}
	overrule := r.params.flag("overrule-shutdown")
	if c.haState(r.vmid) != "" {
		if overrule {
			return nil, badParam("overrule-shutdown", "Not applicable for HA resources.")
		}
		return c.haRequest(r, "stop", 0)
	}
	return r.forkFor("qmstop", r.vmid, func(w *worker) error {
		for _, t := range w.node.tasks {
			if overrule && t.isRunning() && t.kind == "qmshutdown" && t.id == w.task.id {
				w.logf("overruled qmshutdown tasks: %s", t.upid)
				t.interrupt()
			}
		}
		return w.stopVM(r.vmid, stopRequest{skipLock: r.params.flag("skiplock")})
	}), nil
}

func (c *Cluster) postVMShutdown(r *request) (any, error) {
	if err := r.onlyRoot("skiplock", "keepActive"); err != nil {
		return nil, err
	}
	how := r.shutdownRequest()
	if g := r.node.guests[r.vmid]; g != nil && g.isRunning() && g.process.paused {
		if !how.force {
			return nil, fail("VM is paused - cannot shutdown")
		}
		how.shutdown = false
	}
	if c.haState(r.vmid) != "" {
		return c.haRequest(r, "shutdown", how.timeout)
	}
	return r.forkFor("qmshutdown", r.vmid, func(w *worker) error { return w.stopVM(r.vmid, how) }), nil
}

// stopVM succeeds on a stopped VM, even a locked one.
func (w *worker) stopVM(vmid int, how stopRequest) error {
	return w.withFlock(kindVM, vmid, lockWait, func() error {
		g, err := w.guest(kindVM, vmid)
		switch {
		case err != nil:
			return fail("unable to find configuration file for VM %d on node '%s'", vmid, w.node.name)
		case !g.isRunning():
			return nil
		}
		if err := g.checkLockUnless(how.skipLock); err != nil {
			return err
		}
		if err := w.work(); err != nil {
			return err
		}
		// The guest may have stopped by itself during the work.
		if running := g.process; how.shutdown && running != nil && (running.noShutdown || running.machine != nil) {
			exited, err := w.awaitShutdown(g, how.timeout)
			switch {
			case err != nil:
				return err
			case !exited && !how.force:
				return fail("VM quit/powerdown failed - got timeout")
			case !exited:
				w.logf("VM still running - terminating now with SIGTERM")
			}
		}
		w.cluster.powerOff(g)
		if err := w.applyVMPending(g); err != nil {
			w.logf("%v", err)
		}
		return nil
	})
}

func (w *worker) awaitShutdown(g *guest, timeout time.Duration) (exited bool, err error) {
	running := g.process
	if running.machine == nil {
		return w.wait(w.cluster.scaled(timeout), running.exited)
	}
	w.askToShutDown(g, running.machine)
	return w.wait(timeout, running.exited)
}

func (r *request) runningVM() (*guest, error) {
	g, err := r.guest(kindVM, r.vmid)
	if err == nil && !g.isRunning() {
		return nil, fail("VM %d not running", r.vmid)
	}
	return g, err
}

// postVMReboot's task covers the shutdown only. The start follows as a task of root's.
func (c *Cluster) postVMReboot(r *request) (any, error) {
	g, err := r.runningVM()
	if err != nil {
		return nil, err
	}
	if g.process.paused {
		return nil, fail("VM is paused - cannot shutdown")
	}
	return r.forkFor("qmreboot", r.vmid, func(w *worker) error {
		if err := w.stopVM(r.vmid, r.shutdownRequest()); err != nil {
			return err
		}
		c.after(rebootPause, func() {
			c.newWorker(r.node, rootUser).forkFor("qmstart", r.vmid, func(w *worker) error { return w.startVM(r.vmid, false) })
		})
		return nil
	}), nil
}

func onRunningVM(taskType string, act func(*process) error) handler {
	return func(_ *Cluster, r *request) (any, error) {
		g, err := r.runningVM()
		if err = cmp.Or(r.onlyRoot("skiplock"), err); err != nil {
			return nil, err
		}
		running := g.process
		return r.forkFor(taskType, r.vmid, func(w *worker) error {
			return w.withGuest(kindVM, r.vmid, func(g *guest) error {
				if err := g.checkLockUnless(r.params.flag("skiplock")); err != nil {
					return err
				}
				return act(running)
			})
		}), nil
	}
}
