package qemu

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// singleSCSI gives each disk a controller of its own.
const singleSCSI = "virtio-scsi-single"

// disksPerLSI is how many disks an LSI controller takes.
const disksPerLSI = 7

// PlugDisk adds a SCSI or VirtIO disk to the running guest.
func (m *Machine) PlugDisk(d Disk) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.addDisk(d, m.plug)
}

func (m *Machine) addDisk(d Disk, adder adder) error {
	if controller, needed := m.spec.controller(d); needed {
		if err := m.add([]part{controller}, adder); err != nil {
			return err
		}
	}
	parts := []part{m.spec.drive(d)}
	if d.File != "" {
		nodes := m.newNodes(d)
		parts = []part{nodes[fileNode], nodes[topNode], with(parts[0], "drive", nodes[topNode].id)}
	}
	err := m.add(parts, adder)
	if err == nil {
		m.disks[d.id()] = d
	}
	return err
}

// The places of a disk's two block nodes among its parts. The device holds the top one, so the file below can change.
const (
	fileNode = iota
	topNode
)

// newNodes returns the two block nodes of a disk. They never flush, since
// a sandbox does not outlast its host. As on Proxmox, the file is not locked.
func (m *Machine) newNodes(d Disk) []part {
	m.nodes++
	node := func(name string, properties arguments) part {
		properties["read-only"], properties["cache"] = d.CD || d.ReadOnly, arguments{"no-flush": true}
		if d.Discard {
			properties["discard"] = "unmap"
		}
		return part{blockdev, fmt.Sprint(d.id(), "-", name, m.nodes), properties}
	}
	file := node("file", arguments{"driver": "file", "filename": d.File, "locking": "off"})
	return []part{fileNode: file, topNode: node("top", arguments{"driver": "raw", "file": file.id})}
}

// SwitchFile has a drive go on with a copy of its file, made since Pause. It ignores a drive that is not plugged in.
func (m *Machine) SwitchFile(id, file string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	d, isPlugged := m.disks[id]
	switch {
	case !isPlugged || d.File == file:
		return nil
	case d.CD:
		return m.changeMedium(id, file)
	}
	d.File = file
	parts, next := m.plugged[id], m.newNodes(d)[fileNode]
	if err := m.plug([]part{next}); err != nil {
		return err
	}
	parts[topNode].properties["file"] = next.id
	if err := m.do("blockdev-reopen", arguments{"options": []arguments{parts[topNode].arguments()}}); err != nil {
		return err
	}
	old := parts[fileNode]
	parts[fileNode], m.disks[id] = next, d
	return m.remove([]part{old})
}

func (s Spec) controller(d Disk) (controller part, needed bool) {
	switch {
	case d.Bus == "sata":
		return with(onPCI("ahci", "ahci0", 0, 7), "multifunction", true), true
	case d.Bus != "scsi":
		return part{}, false
	case s.SCSI == singleSCSI:
		return onPCI("virtio-scsi-pci", fmt.Sprint("virtioscsi", d.Index), 3, 1+d.Index), true
	case !strings.HasPrefix(s.SCSI, "lsi"):
		return onPCI(s.SCSI, "scsihw0", 0, 5), true
	}
	number := d.Index / disksPerLSI
	if number < 2 {
		return onPCI(s.SCSI, fmt.Sprint("scsihw", number), 0, 5+number), true
	}
	return onPCI(s.SCSI, fmt.Sprint("scsihw", number), 2, 24+number), true
}

// soleController returns the id of a disk's controller, or "" if it has none or shares it.
func (m *Machine) soleController(id string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	own, _ := m.spec.controller(m.disks[id])
	for _, other := range m.disks {
		if theirs, _ := m.spec.controller(other); other.id() != id && theirs.id == own.id {
			return ""
		}
	}
	return own.id
}

func (s Spec) drive(d Disk) part {
	medium := "hd"
	if d.CD {
		medium = "cd"
	}
	controller, _ := s.controller(d)
	p := part{device, d.id(), arguments{"driver": "ide-" + medium}}
	switch {
	case d.Bus == "virtio" && d.Index < 6:
		p = onPCI("virtio-blk-pci", d.id(), 0, 10+d.Index)
	case d.Bus == "virtio":
		p = onPCI("virtio-blk-pci", d.id(), 2, d.Index-5)
	case d.Bus == "scsi":
		p.properties = arguments{"driver": "scsi-" + medium, "bus": controller.id + ".0", "device_id": "drive-" + d.id(), "scsi-id": 0, "lun": d.Index}
		if strings.HasPrefix(s.SCSI, "lsi") {
			p.properties["scsi-id"], p.properties["lun"] = d.Index%disksPerLSI, 0
		} else if s.SCSI == "pvscsi" {
			p.properties["scsi-id"], p.properties["lun"] = d.Index, 0
		}
	case d.Bus == "sata":
		p.properties["bus"] = fmt.Sprint("ahci0.", d.Index)
	case s.Q35:
		p.properties["bus"] = fmt.Sprint("ide.", d.Index/2+2*(d.Index%2))
	default:
		p.properties["bus"], p.properties["unit"] = fmt.Sprint("ide.", d.Index/2), d.Index%2
	}
	if d.SSD && !d.CD {
		p.properties["rotation_rate"] = 1
	}
	wwn, _ := strconv.ParseUint(d.WWN, 0, 64) // Without one it is 0.
	return with(with(with(p, "serial", d.Serial), "wwn", wwn), "bootindex", d.BootIndex)
}

// ChangeMedium puts a file into a CD drive, or with "" empties it.
func (m *Machine) ChangeMedium(id, file string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.changeMedium(id, file)
}

func (m *Machine) changeMedium(id, file string) error {
	d := m.disks[id]
	d.File = file
	m.disks[id] = d
	if err := m.do("eject", arguments{"id": id, "force": true}); err != nil || file == "" {
		return err
	}
	return m.do("blockdev-change-medium", arguments{"id": id, "filename": file, "format": "raw", "read-only-mode": "read-only"})
}

// Resize tells the guest that a disk has grown. It ignores a disk that is not plugged in.
func (m *Machine) Resize(id string, size int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if parts := m.plugged[id]; parts != nil && id != efiDisk.id() {
		return m.do("block_resize", arguments{"node-name": parts[topNode].id, "size": size})
	}
	return nil
}

// DriveStats is what QEMU has counted for a drive.
type DriveStats struct {
	Read    int64 `json:"rd_bytes"`
	Written int64 `json:"wr_bytes"`
	// All is QEMU's BlockDeviceStats.
	All json.RawMessage `json:"-"`
}

// Drives returns the counters of each drive, by its id.
func (m *Machine) Drives(limit time.Duration) (map[string]DriveStats, error) {
	rows, err := query[[]struct {
		Device, Qdev string
		Stats        json.RawMessage
	}](m, limit, "query-blockstats", nil)
	if err != nil {
		return nil, err
	}
	drives := map[string]DriveStats{}
	for _, row := range rows {
		id := row.Device
		if id == "" {
			id, _, _ = strings.Cut(strings.TrimPrefix(row.Qdev, "/machine/peripheral/"), "/")
		}
		if row.Qdev == "/machine/system.flash1" {
			id = efiDisk.id()
		}
		stats := DriveStats{All: row.Stats}
		if err := json.Unmarshal(row.Stats, &stats); err != nil {
			return nil, err
		}
		drives[id] = stats
	}
	return drives, nil
}
