package server

import (
	"cmp"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	natsd "github.com/nats-io/nats-server/v2/server"

	"pve-operator/internal/daemon"
)

var hostPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// Check refuses addresses that Start would refuse, and returns the port.
func (c Config) Check() (port int, err error) {
	var options natsd.Options
	err = c.listenOn(&options)
	return max(options.Port, 0), err
}

func (c Config) listenOn(options *natsd.Options) error {
	if options.DontListen = c.Listen == ""; options.DontListen {
		return nil
	}
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return daemon.Settingf("nats-listen", "%q is not HOST:PORT: %w", c.Listen, err)
	}
	if c.Anonymous && !address.IP.IsLoopback() {
		return daemon.Settingf("nats-anonymous", "anyone who reaches %s could destroy guests; listen on 127.0.0.1, or use credentials", c.Listen)
	}
	host, port := c.advertised()
	number, err := strconv.ParseUint(cmp.Or(port, "1"), 10, 16)
	if err != nil || number == 0 || net.ParseIP(host) == nil && !hostPattern.MatchString(host) {
		return daemon.Settingf("nats-advertise", "%q is not HOST or HOST:PORT", cmp.Or(c.Advertise, host))
	}
	options.Port = cmp.Or(address.Port, natsd.RANDOM_PORT)
	if address.IP != nil {
		options.Host = address.IP.String()
	}
	return nil
}

// URL returns the address for clients of a server that listens on port.
func (c Config) URL(port int) string {
	scheme := "tls://"
	if c.Anonymous {
		scheme = "nats://"
	}
	host, advertised := c.advertised()
	return scheme + net.JoinHostPort(host, cmp.Or(advertised, strconv.Itoa(port)))
}

// advertised returns an empty port for "the one that we listen on".
func (c Config) advertised() (host, port string) {
	if c.Advertise != "" {
		if host, port, err := net.SplitHostPort(c.Advertise); err == nil {
			return host, port
		}
		return strings.Trim(c.Advertise, "[]"), ""
	}
	host, _, _ = net.SplitHostPort(c.Listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname()
	}
	return host, ""
}

// hostNames lists what a client may call this host, for the certificate.
func (c Config) hostNames() []string {
	advertised, _ := c.advertised()
	names := []string{advertised, "localhost"}
	if name, _ := os.Hostname(); hostPattern.MatchString(name) {
		names = append(names, name)
	}
	addresses, _ := net.InterfaceAddrs() // The advertised name is enough.
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && !network.IP.IsLinkLocalUnicast() {
			names = append(names, network.IP.String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
