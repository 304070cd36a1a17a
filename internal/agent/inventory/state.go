package inventory

import (
	"fmt"
	"time"

	"pve-operator/internal/bus"
)

// Whether a storage is online, on standby or unknown.

func (s *storage) setState(state bus.StorageState, reason string, announce bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Free = s.mount.Free
	if announce && s.hasState(state, reason) {
		s.publishInventory()
	}
	s.changeState(state, reason)
}

func (s *storage) hasState(state bus.StorageState, reason string) bool {
	return state == s.status.State && reason == s.status.Reason
}

// changeState publishes an inventory if the state is new. The caller holds the lock.
func (s *storage) changeState(state bus.StorageState, reason string) {
	if s.hasState(state, reason) {
		return
	}
	s.status.State, s.status.Reason = state, reason
	if reason == "" {
		s.log.Info("storage is " + string(state))
	} else {
		s.log.Warn("storage is "+string(state), "reason", reason)
	}
	s.publishInventory()
	s.inv.StateChanged()
}

// state returns the storage's state, which it makes unknown if a call hangs.
func (s *storage) state() bus.NodeStorage {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hangs() {
		s.changeState(bus.StorageUnknown, fmt.Sprintf("%s has not answered for over %s; check its server or its disk", s.config.Path, s.inv.HangLimit))
	}
	return s.status
}

func (s *storage) hangs() bool {
	since := s.busySince.Load()
	return since != nil && time.Since(*since) > s.inv.HangLimit
}

func (s *storage) online() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status.State == bus.StorageOnline
}

func (s *storage) markScanned() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastScan = time.Now()
}

func (s *storage) requestInventory() {
	s.inventoryWanted.Store(true)
	s.wake.notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hangs() {
		s.publishInventory()
	}
}

// retire stops the storage's events for good, even if its goroutine is stuck.
func (s *storage) retire(gone bool) {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	if gone {
		s.changeState(bus.StorageGone, "")
	}
	s.retired = true
}
