package access

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"
)

const (
	authorityName = "authority.pem"
	// The CA is pinned in each client's file, so its end would stop them all.
	authorityYears = 50
	clockSkew      = 48 * time.Hour
)

// Authority is the private CA that signs the server's certificate.
type Authority struct{ pair tls.Certificate }

// Authority returns the folder's CA, and makes it the first time.
func (f Folder) Authority() (Authority, error) {
	var text []byte
	err := f.change(func(root *os.Root) (err error) {
		if text, err = root.ReadFile(authorityName); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if text, err = newAuthority(); err != nil {
			return err
		}
		return replace(root, authorityName, text)
	})
	if err != nil {
		return Authority{}, err
	}
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return Authority{}, fmt.Errorf("%s is damaged (%w); restore it, or remove it and run \"pve-orchestrator init\" for new credentials", f.path(authorityName), err)
	}
	return Authority{pair}, nil
}

// PEM returns the CA's certificate, for clients.
func (a Authority) PEM() []byte { return certificatePEM(a.pair.Leaf.Raw) }

// Issue returns a new server certificate for host names and IP addresses.
func (a Authority) Issue(hosts []string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "pve-orchestrator"},
		NotBefore:   a.pair.Leaf.NotBefore,
		NotAfter:    a.pair.Leaf.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.pair.Leaf, key.Public(), a.pair.PrivateKey)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

func newAuthority() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "pve-operator CA"},
		NotBefore:             time.Now().Add(-clockSkew),
		NotAfter:              time.Now().AddDate(authorityYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		MaxPathLenZero:        true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(certificatePEM(der), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})...), nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
