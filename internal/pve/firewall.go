package pve

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
)

// Firewall sums up a guest's firewall config, which is destroyed with the guest.
type Firewall struct {
	Rules, IPSets, Aliases int
	// Options has the sorted names of the options that are set.
	Options []string
}

// Empty reports whether the guest has no firewall config to lose.
func (f Firewall) Empty() bool { return f.Rules+f.IPSets+f.Aliases+len(f.Options) == 0 }

// Firewall reads a guest's firewall config, in four requests.
func (c *Client) Firewall(ctx context.Context, guest Address) (Firewall, error) {
	read := func(part string) request {
		return guest.request("read the firewall of", http.MethodGet, "/firewall/"+part)
	}
	var f Firewall
	for _, part := range []struct {
		name  string
		count *int
	}{{"rules", &f.Rules}, {"ipset", &f.IPSets}, {"aliases", &f.Aliases}} {
		rows, err := list[json.RawMessage](ctx, c, read(part.name))
		if err != nil {
			return Firewall{}, err
		}
		*part.count = len(rows)
	}
	options, err := fetch[map[string]text](ctx, c, read("options"))
	if err != nil {
		return Firewall{}, err
	}
	for name := range options {
		if name != "digest" {
			f.Options = append(f.Options, name)
		}
	}
	slices.Sort(f.Options)
	return f, nil
}
