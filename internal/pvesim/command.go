package pvesim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// Command runs "pct set" or "qm set" as root on a node. They run the API's own code, so
// the call is logged and passes the interceptors. Its error is what the program prints.
func (c *Cluster) Command(ctx context.Context, nodeName string, words []string) error {
	if len(words) < 3 || len(words)%2 == 0 || words[1] != "set" || (words[0] != "pct" && words[0] != "qm") {
		return fmt.Errorf("the simulator has no command %q", words)
	}
	given := url.Values{}
	for i := 3; i < len(words); i += 2 {
		name, isOption := strings.CutPrefix(words[i], "--")
		if !isOption {
			return errors.New("400 too many arguments")
		}
		given.Add(name, words[i+1])
	}
	kind := map[string]string{"pct": "lxc", "qm": "qemu"}[words[0]]
	address := fmt.Sprintf("https://%s%s/nodes/%[1]s/%[3]s/%[4]s/config", nodeName, apiPrefix, kind, url.PathEscape(words[2]))
	r, err := http.NewRequestWithContext(ctx, http.MethodPut, address, strings.NewReader(given.Encode()))
	if err != nil {
		return err
	}
	r.Header = c.RootLogin()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := c.RoundTrip(r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	body, _ := io.ReadAll(response.Body) // It is in memory.
	return fmt.Errorf("%s %s", response.Status, body)
}
