package pvesim

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// etcDelay gathers changes, since .vmlist names every guest of the cluster.
const etcDelay = 20 * time.Millisecond

// etcFiles keeps the files of /etc/pve for the nodes that were asked about.
type etcFiles struct {
	version int
	nodes   map[*node]bool
	// written holds the text of the files that are not a guest's, by path.
	written map[string]string
	due     bool
}

// EtcDir returns a folder that stands for a node's /etc/pve, and from then on
// keeps it current. Its storage.cfg names the real folders.
func (c *Cluster) EtcDir(nodeName string) (string, error) {
	c.lock()
	defer c.unlock()
	n := c.mustNode(nodeName)
	dir := c.etcDir(n)
	if c.etc.nodes[n] {
		return dir, nil
	}
	errs := []error{os.RemoveAll(dir), os.MkdirAll(dir, 0o755)}
	if c.etc.nodes == nil {
		c.etc.nodes, c.etc.written = map[*node]bool{}, map[string]string{}
		errs = append(errs, os.RemoveAll(c.sharedEtcDir()), os.MkdirAll(filepath.Join(c.sharedEtcDir(), "nodes"), 0o755))
		for _, g := range c.guests {
			errs = append(errs, c.writeGuestFile(g))
		}
	}
	c.etc.nodes[n] = true
	for _, name := range []string{"nodes", ".vmlist", ".version"} {
		errs = append(errs, os.Symlink(filepath.Join(c.sharedEtcDir(), name), filepath.Join(dir, name)))
	}
	if err := errors.Join(append(errs, c.writeEtc())...); err != nil {
		return "", fmt.Errorf("write the files of /etc/pve for simulated node %s: %w", n.name, err)
	}
	return dir, nil
}

func (c *Cluster) etcDir(n *node) string { return filepath.Join(c.options.Dir, "etc", n.name) }
func (c *Cluster) sharedEtcDir() string  { return filepath.Join(c.options.Dir, "etc", "cluster") }

// etcChanged notes a change to a guest, a storage or the members, and returns its number.
func (c *Cluster) etcChanged() int {
	c.etc.version++
	if c.etc.nodes != nil && !c.etc.due {
		c.etc.due = true
		// A large cluster's list is dear to write, so it waits longer.
		delay := etcDelay * time.Duration(1+len(c.guests)/500)
		c.spawn(func() {
			if c.pause(delay) {
				c.lock()
				defer c.unlock()
				c.etc.due = false
				_ = c.writeEtc() // the next change tries again
			}
		})
	}
	return c.etc.version
}

func (c *Cluster) publishGuest(g *guest) {
	if c.etc.nodes != nil {
		_ = c.writeGuestFile(g) // the API's answers do not depend on this copy
	}
}

func (c *Cluster) writeGuestFile(g *guest) error {
	path := filepath.Join(c.sharedEtcDir(), "nodes", g.node.name, g.kind.pick("qemu-server", "lxc"), strconv.Itoa(g.id)+".conf")
	old := g.published
	if old != "" && c.guests[g.id] != g {
		g.published = ""
		return os.Remove(old)
	}
	g.published = path
	err := c.replaceEtcFile(path, g.text(g.kind))
	if err == nil && old != "" && old != path {
		return os.Remove(old)
	}
	return err
}

func (c *Cluster) replaceEtcFile(path, text string) error {
	draft := filepath.Join(c.options.Dir, "etc", "draft")
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(draft, []byte(text), 0o644), os.Rename(draft, path))
}

// writeEtc writes .version last, since readers poll it.
func (c *Cluster) writeEtc() error {
	var errs []error
	write := func(dir, name, text string) {
		if path := filepath.Join(dir, name); c.etc.written[path] != text {
			err := c.replaceEtcFile(path, text)
			if errs = append(errs, err); err == nil {
				c.etc.written[path] = text
			}
		}
	}
	for n := range c.etc.nodes {
		write(c.etcDir(n), "storage.cfg", c.storageConfigText(n))
		write(c.etcDir(n), ".members", string(encode(c.members(n))))
	}
	type entry struct {
		Node    string    `json:"node"`
		Type    guestKind `json:"type"`
		Version int       `json:"version"`
	}
	ids := make(map[int]entry, len(c.guests))
	for vmid, g := range c.guests {
		ids[vmid] = entry{g.node.name, g.kind, g.version}
	}
	list := object{"version": c.etc.version}
	if len(ids) > 0 {
		list["ids"] = ids
	}
	write(c.sharedEtcDir(), ".vmlist", string(encode(list)))
	write(c.sharedEtcDir(), ".version", fmt.Sprintf("{\n\"starttime\": %d,\n\"clinfo\": 1,\n\"vmlist\": %d\n}\n", c.started.Unix(), c.etc.version))
	return errors.Join(errs...)
}

// members gives loopback as every node's address, since that is where their agents run.
func (c *Cluster) members(self *node) object {
	members := object{"nodename": self.name, "version": 1}
	if len(c.nodes) > 1 {
		list := object{}
		for _, n := range c.nodes {
			list[n.name] = object{"id": n.number, "online": bit(!n.offline), "ip": "127.0.0.1"}
		}
		members["nodelist"] = list
		members["cluster"] = object{"name": "sim", "version": 1, "nodes": len(c.nodes), "quorate": bit(c.checkQuorum(self) == nil)}
	}
	return members
}
