package bus

import "pve-operator/internal/rootonly"

// The requests that an agent passes on to its node's unit for root-only settings.
const (
	AgentRootList  AgentCall[struct{}, RootList]                = "root.list"
	AgentRootJudge AgentCall[rootonly.Change, rootonly.Verdict] = "root.judge"
	// AgentRootSet is AgentConflict where another look at the guest or the list would decide otherwise.
	AgentRootSet AgentCall[rootonly.Request, struct{}] = "root.set"
)

// RootList is what a node's root allows.
type RootList struct {
	File    string        `json:"file"`
	Entries rootonly.List `json:"entries,omitempty"`
	// Fault says why the file is not used, and Next how to mend it.
	Fault string `json:"fault,omitempty"`
	Next  string `json:"next,omitempty"`
}
