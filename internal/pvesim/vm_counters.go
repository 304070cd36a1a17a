package pvesim

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// counters holds the bytes that a VM has moved since its QEMU process started, by config key.
type counters struct {
	// drives is nil if QEMU did not say.
	drives map[string]driveCounters
	nics   map[string]nicCounters
}

type driveCounters struct {
	read, written int64
	// measured is all that a real QEMU said of the drive.
	measured json.RawMessage
}

type nicCounters struct{ received, sent int64 }

// restartCounters follows a live migration, which on Proxmox puts a VM into a new QEMU process.
func (p *process) restartCounters() {
	p.started, p.system.migrated = time.Now(), true
	if p.machine != nil {
		p.counted = machineCounters(p.machine, true)
	}
}

// since takes away what had been counted before. A device that was plugged in again has started anew.
func (c counters) since(before counters) counters {
	for key, old := range before.drives {
		if d, ok := c.drives[key]; ok && d.read >= old.read && d.written >= old.written {
			c.drives[key] = driveCounters{read: d.read - old.read, written: d.written - old.written}
		}
	}
	for key, old := range before.nics {
		if n, ok := c.nics[key]; ok && n.received >= old.received && n.sent >= old.sent {
			c.nics[key] = nicCounters{received: n.received - old.received, sent: n.sent - old.sent}
		}
	}
	return c
}

// OmitBlockStats leaves blockstat, diskread and diskwrite out of each VM's status, or puts them back.
// Proxmox omits them if QEMU is slow to answer, or lacks the command query-proxmox-support, as Debian's does.
func (c *Cluster) OmitBlockStats(omit bool) {
	c.lock()
	defer c.unlock()
	c.omitBlockStats = omit
}

// addCounters completes the status of a running VM. Only a full one tells drives and NICs apart.
func (c *Cluster) addCounters(row object, g *guest, full bool) {
	var all counters
	if m := g.machine(); m != nil {
		all = machineCounters(m, full).since(g.process.counted)
	} else {
		all = g.process.system.counters(g.config, g.uptime())
	}
	var traffic nicCounters
	nics := object{}
	for key, nic := range all.nics {
		traffic.received += nic.received
		traffic.sent += nic.sent
		nics[fmt.Sprintf("tap%di%s", g.id, strings.TrimPrefix(key, "net"))] = object{"netin": nic.received, "netout": nic.sent}
	}
	row["netin"], row["netout"] = traffic.received, traffic.sent
	if full && len(nics) > 0 {
		row["nics"] = nics
	}
	if !full || c.omitBlockStats || all.drives == nil {
		return
	}
	var total driveCounters
	blocks := object{}
	for key, d := range all.drives {
		total.read += d.read
		total.written += d.written
		if blocks[key] = d.measured; d.measured == nil {
			blocks[key] = d.blockStat()
		}
	}
	row["diskread"], row["diskwrite"] = total.read, total.written
	if len(blocks) > 0 {
		row["blockstat"] = blocks
	}
}

// blockStat has the fields of QEMU's BlockDeviceStats, which Proxmox passes on. Only bytes are counted; operations follow from them.
func (d driveCounters) blockStat() object {
	const operationSize = 32 * kib
	stat := object{"account_failed": true, "account_invalid": true, "timed_stats": []object{}, "wr_highest_offset": d.written}
	for kind, bytes := range map[string]int64{"rd": d.read, "wr": d.written, "unmap": 0, "flush": 0} {
		stat[kind+"_operations"] = roundUp(bytes, operationSize) / operationSize
		stat[kind+"_total_time_ns"], stat["failed_"+kind+"_operations"], stat["invalid_"+kind+"_operations"] = 0, 0, 0
		if kind != "flush" {
			stat[kind+"_bytes"], stat[kind+"_merged"] = bytes, 0
		}
	}
	return stat
}
