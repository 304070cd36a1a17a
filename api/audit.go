package api

import (
	"time"
)

// AuditVersion is the format of Audit.
const AuditVersion = 1

// Audit records something that was asked of the orchestrator, or that it did.
type Audit struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Type    AuditType `json:"type"`
	Kind    Kind      `json:"kind,omitempty"`
	Name    string    `json:"name,omitempty"`
	Message string    `json:"message"`
	// By is the credential that asked, where NATS lets us know.
	By string `json:"by,omitempty"`
	// Why is the cause of a write.
	Why      string   `json:"why,omitempty"`
	VMID     int      `json:"vmid,omitempty"`
	Node     string   `json:"node,omitempty"`
	Task     string   `json:"task,omitempty"`
	Error    string   `json:"error,omitempty"`
	Problems Problems `json:"problems,omitempty"`

	// A verdict has the Nats-Msg-Id of its message and, for a publish, its Sequence in DesiredStream.
	ID       string `json:"id,omitempty"`
	Sequence uint64 `json:"sequence,omitempty"`
	// Code is that of a rejection. Results are the first MaxVerdictResults of an accepted publish.
	Code    int       `json:"code,omitempty"`
	Results []Applied `json:"results,omitempty"`

	// The event of one changed document has its Set, its new Generation, and the Fields that differ.
	Set        string   `json:"set,omitempty"`
	Generation int64    `json:"generation,omitempty"`
	Fields     []string `json:"fields,omitempty"`
}

// MaxVerdictResults keeps a verdict within one message.
const MaxVerdictResults = 2000

// AuditType says what an Audit records.
type AuditType string

// The types of Audit.
const (
	AuditAccepted AuditType = "accepted" // documents or a command were taken
	AuditRejected AuditType = "rejected" // documents were refused, and none was stored
	AuditWrite    AuditType = "write"    // a write to Proxmox
	AuditHook     AuditType = "hook"     // a hook was run
	AuditRollout  AuditType = "rollout"  // an Image's rollout began, ended or halted
	AuditOutcome  AuditType = "outcome"  // an operation ended, well or not
	AuditGone     AuditType = "gone"     // a document has left the store
)

// Subject returns pve.audit.TYPE, and .KIND.NAME when it is about one resource.
func (a Audit) Subject() string {
	subject := "pve.audit." + string(a.Type)
	if a.Name == "" {
		return subject
	}
	return subject + "." + a.Kind.Word() + "." + a.Name
}
