package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// monitorWait bounds a command that QEMU answers without the guest's help.
const monitorWait = time.Minute

// Machine is a QEMU process. Its methods are safe for concurrent use.
type Machine struct {
	spec           Spec
	process        *os.Process
	exited         chan struct{}
	monitor, agent *channel

	mu sync.Mutex
	// plugged holds the parts of each disk, controller and NIC, by the id of its device.
	plugged  map[string][]part
	disks    map[string]Disk
	links    map[string]*link
	forwards map[forward]bool
	// nodes counts block nodes, since an ejected medium keeps its name.
	nodes int
	// pauses counts the calls of Pause that have had no Resume.
	pauses int
}

// Start runs a VM until it powers off, Kill is called, or this process dies.
func (h *Host) Start(spec Spec) (*Machine, error) {
	m := &Machine{
		spec: spec, exited: make(chan struct{}),
		plugged: map[string][]part{}, disks: map[string]Disk{}, links: map[string]*link{}, forwards: map[forward]bool{},
	}
	if err := os.MkdirAll(spec.Dir, 0o755); err != nil {
		return nil, err
	}
	args, err := m.assemble(h)
	if err != nil {
		return nil, err
	}
	if err := m.launch(args); err != nil {
		return nil, err
	}
	if err := m.startGuest(); err != nil {
		m.Kill()
		complaint, _ := os.ReadFile(m.logFile()) // Without it, err says enough.
		return nil, fmt.Errorf("QEMU did not start: %s", strings.TrimSpace(string(complaint)+"("+err.Error()+")"))
	}
	return m, nil
}

// assemble records the firmware, disks and NICs as plugged in, and returns the command line that has them.
func (m *Machine) assemble(h *Host) ([]string, error) {
	accelerator := h.Accelerator
	if m.spec.Emulate {
		accelerator = TCG
	}
	args := m.spec.commandLine(accelerator)
	if uefi := m.spec.UEFI; uefi != nil {
		flash, err := m.addFlash(*uefi)
		if err != nil {
			return nil, err
		}
		args = append(args, flash...)
	}
	asOptions := func(parts []part) error {
		for _, p := range parts {
			args = append(args, p.option()...)
		}
		return nil
	}
	var errs []error
	for _, d := range m.spec.Disks {
		errs = append(errs, m.addDisk(d, asOptions))
	}
	for _, n := range m.spec.NICs {
		errs = append(errs, m.addNIC(n, asOptions))
	}
	return args, errors.Join(errs...)
}

func (m *Machine) logFile() string { return filepath.Join(m.spec.Dir, "qemu.log") }

func (m *Machine) launch(args []string) error {
	log, err := os.Create(m.logFile())
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(systemProgram, args...)
	command.Stdout, command.Stderr = log, log
	// Ctrl-C is for the parent alone, and no VM outlives one that is killed.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	for _, ours := range []**channel{&m.monitor, &m.agent} {
		var theirs *os.File
		if *ours, theirs, err = newChannel(); err != nil {
			return err
		}
		defer theirs.Close()
		command.ExtraFiles = append(command.ExtraFiles, theirs)
	}
	started := make(chan error)
	go func() {
		// The death signal follows the thread that started the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(m.exited)
		defer m.monitor.conn.Close()
		defer m.agent.conn.Close()
		err := command.Start()
		m.process = command.Process
		if started <- err; err == nil {
			_ = command.Wait() // The log says why.
		}
	}()
	return <-started
}

// startGuest opens the monitor, sets the links, and lets the paused guest run.
func (m *Machine) startGuest() error {
	if err := m.do("qmp_capabilities", nil); err != nil {
		return err
	}
	for _, n := range m.spec.NICs {
		if err := m.setLink(n); err != nil {
			return err
		}
	}
	return m.do("cont", nil)
}

func (m *Machine) do(command string, args arguments) error {
	if _, err := m.monitor.call(monitorWait, command, args); err != nil {
		return fmt.Errorf("qmp command '%s' failed - %w", command, err)
	}
	return nil
}

func query[T any](m *Machine, limit time.Duration, command string, args arguments) (answer T, err error) {
	text, err := m.monitor.call(limit, command, args)
	if err == nil {
		err = json.Unmarshal(text, &answer)
	}
	if err != nil {
		return answer, fmt.Errorf("qmp command '%s' failed - %w", command, err)
	}
	return answer, nil
}

// PID returns the id of the process.
func (m *Machine) PID() int { return m.process.Pid }

// Exited is closed once the process has ended.
func (m *Machine) Exited() <-chan struct{} { return m.exited }

// Kill cuts the power, and returns once nothing writes to the disks any more.
func (m *Machine) Kill() {
	_ = m.process.Kill() // It may have ended.
	<-m.exited
}

// PressPowerButton asks the guest to shut down, through ACPI.
func (m *Machine) PressPowerButton() error { return m.do("system_powerdown", nil) }

// Reset restarts the guest without asking it.
func (m *Machine) Reset() error { return m.do("system_reset", nil) }

// Pause stops the guest's processors, and finishes its writes. It runs again once each Pause has had its Resume.
func (m *Machine) Pause() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pauses++
	return m.do("stop", nil)
}

// Resume undoes one Pause.
func (m *Machine) Resume() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pauses = max(m.pauses-1, 0); m.pauses > 0 {
		return nil
	}
	return m.do("cont", nil)
}

// State returns QEMU's word for what the guest does, such as running, paused or io-error.
func (m *Machine) State(limit time.Duration) (string, error) {
	answer, err := query[struct{ Status string }](m, limit, "query-status", nil)
	return answer.Status, err
}
