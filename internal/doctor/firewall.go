package doctor

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"pve-operator/api"
)

// The default ports of NATS and of the agents' transfers.
var ports = []int{4222, 9732}

// firewall only notes what it finds: a security group, or a node's own rule, may let the ports in.
func (run *checkRun) firewall(ctx context.Context) {
	firewall, err := run.Client.DatacenterFirewall(ctx)
	if err != nil || !firewall.Filters {
		return // A privilege that is missing is a finding already.
	}
	var closed []string
	for _, port := range ports {
		if !slices.ContainsFunc(firewall.Accepted, func(accepted string) bool { return covers(accepted, port) }) {
			closed = append(closed, strconv.Itoa(port))
		}
	}
	if list := strings.Join(closed, ","); list != "" {
		run.find("firewall", api.VerdictNote,
			fmt.Sprintf("pvesh create /cluster/firewall/rules --type in --action ACCEPT --proto tcp --dport %s --source NETWORK --enable 1", list),
			"the datacenter's firewall is on, and none of its own rules accepts TCP %s; agents need 4222 to reach an orchestrator on a node, and 9732 to copy images", list)
	}
}

// covers reads a rule's ports, such as "22,5900:5999". None means all.
func covers(accepted string, port int) bool {
	return accepted == "" || slices.ContainsFunc(strings.Split(accepted, ","), func(span string) bool {
		from, to, isRange := strings.Cut(span, ":")
		low, _ := strconv.Atoi(from)
		high, _ := strconv.Atoi(to)
		return low == port || (isRange && low < port && port <= high)
	})
}
