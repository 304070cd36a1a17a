package setup

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"pve-operator/internal/bus/server"
	"pve-operator/internal/daemon"
	"pve-operator/internal/orchestrator"
)

// The unit reads both files, and the user's wins.
const (
	// SettingsFileName is what init writes.
	SettingsFileName = "init.env"
	// UserFileName is for the user's own settings.
	UserFileName = "orchestrator.env"
)

var envPrefix = daemon.EnvPrefix("pve-orchestrator")

// Config describes one run of init.
type Config struct {
	Proxmox Proxmox
	// AdminTokenFile holds a token that may make users and roles. On a node,
	// init has pveum make one for the moment.
	AdminTokenFile string
	Installation   string
	Pool           string
	// GuestPools limits the orchestrator to the guests of these pools.
	GuestPools []string
	// Allow names Extras.
	Allow []string

	// NATS is the embedded server, unless NATSURL names an existing one.
	NATS    server.Config
	NATSURL string

	ConfigDir string
	// PVEDir is /etc/pve, which only a node has.
	PVEDir string
	Out    io.Writer
}

// AddFlags registers the settings. Those that the daemon has too mean the same.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	c.Proxmox.AddFlags(flags)
	flags.Lookup("pve-url").Usage += " (default: this node)"
	flags.Lookup("pve-token-file").Usage = "`file` for the orchestrator's token (default: " + TokenFileName + " in --config-dir)"
	flags.StringVar(&c.AdminTokenFile, "admin-token-file", "", "`file` with an administrator's API token, which is used once and not kept; not needed on a node")
	flags.StringVar(&c.Installation, "installation", orchestrator.DefaultInstallation, "`name` that tells our guests from those of another orchestrator on the cluster")
	flags.StringVar(&c.Pool, "pool", orchestrator.DefaultPool, "`pool` to make for the guests that hold disks and stage images")
	flags.StringSliceVar(&c.GuestPools, "limit-to-pool", nil, "give the token rights on the guests of this `pool` only; several with commas between")
	flags.StringSliceVar(&c.Allow, "allow", nil, "also grant the rights for a `feature`: "+extraNames())
	flags.StringVar(&c.NATS.Listen, "nats-listen", ":4222", "`address` of the embedded NATS server")
	flags.StringVar(&c.NATS.Advertise, "nats-advertise", "", "`HOST[:PORT]` by which agents and pvectl reach it (default: this host's address)")
	flags.StringVar(&c.NATSURL, "nats-url", "", "`URL` of an existing NATS; init then makes no NATS credentials")
	flags.StringVar(&c.NATS.StateDir, "state-dir", DefaultStateDir, "the orchestrator's state `folder`")
	flags.StringVar(&c.ConfigDir, "config-dir", DefaultConfigDir, "`folder` for the settings, the token and pvectl's credentials")
	flags.StringVar(&c.PVEDir, "pve-dir", "/etc/pve", "`folder` of Proxmox's cluster file system, on a node")
}

func extraNames() string {
	var names []string
	for _, extra := range Extras {
		names = append(names, extra.Name)
	}
	return strings.Join(names, ", ")
}

func (c Config) check() error {
	for _, name := range c.Allow {
		if !slices.ContainsFunc(Extras, func(e Extra) bool { return e.Name == name }) {
			return daemon.Settingf("allow", "%q is no feature; use %s", name, extraNames())
		}
	}
	for _, pool := range c.GuestPools {
		if !poolPattern.MatchString(pool) {
			return daemon.Settingf("limit-to-pool", "%.80q is no name of a pool", pool)
		}
	}
	return CheckNames(c.Installation, c.Pool)
}

func (c Config) tokenFile() string {
	return cmp.Or(c.Proxmox.TokenFile, filepath.Join(c.ConfigDir, TokenFileName))
}

// InheritSettings gives each flag that was left out the value that the daemon has now,
// so that a second init need not repeat the first one's flags.
func InheritSettings(flags *pflag.FlagSet, configDir string) error {
	// These go together: a new way to trust the API replaces the old one.
	newTrust := flags.Changed("pve-ca-file") || flags.Changed("pve-fingerprint")
	var errs []error
	for _, name := range []string{UserFileName, SettingsFileName} {
		values, err := ReadSettings(filepath.Join(configDir, name))
		errs = append(errs, err)
		flags.VisitAll(func(flag *pflag.Flag) {
			value := values[daemon.EnvName(envPrefix, flag.Name)]
			if value != "" && !flag.Changed && (!newTrust || flag.Name != "pve-ca-file" && flag.Name != "pve-fingerprint") {
				errs = append(errs, flags.Set(flag.Name, value))
			}
		})
	}
	return errors.Join(errs...)
}

// ReadSettings reads the NAME=VALUE lines of a settings file, if there is one.
func ReadSettings(path string) (map[string]string, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	values := map[string]string{}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		name, value, ok := strings.Cut(strings.TrimSpace(line), "=")
		if !ok || strings.HasPrefix(name, "#") {
			continue
		}
		value = strings.TrimSpace(value)
		if len(value) >= 2 && strings.ContainsAny(value[:1], `"'`) && value[len(value)-1] == value[0] {
			value = value[1 : len(value)-1]
		}
		values[strings.TrimSpace(name)] = value
	}
	return values, nil
}

// settingsText renders what the daemon needs to know of this run.
func (c Config) settingsText() []byte {
	text := fmt.Appendf(nil, "# Written by \"pve-orchestrator init\", which replaces it. Your own settings go in %s.\n", UserFileName)
	set := func(flag string, values ...string) {
		if value := strings.Join(values, ","); value != "" {
			text = fmt.Appendf(text, "%s='%s'\n", daemon.EnvName(envPrefix, flag), value)
		}
	}
	set("pve-url", c.Proxmox.URLs...)
	set("pve-ca-file", c.Proxmox.CAFile)
	set("pve-fingerprint", c.Proxmox.Fingerprints...)
	// The unit passes the token in its usual place as a credential.
	if c.tokenFile() != filepath.Join(DefaultConfigDir, TokenFileName) {
		set("pve-token-file", c.tokenFile())
	}
	set("installation", c.Installation)
	set("pool", c.Pool)
	set("nats-url", c.NATSURL)
	if c.NATSURL == "" {
		set("state-dir", c.NATS.StateDir)
		set("nats-listen", c.NATS.Listen)
		set("nats-advertise", c.NATS.Advertise)
	}
	return text
}
