// Package doctor looks for what would keep the orchestrator from working, and
// says how to mend it. It changes nothing.
package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/pve"
	"pve-operator/internal/setup"
)

const (
	timeLimit = time.Minute
	// Let's Encrypt renews with 30 days left, so less than this means trouble.
	expiryNotice = 21 * 24 * time.Hour
	runInit      = "pve-orchestrator init && systemctl restart pve-orchestrator"
)

// Doctor checks what one orchestrator depends on.
type Doctor struct {
	Proxmox pve.Options
	Client  *pve.Client
	Pool    string
	Conn    *nats.Conn
	Agents  func() []catalog.Agent
	// RootList asks a node what its root allows.
	RootList func(ctx context.Context, node string) (bus.RootList, error)
	// Undocumented lists what bears our mark and has no document.
	Undocumented func() []api.Undocumented
}

// checkRun is one run of all checks.
type checkRun struct {
	Doctor
	findings []api.Finding
}

// Check answers api.VerbDoctor.
func (d Doctor) Check(ctx context.Context, _ struct{}, _ nats.Header) (api.DoctorReply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	run := &checkRun{Doctor: d}
	run.nats()
	var version pve.Version
	for _, url := range d.Proxmox.URLs {
		if found, ok := run.api(ctx, url); ok {
			version = found
		}
	}
	if version.Major > 0 {
		run.version(version)
		run.token(ctx)
		run.privileges(ctx, version.Major)
		run.nodes(ctx)
		run.firewall(ctx)
	}
	if marked := d.Undocumented(); len(marked) > 0 {
		run.find("store", api.VerdictWarning, "pvectl apply -f FOLDER    # with their documents", "%s; %s", api.DescribeUndocumented(marked), api.UndocumentedNext)
	}
	return api.DoctorReply{Findings: run.findings}, nil
}

func (run *checkRun) find(check string, verdict api.Verdict, fix, format string, args ...any) {
	run.findings = append(run.findings, api.Finding{Check: check, Verdict: verdict, Message: fmt.Sprintf(format, args...), Fix: fix})
}

func (run *checkRun) nats() {
	version := run.Conn.ConnectedServerVersion()
	if err := bus.CheckServerVersion(version); err != nil {
		run.find("nats", api.VerdictError, "", "%v", err)
		return
	}
	run.find("nats", api.VerdictOK, "", "NATS %s", version)
}

// api checks one address with a client of its own, which cannot fall back on another.
func (run *checkRun) api(ctx context.Context, url string) (version pve.Version, ok bool) {
	transport, err := pve.NewTransport(run.Proxmox.Trust)
	if err != nil {
		run.find("certificate", api.VerdictError, "", "%v", err)
		return version, false
	}
	defer transport.CloseIdleConnections()
	recorder := &certificateRecorder{RoundTripper: transport}
	client, err := pve.New(pve.Options{URLs: []string{url}, Token: run.Proxmox.Token, Transport: recorder})
	if err == nil {
		version, err = client.Version(ctx)
	}
	lookup, unknownHost := errors.AsType[*net.DNSError](err)
	switch kind := pve.KindOf(err); {
	case unknownHost:
		run.find("api", api.VerdictError, "getent hosts "+lookup.Name+"    # mend DNS, or set PVE_ORCHESTRATOR_PVE_URL in /etc/pve-operator/orchestrator.env", "%v", err)
	case kind == pve.Untrusted:
		run.find("certificate", api.VerdictError, runInit+"    # away from a node, with --pve-url and --pve-ca-file", "%v", err)
	case kind == pve.Unauthorized:
		run.find("token", api.VerdictError, runInit, "%s refuses the token %s: it is wrong, expired or deleted", url, run.Proxmox.Token.ID())
	case err != nil:
		run.find("api", api.VerdictError, "systemctl restart pveproxy    # on that node", "%v", err)
	default:
		run.find("api", api.VerdictOK, "", "%s answers", url)
		if certificate := recorder.seen.Load(); certificate != nil {
			run.expiry("certificate", "the certificate of "+url, certificate.NotAfter, "pvecm updatecerts --force    # or, with ACME: pvenode acme cert renew")
		}
	}
	return version, err == nil
}

type certificateRecorder struct {
	http.RoundTripper
	seen atomic.Pointer[x509.Certificate]
}

func (s *certificateRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.RoundTripper.RoundTrip(request)
	if err == nil && response.TLS != nil {
		s.seen.Store(response.TLS.PeerCertificates[0])
	}
	return response, err
}

func (run *checkRun) expiry(check, what string, end time.Time, fix string) {
	switch {
	case end.IsZero():
		run.find(check, api.VerdictOK, "", "%s does not expire", what)
	case time.Until(end) < expiryNotice:
		run.find(check, api.VerdictWarning, fix, "%s expires on %s", what, end.UTC().Format(time.DateOnly))
	default:
		run.find(check, api.VerdictOK, "", "%s is good until %s", what, end.UTC().Format(time.DateOnly))
	}
}

func (run *checkRun) version(version pve.Version) {
	if !version.AtLeast(setup.OldestMajor, setup.OldestMinor) {
		run.find("version", api.VerdictError, "apt update && apt full-upgrade    # on each node",
			"Proxmox VE %s is older than %d.%d", version, setup.OldestMajor, setup.OldestMinor)
		return
	}
	run.find("version", api.VerdictOK, "", "Proxmox VE %s", version)
}

func (run *checkRun) token(ctx context.Context) {
	id := run.Client.TokenID()
	user, name, _ := strings.Cut(id, "!")
	users, err := run.Client.Users(ctx)
	if err != nil {
		run.find("token", api.VerdictWarning, "", "%v", err)
		return
	}
	i := slices.IndexFunc(users, func(u pve.User) bool { return u.ID == user })
	if i < 0 {
		run.find("token", api.VerdictNote, run.grant(setup.UsersPath, []string{"Sys.Audit"}), "%s may not read when it expires", id)
		return
	}
	for _, token := range users[i].Tokens {
		if token.Name == name {
			run.expiry("token", id, token.Expires, fmt.Sprintf("pveum user token modify %s %s --expire 0", user, name))
		}
	}
	if end := users[i].Expires; !end.IsZero() {
		run.expiry("token", "its user "+user, end, fmt.Sprintf("pveum user modify %s --expire 0", user))
	}
}
