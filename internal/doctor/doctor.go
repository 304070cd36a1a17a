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

// Doctor examines one orchestrator's surroundings.
type Doctor struct {
	Proxmox pve.Options
	Client  *pve.Client
	Pool    string
	Conn    *nats.Conn
	Agents  func() []catalog.Agent
}

// exam is one run of all checks.
type exam struct {
	Doctor
	findings []bus.Finding
}

// Examine answers bus.VerbDoctor.
func (d Doctor) Examine(ctx context.Context, _ struct{}, _ nats.Header) (bus.DoctorReply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	e := &exam{Doctor: d}
	e.nats()
	var version pve.Version
	for _, url := range d.Proxmox.URLs {
		if found, ok := e.api(ctx, url); ok {
			version = found
		}
	}
	if version.Major > 0 {
		e.version(version)
		e.token(ctx)
		e.privileges(ctx, version.Major)
		e.nodes(ctx)
	}
	return bus.DoctorReply{Findings: e.findings}, nil
}

func (e *exam) find(check string, verdict bus.Verdict, fix, format string, args ...any) {
	e.findings = append(e.findings, bus.Finding{Check: check, Verdict: verdict, Message: fmt.Sprintf(format, args...), Fix: fix})
}

func (e *exam) nats() {
	version := e.Conn.ConnectedServerVersion()
	if err := bus.CheckServerVersion(version); err != nil {
		e.find("nats", bus.VerdictError, "", "%v", err)
		return
	}
	e.find("nats", bus.VerdictOK, "", "NATS %s", version)
}

// api checks one address with a client of its own, which cannot fall back on another.
func (e *exam) api(ctx context.Context, url string) (version pve.Version, ok bool) {
	transport, err := pve.NewTransport(e.Proxmox.Trust)
	if err != nil {
		e.find("certificate", bus.VerdictError, "", "%v", err)
		return version, false
	}
	defer transport.CloseIdleConnections()
	spy := &certificateSpy{RoundTripper: transport}
	client, err := pve.New(pve.Options{URLs: []string{url}, Token: e.Proxmox.Token, Transport: spy})
	if err == nil {
		version, err = client.Version(ctx)
	}
	lookup, unknownHost := errors.AsType[*net.DNSError](err)
	switch kind := pve.KindOf(err); {
	case unknownHost:
		e.find("api", bus.VerdictError, "getent hosts "+lookup.Name+"    # mend DNS, or set PVE_ORCHESTRATOR_PVE_URL in /etc/pve-operator/orchestrator.env", "%v", err)
	case kind == pve.Untrusted:
		e.find("certificate", bus.VerdictError, "pve-orchestrator init --pve-ca-file "+pve.ClusterCAFile+" && systemctl restart pve-orchestrator", "%v", err)
	case kind == pve.Unauthorized:
		e.find("token", bus.VerdictError, runInit, "%s refuses the token %s: it is wrong, expired or deleted", url, e.Proxmox.Token.ID())
	case err != nil:
		e.find("api", bus.VerdictError, "systemctl restart pveproxy    # on that node", "%v", err)
	default:
		e.find("api", bus.VerdictOK, "", "%s answers", url)
		if certificate := spy.seen.Load(); certificate != nil {
			e.expiry("certificate", "the certificate of "+url, certificate.NotAfter, "pvecm updatecerts --force    # or, with ACME: pvenode acme cert renew")
		}
	}
	return version, err == nil
}

type certificateSpy struct {
	http.RoundTripper
	seen atomic.Pointer[x509.Certificate]
}

func (s *certificateSpy) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.RoundTripper.RoundTrip(request)
	if err == nil && response.TLS != nil {
		s.seen.Store(response.TLS.PeerCertificates[0])
	}
	return response, err
}

func (e *exam) expiry(check, what string, end time.Time, fix string) {
	switch {
	case end.IsZero():
		e.find(check, bus.VerdictOK, "", "%s does not expire", what)
	case time.Until(end) < expiryNotice:
		e.find(check, bus.VerdictWarning, fix, "%s expires on %s", what, end.UTC().Format(time.DateOnly))
	default:
		e.find(check, bus.VerdictOK, "", "%s is good until %s", what, end.UTC().Format(time.DateOnly))
	}
}

func (e *exam) version(version pve.Version) {
	if !version.AtLeast(setup.OldestMajor, setup.OldestMinor) {
		e.find("version", bus.VerdictError, "apt update && apt full-upgrade    # on each node",
			"Proxmox VE %s is older than %d.%d", version, setup.OldestMajor, setup.OldestMinor)
		return
	}
	e.find("version", bus.VerdictOK, "", "Proxmox VE %s", version)
}

func (e *exam) token(ctx context.Context) {
	id := e.Client.TokenID()
	user, name, _ := strings.Cut(id, "!")
	users, err := e.Client.Users(ctx)
	if err != nil {
		e.find("token", bus.VerdictWarning, "", "%v", err)
		return
	}
	i := slices.IndexFunc(users, func(u pve.User) bool { return u.ID == user })
	if i < 0 {
		e.find("token", bus.VerdictNote, e.grant(setup.UsersPath, []string{"Sys.Audit"}), "%s may not read when it expires", id)
		return
	}
	for _, token := range users[i].Tokens {
		if token.Name == name {
			e.expiry("token", id, token.Expires, fmt.Sprintf("pveum user token modify %s %s --expire 0", user, name))
		}
	}
	if end := users[i].Expires; !end.IsZero() {
		e.expiry("token", "its user "+user, end, fmt.Sprintf("pveum user modify %s --expire 0", user))
	}
}
