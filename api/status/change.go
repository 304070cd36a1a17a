package status

// Change is one difference between a document and Proxmox, for people to read.
type Change struct {
	// Field is an option such as "memory", or a field such as "pool".
	Field string `json:"field"`
	// From is empty for what is added, and To for what is removed.
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	Effect Effect `json:"effect"`
	// Note says what the values alone do not, such as "detached; its data is kept".
	Note string `json:"note,omitempty"`
}

// Effect is what a Change costs the guest.
type Effect string

// The effects.
const (
	Live     Effect = "live"
	Restart  Effect = "restart"
	Rebuild  Effect = "rebuild"  // a new boot disk
	Recreate Effect = "recreate" // the guest is reset to its document, and keeps its data
)
