package option

import (
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	dnsLabel    = `[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?`
	storageName = `[a-zA-Z][a-zA-Z0-9_.-]*[a-zA-Z0-9]`
	uuid        = `[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}`
)

// Types of text that several options share, or that need more than a pattern.
var (
	dnsName    = pattern(`(`+dnsLabel+`\.)*`+dnsLabel, "a DNS name")
	configID   = pattern(`[a-zA-Z][a-zA-Z0-9_-]+`, "a name of letters, digits, - and _")
	storageID  = pattern(storageName, "a storage's name")
	volumeID   = pattern(storageName+`:.+`, "a volume id such as local:snippets/name")
	deviceName = pattern(`[-_.\w]+`, "an interface name")
	idRange    = pattern(`\d+(-\d+)?`, "a number or a range such as 2-5")
	pciID      = pattern(`0x[0-9a-fA-F]{4}`, "an id such as 0x10de").comparedBy(strings.ToLower)
	base64Text = pattern(`[A-Za-z0-9+/]+={0,2}`, "Base64 text")
	urlEncoded = pattern(`[-%a-zA-Z0-9_.!~*'()]+`, "percent-encoded text").comparedBy(percentDecode)
	count      = integer(0, unbounded)
	positive   = integer(1, unbounded)
	amount     = number(0, unbounded)
	vlanTag    = integer(1, 4094)

	macAddress = pattern(`[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}`, "a unicast MAC address such as BC:24:11:00:00:01").
			comparedBy(strings.ToUpper)
	tagList = set(";", pattern(`[a-zA-Z0-9_][a-zA-Z0-9_+.-]*`, "a tag of letters, digits and _ + . -").
		comparedBy(strings.ToLower)).orEmpty()

	diskSize = Type{
		hint:    "a size such as 20G",
		check:   func(s string) bool { return sizeOf(s) >= 0 },
		meaning: func(s string) string { return sizeOf(s).String() },
	}

	mountPath = Type{
		hint:  "a path without . or .. in it",
		check: func(s string) bool { return !dotSegment.MatchString(s) },
	}
	devicePath = Type{
		hint:  "a path under /dev",
		check: func(s string) bool { return strings.HasPrefix(s, "/dev/") && !dotSegment.MatchString(s) },
	}
	dotSegment = regexp.MustCompile(`/\.\.?(/|$)|^\.\./`)

	ipv4      = address("an IPv4 address", netip.Addr.Is4)
	ipv6      = address("an IPv6 address", func(a netip.Addr) bool { return a.Is6() && a.Zone() == "" })
	ipAddress = address("an IP address", netip.Addr.IsValid)
	ipv4Setup = prefixOr("an address such as 192.0.2.10/24, dhcp or manual", netip.Addr.Is4, "dhcp", "manual")
	ipv6Setup = prefixOr("an address such as 2001:db8::10/64, auto, dhcp or manual", netip.Addr.Is6, "auto", "dhcp", "manual")

	notes   = Type{Multiline: true, MaxLength: 8192, optional: true, meaning: trimLineEnds}
	sshKeys = Type{
		Multiline: true,
		hint:      "OpenSSH public keys, one to a line",
		check:     func(s string) bool { return !strings.Contains(strings.ToUpper(s), "PRIVATE KEY-----") },
		meaning:   func(s string) string { return strings.Join(nonBlankLines(s), "\n") },
		encode:    percentEncode,
		decode:    percentDecode,
	}

	// Proxmox caps a CPU weight at what cgroup v2 takes.
	capWeight = func(s string) string {
		if n, err := strconv.Atoi(s); err == nil {
			return strconv.Itoa(min(max(n, 1), 10000))
		}
		return s
	}
)

// environment is held as lines; Proxmox joins the variables with NUL.
func environment() Type {
	t := pattern(`\w+=.*(\n\w+=.*)*`, "NAME=value, one to a line")
	t.Multiline = true
	t.encode = strings.NewReplacer("\n", "\x00").Replace
	t.decode = strings.NewReplacer("\x00", "\n").Replace
	return t
}

// hotplugFeatures takes a list, or a boolean for none or the default ones.
func hotplugFeatures() Type {
	words := switchWords(defaultHotplug, "0")
	return set(",", pattern(`network|disk|cpu|memory|usb|cloudinit`, "network, disk, cpu, memory, usb or cloudinit")).alsoTaking(words)
}

// generationID takes 1 for "make one up", which any UUID then satisfies.
func generationID() Type {
	t := pattern(uuid+`|[01]`, "a UUID, 1 for a new one, or 0 for none").comparedBy(strings.ToLower)
	t.alike = func(a, b string) bool { return a == "1" && len(b) > 1 }
	return t
}

// switchWords lets a choice of two be given as a boolean.
func switchWords(on, off string) map[string]string {
	words := map[string]string{}
	for word, truth := range booleans {
		if value := map[string]string{"1": on, "0": off}[truth]; value != "" {
			words[word] = value
		}
	}
	return words
}

func address(hint string, family func(netip.Addr) bool) Type {
	return Type{hint: hint, meaning: canonicalAddresses, check: func(s string) bool {
		addr, err := netip.ParseAddr(s)
		return err == nil && family(addr)
	}}
}

func prefixOr(hint string, family func(netip.Addr) bool, words ...string) Type {
	return Type{hint: hint, meaning: canonicalAddresses, check: func(s string) bool {
		prefix, err := netip.ParsePrefix(s)
		return slices.Contains(words, s) || (err == nil && family(prefix.Addr()))
	}}
}

func canonicalAddresses(text string) string {
	items := splitList(text)
	for i, item := range items {
		if addr, err := netip.ParseAddr(item); err == nil {
			items[i] = addr.String()
		} else if prefix, err := netip.ParsePrefix(item); err == nil {
			items[i] = prefix.String()
		}
	}
	return strings.Join(items, " ")
}

// percentEncode writes a space as %20: Proxmox refuses a plus sign.
func percentEncode(text string) string {
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
}

func percentDecode(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

func trimLineEnds(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRightFunc(line, unicode.IsSpace)
	}
	return strings.Trim(strings.Join(lines, "\n"), "\n")
}

func nonBlankLines(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}
