package agent

import (
	"bytes"
	"context"
	"log/slog"
	"path/filepath"
	"time"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
)

const (
	clusterPoll = 500 * time.Millisecond
	addressPoll = 10 * time.Second
	// guestsStale is how long after its last successful poll the agent still claims to watch guests.
	guestsStale = 10 * clusterPoll
)

// followCluster polls /etc/pve for the node's storages and for edits to its guests.
func (a *agent) followCluster(ctx context.Context) {
	guests := a.pve.WatchGuests(a.Node)
	storageErrors := errorLog{log: a.Log, what: "cannot read the storages, and keeping those that are known"}
	guestErrors := errorLog{log: a.Log, what: "cannot read the list of guests, so the orchestrator polls for changes"}
	var applied []byte
	var addressReadAt time.Time
	first := true
	every(ctx, clusterPoll, func() {
		if time.Since(addressReadAt) > addressPoll {
			addressReadAt = time.Now()
			if address := a.pve.NodeAddress(a.Node); address != "" {
				a.clusterAddress.Store(&address)
			}
		}

		text, err := a.pve.StorageConfig()
		storageErrors.record(err)
		if err == nil && (first || !bytes.Equal(text, applied)) {
			applied, first = text, false
			storages, warnings := pmxcfs.ParseStorages(text, a.Node, filepath.Clean(a.PVEDir) != DefaultPVEDir)
			for _, warning := range warnings {
				a.Log.Warn("storage.cfg: " + warning)
			}
			a.inventory.SetStorages(ctx, storages)
		}

		changes, err := guests.Poll()
		guestErrors.record(err)
		if err != nil {
			a.guestsReadAt.Store(nil)
			return
		}
		if changes.All || len(changes.VMIDs) > 0 {
			a.publisher.publish(bus.AgentEvent{Kind: bus.GuestsChanged, Guests: &changes})
		}
		if a.guestsReadAt.Swap(new(time.Now())) == nil {
			a.beatSoon()
		}
	})
}

func (a *agent) watchesGuests() bool {
	at := a.guestsReadAt.Load()
	return at != nil && time.Since(*at) < guestsStale
}

// errorLog logs an error when it first occurs, and not each time that it recurs.
type errorLog struct {
	log        *slog.Logger
	what, last string
}

func (l *errorLog) record(err error) {
	if err == nil {
		l.last = ""
	} else if err.Error() != l.last {
		l.last = err.Error()
		l.log.Warn(l.what, "error", err)
	}
}
