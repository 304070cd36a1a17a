package sets

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
)

type site struct{ *rig.Rig }

func run(t *testing.T, test func(s site)) {
	t.Helper()
	configure := func(config *orchestrator.Config) { config.Caller = bus.CallerOf }
	rig.Run(t, rig.Options{Configure: configure}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "system 1")
		r.AddImage("pve1", "root-1.tar", "system 1")
		test(site{r})
	})
}

// Each document takes the name of the Image that it boots from.
func images(name string) string {
	return fmt.Sprintf("---\n{kind: Image, name: %s, match: os-*.raw}\n---\n{kind: Image, name: %[1]s-root, match: root-*.tar}\n", name)
}

func vm(name, image string, more ...string) string {
	return fmt.Sprintf("---\nkind: VM\nname: %s\nnode: pve1\nonNewImage: replace\nhealth: {timeout: 5s}\nconfig:\n  agent: true\n"+
		"  scsi0: {image: %s, storage: data, size: 1G}\n  scsi1: {name: data, storage: data, size: 1G}\n%s\n", name, image, strings.Join(more, "\n"))
}

func container(name, image string, more ...string) string {
	return fmt.Sprintf("---\nkind: Container\nname: %s\nnode: pve1\nconfig:\n  rootfs: {image: %s-root, storage: data, size: 1G}\n"+
		"  mp0: {storage: data, size: 1G, mp: /srv}\n%s\n", name, image, strings.Join(more, "\n"))
}

func disk(name string) string {
	return "---\n{kind: Disk, name: " + name + ", node: pve1, storage: data, size: 1G}\n"
}

// request takes its options as words: a set's name, prune and adopt.
func request(documents, options string) api.ApplyRequest {
	r := api.ApplyRequest{Sources: []spec.Source{{Name: "test.yaml", Text: documents}}}
	for word := range strings.FieldsSeq(options) {
		if r.Prune, r.Adopt = r.Prune || word == "prune", r.Adopt || word == "adopt"; word != "prune" && word != "adopt" {
			r.Set = word
		}
	}
	return r
}

// as sends a request with credentials that are limited to a set, or with "" are not.
func as[Reply, Request any](s site, set string, verb api.Verb, request Request) (reply Reply, err error) {
	body, err := json.Marshal(request)
	s.Must(err)
	message := &nats.Msg{Subject: verb.Subject(), Data: body, Header: nats.Header{}}
	if set != "" {
		message.Header.Set("Nats-Request-Info", `{"acc": "ci@apply@`+set+`"}`)
	}
	answer, err := s.Conn.RequestMsg(message, s.Patience)
	s.Must(err)
	if answer.Header.Get("Nats-Service-Error-Code") != "" {
		refusal := &api.Error{}
		s.Must(json.Unmarshal(answer.Data, refusal))
		return reply, refusal
	}
	return reply, json.Unmarshal(answer.Data, &reply)
}

func (s site) try(documents, options string) error {
	_, err := as[api.ApplyReply](s, "", api.VerbApply, request(documents, options))
	return err
}

func (s site) apply(documents, options string) {
	s.T.Helper()
	s.Must(s.try(documents, options))
	s.Settle()
}

// plan returns the id, and each action but none.
func (s site) plan(documents, options string) (id, actions string) {
	s.T.Helper()
	reply, err := as[api.PlanReply](s, "", api.VerbPlan, request(documents, options))
	s.Must(err)
	var parts []string
	for _, p := range reply.Resources {
		if p.Action != api.PlanNone {
			parts = append(parts, fmt.Sprint(p.Action, " ", p.Ref))
		}
	}
	return reply.ID, strings.Join(parts, ", ")
}

func (s site) wantPlan(documents, options, want string) {
	s.T.Helper()
	if _, got := s.plan(documents, options); got != want {
		s.T.Errorf("the plan is %q, want %q", got, want)
	}
}

// wantStored compares each resource as "KIND NAME@SET", with a ? for an orphan.
func (s site) wantStored(want string) {
	s.T.Helper()
	var parts []string
	for _, r := range s.Get("").Resources {
		parts = append(parts, fmt.Sprintf("%s@%s%s", r.Ref, r.Status.Set, map[bool]string{true: "?"}[r.Status.Orphaned]))
	}
	if got := strings.Join(parts, ", "); got != want {
		s.T.Errorf("stored: %s\nwant:   %s", got, want)
	}
}

func (s site) wantRefusal(err error, code int, words string) {
	s.T.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != code || !strings.Contains(refusal.Message, words) {
		s.T.Errorf("got %#v, want %d with %q", err, code, words)
	}
}

func TestMain(m *testing.M) {
	rig.UnderRaceRunOnly("WhatASetNoLongerNames", "Limited")
	m.Run()
}
