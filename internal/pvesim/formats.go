package pvesim

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Fields that several endpoints share.
var (
	vmidField     = field{kind: kindInteger, format: like(`[1-9][0-9]{2,8}`, "value does not look like a valid VM ID")}
	digestField   = text().upTo(40)
	dnsNameField  = formatted(like(`(?:`+dnsLabel+`\.)*`+dnsLabel, "value does not look like a valid DNS name"))
	macField      = formatted(like(`(?i)[a-f0-9][02468ace](?::[a-f0-9]{2}){5}`, "value does not look like a valid unicast MAC address"))
	tagsField     = formatted(listOf(like(`(?i)[a-z0-9_][a-z0-9_+.-]*`, "invalid characters in tag")))
	configIDField = formatted(like(`(?i)[a-z][a-z0-9_-]+`, "invalid configuration ID '%s'"))
	storageField  = formatted(like(storageIDPattern, "storage ID '%s' contains illegal characters"))
	startupField  = formatted(like(`(?:(?:(?:order=)?\d+|up=\d+|down=\d+)(?:,|$))+`, "unable to parse startup options"))
	diskSizeField = formatted(like(sizePattern.String(), "value does not look like a valid disk size"))
)

const (
	dnsLabel         = `[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?`
	storageIDPattern = `[a-zA-Z][a-zA-Z0-9_.-]*[a-zA-Z0-9]`
)

// like returns a format check. A %s in the complaint stands for the value.
func like(pattern, complaint string) func(string) error {
	whole := regexp.MustCompile(`^(?:` + pattern + `)$`)
	return func(value string) error {
		if whole.MatchString(value) {
			return nil
		}
		return fail("%s", strings.Replace(complaint, "%s", value, 1))
	}
}

func listOf(check func(string) error) func(string) error {
	return func(list string) error {
		for _, item := range splitList(list) {
			if err := check(item); err != nil {
				return err
			}
		}
		return nil
	}
}

// ipAddress checks an address of IP version 4 or 6.
func ipAddress(version int) func(string) error {
	return func(value string) error {
		if address, err := netip.ParseAddr(value); err != nil || address.Is4() != (version == 4) {
			return fail("value does not look like a valid IPv%d address", version)
		}
		return nil
	}
}

// ipConfig checks an address with its prefix length, or one of the words.
func ipConfig(version int, words ...string) func(string) error {
	return func(value string) error {
		prefix, err := netip.ParsePrefix(value)
		if slices.Contains(words, value) || err == nil && prefix.Addr().Is4() == (version == 4) {
			return nil
		}
		return fail("value does not look like a valid ipv%d network configuration", version)
	}
}

// tidyTags lowers, sorts and joins tags, each once.
func tidyTags(tags string) string {
	return strings.Join(sortedSet(splitList(strings.ToLower(tags))), ";")
}

// checkBridge accepts a NIC without a bridge.
func (n *node) checkBridge(nic params) error {
	if nic.has("bridge") && !slices.Contains(n.bridges, nic["bridge"]) {
		return fail("bridge '%s' does not exist", nic["bridge"])
	}
	return nil
}

// checkBridgeAccess requires the right to use a bridge, or one VLAN on it.
func (c *Cluster) checkBridgeAccess(who identity, bridge, tag string) error {
	path := "/sdn/zones/localnetwork/" + bridge
	if bridge == "" || c.allowedAny(who, path, "SDN.Use") {
		return nil
	}
	if tag != "" {
		path += "/" + tag
	}
	return c.require(who, path, "SDN.Use")
}
