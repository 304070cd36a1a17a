package pvesim

type etcFiles struct{ version int }

// etcChanged notes a change to a guest, a storage or the members, and returns its number.
func (c *Cluster) etcChanged() int {
	c.etc.version++
	return c.etc.version
}
