package rig

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/agent/rootunit"
)

// ListFile is where a node's root lists the root-only settings that it allows.
func (r *Rig) ListFile(node string) string { return filepath.Join(r.dir, node+".allow") }

// Allow writes that list. The node's folders and devices are those of the test's host, and are only looked at.
func (r *Rig) Allow(node string, lines ...string) {
	r.T.Helper()
	r.Must(os.WriteFile(r.ListFile(node), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}

// NodeFolder makes a folder that a container can be given, and returns its real path.
func (r *Rig) NodeFolder(name string) string {
	r.T.Helper()
	// The rig's own folder is under /dev, where Proxmox takes every path for a device.
	root, err := filepath.EvalSymlinks(r.nodeFolders)
	r.Must(err)
	r.Must(os.MkdirAll(filepath.Join(root, name), 0o755))
	return filepath.Join(root, name)
}

// serveRoot is a node's unit for root-only settings, until ctx ends.
func (r *Rig) serveRoot(ctx context.Context, node, etc string) (_ rootunit.Client, serve func()) {
	unit := rootunit.New(rootunit.Config{
		Node: node, PVE: pmxcfs.Dir(etc), ListFile: r.ListFile(node), Log: r.journal.logger(ctx, "root "+node),
		Run: func(ctx context.Context, command []string) error { return r.Sim.Command(ctx, node, command) },
	})
	socket := r.network.listen("root-" + node)
	dial := func(ctx context.Context) (net.Conn, error) { return r.network.dial(ctx, "", socket.Addr().String()) }
	return dial, func() {
		if err := unit.Serve(ctx, socket, func(net.Conn) error { return nil }); err != nil {
			r.T.Errorf("the root unit of %s ended: %v", node, err)
		}
	}
}
