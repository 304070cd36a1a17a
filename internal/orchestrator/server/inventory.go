package server

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// inventory keeps a guest that has stopped against its document, so that monitoring misses it.
func (s *Server) inventory(context.Context, struct{}, nats.Header) (api.InventoryReply, error) {
	reply, set := api.InventoryReply{Hosts: []api.Host{}}, s.state.Set()
	for _, r := range s.state.List("") {
		want, have := set.Guests[r.Ref], s.observer.Guest(r.Status.VMID)
		if want == nil || have == nil || have.IsTemplate() || want.Replica.Spare || want.Tests != "" || want.State == spec.Stopped || want.State == spec.Template {
			continue
		}
		reply.Hosts = append(reply.Hosts, api.Host{
			Ref: r.Ref, VMID: have.VMID, Node: have.Node, Power: r.Status.Power, Addresses: r.Status.Addresses,
			Fleet: want.Replica.Of, Group: want.Group, Image: r.Status.Image, Pool: have.Pool,
			Tags: strings.FieldsFunc(have.Config["tags"], func(r rune) bool { return strings.ContainsRune(";, ", r) }),
			User: have.Value("ciuser")[option.Scalar],
		})
	}
	return reply, nil
}
