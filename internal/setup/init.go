package setup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"pve-operator/internal/daemon"
	"pve-operator/internal/pve"
)

const caFileName = "pve-ca.pem"

// Init makes what is missing, and leaves alone what works.
func Init(ctx context.Context, c Config) error {
	if err := c.prepare(); err != nil {
		return err
	}
	c.followCertificate(ctx)
	client, err := c.provideToken(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := c.keepCA(); err != nil {
		return err
	}
	if c.NATSURL == "" {
		cluster, err := client.Resources(ctx)
		if err != nil {
			return err
		}
		if err := c.provideCredentials(cluster.Nodes); err != nil {
			return err
		}
	}
	if err := c.write("settings", filepath.Join(c.ConfigDir, SettingsFileName), c.settingsText(), 0o644); err != nil {
		return err
	}
	c.printNextSteps()
	return nil
}

// prepare fills in the defaults, and fails on all that can be known beforehand.
func (c *Config) prepare() (err error) {
	if err := c.check(); err != nil {
		return err
	}
	if len(c.Proxmox.URLs) == 0 {
		if !c.onNode() {
			return daemon.Settingf("pve-url", "this host is no Proxmox node, so name the API, such as https://pve1:8006")
		}
		c.useLocalAPI()
	}
	for _, path := range []*string{&c.ConfigDir, &c.NATS.StateDir, &c.Proxmox.TokenFile, &c.Proxmox.CAFile} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	folders := map[string]fs.FileMode{c.ConfigDir: 0o755, filepath.Dir(c.tokenFile()): 0o755}
	if c.NATSURL == "" {
		if err := c.chooseAddress(); err != nil {
			return err
		}
		folders[c.NATS.StateDir] = 0o700
	}
	for dir, mode := range folders {
		if err := errors.Join(os.MkdirAll(dir, mode), writable(dir)); err != nil {
			return fmt.Errorf("cannot write to %s; run init as root, or give --config-dir and --state-dir", dir)
		}
	}
	return nil
}

// keepCA copies the API's CA beside the settings, since the daemon's user can
// read neither /etc/pve nor anyone's home.
func (c *Config) keepCA() error {
	if c.Proxmox.CAFile == "" {
		return nil
	}
	ca, err := os.ReadFile(c.Proxmox.CAFile)
	if err != nil {
		return err
	}
	c.Proxmox.CAFile = filepath.Join(c.ConfigDir, caFileName)
	return c.write("Proxmox's CA", c.Proxmox.CAFile, certificatesOf(ca), 0o644)
}

func (c Config) connect(token pve.Token) (*pve.Client, error) {
	options, err := c.Proxmox.withToken(token)
	if err != nil {
		return nil, err
	}
	return pve.New(options)
}

// report prints one line of what init did.
func (c Config) report(verb, format string, args ...any) {
	fmt.Fprintf(c.Out, "%-8s %s\n", verb, fmt.Sprintf(format, args...))
}

// write replaces a file whole, unless it has that content. It sets no mode
// afterwards, which /etc/pve would refuse.
func (c Config) write(what, path string, content []byte, mode fs.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		c.report("kept", "%s: %s", what, path)
		return nil
	}
	tempPath := path + ".new"
	_ = os.Remove(tempPath) // If this fails, so does O_EXCL.
	file, err := os.OpenFile(tempPath, os.O_CREATE|os.O_EXCL|os.O_WRONLY, mode)
	if err != nil {
		return err
	}
	if mode&0o044 != 0 {
		err = file.Chmod(mode) // The daemon must read it, whatever root's umask.
	}
	if err == nil {
		_, err = file.Write(content)
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(tempPath, path); err != nil {
		return err
	}
	c.report("wrote", "%s: %s", what, path)
	return nil
}

func (c Config) printNextSteps() {
	steps := []string{"systemctl enable pve-orchestrator && systemctl restart pve-orchestrator"}
	switch {
	case c.NATSURL != "":
		steps = append([]string{"# give each program its login for " + c.NATSURL + "; see docs/security.md"}, steps...)
	case !c.onNode():
		// "scp -r" would set the folder's mode, which /etc/pve refuses.
		const there = "/etc/pve/priv/pve-operator"
		steps = append(steps, "ssh root@NODE mkdir -p "+there+"    # any one node", fmt.Sprintf("scp %s/* root@NODE:%s/", c.agentsDir(), there))
	}
	steps = append(steps, "# install the pve-agent package on each node that lacks it", "pvectl doctor")
	fmt.Fprintf(c.Out, "\nNext:\n  %s\n", strings.Join(steps, "\n  "))
}
