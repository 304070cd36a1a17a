package api

// Replicas counts a fleet's replicas, each of which is a resource of its own.
type Replicas struct {
	// Wanted is the document's count, and Ready how many of those are.
	Wanted int `json:"wanted"`
	Ready  int `json:"ready"`
	// Spare are above that count: stopped, and kept.
	Spare int `json:"spare,omitempty"`
}

// NodeRequest is the body of VerbDrain and VerbUndrain.
type NodeRequest struct {
	Node string `json:"node"`
}

// NodeReply answers it. The status of each guest that moves is Working by then.
type NodeReply struct {
	Message string   `json:"message"`
	Moves   []Move   `json:"moves,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

// Move says where a guest goes or, with no To, why it stays.
type Move struct {
	Ref
	To       string `json:"to,omitempty"`
	Obstacle string `json:"obstacle,omitempty"`
}
