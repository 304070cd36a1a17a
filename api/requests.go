package api

import (
	"encoding/json"
	"time"

	"pve-operator/api/status"
)

// ApplyRequest is the body of VerbApply and VerbPlan, and of a message on
// DesiredSubject. Bare YAML or JSON documents are accepted in its place.
type ApplyRequest struct {
	Sources []Source `json:"sources"`
	// Adopt lets the documents take over guests that exist already, and documents of another set.
	Adopt bool `json:"adopt,omitempty"`
	// Set is to own the documents, which are then all that it has. Prune removes the others, and keeps their data.
	Set   string `json:"set,omitempty"`
	Prune bool   `json:"prune,omitempty"`
	// Expect is the ID of a plan. The apply is refused if its own plan would be another.
	Expect string `json:"expect,omitempty"`
}

// The headers that stand for ApplyRequest's Set and Prune beside bare documents.
const (
	SetHeader   = "Pve-Set"
	PruneHeader = "Pve-Prune"
)

// ApplyReply says what an apply stored.
type ApplyReply struct {
	Results []Applied `json:"results"`
}

// Applied is the outcome for one document.
type Applied struct {
	Ref
	Result ApplyResult `json:"result"`
	// Generation is that of the stored document. A status is about it once its ObservedGeneration is as high.
	Generation int64 `json:"generation,omitempty"`
	// Adopts is true when the document takes over a guest or Disk that exists.
	Adopts bool `json:"adopts,omitempty"`
	// Notes are those of its plan, unless the document is unchanged.
	Notes []string `json:"notes,omitempty"`
}

// ApplyResult says how a document compares with the one stored before.
type ApplyResult string

// The results of an apply.
const (
	Created   ApplyResult = "created"
	Updated   ApplyResult = "updated"
	Unchanged ApplyResult = "unchanged"
	// Orphaned is for a document that its set no longer names, and Deleted for one that is on its way out.
	Orphaned ApplyResult = "orphaned"
	Deleted  ApplyResult = "deleted"
)

// PlanReply says what applying some documents would do. It covers each of
// them, and any other guest that they would change.
type PlanReply struct {
	// ID is for ApplyRequest.Expect.
	ID        string    `json:"id"`
	Set       string    `json:"set,omitempty"`
	Resources []Planned `json:"resources"`
}

// Planned is the plan for one resource.
type Planned struct {
	Ref
	Action  PlanAction      `json:"action"`
	VMID    int             `json:"vmid,omitempty"`
	Node    string          `json:"node,omitempty"`
	Changes []status.Change `json:"changes,omitempty"`
	// Orphaned is true for a document that its set does not name.
	Orphaned bool `json:"orphaned,omitempty"`
	// ReplicaOf names a replica's fleet.
	ReplicaOf string `json:"replicaOf,omitempty"`
	// Wait is set when the work cannot start or finish as things stand.
	Wait  *Wait    `json:"wait,omitempty"`
	Notes []string `json:"notes,omitempty"`
}

// PlanAction is a plan in one word. All but PlanNone count as changes.
type PlanAction string

// The actions of a plan.
const (
	PlanNone   PlanAction = "none"
	PlanCreate PlanAction = "create"
	PlanAdopt  PlanAction = "adopt"
	PlanUpdate PlanAction = "update"
	PlanOrphan PlanAction = "orphan"
	PlanDelete PlanAction = "delete"
)

// Wait says what a resource would wait for, and what to do about it.
type Wait struct {
	Reason  status.Reason `json:"reason"`
	Message string        `json:"message"`
	Next    string        `json:"next,omitempty"`
}

// Words that GetRequest.Kind takes beside the kinds of document.
const (
	KindFile   = "file"
	KindVolume = "volume"
)

// GetRequest is the body of VerbGet. An empty one asks for every resource.
type GetRequest struct {
	// Kind is a kind of document in any letter case, KindFile or KindVolume.
	Kind string `json:"kind,omitempty"`
	Name string `json:"name,omitempty"`
	// Set keeps a list of resources to those of one set.
	Set string `json:"set,omitempty"`
}

