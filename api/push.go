package api

import "time"

// PushRequest is the body of VerbPush. It asks where to deliver an image file.
type PushRequest struct {
	Name   string `json:"name"`
	Digest Digest `json:"digest"`
	Size   int64  `json:"size"`
	// Content is the folder for the file; by default its name decides.
	Content Use `json:"content,omitempty"`
	// Node and Storage narrow the choice of where it lands.
	Node    string `json:"node,omitempty"`
	Storage string `json:"storage,omitempty"`
}

// PushReply holds either a grant to send the file, or where it is already.
type PushReply struct {
	Node   string         `json:"node"`
	Grant  *TransferGrant `json:"grant,omitempty"`
	Volume string         `json:"volume,omitempty"`
	// Images names those that match the file.
	Images []string `json:"images,omitempty"`
}

// TransferEndpoint is where an agent sends and receives image bytes.
type TransferEndpoint struct {
	URL         string `json:"url"`
	Fingerprint string `json:"fingerprint"` // of its certificate: SHA-256, in hex
}

// TransferGrant lets its bearer move one image to or from one agent. Token is
// a secret. A grant lapses when unused until Expires, and when the agent stops.
type TransferGrant struct {
	TransferEndpoint
	Token   string    `json:"token"`
	Digest  Digest    `json:"digest"`
	Size    int64     `json:"size"`
	Expires time.Time `json:"expires"`
}
