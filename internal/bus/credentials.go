package bus

import (
	"time"

	"pve-operator/internal/bus/credential"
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
	Name string          `json:"name"`
	Role credential.Role `json:"role"`
	// Sets limits the role apply to those sets.
	Sets      []string  `json:"sets,omitempty"`
	PublicKey string    `json:"publicKey"`
	Created   time.Time `json:"created,omitzero"`
}

// Equal reports whether two credentials are one.
func (c Credential) Equal(other Credential) bool {
	return c.Account() == other.Account() && c.PublicKey == other.PublicKey && c.Created.Equal(other.Created)
}

// CredentialsReply lists the credentials as they are after the request, with
// what a client needs beside its key.
type CredentialsReply struct {
	Credentials []Credential `json:"credentials"`
	URL         string       `json:"url"`
	CA          string       `json:"ca,omitempty"`
}
