package bus

import "pve-operator/internal/image"

// PushRequest is the body of VerbPush. It asks where to deliver an image file.
type PushRequest struct {
	Name   string       `json:"name"`
	Digest image.Digest `json:"digest"`
	Size   int64        `json:"size"`
	// Content is the folder for the file; by default its name decides.
	Content image.Use `json:"content,omitempty"`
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
