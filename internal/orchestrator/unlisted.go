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
	l.state.mu.RLock()
	defer l.state.mu.RUnlock()
	for _, r := range l.state.resources {
		vmids = append(vmids, r.known.VMID, r.known.Parking)
	}
	return vmids
}
