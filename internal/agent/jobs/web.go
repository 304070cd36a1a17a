package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/buildinfo"
	"pve-operator/internal/bus"
)

func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(strings.TrimSpace(text))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		// The text may hold a password, so it is not quoted.
		return nil, bus.AgentInvalid.Errorf("a source's address must be an http or https URL")
	}
	return address, nil
}

// webTransport trusts the node's CAs, and uses the proxy of the environment or, failing that, the datacenter's.
func (r *Runner) webTransport() (*http.Transport, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = r.StallLimit
	transport.DisableCompression = true // a .gz must arrive as it is
	if cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy"), os.Getenv("HTTP_PROXY"), os.Getenv("http_proxy")) == "" {
		proxy, err := r.PVE.HTTPProxy()
		if err != nil {
			return nil, err
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	return transport, nil
}

func get(ctx context.Context, client *http.Client, address *url.URL, header http.Header) (*http.Response, error) {
	header.Set("User-Agent", "pve-agent/"+buildinfo.Version())
	response, err := client.Do((&http.Request{Method: http.MethodGet, URL: address, Header: header}).WithContext(ctx))
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // without the URL
	}
	return response, err
}

// refusal gives no error code to a status that is worth retrying at once.
func refusal(response *http.Response) error {
	status := fmt.Sprint(response.StatusCode, " ", http.StatusText(response.StatusCode))
	switch {
	case response.StatusCode >= http.StatusInternalServerError:
		return fmt.Errorf("the server answered %s", status)
	case response.StatusCode == http.StatusTooManyRequests:
		return bus.AgentUnavailable.Errorf("the server answered %s", status)
	}
	return bus.AgentNotFound.Errorf("the server answered %s; check the address", status)
}

// fetch returns a small file. what names its kind, for one that is larger than the limit.
func fetch(ctx context.Context, client *http.Client, address *url.URL, limit int, what string) (text []byte, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("download %s: %w", transfer.WithoutSecrets(address), err)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, transfer.StallLimit)
	defer cancel()
	response, err := get(ctx, client, address, http.Header{})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, refusal(response)
	}
	if text, err = io.ReadAll(io.LimitReader(response.Body, int64(limit)+1)); len(text) > limit {
		return nil, bus.AgentInvalid.Errorf("it is larger than %d KiB, and so no %s; check the address", limit>>10, what)
	}
	return text, err
}