// GetReply holds the one list that the request's kind selects.
type GetReply struct {
	Resources []Resource       `json:"resources,omitempty"`
	Files     []FileStatus     `json:"files,omitempty"`
	Volumes   []DetachedVolume `json:"volumes,omitempty"`
	// Paused is true after a pause of everything.
	Paused bool `json:"paused,omitempty"`
	// Drained are the nodes that our guests keep off.
	Drained []string `json:"drained,omitempty"`
	// Backlog is true if the reply does not show all that was published before the request.
	Backlog bool `json:"backlog,omitempty"`
	// Undocumented goes with a list of resources.
	Undocumented []Undocumented `json:"undocumented,omitempty"`
}

// Backlog is what to say of GetReply.Backlog.
const Backlog = "documents that were published earlier have not been judged yet"

// DumpRequest is the body of VerbDump.
type DumpRequest struct {
	// Snippets shows even the snippets that hold a password, its hash or a key.
	Snippets bool `json:"snippets,omitempty"`
}

// ActionRequest is the body of the verbs delete, rebuild, rollback, restart,
// retry, abort, pause, resume and release.
type ActionRequest struct {
	// Kind is as in GetRequest. With KindVolume, Name is a volume id; with KindFile, a file's name, volume id or digest.
	Kind string `json:"kind,omitempty"`
	Name string `json:"name,omitempty"`
	// All stands for Kind and Name in pause, resume and release.
	All bool `json:"all,omitempty"`
	// Recreate makes a rebuild also reset what the document does not name.
	Recreate bool `json:"recreate,omitempty"`
	// Data makes the rollback of one guest also rewind its data to its snapshot. All later writes are lost.
	Data bool `json:"data,omitempty"`
	// Snapshot, if given with Data, is the name that this snapshot must have.
	Snapshot string `json:"snapshot,omitempty"`
	// Digest, or its first 12 digits, is the file that a promote is about. The default is the present one upstream.
	Digest string `json:"digest,omitempty"`
	// KeepData or DeleteData says what a delete does with the guest's data.
	KeepData   bool `json:"keepData,omitempty"`
	DeleteData bool `json:"deleteData,omitempty"`
}

// ActionReply says what was started. The resource's status already shows it, so a wait
// that follows covers the action. A resource that is deleted or released leaves VerbGet
// when that is done.
type ActionReply struct {
	// Digest is the file that a promote took.
	Digest  Digest   `json:"digest,omitempty"`
	Message string   `json:"message"`
	Notes   []string `json:"notes,omitempty"`
}

// ExportRequest is the body of VerbExport.
type ExportRequest struct {
	VMIDs []int `json:"vmids,omitempty"`
	All   bool  `json:"all,omitempty"`
}

// DocumentsReply answers VerbExport and VerbDump.
type DocumentsReply struct {
	YAML  string   `json:"yaml"`
	Notes []string `json:"notes,omitempty"`
}

// EventsRequest is the body of VerbEvents.
type EventsRequest struct {
	// Kind and Name keep the events of one kind or one resource.
	Kind string `json:"kind,omitempty"`
	Name string `json:"name,omitempty"`
	// Limit keeps the latest so many; the default is 100.
	Limit int `json:"limit,omitempty"`
	// After is the Cursor of an earlier reply, to get only what came since.
	After string `json:"after,omitempty"`
}

// EventsReply holds audit events and agents' image events, oldest first.
type EventsReply struct {
	Events []Event `json:"events"`
	Cursor string  `json:"cursor"`
}

// Event is one line of history.
type Event struct {
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	// About is a resource, such as "vm web-1", or a node, such as "node pve1".
	About   string `json:"about,omitempty"`
	Message string `json:"message"`
	// Data is the message as it was published.
	Data json.RawMessage `json:"data"`
}
