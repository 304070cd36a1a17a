// Package rootunit is the small service beside the agent that makes, through pct and qm,
// the root-only settings that the node's root has listed. It trusts nothing that it is sent.
package rootunit

import (
	"context"
	"crypto/sha1" //nolint:gosec // It is Proxmox's digest of a config.
	"encoding/hex"
	"errors"
	"io/fs"
	"log/slog"
	"strconv"

	"golang.org/x/sync/semaphore"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rootonly"
)

// maxCommands is how many run at once. Each is a Perl of 100 MB.
const maxCommands = 4

// Config is all that a Unit is told.
type Config struct {
	Node     string
	PVE      pmxcfs.Dir
	ListFile string
	// Run runs a command line of pct or qm. Its error is what that printed.
	Run func(ctx context.Context, command []string) error
	Log *slog.Logger
}

// Unit judges and makes changes. It reads the list anew for each.
type Unit struct {
	Config
	commands, requests *semaphore.Weighted
}

// New returns a Unit.
func New(config Config) *Unit {
	return &Unit{config, semaphore.NewWeighted(maxCommands), semaphore.NewWeighted(maxRequests)}
}

// set makes a change. Proxmox checks the digest under the guest's lock, so what was
// checked here still holds when it writes.
func (u *Unit) set(ctx context.Context, request rootonly.Request) error {
	g, err := u.guest(request)
	if err != nil {
		return err
	}
	key := request.Key
	for _, d := range []cluster.Drive{g.InForce(key), g.Drive(key)} {
		if d.Volume != "" && !option.IsPath(d.Volume) {
			return bus.AgentInvalid.Errorf("%s of %s holds the volume %s, which is never replaced", key, g, d.Volume)
		}
	}
	change, verdict := u.judge(g.RootChange(key, request.To))
	if !verdict.Allows() {
		return bus.AgentConflict.Errorf("%s", verdict.Cause)
	}
	text, err := change.Text()
	if err != nil {
		return bus.AgentInvalid.Errorf("%v", err)
	}
	command := []string{g.Tool(), "set", strconv.Itoa(g.VMID), "--digest", g.Digest}
	switch {
	case text != "":
		command = append(command, "--"+key, text)
	case g.Config[key] == "":
		command = append(command, "--revert", key)
	default:
		command = append(command, "--delete", key)
	}
	if err := u.commands.Acquire(ctx, 1); err != nil {
		return err
	}
	defer u.commands.Release(1)
	if err := u.Run(ctx, command); err != nil {
		return bus.AgentInvalid.Errorf("%s set: %v", g.Tool(), err)
	}
	u.Log.Info("made a setting", "guest", g.String(), "option", key, "value", text)
	return nil
}

// guest reads the config that a request is for, and wants our mark in it.
func (u *Unit) guest(request rootonly.Request) (*cluster.Guest, error) {
	g := &cluster.Guest{VMID: request.VMID, Node: u.Node, Type: request.Guest}
	text, err := u.PVE.GuestFile(u.Node, g.IsContainer(), g.VMID)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, bus.AgentConflict.Errorf("%s is not on %s", g, u.Node)
	} else if err != nil {
		return nil, err
	}
	sum := sha1.Sum(text) //nolint:gosec // As above.
	if g.Digest = hex.EncodeToString(sum[:]); g.Digest != request.Digest {
		return nil, bus.AgentConflict.Errorf("the config of %s has changed since it was read", g)
	}
	g.Config, g.Pending, g.Deleted = pmxcfs.ParseGuestFile(string(text))
	if g.ReadNotes(request.Installation); !g.HasRole(mark.RoleGuest) {
		return nil, bus.AgentInvalid.Errorf("%s does not bear the mark of a guest of ours", g)
	}
	return g, nil
}
