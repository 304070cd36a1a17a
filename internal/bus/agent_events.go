package bus

import (
	"strings"
	"time"

	"pve-operator/api"
)

// AgentFormat is the version of the agents' messages. Adding a field keeps it.
const AgentFormat = 1

// Subjects that cover every agent.
const (
	AllAgentEvents   = agentEventPrefix + ">"
	AllAgentPresence = agentPresencePrefix + "*"
	// AllAgentsInventory asks every agent to publish its inventory. It takes
	// no body and gets no reply.
	AllAgentsInventory = "pve.agent-all.inventory"

	agentEventPrefix    = "pve.event."
	agentPresencePrefix = "pve.presence."
	agentRequestPrefix  = "pve.agent."
)

// AgentEventKind is the part of an event's subject that follows the node.
type AgentEventKind string

// The kinds of event, each with the field of AgentEvent that it fills.
const (
	ImageAdded    AgentEventKind = "image.added"    // File: usable, under a volume id that had no usable file
	ImageChanged  AgentEventKind = "image.changed"  // File: other bytes, stamp or checksum verdict
	ImageRemoved  AgentEventKind = "image.removed"  // File, as it last was
	ImageRejected AgentEventKind = "image.rejected" // File: unusable; it replaces what the volume id held
	InventorySent AgentEventKind = "inventory"      // Inventory
	GuestsChanged AgentEventKind = "guest.changed"  // Guests
	AgentJobEnded AgentEventKind = "job.ended"      // Job
)

// Subject returns the subject on which node publishes events of this kind.
func (k AgentEventKind) Subject(node string) string {
	return agentEventPrefix + node + "." + string(k)
}

// ParseAgentEventSubject splits an event's subject. Only the subject proves
// which node spoke: NATS checks it, and does not check the body.
func ParseAgentEventSubject(subject string) (node string, kind AgentEventKind, ok bool) {
	rest, isEvent := strings.CutPrefix(subject, agentEventPrefix)
	node, tail, hasKind := strings.Cut(rest, ".")
	return node, AgentEventKind(tail), isEvent && hasKind
}

// HeartbeatSubject returns the subject of node's heartbeats.
func HeartbeatSubject(node string) string { return agentPresencePrefix + node }

// ParseHeartbeatSubject returns the node that a heartbeat came from.
func ParseHeartbeatSubject(subject string) (node string, ok bool) {
	return strings.CutPrefix(subject, agentPresencePrefix)
}

// AgentHeader opens every event and heartbeat. Events are plain publishes and
// can be lost: a new Run or a gap in Seq means "ask for the inventory, and
// look at all of this node's guests".
type AgentHeader struct {
	Version int       `json:"version"`
	Node    string    `json:"node"`
	Run     string    `json:"run"` // new at each start of the agent
	Seq     uint64    `json:"seq"` // counts a run's events from 1; a heartbeat repeats the latest
	Time    time.Time `json:"time"`
}

// AgentEvent is the body of every message under pve.event.NODE. Kind says
// which one of the pointers is set.
type AgentEvent struct {
	AgentHeader
	Kind      AgentEventKind  `json:"kind"`
	File      *ImageFile      `json:"file,omitempty"`
	Inventory *InventoryPage  `json:"inventory,omitempty"`
	Guests    *GuestChanges   `json:"guests,omitempty"`
	Job       *AgentJobStatus `json:"job,omitempty"`
}

// InventoryPage is part of the list of one storage's files. The pages of a
// list follow each other with no other event between them, and together
// replace what was known of that storage on that node.
type InventoryPage struct {
	Storage NodeStorage `json:"storage"`
	// Storages names all of the node's storages; any other is no longer there.
	Storages []string `json:"storages"`
	Page     int      `json:"page"` // from 1
	Pages    int      `json:"pages"`
	// Files says something only while the storage is StorageOnline.
	Files []ImageFile `json:"files,omitempty"`
	// Pending lists volume ids that are being written or have not been read
	// yet: unknown, not absent. A new inventory follows once they are settled.
	Pending []string `json:"pending,omitempty"`
}

// StorageState says what an agent knows of a storage.
type StorageState string

// The states of a storage.
const (
	StorageOnline  StorageState = "online"
	StorageUnknown StorageState = "unknown" // not mounted, not answering or not read yet: keep what was known
	StorageStandby StorageState = "standby" // shared and mounted, but not this agent's to read
	StorageGone    StorageState = "gone"    // removed, disabled, or no longer for this node
)

// NodeStorage is a storage that holds images or snippets, as one node sees it.
type NodeStorage struct {
	ID      string       `json:"id"`
	Shared  bool         `json:"shared,omitempty"`
	Content []string     `json:"content,omitempty"` // of import, iso, vztmpl and snippets
	State   StorageState `json:"state"`
	Reason  string       `json:"reason,omitempty"` // why it is unknown; on an online storage, a warning
	Free    int64        `json:"free,omitempty"`   // bytes, at the last scan
}

// GuestChanges names the node's guests whose config changed, came or went.
type GuestChanges struct {
	VMIDs []int `json:"vmids,omitempty"`
	All   bool  `json:"all,omitempty"` // changes may have been missed
}

// HeartbeatInterval is the longest time between a connected agent's heartbeats.
const HeartbeatInterval = 2 * time.Second

// Heartbeat says that an agent is alive. It is not stored.
type Heartbeat struct {
	AgentHeader
	Release string `json:"release"`
	// MetricsAddress is HOST:PORT; empty when the agent serves no metrics.
	MetricsAddress string                `json:"metricsAddress,omitempty"`
	Transfer       *api.TransferEndpoint `json:"transfer,omitempty"` // nil when transfers are off
	Storages       []NodeStorage         `json:"storages,omitempty"`
	Reads          []string              `json:"reads,omitempty"` // the last AssignRequest's shared storages
	// WatchesGuests is false while the agent cannot read the list of guests.
	WatchesGuests bool             `json:"watchesGuests"`
	Jobs          []AgentJobStatus `json:"jobs,omitempty"`    // the running ones, with their progress
	Leaving       bool             `json:"leaving,omitempty"` // the last heartbeat of a clean exit
}
