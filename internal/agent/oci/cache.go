package oci

import "sync"

const maxCachedBytes = 8 << 20

// DocumentCache keeps manifests by their digest, so that a pull that fails again and again
// counts once against a registry's quota. The zero value is ready.
type DocumentCache struct {
	mu        sync.Mutex
	documents map[string][]byte
	size      int
}

func (c *DocumentCache) get(key string) ([]byte, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	data, known := c.documents[key]
	return data, known
}

func (c *DocumentCache) put(key string, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.documents == nil || c.size+len(data) > maxCachedBytes {
		c.documents, c.size = map[string][]byte{}, 0
	}
	c.documents[key], c.size = data, c.size+len(key)+len(data)
}
