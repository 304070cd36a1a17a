package pvesim

import (
	"maps"
	"slices"
	"strconv"
)

// firewall is a guest's firewall config. It filters nothing.
type firewall struct {
	rules   []params
	options params
	// named holds the aliases and the IP sets.
	named map[string]sections
}

var (
	logLevelField = oneOf("emerg alert crit err warning notice info debug nolog")
	firewallRule  = schema{
		"type": oneOf("in out forward group").required(), "action": text().upTo(20).required(), "enable": integer().atLeast(0),
		"comment": text(), "source": text(), "dest": text(), "proto": text(), "sport": text(), "dport": text(), "iface": text(),
		"macro": text(), "icmp-type": text(), "log": logLevelField, "pos": integer().atLeast(0), "digest": text().upTo(64),
	}
	firewallOptions = schema{
		"enable": boolean(), "dhcp": boolean(), "ndp": boolean(), "radv": boolean(), "ipfilter": boolean(), "macfilter": boolean(),
		"policy_in": oneOf("ACCEPT REJECT DROP"), "policy_out": oneOf("ACCEPT REJECT DROP"),
		"log_level_in": logLevelField, "log_level_out": logLevelField, "delete": text(), "digest": text().upTo(64),
	}
)

func init() {
	mayRead, mayChange := onGuest("VM.Audit"), onGuest("VM.Config.Network")
	name := schema{"name": matching(`[A-Za-z][A-Za-z0-9_-]+`).upTo(64).required(), "comment": text()}
	for _, kind := range []guestKind{kindVM, kindContainer} {
		base := " /nodes/{node}/" + string(kind) + "/{vmid}/firewall/"
		handle("GET"+base+"rules", nil, mayRead, (*Cluster).listFirewallRules)
		handle("POST"+base+"rules", firewallRule, mayChange, editFirewall((*firewall).addRule))
		handle("DELETE"+base+"rules/{pos}", schema{"pos": integer().atLeast(0), "digest": text()}, mayChange, editFirewall((*firewall).deleteRule))
		handle("GET"+base+"options", nil, mayRead, func(c *Cluster, r *request) (any, error) {
			row := sections{"": c.firewallOf(r.vmid).options}.rows("", firewallOptions)[0]
			delete(row, "")
			return row, nil
		})
		handle("PUT"+base+"options", firewallOptions, mayChange, editFirewall(func(f *firewall, p params) error {
			f.options = sections{"": f.options}.edited("", p, "")
			return nil
		}))
		handleFirewallNames(base, "aliases", "alias", name.with(schema{"cidr": text().required()}))
		handleFirewallNames(base, "ipset", "IPSet", name)
	}
}

func handleFirewallNames(base, list, noun string, fields schema) {
	mayChange := onGuest("VM.Config.Network")
	handle("GET"+base+list, nil, onGuest("VM.Audit"), func(c *Cluster, r *request) (any, error) {
		return c.firewallOf(r.vmid).named[list].rows("name", fields), nil
	})
	handle("POST"+base+list, fields, mayChange, editFirewall(func(f *firewall, p params) error {
		name := p.take("name")
		if f.named[list][name] != nil {
			return badParam("name", "%s '%s' already exists", noun, name)
		}
		f.named[list][name] = p
		return nil
	}))
	handle("DELETE"+base+list+"/{name}", nil, mayChange, editFirewall(func(f *firewall, p params) error {
		delete(f.named[list], p["name"])
		return nil
	}))
}

// firewallOf returns a copy. As on Proxmox, the guest need not exist.
func (c *Cluster) firewallOf(vmid int) *firewall {
	f := &firewall{named: map[string]sections{"aliases": {}, "ipset": {}}}
	if stored := c.membership.firewalls[vmid]; stored != nil {
		f.rules, f.options = slices.Clone(stored.rules), stored.options
		for list, entries := range stored.named {
			f.named[list] = maps.Clone(entries)
		}
	}
	return f
}

// cloneFirewall gives a clone the firewall of its source.
func (c *Cluster) cloneFirewall(source, clone int) {
	if c.membership.firewalls[source] != nil {
		c.membership.firewalls[clone] = c.firewallOf(source)
	}
}

func editFirewall(edit func(*firewall, params) error) handler {
	return func(c *Cluster, r *request) (any, error) {
		f, p := c.firewallOf(r.vmid), r.params.clone()
		for _, key := range []string{"node", "vmid", "digest"} {
			delete(p, key)
		}
		return nil, r.editShared("firewall-vm-"+strconv.Itoa(r.vmid), "", func() error {
			err := edit(f, p)
			if err == nil {
				c.membership.firewalls[r.vmid] = f
			}
			return err
		})
	}
}

func (c *Cluster) listFirewallRules(r *request) (any, error) {
	rows, rules := []object{}, c.firewallOf(r.vmid).rules
	for pos, rule := range rules {
		row := object{"pos": pos, "enable": 0, "digest": digestOf(rules)}
		for key, value := range rule {
			row[key] = firewallRule.typed(key, value)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (f *firewall) addRule(rule params) error {
	delete(rule, "pos") // a new rule always comes first
	f.rules = slices.Insert(f.rules, 0, rule)
	return nil
}

func (f *firewall) deleteRule(p params) error {
	pos := p.integer("pos")
	if pos >= len(f.rules) {
		return fail("no rule at position %d", pos)
	}
	f.rules = slices.Delete(f.rules, pos, pos+1)
	return nil
}
