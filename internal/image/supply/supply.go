// Package supply holds what the orchestrator's catalog tells the planner about
// images: which one to use, and whether a node has it. It does no I/O.
package supply

import (
	"slices"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
)

// Choice is what an Image resolves to. Its slices are shared: do not change them.
type Choice struct {
	// Candidate is the winner. Its Digest is empty only when Wait is set.
	Candidate
	// Why says why it won.
	Why string
	// Wait says why there is no winner or, beside one, why that may not be the newest:
	// guests can use it, but the Image is not Ready.
	Wait *status.Condition
	// Candidates holds every matching file, best first, with the winner and the
	// unusable ones among them.
	Candidates []Candidate
	// Source says how the Image's download stands, if it has one.
	Source string
}

// Candidate is one set of bytes that matches an Image.
type Candidate struct {
	Digest image.Digest
	// File is the name that gives it its rank.
	File        string
	Use         image.Use
	VirtualSize int64
	// Nodes hold it in some form. A node that is silent still counts.
	Nodes []string
	// Usable is true if it could be chosen, were it the best.
	Usable bool
	// Rejected is true for a file that can never be used as it is.
	Rejected bool
	// FailsChecksum is true while a checksum file contradicts it.
	FailsChecksum bool
	Trust         api.Trust
	// FailsTest is true for a file that the Image's test has stopped.
	FailsTest bool
	// Lost says why it cannot be chosen while the Image stays as it is, if that is so.
	Lost string
	// Note says why it lost, waits or was rejected.
	Note string
}

// NameOf is what a message calls a candidate: with its digest, if another has its name.
func (c Choice) NameOf(file Candidate) string {
	if slices.ContainsFunc(c.Candidates, func(other Candidate) bool { return other.File == file.File && other.Digest != file.Digest }) {
		return file.File + " (" + file.Digest.Short() + ")"
	}
	return file.File
}

// Fallback returns the best usable candidate that is not blocked: the winner,
// or one that ranks below it.
func (c Choice) Fallback(blocked func(image.Digest) bool) (Candidate, bool) {
	for _, candidate := range c.Candidates {
		if c.Digest != "" && candidate.Usable && !blocked(candidate.Digest) {
			return candidate, true
		}
	}
	return Candidate{}, false
}

// Need is an image that a node must be able to use.
type Need struct {
	Digest image.Digest
	Node   string
	Use    image.Use
}

// Location is a file that Proxmox can use as it is.
type Location struct {
	Volume string
	// VirtualSize is the size of the disk as a guest sees it; of an ISO or a
	// template, its size without compression.
	VirtualSize int64
	// Shared is true if the file is on a shared storage.
	Shared bool
	// Stamp changes when the file does. Witness is the node whose agent can confirm it.
	Stamp   string
	Witness string
}

// Delivery is how a Need stands.
type Delivery struct {
	// Location is set exactly when Wait is nil.
	Location
	// Wait has the reason ImagePreparing while agents are at work, or soon will
	// be. Any other reason needs something outside to change.
	Wait *status.Condition
}
