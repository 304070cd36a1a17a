package pvesim

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	apiPrefix   = "/api2/json"
	idleTimeout = 5 * time.Second
)

// URL returns the address of the first node's API, ending in /api2/json. Before
// that node listens, the address works only through RoundTrip.
func (c *Cluster) URL() string {
	c.lock()
	defer c.unlock()
	if url := c.nodes[0].url; url != "" {
		return url
	}
	return "https://" + c.nodes[0].name + ":8006" + apiPrefix
}

// Listen makes a node serve HTTPS on a free loopback port, unless it does
// already, and returns the address of its API.
func (c *Cluster) Listen(nodeName string) (string, error) {
	c.lock()
	defer c.unlock()
	n := c.mustNode(nodeName)
	if c.closed {
		return "", errClosed
	}
	if n.server != nil {
		return n.url, nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", fmt.Errorf("serve the API of simulated node %s: %w", n.name, err)
	}
	n.url = "https://" + listener.Addr().String() + apiPrefix
	n.server = &http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.serve(n, w, r) }),
		IdleTimeout: idleTimeout,
		ErrorLog:    log.New(io.Discard, "", 0),
	}
	// Proxmox speaks HTTP/1.1 only, and the reason phrase needs it.
	secure := tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate()}})
	c.spawn(func() { _ = n.server.Serve(secure) }) // it ends with an error at Close
	return n.url, nil
}

var errClosed = errors.New("the simulated cluster is closed")

// ServeHTTP serves the first node's API.
func (c *Cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) { c.serve(c.nodes[0], w, r) }

func (c *Cluster) serve(entry *node, w http.ResponseWriter, r *http.Request) {
	response := c.exchange(entry, r)
	if response.Drop || response.Status >= http.StatusBadRequest {
		_, _ = io.Copy(io.Discard, r.Body) // unread bytes would turn the close into a reset
		// net/http cannot send a reason phrase. Proxmox closes after an error too.
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			if !response.Drop {
				reply := response.http(r)
				reply.Close = true
				var wire bytes.Buffer
				_ = reply.Write(&wire) // to memory
				_ = reply.Body.Close()
				_, _ = conn.Write(wire.Bytes()) // the client may have left
			}
			return
		}
	}
	if response.Drop {
		panic(http.ErrAbortHandler)
	}
	if response.setHeader(w.Header()); reachesDaemon(r) {
		w.Header().Set("Connection", "close")
	}
	w.WriteHeader(response.Status)
	_, _ = w.Write(response.Body) // the client may have left
}

var privilegedRead = regexp.MustCompile(`^/cluster/status$|^/nodes/[^/]+/(qemu|lxc|storage(/.*)?|tasks/.+|(qemu|lxc)/\d+/(status/current|snapshot|feature|interfaces|agent/.+))$`)

// reachesDaemon reports whether pveproxy hands a call to pvedaemon, whose
// "Connection: close" it passes on. Each poll of a task thus costs a handshake.
func reachesDaemon(r *http.Request) bool {
	return r.Method != http.MethodGet || privilegedRead.MatchString(strings.TrimPrefix(r.URL.Path, apiPrefix))
}

// RoundTrip answers a request without a socket. A host such as pve2:8006 picks
// the node that receives it; any other host means the first node.
func (c *Cluster) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	entry := c.node(r.URL.Hostname())
	if entry == nil {
		entry = c.nodes[0]
	}
	// As on Proxmox, a handler goes on when its client gives up.
	answered := make(chan Response, 1)
	go func() { answered <- c.exchange(entry, r) }()
	select {
	case response := <-answered:
		switch {
		case response.refused:
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}
		case response.Drop:
			return nil, io.ErrUnexpectedEOF
		}
		return response.http(r), nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

func (r Response) http(request *http.Request) *http.Response {
	response := &http.Response{
		Status:        strconv.Itoa(r.Status) + " " + r.Reason,
		StatusCode:    r.Status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        http.Header{},
		Body:          io.NopCloser(bytes.NewReader(r.Body)),
		ContentLength: int64(len(r.Body)),
		Request:       request,
	}
	r.setHeader(response.Header)
	return response
}

func (r Response) setHeader(header http.Header) {
	header.Set("Server", "pve-api-daemon/3.0")
	header.Set("Content-Length", strconv.Itoa(len(r.Body)))
	if bytes.HasPrefix(r.Body, []byte("{")) {
		header.Set("Content-Type", "application/json;charset=UTF-8")
	}
}
