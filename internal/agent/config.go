package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"regexp"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/agent/rootunit"
	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/credential"
	"pve-operator/internal/daemon"
	"pve-operator/internal/image/content"
)

// Defaults of the command's flags.
const (
	DefaultPVEDir         = pmxcfs.DefaultDir
	DefaultStateDir       = "/var/lib/pve-agent"
	DefaultTransferListen = ":9732"
	DefaultRescan         = 30 * time.Second
	DefaultSettle         = 5 * time.Second
	DefaultHangLimit      = 15 * time.Second
	DefaultStallLimit     = transfer.StallLimit
	DefaultReserve        = 1 << 30
	DefaultUnpackLimit    = content.DefaultLimit
)

const minRescan = 100 * time.Millisecond

var hostName = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// Config is all that an agent is told. The first three fields are required.
type Config struct {
	Node     string
	PVEDir   string // holds storage.cfg, .version, .vmlist and nodes/
	StateDir string // made if missing
	// NATS, if empty, follows the credentials that are handed over in PVEDir.
	NATS bus.Settings

	// TransferListen is where images are sent and received; empty is nowhere.
	TransferListen string
	// Advertise is the host by which others reach a listener that names none.
	// Empty is the node's address in the cluster.
	Advertise string
	// MetricsAddress is where the caller serves Metrics; it is only announced.
	MetricsAddress string
	// Root reaches the unit that makes root-only settings.
	Root rootunit.Client

	// Rescan is the time between scans that no event asked for.
	Rescan time.Duration
	// Settle is how long a file must stay unchanged where the kernel cannot say
	// whether someone still writes to it.
	Settle time.Duration
	// HangLimit is how long a storage may take to answer before it counts as unknown.
	HangLimit time.Duration
	// StallLimit is how long a transfer may bring nothing.
	StallLimit time.Duration

	Bandwidth   int64 // bytes a second, for all copies and downloads together; zero is no limit
	Reserve     int64 // bytes that a write leaves free on its storage
	UnpackLimit int64 // the most that one file may unpack to, or a download bring

	Log     *slog.Logger
	Metrics prometheus.Registerer
	// Ready is called once start-up is over, whether or not NATS is up.
	Ready func()
	// Beat is called every few seconds for as long as the agent is not stuck.
	Beat func()
	// InProcess is set where the whole cluster runs in one process.
	InProcess *InProcess
}

// InProcess takes the place of sockets and inotify, so that an agent can run on
// the clock of testing/synctest. New files are then found by scans alone.
type InProcess struct {
	NATS      nats.InProcessConnProvider
	Transfers net.Listener
	Dial      transfer.Dialer
}

func (c Config) withDefaults() Config {
	c.Rescan = cmp.Or(c.Rescan, DefaultRescan)
	c.Settle = cmp.Or(c.Settle, DefaultSettle)
	c.HangLimit = cmp.Or(c.HangLimit, DefaultHangLimit)
	c.StallLimit = cmp.Or(c.StallLimit, DefaultStallLimit)
	c.UnpackLimit = cmp.Or(c.UnpackLimit, DefaultUnpackLimit)
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	if c.Metrics == nil {
		c.Metrics = prometheus.NewRegistry()
	}
	if c.Ready == nil {
		c.Ready = func() {}
	}
	if c.Beat == nil {
		c.Beat = func() {}
	}
	return c
}

func (c Config) check() error {
	switch {
	case credential.CheckName(c.Node) != nil:
		return daemon.Settingf("node", "%q is not a node's name; give it as `pvecm nodes` shows it, without a domain", c.Node)
	case c.PVEDir == "":
		return daemon.Settingf("pve-dir", "is empty; name the folder that holds storage.cfg")
	case c.StateDir == "":
		return daemon.Settingf("state-dir", "is empty; name a folder for the agent's cache")
	case c.Rescan < minRescan:
		return daemon.Settingf("rescan", "%s is too short; give at least %s", c.Rescan, minRescan)
	case c.Advertise != "" && net.ParseIP(c.Advertise) == nil && !hostName.MatchString(c.Advertise):
		return daemon.Settingf("advertise", "%q is not a host; give a name or an IP address, without a port", c.Advertise)
	case c.StallLimit < 0:
		return daemon.Settingf("stall-limit", "%s is negative", c.StallLimit)
	case c.Settle < 0:
		return daemon.Settingf("settle", "%s is negative", c.Settle)
	}
	// An empty folder is accepted: pve-cluster may still mount it.
	if _, err := os.Stat(c.PVEDir + "/."); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return daemon.Settingf("pve-dir", "%s is not a folder; run the agent on a Proxmox VE node, or name the folder that holds storage.cfg", c.PVEDir)
	}
	return nil
}
