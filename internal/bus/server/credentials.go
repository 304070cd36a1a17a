package server

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/access"
)

// Credentials answers api.VerbCredentials. A change is in force when it returns.
func (s *Server) Credentials(_ context.Context, request api.CredentialsRequest, header nats.Header) (api.CredentialsReply, error) {
	reply := api.CredentialsReply{URL: s.URL(), CA: string(s.ca)}
	asker := bus.CallerOf(header).Name
	err := s.folder.Edit(func(list access.List) (_ access.List, err error) {
		if request.Revoke != "" {
			if list, err = revoke(list, request.Revoke, asker); err != nil {
				return nil, err
			}
		}
		if create := request.Create; create != nil {
			if list, err = list.With(api.Credential{Name: create.Name, Role: create.Role, Sets: create.Sets, PublicKey: create.PublicKey}); err != nil {
				return nil, err
			}
		}
		reply.Credentials = append([]api.Credential{}, list...)
		return list, nil
	})
	if err != nil {
		return reply, err
	}
	if request.Revoke != "" {
		s.audit(asker, "revoked the credentials "+request.Revoke)
	}
	if create := request.Create; create != nil {
		message := fmt.Sprintf("created the credentials %s, with the role %s", create.Name, create.Role)
		if len(create.Sets) > 0 {
			message += ", limited to the set " + strings.Join(create.Sets, " and ")
		}
		s.audit(asker, message)
	}
	return reply, s.admit(time.Now())
}

func (s *Server) audit(asker, message string) {
	s.config.Log.Info(message, "by", asker)
	entry := api.Audit{Version: api.AuditVersion, Time: time.Now().UTC(), Type: api.AuditAccepted, Message: message, By: asker}
	body, _ := json.Marshal(entry)
	_ = s.conn.Publish(entry.Subject(), body) // It fails only as we stop.
}

func revoke(list access.List, name, asker string) (access.List, error) {
	if _, ok := list.Find(name); !ok {
		return nil, api.Errorf(api.CodeNotFound, "there are no credentials named %.80q; \"pvectl credentials list\" shows them", name)
	}
	// Refusing this leaves at least one admin, and keeps the caller connected for the reply.
	if name == asker {
		return nil, api.Errorf(api.CodeRefused, "%s cannot revoke itself; create other credentials with the role %s, and use those", name, api.RoleAdmin)
	}
	return list.Without(name), nil
}
