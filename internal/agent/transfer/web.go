package transfer

import (
	"errors"
	"net/http"
	"net/url"

	"pve-operator/internal/bus"
)

const maxRedirects = 10

// ErrStalled means that the other side has sent nothing for too long.
var ErrStalled = errors.New("nothing arrived")

// WithoutSecrets leaves out the user and the query, which may be a signature.
func WithoutSecrets(address *url.URL) string {
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
}

// CheckRedirect is the rule of every client that fetches from outside the cluster.
func CheckRedirect(next *http.Request, via []*http.Request) error {
	next.Header.Del("Referer") // it would carry the query to another host
	switch {
	case len(via) >= maxRedirects:
		return bus.AgentInvalid.Errorf("the server redirects more than %d times; check the address", maxRedirects)
	case via[0].URL.Scheme == "https" && next.URL.Scheme != "https":
		return bus.AgentInvalid.Errorf("the server redirects from https to %s; name a mirror that stays on https", WithoutSecrets(next.URL))
	}
	return nil
}
