package qemu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"pve-operator/internal/clock"
)

const unplugPoll = 50 * time.Millisecond

// BusyError says that the guest did not give up a device in time.
type BusyError struct{ Device string }

func (e *BusyError) Error() string {
	return fmt.Sprintf("error on hot-unplugging device '%s' - still busy in guest?", e.Device)
}

// An adder puts parts on the command line, or into the running machine.
type adder func([]part) error

// add keeps a record of the parts, of which the last is the device. One that is there already stays.
func (m *Machine) add(parts []part, adder adder) error {
	id := parts[len(parts)-1].id
	if m.plugged[id] != nil {
		return nil
	}
	err := adder(parts)
	if err == nil {
		m.plugged[id] = parts
	}
	return err
}

// plug adds all of the parts or none.
func (m *Machine) plug(parts []part) error {
	for i, p := range parts {
		if err := m.do(p.kind.add, p.arguments()); err != nil {
			return errors.Join(err, m.remove(parts[:i]))
		}
	}
	return nil
}

func (m *Machine) remove(parts []part) error {
	for _, p := range slices.Backward(parts) {
		if err := m.do(p.kind.remove, arguments{p.kind.idField: p.id}); err != nil {
			return err
		}
	}
	return nil
}

// Unplug removes a disk or a NIC, such as scsi1 or net0, and a controller that has no other disk.
// It waits for the guest until ctx ends, and may be called again after that.
func (m *Machine) Unplug(ctx context.Context, id string) error {
	if err := m.unplug(ctx, id); err != nil {
		return err
	}
	if controller := m.soleController(id); controller != "" {
		if err := m.unplug(ctx, controller); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.disks, id)
	delete(m.links, id)
	return nil
}

func (m *Machine) unplug(ctx context.Context, id string) error {
	m.mu.Lock()
	parts := m.plugged[id]
	m.mu.Unlock()
	if parts == nil {
		return nil
	}
	// QEMU refuses a second request, and one for a device that has left since the last try.
	_ = m.remove(parts[len(parts)-1:])
	for {
		children, err := query[[]struct{ Name string }](m, monitorWait, "qom-list", arguments{"path": "/machine/peripheral"})
		if err != nil {
			return err
		}
		// A disk lets go of its node a moment after it has left the list.
		if !slices.Contains(children, struct{ Name string }{id}) && m.remove(parts[:len(parts)-1]) == nil {
			break
		}
		if !clock.Sleep(ctx, unplugPoll) {
			return &BusyError{id}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.plugged, id)
	return nil
}
