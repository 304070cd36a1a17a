package api

import (
	"slices"
	"time"
)

// CredentialsRequest is the body of VerbCredentials. An empty one only lists.
type CredentialsRequest struct {
	// Create admits a key. Its secret half stays with whoever made it.
	Create *Credential `json:"create,omitempty"`
	// Revoke names the credential to shut out.
	Revoke string `json:"revoke,omitempty"`
}

// Credential is what the server knows of a client. It holds no secret.
type Credential struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Sets limits the role apply to those sets.
	Sets      []string  `json:"sets,omitempty"`
	PublicKey string    `json:"publicKey"`
	Created   time.Time `json:"created,omitzero"`
}

// Equal reports whether two credentials are one.
func (c Credential) Equal(other Credential) bool {
	return c.Name == other.Name && c.Role == other.Role && slices.Equal(c.Sets, other.Sets) && c.PublicKey == other.PublicKey && c.Created.Equal(other.Created)
}

// CredentialsReply lists the credentials as they are after the request, with
// what a client needs beside its key.
type CredentialsReply struct {
	Credentials []Credential `json:"credentials"`
	URL         string       `json:"url"`
	CA          string       `json:"ca,omitempty"`
}

// Role is what a credential may do.
type Role string

// Each operator's role includes the ones before it.
const (
	RoleRead  Role = "read"  // get, plan, events
	RoleApply Role = "apply" // also changes documents and guests
	RoleAdmin Role = "admin" // also dumps the store, and manages credentials
	RoleAgent Role = "agent" // speaks for the node that the credential is named after
)
