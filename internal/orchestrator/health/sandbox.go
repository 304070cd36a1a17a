package health

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// GatewayVariable holds the address of a sandbox's HTTP proxy, through which its guests are reached.
// With it, no check connects to anything but loopback.
const GatewayVariable = "PVE_SANDBOX_GATEWAY"

func sandboxNetwork(gateway string) network {
	return network{
		owns: func(addr netip.Addr) bool { return addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}) },
		dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address)
			if host == "localhost" || net.ParseIP(host).IsLoopback() {
				return new(net.Dialer).DialContext(ctx, network, address)
			}
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", gateway)
			if err != nil {
				return nil, err
			}
			if err := tunnel(ctx, conn, address); err != nil {
				_ = conn.Close()
				return nil, err
			}
			return conn, nil
		},
	}
}

// tunnel reads ahead of the proxy's answer, which loses nothing: in no check does the guest speak first.
func tunnel(ctx context.Context, conn net.Conn, address string) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := fmt.Fprintf(conn, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // The body is the connection.
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil || response.StatusCode == http.StatusOK:
		return err
	}
	reason, _ := bufio.NewReader(response.Body).ReadString('\n')
	return errors.New(strings.TrimSpace(reason))
}
