package pve

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"
)

// ClusterCAFile is where each node has the CA that signs the nodes' certificates.
const ClusterCAFile = "/etc/pve/pve-root-ca.pem"

const (
	connectTimeout = 5 * time.Second
	// Proxmox closes a connection after 5 idle seconds. A write that raced with
	// that would have an unknown outcome, so we close first.
	idleTimeout = 3 * time.Second
)

// Trust says which certificates to accept. The zero value accepts those signed
// by the system's roots or, on a node, by the cluster's CA. There is no way to
// accept any certificate.
type Trust struct {
	// CAFile is a PEM file with the only CAs to accept.
	CAFile string
	// Fingerprints are SHA-256 fingerprints of the only certificates to accept,
	// one for each URL's node, in hex with or without colons.
	Fingerprints []string
}

// NewTransport returns the transport that a Client uses by default.
//
// It speaks HTTP/1.1 only, as Proxmox does. There net/http repeats a request by
// itself only if it is a GET, carries an Idempotency-Key, or was never written.
// It ignores proxy variables, which are seldom meant for a management network.
func NewTransport(trust Trust) (*http.Transport, error) {
	config, err := trust.tlsConfig()
	if err != nil {
		return nil, err
	}
	config.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:     config,
		TLSHandshakeTimeout: 2 * connectTimeout,
		IdleConnTimeout:     idleTimeout,
		MaxIdleConnsPerHost: 32,
		Protocols:           &protocols,
	}, nil
}

func (t Trust) tlsConfig() (*tls.Config, error) {
	switch {
	case t.CAFile != "" && len(t.Fingerprints) > 0:
		return nil, errors.New("both a CA file and a fingerprint are set for the Proxmox API; give one of them")
	case len(t.Fingerprints) > 0:
		return pinned(t.Fingerprints)
	case t.CAFile != "":
		pem, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read the CA file for the Proxmox API: %w", err)
		}
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(bytes.TrimPrefix(pem, []byte(byteOrderMark))) {
			return nil, fmt.Errorf("the CA file %s holds no PEM certificate; copy %s from a node", t.CAFile, ClusterCAFile)
		}
		return &tls.Config{RootCAs: roots}, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if pem, err := os.ReadFile(ClusterCAFile); err == nil {
		roots.AppendCertsFromPEM(pem)
	}
	return &tls.Config{RootCAs: roots}, nil
}

func pinned(fingerprints []string) (*tls.Config, error) {
	var pins [][sha256.Size]byte
	for _, text := range fingerprints {
		// openssl prints "sha256 Fingerprint=" before the digits.
		digits := strings.TrimPrefix(strings.ToLower(trimmed(text[strings.Index(text, "=")+1:])), "sha256:")
		sum, err := hex.DecodeString(strings.ReplaceAll(digits, ":", ""))
		if err != nil || len(sum) != sha256.Size {
			return nil, fmt.Errorf("%q is not a SHA-256 fingerprint; `pvenode cert info` prints it on the node", text)
		}
		pins = append(pins, [sha256.Size]byte(sum))
	}
	return &tls.Config{
		InsecureSkipVerify: true, // the pin below takes the place of chain and name
		VerifyConnection: func(state tls.ConnectionState) error {
			if slices.Contains(pins, sha256.Sum256(state.PeerCertificates[0].Raw)) {
				return nil
			}
			return &tls.CertificateVerificationError{
				UnverifiedCertificates: state.PeerCertificates,
				Err:                    errors.New("its fingerprint is not the one given"),
			}
		},
	}, nil
}

// Fingerprint returns a certificate's SHA-256 fingerprint as Proxmox shows it.
func Fingerprint(cert *x509.Certificate) string {
	return strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(cert.Raw)), " ", ":")
}
