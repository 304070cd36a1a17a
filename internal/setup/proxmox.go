// Package setup prepares a cluster and a host for the orchestrator: it is
// `pve-orchestrator init`, and the settings that init and the daemon share.
package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"pve-operator/internal/daemon"
	"pve-operator/internal/pve"
)

// Where the packages keep things.
const (
	DefaultConfigDir = "/etc/pve-operator"
	DefaultStateDir  = "/var/lib/pve-orchestrator"
	TokenFileName    = "pve-token"
)

// SystemdCredentials is the variable that names the folder of a unit's credentials.
const SystemdCredentials = "CREDENTIALS_DIRECTORY"

// tokenCredential is not a valid name for a secret, so no document can ask for the token.
const tokenCredential = "@" + TokenFileName

// The oldest Proxmox VE that has all that we use.
const (
	OldestMajor = 8
	OldestMinor = 4
)

const probeTimeout = 15 * time.Second

var (
	installationPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$`)
	poolPattern         = regexp.MustCompile(`^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+){0,2}$`)
)

// Proxmox holds the settings that lead to the cluster's API.
type Proxmox struct {
	URLs         []string
	TokenFile    string
	CAFile       string
	Fingerprints []string
}

// AddFlags registers the settings.
func (p *Proxmox) AddFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&p.URLs, "pve-url", nil, "`URL` of Proxmox's API, such as https://pve1:8006, or several of one cluster with commas between")
	flags.StringVar(&p.TokenFile, "pve-token-file", "", "`file` with the API token, USER@REALM!ID=SECRET (default: the systemd credential "+tokenCredential+", or "+DefaultConfigDir+"/"+TokenFileName+")")
	flags.StringVar(&p.CAFile, "pve-ca-file", "", "`file` with the CA that signed the API's certificate (default: the system's CAs, and on a node the cluster's)")
	flags.StringSliceVar(&p.Fingerprints, "pve-fingerprint", nil, "SHA-256 `fingerprint` of the API's certificate, in place of a CA; one for each URL")
}

// Options reads the token, and refuses settings that no client could use.
func (p Proxmox) Options() (pve.Options, error) {
	if len(p.URLs) == 0 {
		return pve.Options{}, daemon.Settingf("pve-url", `name Proxmox's API, or run "pve-orchestrator init", which writes all settings`)
	}
	token, err := readToken(cmp.Or(p.TokenFile, defaultTokenFile()))
	if err != nil {
		return pve.Options{}, &daemon.SettingError{Flag: "pve-token-file", Err: err}
	}
	return p.withToken(token)
}

// CheckSecretDir refuses a folder from which a document could name the token as
// its secret, and so hand it to a guest.
func (p Proxmox) CheckSecretDir(dir string) error {
	token, err := os.Stat(cmp.Or(p.TokenFile, defaultTokenFile()))
	if err != nil {
		return nil //nolint:nilerr // Options reports it.
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(dir, entry.Name())); err == nil && os.SameFile(info, token) && entry.Name() != tokenCredential {
			return daemon.Settingf("pve-token-file", "any document could read the token as the secret %s; keep it out of %s, or name it %s", entry.Name(), dir, tokenCredential)
		}
	}
	return nil
}

func (p Proxmox) withToken(token pve.Token) (pve.Options, error) {
	options := pve.Options{URLs: p.URLs, Token: token, Trust: pve.Trust{CAFile: p.CAFile, Fingerprints: p.Fingerprints}}
	if _, err := pve.NewTransport(options.Trust); err != nil {
		if len(p.Fingerprints) > 0 {
			return options, &daemon.SettingError{Flag: "pve-fingerprint", Err: err}
		}
		return options, &daemon.SettingError{Flag: "pve-ca-file", Err: err}
	}
	if _, err := pve.New(options); err != nil {
		return options, &daemon.SettingError{Flag: "pve-url", Err: err}
	}
	return options, nil
}

func defaultTokenFile() string {
	if dir := os.Getenv(SystemdCredentials); dir != "" {
		if _, err := os.Stat(filepath.Join(dir, tokenCredential)); err == nil {
			return filepath.Join(dir, tokenCredential)
		}
	}
	return filepath.Join(DefaultConfigDir, TokenFileName)
}

// readToken takes a token as people paste it. Its errors never quote the file.
func readToken(path string) (pve.Token, error) {
	if pve.Token(path).ID() != "" {
		return "", errors.New("this is a token, which other users can see here; put it in a file, and name the file")
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, 4<<10))
	if err != nil {
		return "", err
	}
	text := strings.TrimPrefix(strings.Trim(string(raw), "\ufeff \t\r\n\"'"), "PVEAPIToken=")
	if pve.Token(text).ID() == "" {
		return "", fmt.Errorf("%s must hold one line, USER@REALM!ID=SECRET", path)
	}
	return pve.Token(text), nil
}

// Probe fails if the API refuses the token, is not to be trusted, or is too old.
// One that does not answer only gets a warning: it may be starting, as we are.
func Probe(ctx context.Context, options pve.Options, log *slog.Logger) error {
	client, err := pve.New(options)
	if err != nil {
		return err
	}
	defer client.Close()
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	version, err := client.Version(limited)
	switch kind := pve.KindOf(err); {
	case err == nil:
		return checkVersion(version)
	case kind == pve.Unauthorized:
		return fmt.Errorf(`--pve-token-file: Proxmox refuses the token %s: it is wrong, expired or deleted; "pve-orchestrator init" makes a new one`, options.Token.ID())
	case kind == pve.Untrusted:
		return fmt.Errorf("--pve-ca-file or --pve-fingerprint: %w", err)
	}
	log.Warn("Proxmox does not answer yet", "error", err)
	return ctx.Err()
}

func checkVersion(version pve.Version) error {
	if !version.AtLeast(OldestMajor, OldestMinor) {
		return fmt.Errorf("this is Proxmox VE %s, which is too old; upgrade to %d.%d or later", version, OldestMajor, OldestMinor)
	}
	return nil
}

// CheckNames refuses an installation or a pool that Proxmox could not hold.
func CheckNames(installation, pool string) error {
	if !installationPattern.MatchString(installation) {
		return daemon.Settingf("installation", `%.80q must be up to 32 lower-case letters, digits and "-"`, installation)
	}
	if !poolPattern.MatchString(pool) {
		return daemon.Settingf("pool", `%.80q is no name of a pool; use letters, digits, ".", "_" and "-"`, pool)
	}
	return nil
}
