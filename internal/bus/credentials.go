package bus

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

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
	Name      string          `json:"name"`
	Role      credential.Role `json:"role"`
	PublicKey string          `json:"publicKey"`
	Created   time.Time       `json:"created,omitzero"`
}

// CredentialsReply lists the credentials as they are after the request, with
// what a client needs beside its key.
type CredentialsReply struct {
	Credentials []Credential `json:"credentials"`
	URL         string       `json:"url"`
	CA          string       `json:"ca,omitempty"`
}

// requestInfoHeader is what NATS adds to a request that crosses accounts.
const requestInfoHeader = "Nats-Request-Info"

// Asker returns the name of the credential behind a request, from that of its
// account, NAME@ROLE. It is empty for a client in the orchestrator's own account.
func Asker(header nats.Header) string {
	values := header.Values(requestInfoHeader)
	if len(values) == 0 {
		return ""
	}
	var info struct {
		Account string `json:"acc"`
	}
	// The server's value comes after any that the client wrote.
	if json.Unmarshal([]byte(values[len(values)-1]), &info) != nil {
		return ""
	}
	name, _, _ := strings.Cut(info.Account, "@")
	return name
}
