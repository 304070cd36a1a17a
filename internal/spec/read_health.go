package spec

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"pve-operator/internal/pve/option"
)

const maxPort = 65535

var hostName = newFormat(`[a-zA-Z0-9]([\w.-]{0,251}[a-zA-Z0-9.])?`, "a host name or an IP address")

func (r *reader) health(root *node, guestType option.GuestType) Health {
	const noAgent = "a container has no guest agent; check it with tcp or http"
	var h Health
	if root.shape == scalar && sameWord(root.text, "agent") && guestType == option.VM {
		return Health{Agent: new(true)}
	}
	for field, n := range r.fields(root, "agent", "tcp", "http", "exec", "timeout") {
		switch field {
		case "agent":
			if h.Agent = r.boolean(n); isTrue(h.Agent) && guestType == option.Container {
				r.failKey(n, noAgent)
			}
		case "tcp":
			h.TCP = r.tcpCheck(n)
		case "http":
			h.HTTP = r.httpCheck(n)
		case "exec":
			if h.Exec = r.command(n); guestType == option.Container {
				r.failKey(n, noAgent)
			}
		case "timeout":
			h.Timeout = r.positiveDuration(n)
		}
	}
	return h
}

func (r *reader) tcpCheck(root *node) *Endpoint {
	if root.shape != mapping {
		return new(parsed(r, root, parseEndpoint))
	}
	e := &Endpoint{}
	for field, n := range r.fields(root, "port", "host", "family") {
		r.endpointField(e, field, n)
	}
	r.require(root, "port", "give the port that must accept a connection")
	return e
}

func (r *reader) endpointField(e *Endpoint, field string, n *node) {
	switch field {
	case "port":
		e.Port = r.integer(n, 1, maxPort)
	case "host":
		e.Host = parsed(r, n, parseHost)
	case "family":
		e.Family = choice(r, n, "ipv4", "ipv6")
	}
}

// parseEndpoint reads PORT or HOST:PORT.
func parseEndpoint(text string) (e Endpoint, err error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = "", text
	}
	if e.Port, err = parseInteger(port, 1, maxPort); err != nil {
		return e, fmt.Errorf("%s is not a port from 1 to %d, or HOST:PORT", quote(text), maxPort)
	}
	if host != "" {
		e.Host, err = parseHost(host)
	}
	return e, err
}

func parseHost(text string) (string, error) {
	if address, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil && address.Zone() == "" {
		return address.String(), nil
	}
	return hostName.parse(text)
}

func (r *reader) httpCheck(root *node) *HTTPCheck {
	var check HTTPCheck
	if root.shape != mapping {
		check = parsed(r, root, parseCheckURL)
	} else {
		if n := root.child("url"); n != nil {
			check = parsed(r, n, parseCheckURL)
		}
		for field, n := range r.fields(root, "url", "port", "path", "host", "family", "tls", "insecure") {
			switch field {
			case "path":
				check.Path = parsed(r, n, parseCheckPath)
			case "tls":
				check.TLS = isTrue(r.boolean(n))
			case "insecure":
				check.Insecure = isTrue(r.boolean(n))
			default:
				r.endpointField(&check.Endpoint, field, n)
			}
		}
	}
	if check.TLS {
		check.Port = cmp.Or(check.Port, 443)
	}
	check.Port, check.Path = cmp.Or(check.Port, 80), cmp.Or(check.Path, "/")
	return &check
}

// parseCheckURL reads a URL from which any part may be missing: 8080, /healthz,
// :8080/healthz, https://:6443/readyz.
func parseCheckURL(text string) (check HTTPCheck, err error) {
	if scheme, rest, ok := strings.Cut(text, "://"); ok && !strings.Contains(scheme, "/") {
		if check.TLS = strings.EqualFold(scheme, "https"); !check.TLS && !strings.EqualFold(scheme, "http") {
			return check, fmt.Errorf("%s is not http or https", quote(scheme))
		}
		text = rest
	}
	authority, path, _ := strings.Cut(text, "/")
	_, _, noPort := net.SplitHostPort(authority)
	switch {
	case strings.Contains(authority, "@"):
		err = errors.New("the address holds a login, which status would show; check a path that needs none")
	case authority == "":
	case noPort == nil || strings.Trim(authority, "0123456789") == "":
		check.Endpoint, err = parseEndpoint(authority)
	default:
		if _, notBool := parseBool(authority); notBool == nil {
			return check, errors.New("give a port, a path or a URL, such as 8080/healthz")
		}
		check.Host, err = parseHost(authority)
	}
	if err == nil {
		check.Path, err = parseCheckPath("/" + path)
	}
	return check, err
}

func parseCheckPath(text string) (string, error) {
	if _, err := url.ParseRequestURI(text); err != nil || text[0] != '/' || strings.Contains(text, " ") {
		return "", fmt.Errorf("%s is not a path such as /healthz", quote(text))
	}
	return text, nil
}

// command reads a program and its arguments. No shell runs them, so one line is
// taken only where a shell would do nothing but split it.
func (r *reader) command(root *node) []string {
	if root.shape != list {
		text := r.line(root)
		if strings.ContainsAny(text, "\"'`\\$|&;<>*?()~") {
			r.fail(root, "no shell reads this line; write a list of the program and its arguments, such as [sh, -c, \"…\"]")
			return nil
		}
		return strings.Fields(text)
	}
	var words []string
	for _, n := range root.children {
		word, _ := r.raw(n)
		words = append(words, word)
	}
	if len(words) == 0 || (words[0] == "" && root.children[0].shape == scalar) {
		r.fail(root, "name a program, as in [systemctl, is-active, postgresql]")
	}
	return words
}
