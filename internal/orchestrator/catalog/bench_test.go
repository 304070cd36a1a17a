package catalog

import (
	"fmt"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
)

// large is 50 nodes that each hold 4 versions of 50 Images: 10,000 files.
func large() *Catalog {
	c := empty(Config{})
	close(c.settled)
	local := bus.NodeStorage{ID: "local", State: bus.StorageOnline, Content: []string{"import"}}
	var docs []spec.Image
	for i := range 50 {
		docs = append(docs, spec.Image{Name: fmt.Sprint("app", i), Match: fmt.Sprintf("app%d-*.qcow2", i)})
		a := c.sender(fmt.Sprint("pve", i))
		c.takeHeartbeat(a, bus.Heartbeat{Storages: []bus.NodeStorage{local}}, time.Now())
		for n := range 200 {
			name := fmt.Sprintf("app%d-%d.qcow2", n/4, n%4)
			c.putFile(c.storages[storageIDOf(a.node, local)], bus.ImageFile{
				Volume: "local:import/" + name, Storage: "local", Name: name,
				Digest: imagetest.Digest([]byte(name)), Format: image.FormatQCOW2, ReadyFor: image.UseDisk,
			})
		}
	}
	c.SetImages(docs)
	return c
}

func BenchmarkChooseAndLocate(b *testing.B) {
	c := large()
	for b.Loop() {
		if got := c.Locate(supply.Need{Digest: c.Choose("app7").Digest, Node: "pve49", Use: image.UseDisk}); got.Wait != nil {
			b.Fatal(got.Wait)
		}
	}
}

func BenchmarkRefresh(b *testing.B) {
	c := large()
	for b.Loop() {
		c.changes.files = true
		c.refresh()
	}
}
