package oci

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
)

const (
	// maxShortWaits is how often one request waits out a brief rate limit.
	maxShortWaits = 3
	// limitedPause is for a rate limit that outlasts those waits, if the registry names no longer time.
	limitedPause = 5 * time.Minute
)

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

// newClient applies its rules beneath redirects and token requests, so that they hold for those too.
func newClient(transport *http.Transport, local bool, stallLimit time.Duration) *http.Client {
	if proxy := transport.Proxy; proxy != nil {
		transport.Proxy = func(request *http.Request) (*url.URL, error) {
			if isLoopback(request.URL.Hostname()) {
				return nil, nil //nolint:nilnil // That is how a Transport is told to use no proxy.
			}
			return proxy(request)
		}
	}
	return &http.Client{
		Transport:     roundTripper{next: transport, local: local, shortWait: stallLimit / (maxShortWaits + 1)},
		CheckRedirect: transfer.CheckRedirect,
	}
}

// roundTripper refuses plain HTTP beyond loopback, and heeds rate limits.
type roundTripper struct {
	next      http.RoundTripper
	local     bool // the registry itself is on loopback
	shortWait time.Duration
}

func (t roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && (!t.local || !isLoopback(request.URL.Hostname())) {
		return nil, bus.AgentInvalid.Advise("serve the registry, its token service and its storage over HTTPS",
			"%s would be reached over plain HTTP, which is allowed on loopback alone", request.URL.Host)
	}
	for waits := 0; ; waits++ {
		response, err := t.next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		wait, named := retryAfter(response)
		if response.StatusCode != http.StatusTooManyRequests && (!named || response.StatusCode != http.StatusServiceUnavailable) {
			return response, nil
		}
		_ = response.Body.Close()
		if wait <= t.shortWait && waits < maxShortWaits {
			if !clock.Sleep(request.Context(), wait) {
				return nil, context.Cause(request.Context())
			}
			continue
		}
		if wait <= t.shortWait {
			wait = limitedPause
		}
		return nil, limited(response.StatusCode, wait)
	}
}

// retryAfter reads the header in either of its forms. A date counts from the server's own clock.
func retryAfter(response *http.Response) (wait time.Duration, named bool) {
	text := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return time.Second, false
	}
	now, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(0, until.Sub(now)), true
}
