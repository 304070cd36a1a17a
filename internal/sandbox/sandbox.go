// Package sandbox runs the real daemons against a simulated cluster, on free
// loopback ports, with all their files in one folder.
package sandbox

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/qemu"
)

// MaxNodes bounds a sandbox, in which each node is a process.
const MaxNodes = 50

// Config describes a sandbox.
type Config struct {
	// Cluster.Dir is the sandbox's folder. Cluster.Log and Cluster.QEMU are set here.
	Cluster pvesim.Options
	// Seed is a folder with vm/VMID.conf and ct/VMID.conf, or empty.
	Seed string
	// Programs is the folder that holds pve-orchestrator and pve-agent.
	Programs string
	// Env has NAME=VALUE settings for the daemons.
	Env []string
	// NATSURL names a server that needs no credentials, in place of the embedded one.
	NATSURL string
	// Boot, unless empty, runs each VM in QEMU with this accelerator.
	Boot qemu.Accelerator
}

// Sandbox is a running sandbox.
type Sandbox struct {
	Dir     string
	Cluster *pvesim.Cluster
	// APIURL is the simulator's API over plain HTTP; the daemon uses HTTPS.
	APIURL     string
	NATSURL    string
	MetricsURL string
	// QEMU is nil unless VMs are booted.
	QEMU *qemu.Host

	config   Config
	gateway  *gateway
	cleanups []func()
	failures chan error
}

// Start returns once every daemon works and DIR/env is written.
func Start(ctx context.Context, config Config) (*Sandbox, error) {
	dir, err := filepath.Abs(config.Cluster.Dir)
	if err != nil {
		return nil, err
	}
	config.Cluster.Dir = dir
	s := &Sandbox{Dir: dir, config: config, failures: make(chan error, 1)}
	for _, step := range []func(context.Context) error{s.findQEMU, s.check, s.simulate, s.openGateway, s.startDaemons, s.awaitDaemons, s.writeEnv} {
		if err := step(ctx); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// Close stops the daemons and the cluster. It leaves the volumes and the logs.
func (s *Sandbox) Close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	s.cleanups = nil
}

// Path returns the path of a file in the sandbox.
func (s *Sandbox) Path(elem ...string) string {
	return filepath.Join(append([]string{s.Dir}, elem...)...)
}

// Env returns NAME=VALUE for each variable that DIR/env exports.
func (s *Sandbox) Env() []string {
	return []string{
		"NATS_URL=" + s.NATSURL,
		// These would win over NATS_URL, and lead pvectl to a real cluster.
		"PVECTL_NATS_URL=",
		"PVECTL_CREDENTIALS=",
		"PVE_API_URL=" + s.APIURL,
		"PVE_API_TLS_URL=" + s.Cluster.URL(),
		"PVE_API_TOKEN=" + s.Cluster.Token(pvesim.AdminToken),
		"PVE_CA_FILE=" + s.caFile(),
		"PVE_METRICS_URL=" + s.MetricsURL,
		GatewayVariable + "=" + s.gateway.address,
	}
}

func (s *Sandbox) caFile() string { return s.Path("orchestrator", "pve-ca.pem") }

func (s *Sandbox) onClose(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *Sandbox) closeLater(c io.Closer) { s.onClose(func() { _ = c.Close() }) }

func (s *Sandbox) findQEMU(context.Context) (err error) {
	if s.config.Boot != "" {
		s.QEMU, err = qemu.Find(s.config.Boot)
	}
	return err
}

func (s *Sandbox) check(context.Context) error {
	for _, program := range []string{orchestratorProgram, agentProgram} {
		if _, err := os.Stat(filepath.Join(s.config.Programs, program)); err != nil {
			return fmt.Errorf("%s is not in %s; \"make build\" puts all programs in one folder", program, s.config.Programs)
		}
	}
	if s.config.Seed != "" {
		if _, err := os.ReadDir(s.config.Seed); err != nil {
			return fmt.Errorf("read the seed: %w", err)
		}
	}
	// The simulator's guests live in memory, so an earlier run's volumes would be orphans.
	if _, err := os.Stat(s.Path("run")); err == nil {
		return fmt.Errorf("%s holds another sandbox, running or stopped; remove it, or name a new folder", s.Dir)
	}
	return nil
}

func (s *Sandbox) simulate(context.Context) error {
	if err := os.MkdirAll(s.Dir, 0o755); err != nil {
		return err
	}
	log, err := os.OpenFile(s.Path("api.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	s.closeLater(log)
	s.config.Cluster.Log, s.config.Cluster.QEMU = log, s.QEMU
	if s.Cluster, err = pvesim.Start(s.config.Cluster); err != nil {
		return err
	}
	s.onClose(s.Cluster.Close)
	if s.config.Seed != "" {
		if err := s.Cluster.SeedFolder(s.config.Seed); err != nil {
			return err
		}
	}

	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return err
	}
	plain := &http.Server{Handler: s.Cluster, ReadHeaderTimeout: time.Minute}
	go plain.Serve(listener) //nolint:errcheck // It ends when it is closed.
	s.closeLater(plain)
	s.APIURL = "http://" + listener.Addr().String() + "/api2/json"
	return nil
}

func (s *Sandbox) writeEnv(context.Context) error {
	var text strings.Builder
	for _, variable := range s.Env() {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(&text, "export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	s.onClose(func() { _ = os.Remove(s.Path("env")) })
	return renameio.WriteFile(s.Path("env"), []byte(text.String()), 0o600, renameio.WithTempDir(s.Dir))
}
