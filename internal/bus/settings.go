package bus

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"pve-operator/internal/bus/credential"
)

// Settings say how to reach NATS.
type Settings struct {
	// URL names one server, or several with commas between.
	URL string
	// Credentials is a file from `pvectl credentials create`. It brings a URL,
	// a key and a CA, each of which another field overrides.
	Credentials string

	// The files and secrets of the standard nats command, for an existing NATS.
	CA, NKey, Creds, Cert, Key string
	User, Password, Token      string
}

// AddFlags registers the settings. Secrets get no flag, since a command line
// is public; they come from NATS_USER, NATS_PASSWORD and NATS_TOKEN.
func (s *Settings) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.URL, "nats-url", "", "`URL` of the NATS server, or several with commas between")
	flags.StringVar(&s.Credentials, "credentials", "", "`file` from \"pvectl credentials create\", with the server's address, its CA and a key")
	flags.StringVar(&s.CA, "nats-ca", "", "`file` with the CA that signed the NATS server's certificate")
	flags.StringVar(&s.NKey, "nats-nkey", "", "`file` with an NKey seed, for an existing NATS")
	flags.StringVar(&s.Creds, "nats-creds", "", "`file` with a user JWT and its seed, for an existing NATS")
	flags.StringVar(&s.Cert, "nats-cert", "", "`file` with a TLS client certificate, for an existing NATS")
	flags.StringVar(&s.Key, "nats-key", "", "`file` with that certificate's key")
}

// Resolve fills what the flags left open from the variables of the standard
// nats command. Only if nothing then names a server or an identity does it take
// the first of defaultFiles that exists, so a test cluster's NATS_URL never
// meets the real cluster's credentials.
func (s Settings) Resolve(defaultFiles ...string) Settings {
	for variable, field := range map[string]*string{
		"NATS_URL": &s.URL, "NATS_CA": &s.CA, "NATS_NKEY": &s.NKey, "NATS_CREDS": &s.Creds, "NATS_CERT": &s.Cert,
		"NATS_KEY": &s.Key, "NATS_USER": &s.User, "NATS_PASSWORD": &s.Password, "NATS_TOKEN": &s.Token,
	} {
		if *field == "" && s.Credentials == "" {
			*field = strings.TrimSpace(os.Getenv(variable))
		}
	}
	if s != (Settings{}) {
		return s
	}
	for _, path := range defaultFiles {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return Settings{Credentials: path}
		}
	}
	return s
}

// OperatorFiles returns the default credentials of pvectl, for Resolve.
func OperatorFiles() []string {
	var files []string
	if dir, err := os.UserConfigDir(); err == nil {
		files = append(files, filepath.Join(dir, "pvectl", "credentials"))
	}
	return append(files, filepath.Join("/etc/pve-operator", AdminFileName))
}

// AdminFileName is what `pve-orchestrator init` calls the first credentials.
const AdminFileName = "admin.credentials"

// AgentFile returns the default credentials of a node's agent.
// pveDir is /etc/pve, whose priv folder Proxmox replicates and keeps from all
// but root.
func AgentFile(pveDir, node string) string {
	return filepath.Join(pveDir, "priv", "pve-operator", node+".credentials")
}

// dialOptions reads the files that the settings name.
func (s Settings) dialOptions() (servers string, options []nats.Option, err error) {
	servers = s.URL
	if s.Credentials != "" {
		file, err := credential.ReadFile(s.Credentials)
		if err != nil {
			return "", nil, err
		}
		servers = cmp.Or(servers, file.URL)
		s.NKey = cmp.Or(s.NKey, s.Credentials)
		if len(file.CA) > 0 {
			s.CA = cmp.Or(s.CA, s.Credentials)
		}
	}
	if s.NKey != "" {
		option, err := nats.NkeyOptionFromSeed(s.NKey)
		if err != nil {
			return "", nil, fmt.Errorf("--nats-nkey %s: %w", s.NKey, err)
		}
		options = append(options, option)
	}
	if (s.Cert == "") != (s.Key == "") {
		return "", nil, errors.New("--nats-cert and --nats-key go together; give both")
	}
	for _, optional := range []struct {
		value  string
		option nats.Option
	}{
		{s.CA, nats.RootCAs(s.CA)},
		{s.Creds, nats.UserCredentials(s.Creds)},
		{s.Cert, nats.ClientCert(s.Cert, s.Key)},
		{s.User, nats.UserInfo(s.User, s.Password)},
		{s.Token, nats.Token(s.Token)},
	} {
		if optional.value != "" {
			options = append(options, optional.option)
		}
	}
	return cmp.Or(servers, nats.DefaultURL), options, nil
}

// withoutSecrets returns a list of server URLs fit for a log.
func withoutSecrets(servers string) string {
	list := strings.Split(servers, ",")
	for i, server := range list {
		if at := strings.LastIndex(server, "@"); at >= 0 {
			list[i] = server[at+1:]
		}
	}
	return strings.Join(list, ",")
}

// checkURLs refuses what nats.go would quote in an error, password and all.
func checkURLs(servers string) error {
	for server := range strings.SplitSeq(servers, ",") {
		server = strings.TrimSpace(server)
		if !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		parsed, err := url.Parse(server)
		if err != nil || parsed.Hostname() == "" || strings.HasPrefix(parsed.Scheme, "http") {
			return fmt.Errorf("--nats-url: %q is no NATS address; write nats://HOST:PORT or tls://HOST:PORT", withoutSecrets(server))
		}
	}
	return nil
}
