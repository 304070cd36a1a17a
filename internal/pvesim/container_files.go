package pvesim

import (
	"maps"
	"path"
	"strconv"
	"strings"
)

// Where an archive's files land, and who owns a mount point. In archiveFiles, a folder's
// name ends in a slash, and its text is the id of its owner.

func (m mount) folder() string { return path.Clean("/" + m.parts["mp"])[1:] + "/" }

// distributeFiles follows a creation, during which the mount points are mounted: what lies below them
// lands on their volumes. Their tops stay root's, since tar changes no folder that exists.
// The unpacking of an OCI image does.
func (e *containerEdit) distributeFiles(found archiveFiles, root *volume, setsOwners bool) {
	files := maps.Clone(found)
	for _, m := range mountsOf(e.config) {
		v, err := e.cluster.existingVolume(e.node, m.volid())
		if m.key == "rootfs" || err != nil {
			continue
		}
		own := archiveFiles{}
		for name, text := range found {
			if below, ok := strings.CutPrefix(name, m.folder()); ok {
				own[below] = text
				delete(files, name)
			}
		}
		if v.state().files = own; setsOwners {
			v.state().folderUID, _ = strconv.Atoi(found[m.folder()])
		}
	}
	root.state().files = files
}

// keepAttributes gives a volume the owner of the folder that it covers, each time that it is mounted with keepattrs.
func (c *Cluster) keepAttributes(g *guest, m mount) {
	root := c.mountedVolume(g, "rootfs")
	if v, err := c.existingVolume(g.node, m.volid()); err == nil && root != nil && m.parts.flag("keepattrs") {
		v.state().folderUID, _ = strconv.Atoi(root.state().files[m.folder()])
	}
}

func (c *Cluster) mountedVolume(g *guest, key string) *volume {
	if g != nil {
		if v, err := c.existingVolume(g.node, readMount(key, g.config[key]).volid()); err == nil {
			return v
		}
	}
	return nil
}

// ContainerFiles returns the id that owns the top of a container's volume, and what its archive
// put there: the folders, and the files that Proxmox or a DHCP client reads.
func (c *Cluster) ContainerFiles(vmid int, key string) (owner int, files map[string]string) {
	c.lock()
	defer c.unlock()
	if v := c.mountedVolume(c.guests[vmid], key); v != nil {
		return v.state().folderUID, maps.Clone(v.state().files)
	}
	return 0, nil
}
