package sandbox

import (
	"context"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/agent/rootunit"
	"pve-operator/internal/rootonly"
)

// ListFile returns the file that stands for a node's list of root-only settings.
func (s *Sandbox) ListFile(node string) string {
	return s.Path("root", node, filepath.Base(rootonly.ListFile))
}

// serveRoot runs a node's unit for root-only settings, with the simulator's pct and qm.
func (s *Sandbox) serveRoot(node, etc string) (socket string, _ error) {
	if err := os.MkdirAll(filepath.Dir(s.ListFile(node)), 0o755); err != nil {
		return "", err
	}
	log, err := os.Create(s.LogFile("root-" + node))
	if err != nil {
		return "", err
	}
	s.closeLater(log)
	// A socket's path has at most 107 bytes, which the sandbox's folder may exceed.
	private, err := os.MkdirTemp("/tmp", "pve-sim-")
	if err != nil {
		return "", err
	}
	s.onClose(func() { _ = os.RemoveAll(private) })
	listener, err := net.Listen("unix", filepath.Join(private, "root.sock"))
	if err != nil {
		return "", err
	}
	unit := rootunit.New(rootunit.Config{
		Node: node, PVE: pmxcfs.Dir(etc), ListFile: s.ListFile(node), Log: slog.New(slog.NewTextHandler(log, nil)),
		Run: func(ctx context.Context, command []string) error { return s.Cluster.Command(ctx, node, command) },
	})
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := unit.Serve(ctx, listener, func(net.Conn) error { return nil }); err != nil {
			unit.Log.Error("stopped", "error", err)
		}
	})
	s.onClose(func() {
		cancel()
		serving.Wait()
	})
	return listener.Addr().String(), nil
}
