package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// Limits on what agents say. A message costs one token, and one more for each
// tokenSize bytes; each agent has its own allowance, so none can crowd out another.
const (
	tokenSize      = 4 << 10
	eventRate      = 500
	eventBurst     = 10_000
	heartbeatRate  = 50
	heartbeatBurst = 500

	maxAgents       = 1000
	maxStorages     = 256
	maxFilesPerNode = 50_000
	maxVMIDs        = 10_000
	maxText         = 500
)

var (
	plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

	errTooFast = errors.New("its messages come too fast")
)

func (c *Catalog) onHeartbeat(msg *nats.Msg) {
	node, _ := bus.ParseHeartbeatSubject(msg.Subject)
	receive(c, node, msg.Data, func(a *agent) *rate.Limiter { return a.beats }, func(a *agent, beat bus.Heartbeat) error {
		if err := checkHeader(beat.AgentHeader, node); err != nil {
			return err
		}
		if err := checkStorages(beat.Storages...); err != nil {
			return err
		}
		c.takeHeartbeat(a, beat, time.Now())
		if c.changes.reachability || a.missedEvents {
			c.wakeups.Notify()
		}
		return nil
	})
}

func (c *Catalog) onEvent(msg *nats.Msg) {
	node, kind, _ := bus.ParseAgentEventSubject(msg.Subject)
	receive(c, node, msg.Data, func(a *agent) *rate.Limiter { return a.events }, func(a *agent, event bus.AgentEvent) error {
		if err := checkHeader(event.AgentHeader, node); err != nil {
			return err
		}
		if event.Run != a.run || event.Seq != a.seq+1 {
			a.markEventsMissed()
		}
		a.run, a.seq = event.Run, event.Seq
		c.wakeups.Notify()
		return c.takeEvent(a, kind, event)
	})
}

// receive decodes a message only once its sender's allowance has paid for it.
// A refused event leaves a gap in the count, and so brings a new inventory.
func receive[Message any](c *Catalog, node string, data []byte, allowance func(*agent) *rate.Limiter, take func(*agent, Message) error) {
	a := c.sender(node)
	if a == nil {
		return
	}
	var message Message
	err := errTooFast
	if allowance(a).AllowN(time.Now(), 1+len(data)/tokenSize) {
		err = json.Unmarshal(data, &message)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.agents[node] != a {
		return // forgotten meanwhile
	}
	if err == nil {
		err = take(a, message)
	}
	if err == nil {
		return
	}
	a.refused++
	if time.Since(a.warned) > time.Minute {
		a.warned = time.Now()
		c.cfg.Log.Warn("refused a message from an agent", "node", node, "error", clip(err.Error()), "refused", a.refused)
	}
}

func (c *Catalog) sender(node string) *agent {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.agents[node] == nil && len(c.agents) < maxAgents && plainName.MatchString(node) {
		c.agents[node] = newAgent(node)
	}
	return c.agents[node]
}

func (c *Catalog) takeEvent(a *agent, kind bus.AgentEventKind, event bus.AgentEvent) error {
	switch kind {
	case bus.ImageAdded, bus.ImageChanged, bus.ImageRejected, bus.ImageRemoved:
		if event.File != nil {
			return c.takeFile(a, *event.File, kind == bus.ImageRemoved)
		}
	case bus.InventorySent:
		if event.Inventory != nil {
			return c.takePage(a, *event.Inventory)
		}
	case bus.GuestsChanged:
		if event.Guests != nil {
			a.guests.VMIDs = append(a.guests.VMIDs, event.Guests.VMIDs...)
			if event.Guests.All || len(a.guests.VMIDs) > maxVMIDs {
				a.guests = bus.GuestChanges{All: true}
			}
			return nil
		}
	case bus.AgentJobEnded:
		if event.Job != nil {
			c.jobEnds[event.Job.ID].Notify()
			return nil
		}
	default:
		return nil // a newer agent's
	}
	return fmt.Errorf("its %s event has no body", kind)
}

func checkHeader(header bus.AgentHeader, node string) error {
	switch {
	case header.Version != bus.AgentFormat:
		return fmt.Errorf("it speaks format %d, not %d; install the same release on the node and here", header.Version, bus.AgentFormat)
	case header.Node != node:
		return fmt.Errorf("it claims to be node %q", header.Node)
	case header.Run == "":
		return errors.New("its message names no run")
	}
	return nil
}

func checkStorages(storages ...bus.NodeStorage) error {
	if len(storages) > maxStorages {
		return fmt.Errorf("it names more than %d storages", maxStorages)
	}
	for _, reported := range storages {
		if !plainName.MatchString(reported.ID) {
			return fmt.Errorf("%q is not a storage's id", reported.ID)
		}
	}
	return nil
}

// checkFile makes a file's description safe to act on and to show. Its volume id may end
// up in a request to Proxmox, so the agent is not trusted with it.
func checkFile(announced *bus.ImageFile, storage string) error {
	name, inside := strings.CutPrefix(announced.Volume, storage+":"+string(announced.Content)+"/")
	if !inside || announced.Storage != storage || name == "" || len(name) > 255 || len(announced.Name) > 255 || strings.Contains(name, "/") {
		return fmt.Errorf("%q is not a file of storage %s", announced.Volume, storage)
	}
	if announced.Rejection == nil && (!isDigest(announced.Digest) || !isDigest(announced.Identity()) || announced.Format.Use() == "") {
		return fmt.Errorf("%q has no proper digest or format", announced.Volume)
	}
	if len(announced.Stamp) > maxText || len(announced.Signatures) > maxText || len(announced.Digest) > maxText {
		return fmt.Errorf("%q has an overlong stamp or digest", announced.Volume)
	}
	if fault := announced.OCI.Check(); fault != nil {
		return fmt.Errorf("%q: %w", announced.Volume, fault)
	}
	info := image.Info{Format: announced.Format, Compression: announced.Compression, Rejection: announced.Rejection}
	if announced.ReadyFor != announced.Content || !info.UsableAs(announced.Content, name) {
		announced.ReadyFor = ""
	}
	announced.Note, announced.Checksum.Message = clip(announced.Note), clip(announced.Checksum.Message)
	if announced.Rejection != nil {
		announced.Rejection.Message = clip(announced.Rejection.Message)
	}
	return nil
}

func isDigest(digest image.Digest) bool {
	parsed, err := image.ParseDigest(string(digest))
	return err == nil && parsed == digest
}

func clip(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "…"
}
