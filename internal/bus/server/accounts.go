package server

import (
	"errors"
	"slices"
	"strings"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
)

// Each credential has an account to itself, which imports just the subjects of
// its role. Permissions alone would not do: NATS does not check a request's
// reply subject, so a client could have our answer delivered into the store,
// and clients in one account can read each other's inboxes.
const (
	// ownAccount holds the store, and is the name of the store's folder.
	ownAccount = "orchestrator"
	// Only the configuration language gives an account JetStream before the start.
	ownAccountConfig = "accounts: {" + ownAccount + ": {jetstream: enabled}}"

	serviceDiscovery = "$SRV.>"
	relayPrefix      = "relay."
	replyWindow      = 10 * time.Minute
)

// rights are the subjects of one credential.
type rights struct {
	sends    []string // to the orchestrator
	receives []string // from the orchestrator
	// desired is where a publish on api.DesiredSubject arrives.
	desired string
	answers string // the orchestrator's requests
}

func rightsOf(c api.Credential) rights {
	if c.Role == api.RoleAgent {
		return rights{
			sends:    []string{bus.AgentEventKind(">").Subject(c.Name), bus.HeartbeatSubject(c.Name)},
			receives: []string{bus.AllAgentsInventory},
			answers:  bus.AgentCall[struct{}, struct{}](">").Subject(c.Name),
		}
	}
	r := rights{sends: []string{serviceDiscovery}, receives: []string{api.StatusSubjects, api.AuditSubjects, relayPrefix + bus.AllAgentEvents}}
	verbs := api.ReadVerbs
	if c.Role == api.RoleApply || c.Role == api.RoleAdmin {
		verbs = slices.Concat(verbs, api.ApplyVerbs)
		if r.sends, r.desired = append(r.sends, api.DesiredSubject), api.DesiredSubject; len(c.Sets) > 0 {
			r.desired = bus.LimitedDesired + bus.AccountOf(c)
		}
	}
	if c.Role == api.RoleAdmin {
		verbs = slices.Concat(verbs, api.AdminVerbs)
	}
	for _, verb := range verbs {
		r.sends = append(r.sends, verb.Subject())
	}
	return r
}

// permissions tell a client why a message did not arrive, which imports do not.
func (r rights) permissions() *natsd.Permissions {
	allowed := &natsd.Permissions{Publish: &natsd.SubjectPermission{Allow: r.sends}}
	if r.answers != "" {
		allowed.Response = &natsd.ResponsePermission{MaxMsgs: 1, Expires: replyWindow}
	}
	return allowed
}

// link joins a credential's new account to ours.
func (r rights) link(account, own *natsd.Account) error {
	var errs []error
	for _, subject := range r.sends {
		to := subject
		if subject == api.DesiredSubject {
			to = r.desired
		}
		errs = append(errs, account.AddServiceImport(own, subject, to))
	}
	for _, subject := range r.receives {
		errs = append(errs, account.AddMappedStreamImport(own, subject, strings.TrimPrefix(subject, relayPrefix)))
	}
	if r.answers != "" {
		errs = append(errs, exportService(account, r.answers, natsd.Singleton), own.AddServiceImport(account, r.answers, r.answers))
	}
	return errors.Join(errs...)
}

// exportOwn offers all that any role may import.
func exportOwn(own *natsd.Account) error {
	var errs []error
	// Events come in as a service too: only then is their reply subject replaced.
	for _, subject := range []string{api.APIPrefix + ".*", api.DesiredSubject, bus.LimitedDesired + "*", serviceDiscovery, bus.AllAgentEvents, bus.AllAgentPresence} {
		errs = append(errs, exportService(own, subject, natsd.Streamed))
	}
	for _, subject := range []string{api.StatusSubjects, api.AuditSubjects, relayPrefix + bus.AllAgentEvents, bus.AllAgentsInventory} {
		errs = append(errs, own.AddStreamExport(subject, nil))
	}
	return errors.Join(errs...)
}

func exportService(account *natsd.Account, subject string, replies natsd.ServiceRespType) error {
	return errors.Join(account.AddServiceExportWithResponse(subject, replies, nil), account.SetServiceExportResponseThreshold(subject, replyWindow))
}

// relayEvents lets people follow the agents' events. NATS passes nothing on
// that came in as a service, so each is published again.
func (s *Server) relayEvents(*natsd.Options) (err error) {
	if s.conn, err = s.Connect("embedded server"); err != nil {
		return err
	}
	_, err = s.conn.Subscribe(bus.AllAgentEvents, func(event *nats.Msg) {
		_ = s.conn.Publish(relayPrefix+event.Subject, event.Data) // It fails only as we stop.
	})
	return errors.Join(err, s.conn.Flush())
}
