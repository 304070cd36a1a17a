package setup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"pve-operator/internal/daemon"
	"pve-operator/internal/pve"
)

const (
	apiPort = "8006"
	// adminTokenTTL makes the temporary admin token expire even if init is killed.
	adminTokenTTL = 10 * time.Minute
)

func (c Config) onNode() bool {
	_, err := os.Stat(filepath.Join(c.PVEDir, ".version"))
	return c.PVEDir != "" && err == nil
}

func writable(dir string) error { return unix.Access(dir, unix.W_OK) }

// certificatesOf leaves out any key that a PEM file holds too.
func certificatesOf(text []byte) (certificates []byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return certificates
}

// chooseAddress chooses the address that goes into every credential.
func (c *Config) chooseAddress() error {
	port, err := c.NATS.Check()
	if err != nil {
		return err
	}
	if port == 0 {
		return daemon.Settingf("nats-listen", "credentials hold the server's address, so give a fixed port")
	}
	if host, _, _ := net.SplitHostPort(c.NATS.Listen); c.NATS.Advertise == "" && (host == "" || net.ParseIP(host).IsUnspecified()) {
		c.NATS.Advertise = c.ownAddress()
	}
	return nil
}

// ownAddress returns the IP address that the nodes know this host by: the one
// that leads to the API or, as Proxmox has it for a node, that of its name.
func (c Config) ownAddress() string {
	api := c.Proxmox.URLs[0]
	if !strings.Contains(api, "://") {
		api = "https://" + api
	}
	if parsed, err := url.Parse(api); err == nil {
		// To "dial" UDP only picks a route, and sends nothing.
		if conn, err := net.Dial("udp", net.JoinHostPort(parsed.Hostname(), apiPort)); err == nil {
			defer conn.Close()
			if ip := conn.LocalAddr().(*net.UDPAddr).IP; ip.IsGlobalUnicast() {
				return ip.String()
			}
		}
	}
	name, _ := os.Hostname()
	addresses, _ := net.LookupIP(name)
	for _, ip := range addresses {
		if ip.IsGlobalUnicast() {
			return ip.String()
		}
	}
	return name
}

// adminToken returns no token where there is none to be had.
func (c Config) adminToken(ctx context.Context) (token pve.Token, release func(), err error) {
	if c.AdminTokenFile != "" {
		if token, err = readToken(c.AdminTokenFile); err != nil {
			return "", nil, &daemon.SettingError{Flag: "admin-token-file", Err: err}
		}
	}
	if token != "" || !c.onNode() {
		return token, func() {}, nil
	}

	const root = "root@pam"
	name := adminTokenName()
	expiry := strconv.FormatInt(time.Now().Add(adminTokenTTL).Unix(), 10)
	out, err := pveum(ctx, "user", "token", "add", root, name, "--privsep", "0", "--expire", expiry, "--output-format", "json")
	if err != nil {
		return "", nil, fmt.Errorf("%w; run init as root, or give --admin-token-file", err)
	}
	release = func() {
		if _, err := pveum(context.WithoutCancel(ctx), "user", "token", "remove", root, name); err != nil {
			c.report("left", "token %s!%s, which expires within %s: %v", root, name, adminTokenTTL, err)
		}
	}
	var made struct{ Value string }
	if json.Unmarshal(out, &made) != nil || made.Value == "" {
		release()
		return "", nil, daemon.Settingf("admin-token-file", "pveum made a token but did not tell its secret, so give one")
	}
	return pve.Token(root + "!" + name + "=" + made.Value), release, nil
}

func adminTokenName() string { return "pve-operator-init-" + strconv.Itoa(os.Getpid()) }

func pveum(ctx context.Context, args ...string) ([]byte, error) {
	var complaint bytes.Buffer
	command := exec.CommandContext(ctx, "pveum", args...)
	command.Stderr = &complaint
	out, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("pveum %s: %s", strings.Join(args[:3], " "), cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return out, nil
}
