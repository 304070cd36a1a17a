package pvesim

import (
	"bytes"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

const (
	containerShutdownSeconds = 60
	// containerStopGrace is added to the timeout for a second wait, once the first has failed.
	containerStopGrace = 5 * time.Second
)

func init() {
	power, timeout := onGuest("VM.PowerMgmt"), integer().atLeast(0)
	handle("POST "+containerRoute+"/status/start", schema{"skiplock": boolean(), "debug": boolean()}, power, (*Cluster).startContainer)
	handle("POST "+containerRoute+"/status/stop", schema{"skiplock": boolean(), "overrule-shutdown": boolean()}, power, (*Cluster).stopContainer)
	handle("POST "+containerRoute+"/status/shutdown", schema{"timeout": timeout, "forceStop": boolean()}, power, (*Cluster).shutdownContainer)
	handle("POST "+containerRoute+"/status/reboot", schema{"timeout": timeout}, power, (*Cluster).rebootContainer)
	handle("GET "+containerRoute+"/interfaces", nil, onGuest("VM.Audit"), (*Cluster).containerInterfaces)
}

// runningContainer returns nil for a container that is stopped or missing.
func (r *request) runningContainer() *guest {
	if g, err := r.guest(kindContainer, r.vmid); err == nil && g.isRunning() {
		return g
	}
	return nil
}

func (r *request) containerTimeout() time.Duration {
	return time.Duration(r.params.integerOr("timeout", containerShutdownSeconds)) * time.Second
}

func (c *Cluster) startContainer(r *request) (any, error) {
	if err := r.onlyRoot("skiplock"); err != nil {
		return nil, err
	}
	if r.runningContainer() != nil {
		return nil, fail("CT %d already running", r.vmid)
	}
	if err := c.checkQuorum(r.node); err != nil {
		return nil, err
	}
	if c.haState(r.vmid) != "" {
		return c.haRequest(r, "start", 0)
	}
	return r.forkFor("vzstart", r.vmid, func(w *worker) error { return w.bootContainer(r.vmid, r.params.flag("skiplock")) }), nil
}

func (containerDriver) start(w *worker, vmid int) error { return w.bootContainer(vmid, false) }
func (containerDriver) stop(w *worker, vmid int) error  { return w.killContainer(vmid, false) }

func checkPowerLock(g *guest, skipLock bool) error {
	if skipLock || g.config["lock"] == "mounted" {
		return nil
	}
	return g.checkLock()
}

func (w *worker) bootContainer(vmid int, skipLock bool) error {
	return w.withGuest(kindContainer, vmid, func(g *guest) error {
		if g.config.flag("template") {
			return fail("you can't start a CT if it's a template")
		}
		if err := checkPowerLock(g, skipLock); err != nil || g.isRunning() {
			return err
		}
		for _, m := range mountsOf(g.config) {
			if m.parts.flag("quota") && g.config.flag("unprivileged") {
				return fail("Quotas are not supported by unprivileged containers.")
			}
		}
		return w.launchContainer(g, skipLock)
	})
}

func (w *worker) launchContainer(g *guest, skipLock bool) error {
	if err := w.work(); err != nil {
		return err
	}
	if err := w.applyContainerPending(g); err != nil {
		return err
	}
	if !g.config.has("rootfs") {
		return fail("missing 'rootfs' configuration")
	}
	if err := g.node.checkContainerBridges(g.config); err != nil {
		return err
	}
	startFailed := func(cause error) error {
		w.logf("%v", cause)
		return fail("startup for container '%d' failed", g.id)
	}
	var root *volume
	for _, m := range mountsOf(g.config) {
		if !m.isVolume() {
			continue
		}
		v, err := w.cluster.existingVolume(w.node, m.volid())
		if err != nil {
			return err
		}
		if _, err := w.mountable(m, m.parts["mp"]); err != nil {
			return startFailed(err)
		}
		if m.key == "rootfs" {
			root = v
		}
	}
	if err := checkPowerLock(g, skipLock); err != nil {
		return startFailed(err)
	}
	for _, m := range mountsOf(g.config) {
		w.cluster.keepAttributes(g, m)
	}
	w.cluster.powerOn(g, root)
	if root != nil && bytes.Contains(readHead(root.file()), []byte(WordExits)) {
		w.cluster.powerOff(g)
		return fail("unable to get PID for CT %d (not running?)", g.id)
	}
	return nil
}

func (c *Cluster) stopContainer(r *request) (any, error) {
	if err := r.onlyRoot("skiplock"); err != nil {
		return nil, err
	}
	overrule := r.params.flag("overrule-shutdown")
	switch managed := c.haState(r.vmid) != ""; {
	case r.runningContainer() == nil:
		return nil, fail("CT %d not running", r.vmid)
	case managed && overrule:
		return nil, badParam("overrule-shutdown", "Not applicable for HA resources.")
	case managed:
		return c.haRequest(r, "stop", 0)
	}
	return r.forkFor("vzstop", r.vmid, func(w *worker) error {
		for _, t := range w.node.tasks {
			if overrule && t.isRunning() && t.kind == "vzshutdown" && t.id == strconv.Itoa(r.vmid) {
				w.logf("overruled vzshutdown tasks: %s", t.upid)
				t.interrupt()
			}
		}
		return w.killContainer(r.vmid, r.params.flag("skiplock"))
	}), nil
}

func (w *worker) killContainer(vmid int, skipLock bool) error {
	return w.withGuest(kindContainer, vmid, func(g *guest) error {
		if err := checkPowerLock(g, skipLock); err != nil {
			return err
		}
		if err := w.work(); err != nil {
			return err
		}
		w.haltContainer(g)
		return nil
	})
}

// haltContainer ends a container's processes, and applies what waited for that.
func (w *worker) haltContainer(g *guest) {
	w.cluster.powerOff(g)
	if err := w.applyContainerPending(g); err != nil {
		w.logf("%v", err)
	}
}

func (c *Cluster) shutdownContainer(r *request) (any, error) {
	if r.runningContainer() == nil {
		return nil, fail("CT %d not running", r.vmid)
	}
	if c.haState(r.vmid) != "" {
		return c.haRequest(r, "shutdown", r.containerTimeout())
	}
	return r.forkFor("vzshutdown", r.vmid, func(w *worker) error {
		return w.withGuest(kindContainer, r.vmid, func(g *guest) error {
			if err := g.checkLock(); err != nil {
				return err
			}
			return w.askContainerToStop(g, r.containerTimeout(), r.params.flag("forceStop"))
		})
	}), nil
}

func (w *worker) askContainerToStop(g *guest, timeout time.Duration, force bool) error {
	if err := w.work(); err != nil || !g.isRunning() {
		return err
	}
	if g.process.noShutdown {
		if !force {
			timeout += timeout + containerStopGrace
		}
		exited, err := w.wait(w.cluster.scaled(timeout), g.process.exited)
		if err != nil {
			return err
		}
		if !exited && !force {
			return fail("container did not stop")
		}
	}
	w.haltContainer(g)
	return nil
}

// rebootContainer does not mind HA, and minds the config's lock only once the container is down.
func (c *Cluster) rebootContainer(r *request) (any, error) {
	if r.runningContainer() == nil {
		return nil, fail("VM %d not running", r.vmid)
	}
	return r.forkFor("vzreboot", r.vmid, func(w *worker) error {
		return w.withGuest(kindContainer, r.vmid, func(g *guest) error {
			if !g.isRunning() {
				return nil
			}
			if err := w.askContainerToStop(g, r.containerTimeout(), true); err != nil {
				return err
			}
			return w.launchContainer(g, false)
		})
	}), nil
}

// containerInterfaces plays a guest that sets up the addresses that its config asks for.
func (c *Cluster) containerInterfaces(r *request) (any, error) {
	g := r.runningContainer()
	if g == nil {
		return nil, nil
	}
	// An unmanaged container is told nothing, and brings nothing up.
	configured := g.config["ostype"] != "unmanaged"
	var loopback []string
	if configured {
		loopback = []string{"127.0.0.1/8", "::1/128"}
	}
	rows := []object{interfaceRow("lo", "00:00:00:00:00:00", loopback)}
	for _, key := range g.config.keys() {
		if family(key) != "net" {
			continue
		}
		nic := containerNICParts.read(g.config[key])
		var addresses []string
		if configured || nic.flag("host-managed") {
			addresses = []string{nic["ip6"]}
			if nic.has("ip") && nic["ip"] != "manual" {
				addresses = append(addresses, g.addressOf(len(rows)-1, nic["ip"]).String())
			}
		}
		rows = append(rows, interfaceRow(nic["name"], strings.ToLower(nic["hwaddr"]), append(addresses, linkLocalAddress(nic["hwaddr"]))))
	}
	return rows, nil
}

// interfaceRow skips what is no address, such as dhcp.
func interfaceRow(name, mac string, addresses []string) object {
	row, list := object{"name": name, "hwaddr": mac, "hardware-address": mac}, []object{}
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(address)
		if err != nil {
			continue
		}
		kind := "inet6"
		if prefix.Addr().Is4() {
			kind = "inet"
		}
		row[kind] = prefix.String()
		list = append(list, object{"ip-address": prefix.Addr().String(), "ip-address-type": kind, "prefix": strconv.Itoa(prefix.Bits())})
	}
	row["ip-addresses"] = list
	return row
}

func linkLocalAddress(hwaddr string) string {
	mac, err := net.ParseMAC(hwaddr)
	if err != nil {
		return ""
	}
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}).String() + "/64"
}
