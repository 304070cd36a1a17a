package bus

import "pve-operator/internal/fitting"

// FitJob makes a hidden copy of a template for one container's root. Its result is never
// announced, and is the template itself if there is nothing to add.
type FitJob struct {
	Volume string            `json:"volume"`
	For    fitting.Container `json:"for"`
	// AnyStorage lets the copy go to another storage of the agent's node.
	AnyStorage bool `json:"anyStorage,omitempty"`
}

// MadeByFit is the kind of a FitJob.
const MadeByFit MadeBy = "fit"

// AgentDiscardFitted deletes the copy that a FitJob made. One that is already gone is success.
const AgentDiscardFitted AgentCall[DiscardFittedRequest, struct{}] = "discard-fitted"

// DiscardFittedRequest names such a copy.
type DiscardFittedRequest struct {
	Volume string `json:"volume"`
}
