package server

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/spec"
)

func (s *Server) secret(ctx context.Context, request api.SecretRequest, header nats.Header) (reply api.SecretReply, err error) {
	switch {
	case request == api.SecretRequest{}:
		return api.SecretReply{Secrets: s.listSecrets()}, nil
	case request.Delete != "" && request.Set+request.Value != "":
		return reply, api.Errorf(api.CodeInvalid, "give set and value, or delete, not both")
	}
	name := request.Set + request.Delete
	if err := api.CheckSecretName(name); err != nil {
		return reply, api.Errorf(api.CodeInvalid, "%v", err)
	}
	caller := s.caller(header)
	if !caller.Owns(name) {
		return reply, api.Errorf(api.CodeForbidden, "the name of the secret %s does not begin with the set's and a dot, and %s", name, caller.Limit())
	}
	have := s.controller.Secrets().List()[name] // Before Intake, since a folder may hang.
	have.Name = name

	s.state.Intake.Lock()
	defer s.state.Intake.Unlock()
	for _, user := range s.secretUsers()[name] {
		if err := s.mayCommand(caller, user); err != nil {
			return reply, err
		}
	}
	if request.Delete != "" {
		reply, err = s.deleteSecret(ctx, have)
	} else {
		reply, err = s.setSecret(ctx, have, request.Value)
	}
	if err != nil {
		return reply, err
	}
	s.store.History().Record(api.Audit{Type: api.AuditAccepted, By: caller.Name, Message: reply.Message})
	if err := s.controller.Secrets().Erase(ctx); err != nil {
		reply.Notes = append(reply.Notes, fmt.Sprintf("an earlier value may stay on disk until the next change of a secret, or the orchestrator's next start: %v", err))
	}
	return reply, nil
}

func (s *Server) setSecret(ctx context.Context, have api.Secret, value string) (reply api.SecretReply, err error) {
	secrets := s.controller.Secrets()
	if err := api.CheckSecretValue(value); err != nil {
		return reply, api.Errorf(api.CodeInvalid, "secret %s: %v", have.Name, err)
	}
	if names := secrets.StoredNames(); len(names) >= api.MaxSecrets && !slices.Contains(names, have.Name) {
		return reply, api.Errorf(api.CodeRefused, "the store holds %d secrets, which is its limit; \"pvectl secret list\" shows which nothing uses", len(names))
	}
	if err := secrets.Set(ctx, have.Name, value); err != nil {
		return reply, s.storeFailed(err)
	}
	reply.Message = "secret " + have.Name + " is set"
	if have.File != "" {
		reply.Notes = []string{fmt.Sprintf("guests get the stored value only once %s on the orchestrator is removed", have.File)}
	}
	var users []spec.Ref
	for ref, guest := range s.state.Set().Guests {
		if slices.Contains(guest.SecretNames(), have.Name) {
			users = append(users, ref)
		}
	}
	s.requeue(users)
	s.controller.Catalog().SecretChanged(have.Name)
	return reply, nil
}

func (s *Server) deleteSecret(ctx context.Context, have api.Secret) (reply api.SecretReply, err error) {
	switch users := s.secretUsers()[have.Name]; {
	case have.Stored.IsZero() && have.File != "":
		return reply, api.Errorf(api.CodeRefused, "secret %s is the file %s on the orchestrator; remove it there", have.Name, have.File)
	case have.Stored.IsZero():
		return reply, api.Errorf(api.CodeNotFound, "there is no secret %s; see: pvectl secret list", have.Name)
	case len(users) > 0 && have.File == "":
		return reply, api.Errorf(api.CodeRefused, "%s names secret %s; take it out of each document that \"pvectl secret list\" shows, and apply those first", users[0], have.Name)
	}
	if err := s.controller.Secrets().Delete(ctx, have.Name); err != nil {
		return reply, s.storeFailed(err)
	}
	reply.Message = "secret " + have.Name + " is deleted"
	if have.File != "" {
		reply.Notes = []string{fmt.Sprintf("the file %s on the orchestrator stays, and guests go on getting that", have.File)}
	}
	return reply, nil
}

func (s *Server) listSecrets() (list []api.Secret) {
	all := s.controller.Secrets().List()
	for name, users := range s.secretUsers() {
		all[name] = api.Secret{Name: name, Stored: all[name].Stored, File: all[name].File, UsedBy: users}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, all[name])
	}
	return list
}

// secretUsers returns, by secret, the documents that name it or get it from a Profile. A fleet stands for its replicas.
func (s *Server) secretUsers() map[string][]spec.Ref {
	users := map[string][]spec.Ref{}
	add := func(ref spec.Ref, guest *spec.Guest) {
		if guest.Replica.Of != "" {
			ref = guest.Fleet()
		}
		for _, name := range namedSecrets(guest) {
			users[name] = append(users[name], ref)
		}
	}
	for ref, guest := range s.state.Set().Guests {
		add(ref, guest)
	}
	for ref, document := range s.state.Documents() {
		if document.Guest != nil {
			add(ref, document.Guest)
		} else if n := document.Notifier; n != nil && n.URL != nil && n.URL.Name != "" {
			users[n.URL.Name] = append(users[n.URL.Name], ref)
		} else if i := document.Image; i != nil && i.SecretName() != "" {
			users[i.SecretName()] = append(users[i.SecretName()], ref)
		}
	}
	for name, refs := range users {
		slices.SortFunc(refs, state.CompareRefs)
		users[name] = slices.Compact(refs)
	}
	return users
}

// namedSecrets is SecretNames for a document that has not been merged, and whose vars may lack their snippet.
func namedSecrets(guest *spec.Guest) []string {
	names := guest.SecretNames()
	for _, vars := range guest.Vars {
		for _, v := range vars {
			if v.Secret != "" {
				names = append(names, v.Secret)
			}
		}
	}
	for _, entry := range guest.Each {
		names = append(names, namedSecrets(entry)...)
	}
	return names
}
