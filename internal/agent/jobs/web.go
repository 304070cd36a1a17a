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
	"path"
	"slices"
	"strings"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/buildinfo"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

const maxRedirects = 10

func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(strings.TrimSpace(text))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		// The text may hold a password, so it is not quoted.
		return nil, bus.AgentInvalid.Errorf("a source's address must be an http or https URL")
	}
	return address, nil
}

// withoutSecrets leaves out the user and the query, which may be a signature.
func withoutSecrets(address *url.URL) string {
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
}

// webClient uses the proxy of the environment or, failing that, the datacenter's.
func (r *Runner) webClient() (*http.Client, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = transfer.StallLimit
	transport.DisableCompression = true // a .gz must arrive as it is
	if cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy"), os.Getenv("HTTP_PROXY"), os.Getenv("http_proxy")) == "" {
		proxy, err := r.PVE.HTTPProxy()
		if err != nil {
			return nil, err
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	return &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		next.Header.Del("Referer") // it would carry the query to another host
		switch {
		case len(via) >= maxRedirects:
			return bus.AgentInvalid.Errorf("the server redirects more than %d times; check the address", maxRedirects)
		case via[0].URL.Scheme == "https" && next.URL.Scheme != "https":
			return bus.AgentInvalid.Errorf("the server redirects from https to %s; name a mirror that stays on https", withoutSecrets(next.URL))
		}
		return nil
	}}, nil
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

// expectedChecksums returns what the job and its list say of the file that the
// server calls name.
func expectedChecksums(ctx context.Context, client *http.Client, job bus.DownloadJob, name string) (expected []image.Checksum, err error) {
	if job.Checksum != "" {
		checksum, err := image.ParseChecksum(job.Checksum)
		if err != nil {
			return nil, bus.AgentInvalid.Errorf("%v", err)
		}
		expected = append(expected, checksum)
	}
	if job.ChecksumURL == "" {
		return expected, nil
	}
	address, err := parseURL(job.ChecksumURL)
	if err != nil {
		return nil, err
	}
	list, err := fetchChecksums(ctx, client, address)
	if err != nil {
		return nil, fmt.Errorf("download %s: %w", withoutSecrets(address), err)
	}
	entries := slices.Concat(list.For(name), list.For(job.To.Name))
	if len(list.Entries) == 1 && list.Entries[0].File == "" {
		entries = list.Entries
	}
	switch {
	case len(entries) == 0:
		return nil, bus.AgentBadImage.Errorf("%s has no SHA-256 or SHA-512 for %s; check both addresses", withoutSecrets(address), name)
	case entries[0].Err != nil:
		return nil, bus.AgentBadImage.Errorf("%s: %v", withoutSecrets(address), entries[0].Err)
	}
	return append(expected, entries[0].Checksum), nil
}

func fetchChecksums(ctx context.Context, client *http.Client, address *url.URL) (image.ChecksumFile, error) {
	ctx, cancel := context.WithTimeout(ctx, transfer.StallLimit)
	defer cancel()
	response, err := get(ctx, client, address, http.Header{})
	if err != nil {
		return image.ChecksumFile{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return image.ChecksumFile{}, refusal(response)
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, image.MaxChecksumFileSize+1))
	if len(text) > image.MaxChecksumFileSize {
		return image.ChecksumFile{}, bus.AgentInvalid.Errorf("it is larger than %d MiB, and so no list of checksums; check the address", image.MaxChecksumFileSize>>20)
	}
	return image.ParseChecksumFile(path.Base(address.Path), text), err
}
