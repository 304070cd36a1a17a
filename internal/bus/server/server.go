// Package server runs NATS with JetStream inside the orchestrator. No other
// program links it.
package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	startTimeout = 2 * time.Minute
	maxStore     = 8 << 30
	maxMemory    = 256 << 20
)

// Config describes an embedded server.
type Config struct {
	// Listen is HOST:PORT; port 0 picks a free one. Empty opens no port.
	Listen string
	// StateDir holds the store.
	StateDir string
	// Anonymous lets clients without credentials do everything. It is refused
	// beyond loopback.
	Anonymous bool
	// NoSync leaves writes unsynced, which only tests can afford.
	NoSync bool
	Log    *slog.Logger
}

// Server is a running NATS server.
type Server struct {
	nats *natsd.Server
	log  *slog.Logger
}

// Start returns once the server takes connections.
func Start(config Config) (*Server, error) {
	if config.StateDir == "" {
		return nil, errors.New("start NATS: no state folder was given")
	}
	options := &natsd.Options{
		ServerName:             "pve-orchestrator",
		DontListen:             config.Listen == "",
		NoSigs:                 true,
		JetStream:              true,
		StoreDir:               filepath.Join(config.StateDir, "nats"),
		SyncAlways:             !config.NoSync,
		JetStreamMaxStore:      maxStore,
		JetStreamMaxMemory:     maxMemory,
		DisableJetStreamBanner: true,
	}
	if config.Listen != "" {
		address, err := net.ResolveTCPAddr("tcp", config.Listen)
		if err != nil || !address.IP.IsLoopback() {
			return nil, fmt.Errorf("--nats-listen: %q is no loopback address", config.Listen)
		}
		options.Host, options.Port = address.IP.String(), cmp.Or(address.Port, natsd.RANDOM_PORT)
	}
	inner, err := natsd.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	s := &Server{nats: inner, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler))}
	logger := newLogger(s.log)
	inner.SetLogger(logger, false, false)
	inner.Start()
	for deadline := time.Now().Add(startTimeout); logger.failure() == nil && time.Now().Before(deadline); {
		if inner.ReadyForConnections(50 * time.Millisecond) {
			return s, nil
		}
	}
	s.Close()
	return nil, fmt.Errorf("start NATS: %w", cmp.Or(logger.failure(), errors.New("timed out")))
}

// URL returns the address that clients connect to.
func (s *Server) URL() string { return s.nats.ClientURL() }

// Connect returns a connection with all rights, inside this process.
func (s *Server) Connect(name string, extra ...nats.Option) (*nats.Conn, error) {
	return nats.Connect("", append([]nats.Option{
		nats.Name(name),
		nats.InProcessServer(s.nats),
		nats.MaxReconnects(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { s.log.Warn("trouble with NATS", "error", err) }),
	}, extra...)...)
}

// Close stops the server and waits until its store is closed.
func (s *Server) Close() {
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
}
