package fitting

import (
	"maps"
	"regexp"
	"slices"
)

// By default these clients make their id from the machine id, or from the time of their first
// run, and a new root has neither. BusyBox's client goes by the MAC address already.

const addedComment = "# Added by pve-orchestrator: the client id follows the MAC address, so that a new root keeps the lease.\n"

// The name sorts early, so that a template's own drop-in has the last word.
const dropIn = "/10-pve-operator.conf"

const networkd = addedComment + `[DHCPv4]
DUIDType=link-layer

[DHCPv6]
DUIDType=link-layer
`

const networkManager = addedComment + `[connection]
ipv4.dhcp-client-id=mac
ipv6.dhcp-duid=ll
ipv6.dhcp-iaid=mac
`

// clientConfigs has an edit for each client that takes no drop-in. An id that the template has chosen stays.
var clientConfigs = map[string]func(text string) string{
	"/etc/dhcp/dhclient.conf": editDhclient,
	"/etc/dhcpcd.conf":        func(text string) string { return bareDUID.ReplaceAllString(text, addedComment+"duid ll") },
}

var (
	bareDUID     = regexp.MustCompile(`(?m)^duid[ \t]*$`)
	sendsID      = regexp.MustCompile(`(?m)^[^#\n]*send\s+dhcp-client-identifier\b`)
	sendsIDForV6 = regexp.MustCompile(`(?m)^[^#\n]*send\s+dhcp6\.client-id\b`)
)

func editDhclient(text string) string {
	var lines string
	if !sendsID.MatchString(text) {
		lines += "send dhcp-client-identifier = hardware;\n"
	}
	if !sendsIDForV6.MatchString(text) {
		lines += "send dhcp6.client-id = concat(00:03:00, hardware);\n" // A DUID-LL.
	}
	if lines == "" {
		return text
	}
	return text + "\n" + addedComment + lines
}

func (a *additions) addClientIDs() {
	for _, name := range slices.Sorted(maps.Keys(a.configs)) {
		if edited := clientConfigs[name](a.configs[name]); edited != a.configs[name] {
			a.add(name, *a.headers[name], edited)
		}
	}
	if a.hasAny("/usr/lib/systemd/systemd-networkd", "/lib/systemd/systemd-networkd") {
		a.addFile("/etc/systemd/networkd.conf.d"+dropIn, networkd)
	}
	if a.hasAny("/usr/sbin/NetworkManager", "/usr/bin/NetworkManager") {
		a.addFile("/etc/NetworkManager/conf.d"+dropIn, networkManager)
	}
}
