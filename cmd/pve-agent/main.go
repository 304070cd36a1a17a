// Command pve-agent runs on each Proxmox VE node. It announces the node's image
// files and guest changes, and prepares, fetches and copies images.
package main

import (
	"cmp"
	"context"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"pve-operator/internal/agent"
	"pve-operator/internal/agent/rootunit"
	"pve-operator/internal/daemon"
)

func main() {
	// The heap is small and mostly at rest, and the node's memory is for its guests.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(30)
	}
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	if len(args) > 0 && args[0] == "root-settings" {
		return runRoot(args[1:])
	}
	d := daemon.New("pve-agent", "Announces this node's images and guest changes, and prepares and copies images.", ":9731")
	config := agent.Config{Reserve: agent.DefaultReserve, UnpackLimit: agent.DefaultUnpackLimit}
	flags := d.Flags
	flags.StringVar(&config.Node, "node", "", "this node's `name` (default: the host name, up to its first dot)")
	flags.StringVar(&config.PVEDir, "pve-dir", agent.DefaultPVEDir, "`folder` of Proxmox's cluster file system")
	flags.StringVar(&config.StateDir, "state-dir", agent.DefaultStateDir, "`folder` for the cache of digests")
	flags.StringVar(&config.TransferListen, "transfer-listen", agent.DefaultTransferListen, "`address` for copies between nodes and for pushes; port 0 picks a free one, and \"off\" allows none")
	flags.StringVar(&config.Advertise, "advertise", "", "`host` by which others reach this node (default: its address in the cluster)")
	flags.DurationVar(&config.Rescan, "rescan", agent.DefaultRescan, "time between scans; they find what other hosts write to a share")
	flags.DurationVar(&config.Settle, "settle", agent.DefaultSettle, "how long a file on a share must stay unchanged to count as complete")
	flags.DurationVar(&config.StallLimit, "stall-limit", agent.DefaultStallLimit, "how long a download, a pull or a copy may bring nothing before it is tried again")
	flags.Var((*size)(&config.Bandwidth), "bandwidth-limit", "most bytes a second for all copies and downloads together, such as 50M (default: no limit)")
	flags.Var((*size)(&config.Reserve), "reserve", "space that the agent leaves free on a storage")
	flags.Var((*size)(&config.UnpackLimit), "unpack-limit", "most that one file may unpack to, or a download bring")
	rootSocket := flags.String("root-socket", rootunit.DefaultSocket, "`socket` of the unit that makes root-only settings")
	config.NATS.AddFlags(flags)

	return d.Main(args, func(ctx context.Context) error {
		if config.UnpackLimit == 0 {
			return daemon.Settingf("unpack-limit", "is zero, which no image fits; give a size such as 256G")
		}
		config.Node = cmp.Or(config.Node, hostName())
		if strings.EqualFold(config.TransferListen, "off") {
			config.TransferListen = ""
		}
		config.NATS, config.Root = config.NATS.Resolve(), rootunit.At(*rootSocket)
		config.MetricsAddress, config.Metrics, config.Log = d.Address(), d.Metrics, d.Log
		config.Ready, config.Beat = d.Ready, d.Heartbeat("heartbeat loop", time.Minute)
		return agent.Run(ctx, config)
	})
}

// hostName returns the name that Proxmox gives this node.
func hostName() string {
	host, _ := os.Hostname() // an empty name is refused, with advice
	name, _, _ := strings.Cut(host, ".")
	return name
}
