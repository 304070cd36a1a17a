package pvesim

// restoreVM answers a create that names an archive. The request's rights are checked already.
func (c *Cluster) restoreVM(r *request, _ params) (any, error) {
	return nil, fail("unable to restore VM %d - restoring is not simulated", r.vmid)
}
