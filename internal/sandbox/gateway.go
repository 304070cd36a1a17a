package sandbox

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"pve-operator/internal/orchestrator/health"
	"pve-operator/internal/pvesim"
)

// GatewayVariable holds the address of the sandbox's gateway.
const GatewayVariable = health.GatewayVariable

// guestWait is how long a VM has to accept a connection.
const guestWait = 15 * time.Second

// gateway is the way from loopback to the ports of booted VMs. It is an HTTP proxy
// for CONNECT, and answers POST /ports/HOST:PORT with an address that leads there.
type gateway struct {
	address string
	cluster *pvesim.Cluster
	// lifetime ends with the sandbox.
	lifetime context.Context

	mu    sync.Mutex
	ports map[guestPort]string
}

type guestPort struct {
	host string
	port uint16
}

func parseGuestPort(address string) (guestPort, error) {
	host, digits, err := net.SplitHostPort(address)
	port, _ := strconv.ParseUint(digits, 10, 32) // What is no number gives 0.
	if err != nil || host == "" || port < 1 || port > 65535 {
		return guestPort{}, fmt.Errorf("%q is not a VM and a port from 1 to 65535", address)
	}
	return guestPort{host, uint16(port)}, nil
}

func (s *Sandbox) openGateway(context.Context) error {
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return err
	}
	lifetime, cancel := context.WithCancel(context.Background())
	s.onClose(cancel)
	s.gateway = &gateway{address: listener.Addr().String(), cluster: s.Cluster, lifetime: lifetime, ports: map[guestPort]string{}}
	server := &http.Server{Handler: s.gateway, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // It ends when it is closed.
	s.closeLater(server)
	return nil
}

// Forward returns a loopback address that leads to a TCP port of a booted VM, through all its restarts and
// rebuilds. The host is as for Cluster.Dial. While the VM does not accept, a connection is closed at once.
func (s *Sandbox) Forward(host string, port uint16) (string, error) {
	return s.gateway.forward(guestPort{host, port})
}

// RequestForward is Forward for another process, which knows the gateway's address. The target is HOST:PORT.
func RequestForward(ctx context.Context, gateway, target string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+gateway+"/ports/"+url.PathEscape(target), http.NoBody)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", fmt.Errorf("ask the sandbox, which may have ended: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	text := strings.TrimSpace(string(body))
	if err == nil && response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("forward %s: %s", target, text)
	}
	return text, err
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var err error
	if target, isPort := strings.CutPrefix(r.URL.Path, "/ports/"); isPort && r.Method == http.MethodPost {
		err = g.serveForward(w, target)
	} else if r.Method == http.MethodConnect {
		err = g.serveTunnel(w, r)
	} else {
		http.Error(w, "this proxy takes only CONNECT", http.StatusMethodNotAllowed)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}

func (g *gateway) serveForward(w io.Writer, target string) error {
	to, err := parseGuestPort(target)
	if err != nil {
		return err
	}
	if err := g.cluster.CheckReachable(to.host); err != nil {
		return err
	}
	address, err := g.forward(to)
	if err == nil {
		fmt.Fprintln(w, address)
	}
	return err
}

func (g *gateway) serveTunnel(w http.ResponseWriter, r *http.Request) error {
	to, err := parseGuestPort(r.Host)
	if err != nil {
		return err
	}
	guest, err := g.dial(r.Context(), to)
	if err != nil {
		return err
	}
	defer guest.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer client.Close()
	fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	relay(client.(*net.TCPConn), guest)
	return nil
}

func (g *gateway) dial(ctx context.Context, to guestPort) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(ctx, guestWait)
	defer cancel()
	return g.cluster.Dial(ctx, to.host, to.port)
}

func (g *gateway) forward(to guestPort) (string, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if address, ok := g.ports[to]; ok {
		return address, nil
	}
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return "", err
	}
	context.AfterFunc(g.lifetime, func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go func() {
				defer client.Close()
				if guest, err := g.dial(g.lifetime, to); err == nil {
					defer guest.Close()
					relay(client.(*net.TCPConn), guest)
				}
			}()
		}
	}()
	g.ports[to] = listener.Addr().String()
	return g.ports[to], nil
}

// relay copies both ways, and passes on the end of each.
func relay(a, b *net.TCPConn) {
	var both sync.WaitGroup
	for to, from := range map[*net.TCPConn]*net.TCPConn{a: b, b: a} {
		both.Go(func() {
			_, _ = io.Copy(to, from) // A broken connection ends like any other.
			_ = to.CloseWrite()
		})
	}
	both.Wait()
}
