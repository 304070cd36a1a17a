package qemu

import (
	"net/netip"
	"strconv"
)

// Spec describes a VM.
type Spec struct {
	Name string
	// Dir receives SerialLog, what QEMU prints, and the files that count packets.
	Dir string
	// Emulate asks for TCG, whatever the host has.
	Emulate bool
	Q35     bool
	// CPU is a model of QEMU's. Each of CPUFlags starts with + or -.
	CPU      string
	CPUFlags []string
	// VCPUs is how many of the cores are plugged in.
	Sockets, Cores, VCPUs int
	MemoryMiB             int
	// SMBIOS holds the fields of table 1, such as uuid and serial.
	SMBIOS       map[string]string
	GenerationID string
	// UEFI is nil for SeaBIOS.
	UEFI *UEFI
	// SCSI is the controller, by Proxmox's name for it.
	SCSI  string
	Disks []Disk
	NICs  []NIC
	// Serial has the numbers of the serial ports. The first writes to SerialLog.
	Serial []int
	// Agent is the bus of the guest agent's port, virtio or isa, or "" for none.
	Agent                       string
	ACPI, VGA, Balloon, Entropy bool
	// ExitOnReboot ends the process when the guest restarts.
	ExitOnReboot bool
}

// SerialLog is the file in Spec.Dir with all that a VM has written to its first serial port, over all its starts.
const SerialLog = "serial.log"

// Disk is a disk or a CD drive.
type Disk struct {
	// Bus is ide, sata, scsi or virtio.
	Bus   string
	Index int
	// File is raw. Only a CD drive may have none.
	File, Serial, WWN          string
	CD, ReadOnly, Discard, SSD bool
	// BootIndex is its place in the boot order, from 1, or 0.
	BootIndex int
}

func (d Disk) id() string { return d.Bus + strconv.Itoa(d.Index) }

// NIC is a network card. It has a network of its own, with a DHCP server and nothing else.
type NIC struct {
	Index int
	// Model is Proxmox's name for it.
	Model, MAC string
	LinkDown   bool
	BootIndex  int
	// Address is the guest's IPv4 address. Unless it is Static, DHCP hands it out.
	Address netip.Prefix
	Static  bool
	// Gateway may be unset.
	Gateway netip.Addr
}

func (n NIC) id() string { return "net" + strconv.Itoa(n.Index) }
