package pmxcfs

import (
	"bytes"
	"encoding/json"
)

// NodeAddress returns the IP address at which the cluster's other members
// reach node, or "" if Proxmox does not say, as on a node that is in no cluster.
func (d Dir) NodeAddress(node string) string {
	var members struct {
		Nodes map[string]struct {
			IP string `json:"ip"`
		} `json:"nodelist"`
	}
	text, err := d.read(".members", new(bytes.Buffer))
	if err != nil || json.Unmarshal(text, &members) != nil {
		return ""
	}
	return members.Nodes[node].IP
}
