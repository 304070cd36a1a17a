// Package server runs NATS with JetStream inside the orchestrator. No other
// program links it.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"pve-operator/internal/bus/access"
)

const (
	startTimeout     = 2 * time.Minute
	maintainInterval = 500 * time.Millisecond
	maxStore         = 8 << 30
	maxMemory        = 256 << 20
	// maxSubscriptions is for each connection.
	maxSubscriptions = 10_000
	// Handshakes get longer than nats-server's 2 s, for nodes under heavy load.
	handshakeSeconds = 10
)

// Config describes an embedded server.
type Config struct {
	// Listen is HOST:PORT; port 0 picks a free one. Empty opens no port.
	Listen string
	// Advertise is the HOST or HOST:PORT by which clients reach the server. The
	// default is Listen, or the host's name if that means every interface.
	Advertise string
	// StateDir holds the store, the CA and the list of credentials.
	StateDir string
	// Anonymous turns TLS off, and lets clients without credentials do
	// everything. It is refused beyond loopback.
	Anonymous bool
	// NoSync leaves writes unsynced, which only tests can afford.
	NoSync bool
	Log    *slog.Logger
}

// Server is a running NATS server.
type Server struct {
	config     Config
	folder     access.Folder
	nats       *natsd.Server
	auth       *authenticator
	conn       *nats.Conn
	ownKey     nkeys.KeyPair
	ca         []byte
	folderLock io.Closer

	mu     sync.Mutex
	floods floodGuard
	// isFull is what Maintain last found of the store's disk.
	isFull atomic.Bool
}

// Start returns once the server takes connections. A wrong setting is a
// *daemon.SettingError.
func Start(config Config) (*Server, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &Server{config: config, folder: access.Folder(config.StateDir), floods: floodGuard{}}
	options := &natsd.Options{
		ServerName:             "pve-orchestrator",
		NoSigs:                 true,
		JetStream:              true,
		StoreDir:               s.storeDir(),
		SyncAlways:             !config.NoSync,
		JetStreamMaxStore:      maxStore,
		JetStreamMaxMemory:     maxMemory,
		DisableJetStreamBanner: true,
		AlwaysEnableNonce:      true,
		AuthTimeout:            handshakeSeconds,
		TLSTimeout:             handshakeSeconds,
		MaxSubs:                maxSubscriptions,
	}
	err := config.listenOn(options)
	if err != nil {
		return nil, err
	}
	if s.folderLock, err = claimFolder(config.StateDir, leastFree); err != nil {
		return nil, err
	}
	for _, step := range []func(*natsd.Options) error{s.encrypt, s.build, s.boot, s.relayEvents} {
		if err := step(options); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *Server) storeDir() string { return filepath.Join(s.config.StateDir, "nats") }

func (s *Server) encrypt(options *natsd.Options) error {
	if s.config.Anonymous || options.DontListen {
		return nil
	}
	authority, err := s.folder.Authority()
	if err != nil {
		return err
	}
	certificate, err := authority.Issue(s.config.hostNames())
	if err != nil {
		return fmt.Errorf("make the NATS server's certificate: %w", err)
	}
	s.ca = authority.PEM()
	options.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	return nil
}

func (s *Server) build(options *natsd.Options) (err error) {
	s.auth = &authenticator{anonymous: s.config.Anonymous, admitted: map[string]member{}}
	options.CustomClientAuthentication = s.auth
	if s.ownKey, err = nkeys.CreateUser(); err != nil {
		return err
	}
	if s.auth.ownKey, err = s.ownKey.PublicKey(); err != nil {
		return err
	}
	if err := options.ProcessConfigString(ownAccountConfig); err != nil {
		return fmt.Errorf("configure NATS: %w", err)
	}
	if s.nats, err = natsd.NewServer(options); err != nil {
		return fmt.Errorf("configure NATS: %w", err)
	}
	s.auth.nats = s.nats
	if s.auth.own, err = s.nats.LookupAccount(ownAccount); err != nil {
		return err
	}
	if err := errors.Join(exportOwn(s.auth.own), s.admit(time.Now())); err != nil {
		return err
	}
	if len(s.auth.admitted) == 0 && !s.config.Anonymous {
		s.config.Log.Warn(`no credentials exist, so no agent or pvectl can connect; run "pve-orchestrator init"`)
	}
	return nil
}

func (s *Server) boot(*natsd.Options) error {
	logger := newLogger(s.config.Log)
	s.nats.SetLogger(logger, false, false)
	s.nats.Start()
	for deadline := time.Now().Add(startTimeout); logger.failure() == nil && time.Now().Before(deadline); {
		if s.nats.ReadyForConnections(50 * time.Millisecond) {
			return s.checkStore()
		}
	}
	return fmt.Errorf("start NATS: %w", cmp.Or(logger.failure(), errors.New("timed out")))
}

// URL returns the address that clients connect to.
func (s *Server) URL() string {
	address, ok := s.nats.Addr().(*net.TCPAddr)
	if !ok {
		return ""
	}
	return s.config.URL(address.Port)
}

// Connect returns a connection with all rights, inside this process.
func (s *Server) Connect(name string, extra ...nats.Option) (*nats.Conn, error) {
	return nats.Connect("", append([]nats.Option{
		nats.Name(name),
		nats.InProcessServer(s.nats),
		nats.Nkey(s.auth.ownKey, s.ownKey.Sign),
		nats.Timeout(handshakeSeconds * time.Second),
		nats.MaxReconnects(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			s.config.Log.Warn("trouble with NATS", "error", err)
		}),
	}, extra...)...)
}

// Maintain follows the list of credentials and shuts out floods until ctx ends. It
// fails if the store does, which only a restart mends: see watchStore.
func (s *Server) Maintain(ctx context.Context) error {
	ticker := time.NewTicker(maintainInterval)
	defer ticker.Stop()
	var reported string
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if err := s.watchStore(); err != nil {
			return err
		}
		if err := s.admit(time.Now()); err != nil && err.Error() != reported {
			reported = err.Error()
			s.config.Log.Error("keeping the credentials as they were", "error", err)
		}
	}
}

// Close stops the server and waits until its store is closed.
func (s *Server) Close() {
	if s.conn != nil {
		s.conn.Close()
	}
	if s.nats != nil {
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
	}
	_ = s.folderLock.Close()
}
