package credential

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/nats-io/nkeys"

	"pve-operator/api"
)

const (
	fileVersion = "1"
	maxFileSize = 1 << 20
	pemStart    = "-----BEGIN CERTIFICATE-----"
)

// File is all that a client needs to connect. Its text is laid out so that the
// standard nats command reads the same file as --nkey and as --tlsca.
type File struct {
	Name string
	Role api.Role
	URL  string
	Seed string // the secret
	CA   []byte // PEM; empty without TLS
}

// NewKey returns a secret seed and the public key that the server keeps.
func NewKey() (seed, public string, err error) {
	pair, err := nkeys.CreateUser()
	if err != nil {
		return "", "", err
	}
	secret, err := pair.Seed()
	if err != nil {
		return "", "", err
	}
	public, err = pair.PublicKey()
	return string(secret), public, err
}

// PublicKey returns the key by which the server knows the file.
func (f File) PublicKey() (string, error) {
	pair, err := nkeys.FromSeed([]byte(f.Seed))
	if err != nil {
		return "", err
	}
	return pair.PublicKey()
}

// Marshal returns the file's text. The seed comes before the certificate,
// because NATS clients take the first line that starts as a seed does.
func (f File) Marshal() []byte {
	return fmt.Appendf(nil, "# Credentials for pve-operator. Keep this file secret.\nversion: %s\nname: %s\nrole: %s\nurl: %s\n\n%s\n\n%s",
		fileVersion, f.Name, f.Role, f.URL, f.Seed, f.CA)
}

// ReadFile reads the credentials at path.
func ReadFile(path string) (File, error) {
	in, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return File{}, fmt.Errorf(`read credentials: %w; run as their owner, or have an admin make your own with "pvectl credentials create"`, err)
	}
	if err != nil {
		return File{}, fmt.Errorf("read credentials: %w", err)
	}
	defer in.Close()
	text, err := io.ReadAll(io.LimitReader(in, maxFileSize))
	if err != nil {
		return File{}, fmt.Errorf("read credentials: %w", err)
	}
	file, err := Parse(text)
	if err != nil {
		return File{}, fmt.Errorf("credentials %s: %w", path, err)
	}
	return file, nil
}

// Parse reads a file's text. Its errors never quote the text.
func Parse(text []byte) (File, error) {
	var file File
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if start := bytes.Index(text, []byte(pemStart)); start >= 0 {
		text, file.CA = text[:start], text[start:]
		if !x509.NewCertPool().AppendCertsFromPEM(file.CA) {
			return File{}, errors.New("the certificate is damaged; copy the whole file again")
		}
	}
	var version string
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch {
		case key == "version":
			version = value
		case key == "name":
			file.Name = value
		case key == "role":
			file.Role = api.Role(value)
		case key == "url":
			file.URL = value
		case strings.HasPrefix(key, "SU"):
			file.Seed = key
		}
	}
	switch _, err := file.PublicKey(); {
	case version == "":
		return File{}, errors.New(`this is no file from "pvectl credentials create"; for other kinds use --nats-creds or --nats-nkey`)
	case version != fileVersion:
		return File{}, errors.New("a later release wrote this file; upgrade this program")
	case err != nil:
		return File{}, errors.New("the key is missing or damaged; copy the whole file again")
	}
	return file, nil
}
