package rig

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"pve-operator/api"
)

// natsServer is a server that clients find again after it has restarted.
type natsServer struct {
	dir     string
	running atomic.Pointer[natsd.Server]
}

func (s *natsServer) InProcessConn() (net.Conn, error) {
	if server := s.running.Load(); server != nil {
		return server.InProcessConn()
	}
	return nil, syscall.ECONNREFUSED
}

func (s *natsServer) start() error {
	server, err := natsd.NewServer(&natsd.Options{
		DontListen: true, NoSigs: true, NoLog: true,
		JetStream: true, StoreDir: s.dir, JetStreamMaxStore: 8 << 30, JetStreamMaxMemory: 256 << 20,
	})
	if err != nil {
		return err
	}
	server.Start()
	if !server.ReadyForConnections(time.Minute) {
		return fmt.Errorf("NATS did not start in %s", s.dir)
	}
	s.running.Store(server)
	return nil
}

func (s *natsServer) stop() {
	if server := s.running.Swap(nil); server != nil {
		server.Shutdown()
		server.WaitForShutdown()
	}
}

func (r *Rig) startNATS() {
	r.nats = &natsServer{dir: filepath.Join(r.dir, "nats")}
	r.Must(r.nats.start())
	r.Conn = r.connect()
	_, err := r.Conn.Subscribe(api.AuditSubjects, r.journal.hearAudit)
	r.Must(err)
	_, err = r.Conn.Subscribe(api.StatusSubjects, r.journal.hearStatus)
	r.Must(err)
}

// StopNATS stops the server until RestartNATS.
func (r *Rig) StopNATS() { r.nats.stop() }

// RestartNATS restarts the server on its store, and waits for its clients.
func (r *Rig) RestartNATS() {
	r.T.Helper()
	r.nats.stop()
	r.Must(r.nats.start())
	time.Sleep(2 * time.Second)
}

func (r *Rig) connect() *nats.Conn {
	r.T.Helper()
	conn, err := nats.Connect("", nats.InProcessServer(r.nats), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	r.Must(err)
	return conn
}

// network carries the agents' transfers.
type network struct {
	listeners sync.Map // by address
}

func (n *network) listen(node string) net.Listener {
	l := &listener{address: node + ":9732", conns: make(chan net.Conn)}
	l.open, l.close = context.WithCancel(context.Background())
	n.listeners.Store(l.address, l)
	return l
}

func (n *network) dial(_ context.Context, _, address string) (net.Conn, error) {
	found, _ := n.listeners.Load(address)
	if l, ok := found.(*listener); ok {
		near, far := net.Pipe()
		select {
		case l.conns <- far:
			return near, nil
		case <-l.open.Done():
		}
	}
	return nil, syscall.ECONNREFUSED
}

type listener struct {
	address string
	conns   chan net.Conn
	open    context.Context
	close   func()
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.close()
	return nil
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: l.address} }
