package pve

import (
	"cmp"
	"context"
	"net/http"
)

// DefaultVMIDBound is the VMIDBound of a datacenter that sets none.
const DefaultVMIDBound = 1_000_000

// VMIDBound returns the upper end of the datacenter's next-id range, which is itself outside it.
func (c *Client) VMIDBound(ctx context.Context) (int, error) {
	options, err := fetch[struct {
		NextID struct{ Upper number } `json:"next-id"`
	}](ctx, c, newRequest("read the datacenter's options", http.MethodGet, "/cluster/options"))
	return cmp.Or(int(options.NextID.Upper), DefaultVMIDBound), err
}

// DatacenterFirewall is what the datacenter's firewall does with connections to the nodes.
type DatacenterFirewall struct {
	// Filters is true if it is on, and refuses what no rule accepts.
	Filters bool
	// Accepted holds the destination of each rule that accepts TCP, such as "22,5900:5999", or "" for any.
	Accepted []string
}

// DatacenterFirewall reads the datacenter's own rules, and not those of groups or nodes.
func (c *Client) DatacenterFirewall(ctx context.Context) (f DatacenterFirewall, err error) {
	const op = "read the datacenter's firewall"
	options, err := fetch[struct {
		Enable   number
		PolicyIn text `json:"policy_in"`
	}](ctx, c, newRequest(op, http.MethodGet, "/cluster/firewall/options"))
	if f.Filters = options.Enable > 0 && options.PolicyIn != "ACCEPT"; err != nil || !f.Filters {
		return f, err
	}
	rules, err := list[struct {
		Type, Action, Proto, Macro, Dport text
		Enable                            number
	}](ctx, c, newRequest(op, http.MethodGet, "/cluster/firewall/rules"))
	for _, rule := range rules {
		if rule.Enable > 0 && rule.Type == "in" && rule.Action == "ACCEPT" && rule.Macro == "" && (rule.Proto == "" || rule.Proto == "tcp") {
			f.Accepted = append(f.Accepted, string(rule.Dport))
		}
	}
	return f, err
}
