package server

import (
	"encoding/base64"
	"fmt"
	"slices"
	"sync"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/access"
)

// maxConnections is for each credential, so that none can crowd out the rest.
const maxConnections = 256

// authenticator decides who connects, and to which account. It stands in for a list of
// users in the server's options, because reloading those takes every import
// away for a moment, the store's own among them.
type authenticator struct {
	nats      *natsd.Server
	own       *natsd.Account
	ownKey    string
	anonymous bool

	mu       sync.Mutex
	admitted map[string]member // by public key
}

type member struct {
	api.Credential
	account *natsd.Account
}

// Check implements natsd.Authentication.
func (a *authenticator) Check(client natsd.ClientAuthentication) bool {
	claimed := client.GetOpts()
	if claimed.Nkey == "" && !a.anonymous || claimed.Nkey != "" && !signed(claimed, client.GetNonce()) {
		return false
	}
	if claimed.Nkey == "" || claimed.Nkey == a.ownKey {
		client.RegisterUser(&natsd.User{Account: a.own})
		return true
	}
	// Under the lock, a client is either refused or already listed when admit disconnects clients.
	a.mu.Lock()
	defer a.mu.Unlock()
	m, ok := a.admitted[claimed.Nkey]
	if !ok || m.account.NumLocalConnections() >= maxConnections {
		return false
	}
	client.RegisterUser(&natsd.User{Account: m.account, Permissions: rightsOf(m.Credential).permissions()})
	return true
}

// signed reports whether the client holds the secret half of its key.
func signed(claimed *natsd.ClientOpts, nonce []byte) bool {
	key, err := nkeys.FromPublicKey(claimed.Nkey)
	if err != nil || len(nonce) == 0 {
		return false
	}
	signature, err := base64.RawURLEncoding.DecodeString(claimed.Sig)
	if err != nil {
		signature, err = base64.StdEncoding.DecodeString(claimed.Sig) // as some clients send it
	}
	return err == nil && key.Verify(nonce, signature) == nil
}

// admit lets in the listed credentials, and drops the clients of all others.
func (a *authenticator) admit(list access.List) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for key, m := range a.admitted {
		if !slices.ContainsFunc(list, m.Equal) {
			delete(a.admitted, key)
			if err := a.disconnect(m.account); err != nil {
				return fmt.Errorf("disconnect %s: %w", m.Name, err)
			}
		}
	}
	for _, c := range list {
		account, isNew := a.nats.LookupOrRegisterAccount(bus.AccountOf(c))
		if isNew {
			if err := rightsOf(c).link(account, a.own); err != nil {
				return fmt.Errorf("admit %s: %w", c.Name, err)
			}
		}
		a.admitted[c.PublicKey] = member{c, account}
	}
	return nil
}

func (a *authenticator) disconnect(account *natsd.Account) error {
	open, err := a.nats.Connz(&natsd.ConnzOptions{Account: account.Name})
	if err != nil {
		return err
	}
	for _, conn := range open.Conns {
		_ = a.nats.DisconnectClientByID(conn.Cid) // It fails for a client that has left.
	}
	return nil
}

// admit puts the list in the state folder in force, less the agents that flood.
func (s *Server) admit(now time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	list, err := s.folder.List()
	if err != nil {
		return err
	}
	for _, node := range s.floods.measure(s.nats, list, now) {
		s.config.Log.Error("an agent floods the bus, and is shut out for a while", "node", node, "for", floodPause)
	}
	return s.auth.admit(slices.DeleteFunc(list, func(c api.Credential) bool { return s.floods.blocks(c, now) }))
}
