package health

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
)

const (
	tryTimeout     = 5 * time.Second
	maxAddresses   = 8
	maxHeaderBytes = 64 << 10
)

// network is the orchestrator's own place on the network.
type network struct {
	dial func(ctx context.Context, network, address string) (net.Conn, error)
	owns func(netip.Addr) bool
}

func systemNetwork() network {
	if gateway := os.Getenv(GatewayVariable); gateway != "" {
		return sandboxNetwork(gateway)
	}
	return network{dial: new(net.Dialer).DialContext, owns: func(addr netip.Addr) bool {
		own, _ := net.InterfaceAddrs() // a machine that cannot tell owns none
		return slices.ContainsFunc(own, func(a net.Addr) bool {
			prefix, err := netip.ParsePrefix(a.String())
			return err == nil && prefix.Addr() == addr
		})
	}}
}

// remote makes the checks that connect from the orchestrator to the guest.
type remote struct {
	guest
	macs    []string
	network network
}

func (r remote) accepts(at spec.Endpoint) probe {
	return r.atAnyAddress(fmt.Sprintf("tcp port %d", at.Port), at, func(ctx context.Context, address string) error {
		conn, err := r.dial(ctx, at, address)
		if err == nil {
			_ = conn.Close()
		}
		return err
	})
}

func (r remote) serves(check spec.HTTPCheck) probe {
	scheme := "http"
	if check.TLS {
		scheme = "https"
	}
	// A bare transport uses no proxy and follows no redirect: the guest must answer itself.
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return r.dial(ctx, check.Endpoint, address)
		},
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: check.Insecure}, //nolint:gosec // the document asks for it
		TLSHandshakeTimeout:    tryTimeout,
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	path, _, _ := strings.Cut(check.Path, "?") // a query may hold a key
	awaited := fmt.Sprintf("%s on port %d at %s", scheme, check.Port, path)
	return r.atAnyAddress(awaited, check.Endpoint, func(ctx context.Context, address string) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+"://"+address+check.Path, nil)
		if err != nil {
			return err
		}
		request.Header.Set("User-Agent", "pve-orchestrator")
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		_ = response.Body.Close()
		if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
			return fmt.Errorf("status %d", response.StatusCode)
		}
		return nil
	})
}

func (r remote) dial(ctx context.Context, at spec.Endpoint, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	return r.network.dial(ctx, "tcp"+strings.TrimPrefix(at.Family, "ipv"), address)
}

// atAnyAddress tries all of the guest's addresses at once, and passes if one does.
func (r remote) atAnyAddress(awaited string, at spec.Endpoint, try func(ctx context.Context, address string) error) probe {
	return func(ctx context.Context) error {
		hosts, err := r.hosts(ctx, at)
		if err != nil {
			return missIfAgentFailed("an address, to check "+awaited, err)
		}
		if len(hosts) == 0 {
			return &miss{awaited, strings.Join(strings.Fields("the guest reports no usable "+at.Family+" address"), " ")}
		}
		ctx, cancel := context.WithTimeout(ctx, tryTimeout)
		defer cancel()
		answers := make([]string, len(hosts))
		var tries sync.WaitGroup
		for i, host := range hosts {
			tries.Go(func() {
				if err := try(ctx, net.JoinHostPort(host, strconv.Itoa(at.Port))); err != nil {
					answers[i] = host + ": " + cause(err)
				} else {
					cancel()
				}
			})
		}
		tries.Wait()
		if slices.Contains(answers, "") {
			return nil
		}
		return &miss{awaited, strings.Join(answers, "; ")}
	}
}

func (r remote) hosts(ctx context.Context, at spec.Endpoint) ([]string, error) {
	if at.Host != "" {
		return []string{at.Host}, nil
	}
	ips, err := r.client.IPAddresses(ctx, r.address)
	// An address that we have too, as Docker's bridge often is, would check this machine.
	ips = slices.DeleteFunc(ips, func(ip pve.GuestIP) bool {
		return at.Family != "" && ip.Addr.Is4() != (at.Family == "ipv4") || r.network.owns(ip.Addr)
	})
	if slices.ContainsFunc(ips, r.onNIC) {
		ips = slices.DeleteFunc(ips, func(ip pve.GuestIP) bool { return !r.onNIC(ip) })
	}
	var hosts []string
	for _, ip := range ips[:min(len(ips), maxAddresses)] {
		hosts = append(hosts, ip.Addr.String())
	}
	return hosts, err
}

func (r remote) onNIC(ip pve.GuestIP) bool {
	return slices.ContainsFunc(r.macs, func(mac string) bool { return strings.EqualFold(mac, ip.MAC) })
}

// cause drops the layers of a network error that only repeat the address.
func cause(err error) string {
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return fmt.Sprintf("no answer in %s", tryTimeout)
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if e, ok := errors.AsType[*net.OpError](err); ok {
		err = e.Err
	}
	return fmt.Sprintf("%.*s", maxQuoted, err)
}
