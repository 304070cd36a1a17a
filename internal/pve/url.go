package pve

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
)

// baseURL accepts an address as people write it, or copy it from the web UI.
func baseURL(raw string) (string, error) {
	raw = trimmed(raw)
	if strings.Contains(raw, "@") {
		return "", errors.New("a Proxmox API URL holds credentials; remove them, and give an API token instead")
	}
	bareHost := !strings.Contains(raw, "://")
	if address, err := netip.ParseAddr(raw); err == nil && address.Is6() {
		raw = "[" + raw + "]"
	}
	if bareHost {
		raw = "https://" + raw
	}
	u, err := url.Parse(raw)
	switch {
	case err != nil || u.Hostname() == "" || (u.Scheme != "https" && u.Scheme != "http"):
		return "", fmt.Errorf("%q is not a Proxmox API URL; give one such as https://pve1:8006", raw)
	case u.Scheme == "http" && !isLoopback(u.Hostname()):
		return "", fmt.Errorf("the Proxmox API URL %s would send the token unencrypted; use https", raw)
	case bareHost && u.Port() == "":
		u.Host += ":" + defaultPort
	}
	prefix := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), apiRoot)
	return u.Scheme + "://" + u.Host + prefix + apiRoot, nil
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}
