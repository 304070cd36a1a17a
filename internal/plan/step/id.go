package step

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/stored"
)

// ID tells a step from every other of its document, and so keys its retries.
type ID struct {
	Action, Subject string
	// Round tells apart the times that one operation takes the same step.
	Round string
}

// MarshalText lets an ID be a key in JSON.
func (id ID) MarshalText() ([]byte, error) {
	return []byte(id.Action + "|" + id.Round + "|" + id.Subject), nil
}

// UnmarshalText reads what MarshalText wrote.
func (id *ID) UnmarshalText(text []byte) error {
	parts := strings.SplitN(string(text), "|", 3)
	if len(parts) != 3 {
		return fmt.Errorf("%q is not the ID of a step", text)
	}
	*id = ID{Action: parts[0], Round: parts[1], Subject: parts[2]}
	return nil
}

func (Create) Name() string           { return "create" }
func (Clone) Name() string            { return "clone" }
func (Update) Name() string           { return "update" }
func (SetAsRoot) Name() string        { return "root" }
func (AskRoot) Name() string          { return "look" }
func (Resize) Name() string           { return "resize" }
func (Move) Name() string             { return "move" }
func (Reassign) Name() string         { return "reassign" }
func (Allocate) Name() string         { return "allocate" }
func (Start) Name() string            { return "start" }
func (Shutdown) Name() string         { return "shutdown" }
func (Destroy) Name() string          { return "destroy" }
func (Migrate) Name() string          { return "migrate" }
func (MakeTemplate) Name() string     { return "template" }
func (SetPool) Name() string          { return "pool" }
func (SetHA) Name() string            { return "ha" }
func (RemoveHA) Name() string         { return "ha" }
func (RefreshCloudInit) Name() string { return "cloudinit" }
func (TakeSnapshot) Name() string     { return "snapshot" }
func (DeleteSnapshot) Name() string   { return "snapshot" }
func (Rewind) Name() string           { return "rewind" }
func (Replicate) Name() string        { return "replicate" }
func (ReadReplication) Name() string  { return "look" }
func (ReadMounts) Name() string       { return "look" }
func (ReadMigration) Name() string    { return "look" }
func (Find) Name() string             { return "look" }
func (ReadSnapshots) Name() string    { return "look" }
func (ReadBelongings) Name() string   { return "look" }
func (ReadPrivileges) Name() string   { return "look" }
func (ReadPower) Name() string        { return "look" }
func (ReadVolumes) Name() string      { return "look" }
func (Reserve) Name() string          { return "reserve" }
func (TakePermit) Name() string       { return "turn" }
func (Confirm) Name() string          { return "confirm" }
func (CheckHealth) Name() string      { return "health" }
func (RunHook) Name() string          { return "hook" }
func (WriteSnippets) Name() string    { return "snippets" }
func (StoreDisk) Name() string        { return "store" }
func (Forget) Name() string           { return "forget" }

// subject leaves out the password, and has the config's digest for the notes,
// whose text holds the time.
func (u Update) subject() string {
	set := maps.Clone(u.Set)
	if set["description"] != "" {
		set["description"] = u.Guest.Digest
	}
	if set[cluster.PasswordKey] != "" {
		set[cluster.PasswordKey] = "set"
	}
	var removed []string
	for _, key := range u.Delete {
		removed = append(removed, key+"="+u.Guest.InForce(key).Volume)
	}
	return fmt.Sprint(u.Guest.VMID, set, removed, u.Revert)
}

func (c CheckHealth) subject() string {
	health, _ := json.Marshal(c.Want.Health) // It can always be encoded.
	parts := []string{string(health), strconv.FormatBool(c.Agent)}
	for _, m := range c.Mounts {
		parts = append(parts, m.Path)
	}
	return stored.Fingerprint(parts...)
}

// subject has the file, so that one which fails is not held against the next.
func (c Create) subject() string { return strings.TrimSpace(fmt.Sprint(c.Guest.VMID, " ", c.Digest)) }

func (s SetAsRoot) subject() string      { return fmt.Sprint(s.Guest.VMID, s.Key, s.To) }
func (a AskRoot) subject() string        { return a.Key() }
func (r Resize) subject() string         { return fmt.Sprint(r.Guest.VMID, r.Slot, r.Size) }
func (m Move) subject() string           { return fmt.Sprint(m.Guest.VMID, m.Slot, m.Storage) }
func (r Reassign) subject() string       { return fmt.Sprint(r.Guest.InForce(r.Slot).Volume, " ", r.To.VMID) }
func (a Allocate) subject() string       { return a.Storage + ":" + a.File }
func (m Migrate) subject() string        { return fmt.Sprint(m.Guest.VMID, m.Node) }
func (t TakeSnapshot) subject() string   { return "take " + t.Snapshot }
func (d DeleteSnapshot) subject() string { return "delete " + d.Snapshot }
func (r Rewind) subject() string         { return r.Snapshot }
func (s SetPool) subject() string        { return s.Pool }
func (s SetHA) subject() string          { return s.HA.String() }
func (r Replicate) subject() string      { return r.Job }
func (ReadReplication) subject() string  { return "replication" }
func (ReadMounts) subject() string       { return "mounts" }
func (r ReadMigration) subject() string  { return "migration " + r.Node }
func (f Find) subject() string           { return f.Key() }
func (r ReadSnapshots) subject() string  { return fmt.Sprint("snapshots ", r.Guest.VMID) }
func (r ReadBelongings) subject() string { return fmt.Sprint("belongings ", r.Guest.VMID) }
func (ReadPrivileges) subject() string   { return "privileges" }
func (ReadPower) subject() string        { return "power" }
func (r ReadVolumes) subject() string    { return fmt.Sprint(r.Storage, " ", r.VMID) }
func (r Reserve) subject() string        { return string(r.Role) }
func (TakePermit) subject() string       { return "" }
func (c Confirm) subject() string        { return c.Source.Volume + " " + c.Source.Stamp }
func (r RunHook) subject() string        { return r.Hook + " " + r.Program }
func (w WriteSnippets) subject() string  { return w.Storage }
func (s StoreDisk) subject() string      { return s.Disk.Name }
func (Forget) subject() string           { return "" }

// Key is where Answers.Volumes has the answer.
func (r ReadVolumes) Key() string {
	return strings.TrimSpace(fmt.Sprint(r.Node, " ", r.Storage, " ", r.VMID, " ", r.After))
}

// Key is where Answers.Missing has the answer.
func (f Find) Key() string { return string(f.Kind) + " " + f.At + " " + f.What }

// Key is where Answers.Verdicts has the answer.
func (a AskRoot) Key() string { return a.Node + " " + a.Change.String() }
