package pmxcfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"
)

// HTTPProxy returns the proxy that the datacenter's options name for downloads, or nil.
func (d Dir) HTTPProxy() (*url.URL, error) {
	text, err := d.read("datacenter.cfg", new(bytes.Buffer))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if value, found := strings.CutPrefix(line, "http_proxy:"); found {
			proxy, err := url.Parse(strings.TrimSpace(value))
			if err != nil || proxy.Host == "" {
				// It may hold a password, so it is not quoted.
				return nil, fmt.Errorf("http_proxy in %s/datacenter.cfg is not a URL; correct it under Datacenter > Options", d)
			}
			return proxy, nil
		}
	}
	return nil, nil
}
