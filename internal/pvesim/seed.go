package pvesim

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Seed is a guest that is there before anyone asks.
type Seed struct {
	VMID      int
	Container bool
	// Node defaults to the first.
	Node string
	// Config is the text of its config file. Nothing in it is checked.
	Config  string
	Running bool
	// Volumes makes the missing volumes that the config names, each starting with Data.
	Volumes bool
	Data    string
}

// Seed adds guests. They show in /cluster/resources at once.
func (c *Cluster) Seed(seeds ...Seed) error {
	c.lock()
	defer c.unlock()
	for _, seed := range seeds {
		if err := c.seed(seed); err != nil {
			return fmt.Errorf("seed guest %d: %w", seed.VMID, err)
		}
	}
	return nil
}

func (c *Cluster) seed(seed Seed) error {
	if err := vmidField.format(strconv.Itoa(seed.VMID)); err != nil {
		return err
	}
	if seed.Running && !seed.Container && c.options.QEMU != nil {
		return errors.New("a VM that QEMU boots cannot be running already; start it through the API")
	}
	kind := kindVM
	if seed.Container {
		kind = kindContainer
	}
	g, err := c.addGuest(c.mustNode(cmp.Or(seed.Node, c.nodes[0].name)), kind, seed.VMID, nil)
	if err != nil {
		return err
	}
	if err := c.store(g, parseGuestFile(kind, seed.Config)); err != nil {
		return err
	}
	if seed.Volumes {
		if err := c.seedVolumes(g, seed.Data); err != nil {
			return err
		}
	}
	if seed.Running {
		c.powerOn(g, c.bootVolume(g))
	}
	g.report()
	return nil
}

func (c *Cluster) bootVolume(g *guest) *volume {
	if g.kind == kindVM {
		_, v := c.vmBootDrive(g)
		return v
	}
	root, _ := c.volume(g.node, c.view(g).Volumes["rootfs"]) // nil without one
	return root
}

func (c *Cluster) seedVolumes(g *guest, data string) error {
	for _, d := range g.driver().disks(g.config) {
		v, err := c.volume(g.node, d.volid)
		if err != nil || v.content != "images" || v.exists() {
			continue
		}
		if err := v.create(cmp.Or(readDrive(d.key, g.config[d.key]).size(), cloudInitSize)); err != nil {
			return err
		}
		v.state().hasFileSystem = g.kind == kindContainer
		if err := errors.Join(os.WriteFile(v.file(), []byte(data), 0o644), extend(v.file(), v.size())); err != nil {
			return err
		}
	}
	return nil
}

// SeedFolder makes stopped guests on the first node of FOLDER/vm/VMID.conf and
// FOLDER/ct/VMID.conf. It makes no volumes.
func (c *Cluster) SeedFolder(folder string) error {
	if _, err := os.ReadDir(folder); err != nil {
		return fmt.Errorf("seed guests: %w", err)
	}
	var seeds []Seed
	for _, kind := range []string{"vm", "ct"} {
		entries, err := os.ReadDir(filepath.Join(folder, kind))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("seed guests: %w", err)
		}
		for _, entry := range entries {
			stem, isConfig := strings.CutSuffix(entry.Name(), ".conf")
			if !isConfig || strings.HasPrefix(stem, ".") {
				continue
			}
			path := filepath.Join(folder, kind, entry.Name())
			vmid, err := strconv.Atoi(stem)
			if err != nil {
				return fmt.Errorf("seed guests: the name of %s is no vmid; rename it, as in 100.conf", path)
			}
			text, err := os.ReadFile(path)
			if err != nil {
				return fmt.Errorf("seed guests: %w", err)
			}
			seeds = append(seeds, Seed{VMID: vmid, Container: kind == "ct", Config: string(text)})
		}
	}
	return c.Seed(seeds...)
}

// Edit changes a guest's config as an editor would, with no checks and nothing
// pending. An empty value removes the key.
func (c *Cluster) Edit(vmid int, values map[string]string) error {
	c.lock()
	defer c.unlock()
	g := c.mustGuest(vmid)
	f := g.edit()
	for key, value := range values {
		if f.config[key] = value; value == "" {
			delete(f.config, key)
		}
	}
	return c.store(g, f)
}

// SetRawLXC replaces a container's lxc.* lines, as root would in its config file.
func (c *Cluster) SetRawLXC(vmid int, lines ...string) error {
	c.lock()
	defer c.unlock()
	g := c.mustGuest(vmid)
	f := g.edit()
	f.rawLXC = parseGuestFile(kindContainer, strings.Join(lines, "\n")).rawLXC
	return c.store(g, f)
}

// WriteFile puts a file under a volume id such as local:import/a.qcow2, by renaming it into place.
func (c *Cluster) WriteFile(nodeName, volid string, data []byte) error {
	path, err := c.VolumePath(nodeName, volid)
	if err != nil {
		return err
	}
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".tmp")
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(draft, data, 0o644), os.Rename(draft, path))
}
