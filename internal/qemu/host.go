// Package qemu runs x86 VMs on this machine for the simulator, with their
// devices where Proxmox puts them, on a network that leads nowhere.
package qemu

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
)

const (
	systemProgram = "qemu-system-x86_64"
	imageProgram  = "qemu-img"
)

// Accelerator is how QEMU runs a guest's instructions.
type Accelerator string

// Auto is KVM if that can run ordinary guests here, and else TCG, which is emulation.
const (
	Auto Accelerator = "auto"
	KVM  Accelerator = "kvm"
	TCG  Accelerator = "tcg"
)

// Host is this machine's QEMU.
type Host struct {
	// Accelerator is KVM or TCG.
	Accelerator Accelerator
	// WhyNoKVM is why Auto chose TCG, or nil.
	WhyNoKVM error
}

// Find checks that QEMU is installed, and settles the accelerator.
func Find(accelerator Accelerator) (*Host, error) {
	var missing []string
	for _, program := range []string{systemProgram, imageProgram} {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, program)
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("booting VMs needs %s, which PATH lacks; on Debian or Ubuntu, install qemu-system-x86 and qemu-utils", strings.Join(missing, " and "))
	}
	switch accelerator {
	case TCG:
		return &Host{Accelerator: TCG}, nil
	case KVM:
		if err := openKVM(); err != nil {
			return nil, err
		}
		return &Host{Accelerator: KVM}, nil
	case Auto:
		host := &Host{Accelerator: TCG, WhyNoKVM: cmp.Or(openKVM(), checkKVMBackend())}
		if host.WhyNoKVM == nil {
			host.Accelerator = KVM
		}
		return host, nil
	}
	return nil, fmt.Errorf("unknown accelerator %q; choose %s, %s or %s", accelerator, Auto, KVM, TCG)
}

func openKVM() error {
	if runtime.GOARCH != "amd64" {
		return fmt.Errorf("KVM cannot run x86 guests on %s", runtime.GOARCH)
	}
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("KVM needs virtualization turned on, and this user in the group kvm: %w", err)
	}
	return device.Close()
}

// checkKVMBackend refuses a /dev/kvm that works without the processor's help, as
// PVM does in some clouds. It runs firmware, but only kernels that were built for it.
func checkKVMBackend() error {
	for _, module := range []string{"kvm_intel", "kvm_amd"} {
		if _, err := os.Stat("/sys/module/" + module); err == nil {
			return nil
		}
	}
	return errors.New("/dev/kvm is served by neither kvm_intel nor kvm_amd, so ordinary kernels may die under it")
}
