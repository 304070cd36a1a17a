package orchestrator

// expectedVMIDs returns the guests that the store, or an operation under way, knows of.
func (l *leader) expectedVMIDs() (vmids []int) {
	for _, g := range l.observer.All() {
		switch m := g.Mark; {
		case m == nil:
		case m.Recreation != nil:
			vmids = append(vmids, m.Recreation.Guest.VMID)
		case m.Operation != nil:
			vmids = append(vmids, m.Operation.Staging)
		}
	}
	return append(vmids, l.state.knownVMIDs()...)
}

// knownVMIDs returns the guests that the store knows of. Zero stands for none.
func (s *state) knownVMIDs() (vmids []int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, r := range s.resources {
		vmids = append(vmids, r.known.VMID, r.known.Parking)
	}
	return vmids
}
