package setup

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"pve-operator/internal/daemon"
	"pve-operator/internal/pve"
)

// localAPI returns the way to this node's API, by the certificate that it has now. Proxmox's
// own names 127.0.0.1. One from elsewhere names the host, and is trusted by its own chain
// unless the system's CAs, which outlast any renewal, vouch for it.
func (c Config) localAPI(port string) Proxmox {
	local, host := Proxmox{TokenFile: c.Proxmox.TokenFile}, "127.0.0.1"
	custom := filepath.Join(c.PVEDir, "local", "pveproxy-ssl.pem")
	if chain := readChain(custom); len(chain) == 0 {
		local.CAFile = filepath.Join(c.PVEDir, filepath.Base(pve.ClusterCAFile))
	} else {
		if host = cmp.Or(ownName(chain[0]), host); !isPublic(chain) {
			local.CAFile = custom
		}
	}
	local.URLs = []string{"https://" + net.JoinHostPort(host, port)}
	return local
}

// useLocalAPI points at this node, and keeps a way to trust it that was given.
func (c *Config) useLocalAPI() {
	local := c.localAPI(apiPort)
	if c.Proxmox.URLs = local.URLs; len(c.Proxmox.Fingerprints) == 0 {
		c.Proxmox.CAFile = cmp.Or(c.Proxmox.CAFile, local.CAFile)
	}
}

// followCertificate chooses the way to this node again, if the one that an earlier init
// stored is no longer trusted: a certificate has been added, replaced or removed since.
func (c *Config) followCertificate(ctx context.Context) {
	if len(c.Proxmox.URLs) != 1 || !c.onNode() || !c.choseURL() {
		return
	}
	stored, err := url.Parse(c.Proxmox.URLs[0])
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](c.Proxmox.handshake(ctx)); err != nil || !untrusted {
		return
	}
	local, renamed := c.localAPI(cmp.Or(stored.Port(), apiPort)), c.Proxmox
	renamed.URLs = local.URLs
	for _, way := range []Proxmox{renamed, local} {
		if way.handshake(ctx) == nil {
			c.Proxmox = way
			c.report("followed", "this node's new certificate, to %s", way.URLs[0])
			return
		}
	}
}

// choseURL reports whether the API's address is the one in init's own file, and the user's does not override it.
func (c Config) choseURL() bool {
	name := daemon.EnvName(envPrefix, "pve-url")
	own, _ := ReadSettings(filepath.Join(c.ConfigDir, SettingsFileName))
	users, _ := ReadSettings(filepath.Join(c.ConfigDir, UserFileName))
	return own[name] == c.Proxmox.URLs[0] && users[name] == ""
}

// handshake makes a TLS connection to the API, and sends nothing.
func (p Proxmox) handshake(ctx context.Context) error {
	transport, err := pve.NewTransport(pve.Trust{CAFile: p.CAFile, Fingerprints: p.Fingerprints})
	if err != nil {
		return err
	}
	api, err := url.Parse(p.URLs[0])
	if err != nil {
		return err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: probeTimeout}, Config: transport.TLSClientConfig}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(api.Hostname(), cmp.Or(api.Port(), apiPort)))
	if err != nil {
		return err
	}
	return conn.Close()
}

func readChain(path string) (chain []*x509.Certificate) {
	text, _ := os.ReadFile(path) // Most nodes have none.
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			chain = append(chain, certificate)
		}
	}
	return chain
}

func isPublic(chain []*x509.Certificate) bool {
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Intermediates: intermediates})
	return err == nil
}

// ownName prefers the name of this host, since one certificate may name every node.
func ownName(certificate *x509.Certificate) (first string) {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	for _, name := range certificate.DNSNames {
		name = strings.Replace(name, "*", host, 1)
		if label, _, _ := strings.Cut(name, "."); strings.EqualFold(label, host) {
			return name
		}
		first = cmp.Or(first, name)
	}
	if first == "" && len(certificate.IPAddresses) > 0 {
		return certificate.IPAddresses[0].String()
	}
	return first
}
