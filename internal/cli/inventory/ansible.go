package inventory

import (
	"net/netip"
	"regexp"
	"slices"
)

// Variables are what Ansible knows of a host. They have no ansible_user, which would override its --user.
type Variables struct {
	Host      netip.Addr   `json:"ansible_host,omitzero"`
	Addresses []netip.Addr `json:"pve_addresses,omitempty"`
	Kind      string       `json:"pve_kind,omitempty"`
	Name      string       `json:"pve_name,omitempty"`
	VMID      int          `json:"pve_vmid,omitempty"`
	Node      string       `json:"pve_node,omitempty"`
	Power     string       `json:"pve_power,omitempty"`
	Fleet     string       `json:"pve_fleet,omitempty"`
	Group     string       `json:"pve_group,omitempty"`
	Image     string       `json:"pve_image,omitempty"`
	Pool      string       `json:"pve_pool,omitempty"`
	Tags      []string     `json:"pve_tags,omitempty"`
	User      string       `json:"pve_user,omitempty"`
}

func (h Host) variables() Variables {
	return Variables{
		Host: h.Addresses[0], Addresses: h.Addresses, Kind: h.Kind.Word(), Name: h.Name, VMID: h.VMID, Node: h.Node, Power: h.Power,
		Fleet: h.Fleet, Group: h.Group, Image: h.Image, Pool: h.Pool, Tags: h.Tags, User: h.User,
	}
}

var notInGroupName = regexp.MustCompile(`\W`)

// groups returns the aliases in each of Ansible's groups, in the order of the hosts.
func (hosts Hosts) groups() map[string][]string {
	groups := map[string][]string{}
	for _, h := range hosts {
		names := []string{"power_" + h.Power}
		for trait, value := range h.traits() {
			if value != "" {
				names = append(names, trait+"_"+value)
			}
		}
		for _, tag := range h.Tags {
			names = append(names, "tag_"+tag)
		}
		for _, name := range names {
			name = notInGroupName.ReplaceAllString(name, "_")
			if members := groups[name]; len(members) == 0 || members[len(members)-1] != h.Alias {
				groups[name] = append(members, h.Alias)
			}
		}
	}
	return groups
}

// AnsibleHost returns one host's variables, or none.
func (hosts Hosts) AnsibleHost(alias string) Variables {
	if i := slices.IndexFunc(hosts, func(h Host) bool { return h.Alias == alias }); i >= 0 {
		return hosts[i].variables()
	}
	return Variables{}
}

func (hosts Hosts) hostVariables() map[string]Variables {
	all := map[string]Variables{}
	for _, h := range hosts {
		all[h.Alias] = h.variables()
	}
	return all
}

// ScriptGroup is a group in the answer of an inventory script, or its _meta.
type ScriptGroup struct {
	Hosts     []string             `json:"hosts,omitempty"`
	Variables map[string]Variables `json:"hostvars,omitzero"`
}

// AnsibleScript returns what an inventory script answers to --list.
func (hosts Hosts) AnsibleScript() map[string]ScriptGroup {
	answer := map[string]ScriptGroup{"_meta": {Variables: hosts.hostVariables()}}
	for name, members := range hosts.groups() {
		answer[name] = ScriptGroup{Hosts: members}
	}
	return answer
}

// FileGroup is a group in an inventory file.
type FileGroup struct {
	Hosts map[string]Variables `json:"hosts"`
}

// AnsibleFile returns an inventory file. As JSON it is YAML too, in which no text can read as a number.
func (hosts Hosts) AnsibleFile() map[string]FileGroup {
	file := map[string]FileGroup{"all": {Hosts: hosts.hostVariables()}}
	for name, members := range hosts.groups() {
		file[name] = FileGroup{Hosts: map[string]Variables{}}
		for _, alias := range members {
			file[name].Hosts[alias] = Variables{}
		}
	}
	return file
}
