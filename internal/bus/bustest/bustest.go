// Package bustest runs real NATS servers on loopback for tests: JetStream on,
// no authentication, and no fsync.
package bustest

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	loopback = "127.0.0.1"
	patience = time.Minute
)

// Server is one NATS server. It stops when the test ends.
type Server struct {
	tb      testing.TB
	options *natsd.Options
	running *natsd.Server
}

// Start returns a running server.
func Start(tb testing.TB) *Server {
	tb.Helper()
	s := newServer(tb, "test")
	s.Restart()
	return s
}

func newServer(tb testing.TB, name string) *Server {
	s := &Server{tb: tb, options: &natsd.Options{
		ServerName: name,
		Host:       loopback,
		Port:       natsd.RANDOM_PORT,
		JetStream:  true,
		StoreDir:   tb.TempDir(),
		NoSigs:     true,
		NoLog:      true,

		JetStreamMaxStore:  8 << 30,
		JetStreamMaxMemory: 256 << 20,
	}}
	tb.Cleanup(s.Stop)
	return s
}

// URL returns the server's address, which stays the same across restarts.
func (s *Server) URL() string { return fmt.Sprintf("nats://%s:%d", loopback, s.options.Port) }

// Connect returns a connection that outlasts restarts and closes with the test.
func (s *Server) Connect(extra ...nats.Option) *nats.Conn {
	s.tb.Helper()
	return connect(s.tb, s.URL(), extra)
}

// Stop shuts the server down, if it runs.
func (s *Server) Stop() {
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Restart stops the server, if it runs, and starts it on the same port and store.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Stop()
	running, err := natsd.NewServer(s.options.Clone())
	if err != nil {
		s.tb.Fatalf("start NATS: %v", err)
	}
	s.running = running
	running.Start()
	if !running.ReadyForConnections(patience) {
		s.tb.Fatalf("NATS did not start on port %d", s.options.Port)
	}
	s.options.Port = running.Addr().(*net.TCPAddr).Port
}

// Cluster is three servers that replicate JetStream.
type Cluster struct {
	tb      testing.TB
	Servers []*Server
}

// StartCluster returns a cluster that can place a stream with three replicas.
func StartCluster(tb testing.TB) *Cluster {
	tb.Helper()
	ports := freePorts(tb, 3)
	var routes []*url.URL
	for _, port := range ports {
		routes = append(routes, &url.URL{Scheme: "nats", Host: fmt.Sprintf("%s:%d", loopback, port)})
	}
	c := &Cluster{tb: tb}
	for i, port := range ports {
		s := newServer(tb, fmt.Sprintf("test-%d", i+1))
		s.options.Cluster = natsd.ClusterOpts{Name: "test", Host: loopback, Port: port}
		s.options.Routes = routes
		s.Restart()
		c.Servers = append(c.Servers, s)
	}
	c.awaitPlacement()
	return c
}

// URL returns the addresses of all servers, with commas between.
func (c *Cluster) URL() string {
	var urls []string
	for _, s := range c.Servers {
		urls = append(urls, s.URL())
	}
	return strings.Join(urls, ",")
}

// Connect returns a connection that moves on when its server stops.
func (c *Cluster) Connect(extra ...nats.Option) *nats.Conn {
	c.tb.Helper()
	return connect(c.tb, c.URL(), extra)
}

func (c *Cluster) awaitPlacement() {
	c.tb.Helper()
	conn := c.Connect()
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		c.tb.Fatal(err)
	}
	probe := func() error {
		ctx, cancel := context.WithTimeout(c.tb.Context(), 2*time.Second)
		defer cancel()
		if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "PROBE", Replicas: len(c.Servers)}); err != nil {
			return err
		}
		return js.DeleteStream(ctx, "PROBE")
	}
	deadline := time.Now().Add(patience)
	for err := probe(); err != nil; err = probe() {
		if time.Now().After(deadline) {
			c.tb.Fatalf("the NATS cluster did not form: %v", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func connect(tb testing.TB, servers string, extra []nats.Option) *nats.Conn {
	tb.Helper()
	options := []nats.Option{nats.Timeout(patience), nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond)}
	conn, err := nats.Connect(servers, append(options, extra...)...)
	if err != nil {
		tb.Fatalf("connect to NATS: %v", err)
	}
	tb.Cleanup(conn.Close)
	return conn
}

// freePorts is for routes, whose ports must be known before any server starts.
func freePorts(tb testing.TB, count int) []int {
	tb.Helper()
	var ports []int
	for range count {
		listener, err := net.Listen("tcp", loopback+":0")
		if err != nil {
			tb.Fatal(err)
		}
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}
