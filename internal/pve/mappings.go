package pve

import (
	"context"
	"net/http"
	"strings"
)

// Mapping is a resource mapping, with the nodes that have a device in it.
type Mapping struct {
	Name  string
	Nodes []string
}

// Mappings returns those of a kind, pci, usb or dir, that the token may use.
func (c *Client) Mappings(ctx context.Context, kind string) ([]Mapping, error) {
	type row struct {
		ID  text
		Map []string
	}
	rows, err := list[row](ctx, c, newRequest("list the "+kind+" mappings", http.MethodGet, "/cluster/mapping/{kind}", kind))
	return convert(rows, func(r row) Mapping {
		m := Mapping{Name: string(r.ID)}
		for part := range strings.SplitSeq(strings.Join(r.Map, ","), ",") {
			if node, named := strings.CutPrefix(part, "node="); named {
				m.Nodes = append(m.Nodes, node)
			}
		}
		return m
	}), err
}
