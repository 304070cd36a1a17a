package qemu

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// The descriptors on which QEMU finds its ends of the two sockets.
const (
	monitorFD = 3
	agentFD   = 4
)

// commandLine starts the VM paused, so that links can be set before it runs.
func (s Spec) commandLine(accelerator Accelerator) []string {
	machine := arguments{"type": "pc", "accel": accelerator, "acpi": s.ACPI}
	if s.Q35 {
		machine["type"] = "q35"
	}
	if accelerator == TCG {
		s.VCPUs = 1 // With several emulated CPUs, QEMU 7.2 can crash, or make a booting kernel panic.
	}
	smbios := arguments{"type": 1}
	for name, value := range s.SMBIOS {
		smbios[name] = value
	}
	args := []string{
		"-S", "-nodefaults", "-no-user-config", "-display", "none", "-name", arguments{"guest": s.Name}.String(),
		"-machine", machine.String(), "-cpu", s.cpu(accelerator), "-m", strconv.Itoa(s.MemoryMiB), "-smbios", smbios.String(),
		"-smp", arguments{"cpus": s.VCPUs, "sockets": s.Sockets, "cores": s.Cores, "maxcpus": s.Sockets * s.Cores}.String(),
		"-boot", "strict=on,reboot-timeout=1000",
		"-chardev", fmt.Sprint("socket,id=monitor,fd=", monitorFD), "-mon", "chardev=monitor,mode=control",
		"-chardev", fmt.Sprint("socket,id=agent,fd=", agentFD),
	}
	if s.ExitOnReboot {
		args = append(args, "-no-reboot")
	}
	for i, number := range s.Serial {
		id := fmt.Sprint("serial", number)
		backend := arguments{"backend": "null", "id": id}
		if i == 0 {
			backend = arguments{"backend": "file", "id": id, "path": filepath.Join(s.Dir, SerialLog), "append": true}
		}
		args = append(args, "-chardev", backend.String(), "-device", "isa-serial,chardev="+id)
	}
	for _, p := range s.board() {
		args = append(args, p.option()...)
	}
	return args
}

func (s Spec) cpu(accelerator Accelerator) string {
	model, flags := s.CPU, s.CPUFlags
	switch {
	case model == "host" && accelerator == TCG:
		model = "max"
	case slices.Contains(flags, "+aes") && accelerator == TCG:
		// Linux takes AES to imply this instruction. A real processor runs it even if the model hides it.
		flags = append([]string{"+pclmulqdq"}, flags...)
	case model != "host" && accelerator == KVM:
		flags = append([]string{"enforce"}, flags...)
	}
	return strings.Join(append([]string{model}, flags...), ",")
}

// board lists the devices other than disks and NICs.
func (s Spec) board() []part {
	parts := s.bridges()
	for _, optional := range []struct {
		wanted bool
		part   part
	}{
		{s.VGA, onPCI("VGA", "vga", 0, 2)},
		{s.Balloon, onPCI("virtio-balloon-pci", "balloon0", 0, 3)},
		{s.Entropy, onPCI("virtio-rng-pci", "rng0", 1, 29)},
		{s.GenerationID != "", part{device, "vmgenid", arguments{"driver": "vmgenid", "guid": s.GenerationID}}},
		{s.Agent == "virtio", onPCI("virtio-serial", "qga0", 0, 8)},
		{s.Agent == "virtio", part{device, "agent", arguments{"driver": "virtserialport", "chardev": "agent", "name": "org.qemu.guest_agent.0"}}},
		{s.Agent == "isa", part{device, "agent", arguments{"driver": "isa-serial", "chardev": "agent"}}},
	} {
		if optional.wanted {
			parts = append(parts, optional.part)
		}
	}
	return parts
}

func (s Spec) bridges() []part {
	bridge := func(number int, bus string, slot int) part {
		return part{device, fmt.Sprint("pci.", number), arguments{"driver": "pci-bridge", "bus": bus, "addr": fmt.Sprintf("%#x", slot), "chassis_nr": number + 1}}
	}
	if s.Q35 {
		return []part{
			{device, "pcidmi", arguments{"driver": "i82801b11-bridge", "bus": "pcie.0", "addr": "0x1e"}},
			bridge(0, "pcidmi", 1), bridge(1, "pcidmi", 2), bridge(2, "pcidmi", 3), bridge(3, "pcidmi", 4),
		}
	}
	parts := []part{bridge(1, "pci.0", 30), bridge(2, "pci.0", 31)}
	if s.SCSI == singleSCSI {
		parts = append(parts, bridge(3, "pci.0", 5))
	}
	return parts
}
