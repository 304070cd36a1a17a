package agent

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"time"

	"pve-operator/api"
	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/buildinfo"
	"pve-operator/internal/bus"
)

// minBeatGap makes one heartbeat of a burst of changes.
const minBeatGap = 20 * time.Millisecond

// sendHeartbeats touches no file, so that it goes on whatever hangs.
func (a *agent) sendHeartbeats(ctx context.Context) {
	ticker := time.NewTicker(bus.HeartbeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-a.beatNow:
			time.Sleep(minBeatGap)
		}
		heartbeat := bus.Heartbeat{
			Release:        buildinfo.Version(),
			MetricsAddress: a.reachableAt(a.MetricsAddress),
			Transfer:       a.transferEndpoint(),
			Jobs:           a.jobs.Running(),
			Storages:       a.inventory.Storages(),
			Reads:          a.inventory.Assigned(),
			WatchesGuests:  a.watchesGuests(),
			Leaving:        ctx.Err() != nil,
		}
		a.metrics.WatchesGuests.Set(metrics.Bool(heartbeat.WatchesGuests))
		a.publisher.beat(heartbeat)
		a.Beat()
		if heartbeat.Leaving {
			return
		}
	}
}

func (a *agent) beatSoon() {
	select {
	case a.beatNow <- struct{}{}:
	default:
	}
}

// announce publishes at once all that the agent knows.
func (a *agent) announce() {
	a.beatSoon()
	a.inventory.Announce()
}

func (a *agent) transferEndpoint() *api.TransferEndpoint {
	if a.transfers == nil {
		return nil
	}
	return &api.TransferEndpoint{URL: "https://" + a.reachableAt(a.transfers.Addr().String()), Fingerprint: a.fileServer.Fingerprint()}
}

// reachableAt returns the address by which other hosts reach a listener.
func (a *agent) reachableAt(listener string) string {
	host, port, err := net.SplitHostPort(listener)
	if err != nil {
		return ""
	}
	if ip, err := netip.ParseAddr(host); host == "" || err == nil && ip.IsUnspecified() {
		host = cmp.Or(a.Advertise, *a.clusterAddress.Load(), a.Node)
	}
	return net.JoinHostPort(host, port)
}
